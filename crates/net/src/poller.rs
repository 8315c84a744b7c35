//! Waits for sockets or for an absolute deadline.

use std::io;
use std::time::Duration;

use mio::{Events, Poll, Registry, Token};

use crate::os::Alarm;
use crate::{Nanos, now};

/// An edge-triggered poll that sleeps to absolute deadlines.
pub struct Poller {
    poll: Poll,
    alarm: Alarm,
}

impl Poller {
    /// The token of the poller's own timer. Its events need no handling.
    pub const ALARM: Token = Token(usize::MAX);

    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let alarm = Alarm::new(poll.registry(), Self::ALARM)?;
        Ok(Self { poll, alarm })
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    /// Returns when a socket is ready or at `deadline`. It may return sooner with nothing to do.
    pub fn wait(&mut self, events: &mut Events, deadline: Nanos) -> io::Result<()> {
        let now = now();
        let timeout = if deadline <= now { Some(Duration::ZERO) } else { self.alarm.set(deadline, now)? };
        match self.poll.poll(events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_deadline_replaces_a_later_one() {
        let (mut poller, mut events) = (Poller::new().unwrap(), Events::with_capacity(4));
        let hour = now() + 3_600_000_000_000;
        poller.alarm.set(hour, now()).unwrap();
        let deadline = now() + 2_000_000;
        poller.wait(&mut events, deadline).unwrap();
        assert!((deadline..hour).contains(&now()));
    }
}
