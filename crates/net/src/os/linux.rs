//! The precise path: kernel receive stamps and a `timerfd`.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use nix::sys::time::{TimeSpec, TimeValLike};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::Nanos;

#[path = "linux_unsafe.rs"]
mod linux_unsafe;
pub use linux_unsafe::{ignores_hangup, prefetch, receive_history, unacknowledged_bytes};

/// Whether this build has kernel receive stamps and sub-millisecond timers.
pub const PRECISE: bool = true;

/// The monotonic clock.
pub fn now() -> Nanos {
    nix::time::ClockId::CLOCK_MONOTONIC.now().expect("Linux always has a monotonic clock").num_nanoseconds()
}

pub fn stamp_arrivals(socket: &socket2::Socket) {
    // A sandbox may refuse the option. Reads then come without a stamp, and each one says so.
    let _ = setsockopt(socket, sockopt::ReceiveTimestampns, &true);
}

/// Reads once. Returns the byte count and the Unix time at which the last of those bytes arrived.
pub fn read_stamped(socket: &TcpStream, buffer: &mut [u8]) -> io::Result<(usize, Option<Nanos>)> {
    #[repr(align(8))]
    struct Control([u8; 64]);
    let mut control = Control([0; 64]);
    let mut slices = [IoSliceMut::new(buffer)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut slices, Some(&mut control.0), MsgFlags::empty())?;
    let stamp = message.cmsgs().ok().and_then(|mut messages| match messages.next() {
        Some(ControlMessageOwned::ScmTimestampns(time)) => Some(time.num_nanoseconds()),
        _ => None,
    });
    Ok((message.bytes, stamp))
}

/// Wakes a poll at an absolute instant. A poll's own timeout is rounded up to a millisecond.
pub struct Alarm {
    timer: TimerFd,
    set_for: Nanos,
}

impl Alarm {
    pub fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
        registry.register(&mut SourceFd(&timer.as_fd().as_raw_fd()), token, Interest::READABLE)?;
        Ok(Self { timer, set_for: 0 })
    }

    /// Prepares to wake at `deadline`, and returns the timeout that the poll should be given.
    pub fn set(&mut self, deadline: Nanos, now: Nanos) -> io::Result<Option<Duration>> {
        // Setting a timer is costly in a virtual machine, and waking for nothing more so. One that would ring only a
        // little early is left alone.
        if self.set_for <= now.midpoint(deadline) || self.set_for > deadline {
            let expiration = Expiration::OneShot(TimeSpec::nanoseconds(deadline));
            self.timer.set(expiration, TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
            self.set_for = deadline;
        }
        Ok(None)
    }
}
