//! Clocks, timers and timestamped sockets: all of tokenlag's per-OS code.
//!
//! On Linux a [`StampedReader`] says when the kernel received the bytes, and a [`Poller`] wakes within
//! microseconds of a deadline. Elsewhere both fall back to the plain clock, and [`PRECISE`] is false.

mod limits;
mod poller;
mod reader;

#[cfg_attr(all(target_os = "linux", not(feature = "plain-timing")), path = "os/linux.rs")]
#[cfg_attr(not(all(target_os = "linux", not(feature = "plain-timing"))), path = "os/plain.rs")]
mod os;

pub use limits::raise_open_files;
pub use os::{PRECISE, ignores_hangup, now, prefetch, unacknowledged_bytes};
pub use poller::Poller;
pub use reader::{Received, Reordering, StampedReader, connect, listen};

use std::time::{SystemTime, UNIX_EPOCH};

/// An instant on the monotonic clock, or a span, in nanoseconds.
pub type Nanos = i64;

/// Nanoseconds since 1970 on the wall clock, which the kernel stamps packets with.
pub fn unix_now() -> Nanos {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as Nanos)
}

/// What to add to a monotonic instant to get Unix time. It changes only when the wall clock is stepped.
pub fn unix_offset() -> Nanos {
    // Being preempted between the readings would look like a step, so keep the tightest of a few tries.
    const TIGHT: Nanos = 5_000;
    let (mut width, mut offset) = (Nanos::MAX, 0);
    for _ in 0..4 {
        let (before, wall, after) = (now(), unix_now(), now());
        if after - before < width {
            (width, offset) = (after - before, wall - before.midpoint(after));
        }
        if width < TIGHT {
            break;
        }
    }
    offset
}
