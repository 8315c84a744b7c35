//! Sockets whose reads say when the bytes arrived.

use std::io;
use std::net::SocketAddr;

use mio::net::{TcpListener, TcpStream};
use socket2::{Domain, SockRef, Socket, Type};

use crate::{Nanos, now, os, unix_offset};

/// A smaller change in the offset between the two clocks is reading noise, not a step.
const SMALLEST_STEP: Nanos = 200_000;

/// Starts a connection without waiting for it.
pub fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(address)?;
    // Some systems refuse options on a connection that has already failed. The failure shows on first use.
    let _ = socket.set_nodelay(true);
    os::stamp_arrivals(&SockRef::from(&socket));
    Ok(socket)
}

/// Listens with the longest backlog allowed. Accepted sockets inherit the stamping.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(cfg!(unix))?;
    socket.set_nonblocking(true)?;
    os::stamp_arrivals(&socket);
    socket.bind(&address.into())?;
    socket.listen(65_535)?;
    Ok(TcpListener::from_std(socket.into()))
}

/// The result of one read.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// Bytes read. Zero means that the peer closed.
    pub count: usize,
    /// When the last of them arrived. The kernel merges unread segments and keeps only the latest stamp.
    pub at: Nanos,
    /// When the read returned.
    pub read_at: Nanos,
    /// Whether `at` came from the kernel. If not, it equals `read_at`.
    pub stamped: bool,
    /// Whether the socket is known to be empty now, so that another read would be wasted.
    pub drained: bool,
}

/// Reads sockets and moves their wall-clock stamps onto the monotonic clock.
pub struct StampedReader {
    offset: Nanos,
    /// A stamp from before the last step was noticed could be on either side of it.
    trusted_from: Nanos,
    steps: u32,
}

impl Default for StampedReader {
    fn default() -> Self {
        Self { offset: unix_offset(), trusted_from: Nanos::MIN, steps: 0 }
    }
}

impl StampedReader {
    /// Looks for a step of the wall clock. Call it once before each batch of reads.
    pub fn check_clock(&mut self) {
        let offset = unix_offset();
        if (offset - self.offset).abs() > SMALLEST_STEP {
            self.note_step(offset, now());
        }
    }

    /// How many steps of the wall clock have been seen.
    pub fn clock_steps(&self) -> u32 {
        self.steps
    }

    pub fn read(&self, socket: &TcpStream, buffer: &mut [u8]) -> io::Result<Received> {
        let (count, stamp) = os::read_stamped(socket, buffer)?;
        let read_at = now();
        let at = stamp.and_then(|stamp| self.to_monotonic(stamp, read_at));
        let drained = os::PRECISE && count < buffer.len();
        Ok(Received { count, at: at.unwrap_or(read_at), read_at, stamped: at.is_some(), drained })
    }

    fn note_step(&mut self, offset: Nanos, now: Nanos) {
        (self.offset, self.trusted_from) = (offset, now);
        self.steps += 1;
    }

    fn to_monotonic(&self, stamp: Nanos, read_at: Nanos) -> Option<Nanos> {
        let at = stamp - self.offset;
        (self.trusted_from..=read_at + SMALLEST_STEP).contains(&at).then_some(at.min(read_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Nanos = 1_000_000_000;

    #[test]
    fn stamps_taken_across_a_clock_step_are_not_used() {
        for step in [-SECOND, SECOND] {
            let mut reader = StampedReader { offset: 1000 * SECOND, trusted_from: Nanos::MIN, steps: 0 };
            let before_step = 1005 * SECOND;
            assert_eq!(reader.to_monotonic(before_step, 5 * SECOND + 9), Some(5 * SECOND));

            reader.note_step(1000 * SECOND + step, 5 * SECOND + 5);
            assert_eq!(reader.to_monotonic(before_step, 5 * SECOND + 9), None);
            assert_eq!(reader.to_monotonic(1006 * SECOND + step, 7 * SECOND), Some(6 * SECOND));
        }
    }

    #[test]
    fn only_a_changed_offset_counts_as_a_step() {
        let mut reader = StampedReader::default();
        reader.check_clock();
        assert_eq!(reader.clock_steps(), 0);
        reader.offset += SECOND;
        reader.check_clock();
        assert_eq!(reader.clock_steps(), 1);
    }
}
