//! Sockets whose reads say when the bytes arrived.

use std::io;
use std::net::SocketAddr;

use mio::net::{TcpListener, TcpStream};
use socket2::{Domain, SockRef, Socket, Type};

use crate::{Nanos, now, os, unix_offset};

/// A smaller change in the offset between the two clocks is reading noise, not a step.
const MIN_STEP: Nanos = 200_000;
/// A stamp that is older than this when its bytes are first seen may be that of a segment which waited for a lost one.
const SUSPECT_AGE: Nanos = 2_000_000;
/// The longest tick of the coarse clock that TCP keeps its own times on.
const TICK: Nanos = 10_000_000;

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

/// Corrects the stamps of one connection for lost segments.
///
/// Segments that arrive after a lost one wait for it to be sent again, and keep their own stamps. A read takes the
/// last of those, which is earlier than any of its bytes could have been read.
#[derive(Default)]
pub struct Reordering {
    segments: u32,
}

impl Reordering {
    /// Call it straight after the read. If a poll found the socket readable just after the stamp, the bytes waited only
    /// for this thread. Asking the kernel about each of those would slow a thread that is already behind.
    pub fn correct(&mut self, socket: &TcpStream, received: Received, readable_at: Option<Nanos>) -> Received {
        let seen_at = readable_at.filter(|&polled_at| polled_at >= received.at).unwrap_or(received.read_at);
        if seen_at - received.at < SUSPECT_AGE {
            return received;
        }
        let Some(history) = os::receive_history(socket).filter(|history| history.out_of_order != self.segments) else {
            return received;
        };
        self.segments = history.out_of_order;
        let waited = if history.since_data <= TICK { 0 } else { history.since_data };
        Received { at: received.at.max(received.read_at - waited), ..received }
    }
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
        if (offset - self.offset).abs() > MIN_STEP {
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
        (self.trusted_from..=read_at + MIN_STEP).contains(&at).then_some(at.min(read_at))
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
    #[cfg(all(target_os = "linux", not(feature = "plain-timing")))]
    fn bytes_behind_a_lost_segment_are_timed_when_they_became_readable() {
        use std::io::Write;
        use std::thread::sleep;
        use std::time::Duration;

        use socket2::SockFilter;

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = connect(listener.local_addr().unwrap()).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        server.set_nodelay(true).unwrap();
        let (reader, mut buffer) = (StampedReader::default(), [0; 4096]);
        let mut read = || loop {
            match reader.read(&socket, &mut buffer) {
                Ok(received) => return received,
                Err(_) => sleep(Duration::from_millis(1)),
            }
        };
        // The kernel starts stamping a moment after it is first asked to.
        while server.write_all(b"x").is_ok() && !read().stamped {}

        // Loads the packet's length, and drops it if that is 500 or more.
        let lose_long_packets = [(0x80, 0, 0, 0), (0x35, 0, 1, 500), (0x06, 0, 0, 0), (0x06, 0, 0, u32::MAX)];
        let filter =
            lose_long_packets.map(|(code, if_true, if_false, value)| SockFilter::new(code, if_true, if_false, value));
        SockRef::from(&socket).attach_filter(&filter).unwrap();
        server.write_all(&[b'a'; 1000]).unwrap();
        server.write_all(b"b").unwrap();
        sleep(Duration::from_millis(100));
        let let_through = now();
        SockRef::from(&socket).detach_filter().unwrap();

        let received = read();
        assert!(received.count == 1001 && received.at < let_through - 5 * TICK, "{received:?}");
        // A poll from before the stamp found other bytes.
        for readable_at in [None, Some(received.read_at), Some(received.at - 1)] {
            let corrected = Reordering::default().correct(&socket, received, readable_at);
            assert!((let_through - TICK..=received.read_at).contains(&corrected.at), "{corrected:?}");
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
