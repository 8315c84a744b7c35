//! What a worker sends over: sockets, or a simulated server with a clock of its own.

use std::io;

use tokenlag_core::pacing::budget::Charge;
use tokenlag_core::pacing::cancelling::CancelPoint;
use tokenlag_core::record::finished::Finished;
use tokenlag_core::time::Nanos;

use crate::transport::{Answer, Call, Driver};

/// A request's record so far, what it was charged, and when it is to be dropped.
pub struct InFlight {
    /// Boxed, since it is large and changes hands many times.
    pub request: Box<Finished>,
    pub charge: Charge,
    pub cancel: Option<CancelPoint>,
}

/// The methods are those of [`Driver`].
pub trait Wire {
    fn now(&self) -> Nanos;
    fn start(&mut self, call: Call, tag: InFlight);
    fn next_answer(&mut self) -> Option<(InFlight, Answer)>;
    fn in_flight(&self) -> usize;
    fn turn(&mut self, wake_by: Nanos) -> io::Result<()>;
    fn cancel_all(&mut self);
    fn longest_pause(&self) -> Nanos;
}

impl Wire for Driver<InFlight> {
    fn now(&self) -> Nanos {
        tokenlag_net::now()
    }

    fn start(&mut self, call: Call, tag: InFlight) {
        let route = call.route;
        self.start(call, tag);
        self.dial_spare(route);
    }

    fn next_answer(&mut self) -> Option<(InFlight, Answer)> {
        self.next_answer()
    }

    fn in_flight(&self) -> usize {
        self.in_flight()
    }

    fn turn(&mut self, wake_by: Nanos) -> io::Result<()> {
        self.turn(wake_by)
    }

    fn cancel_all(&mut self) {
        self.cancel_all();
    }

    fn longest_pause(&self) -> Nanos {
        self.longest_pause()
    }
}
