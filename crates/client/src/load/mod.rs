//! Sends a plan. A feeder prepares requests, and workers send them over a [`Wire`] when they are due.

mod feeder;
mod inline;
mod sessions;
mod supply;
mod threads;
mod wire;
mod worker;

pub use inline::InlineRun;
pub use threads::{Connections, ThreadedRun};
pub use wire::{InFlight, Wire};

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokenlag_core::pacing::budget::TokenBudget;
use tokenlag_core::plan::asked::Asked;
use tokenlag_core::plan::compose::Composer;
use tokenlag_core::plan::server::Server;
use tokenlag_core::plan::{Planned, Requests};
use tokenlag_core::record::finished::Finished;
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::time::Nanos;

use supply::Shared;

/// Gives the bytes of a planned request for the server at a position, and what they ask for.
pub type Encoder = Box<dyn Fn(usize, &Planned) -> (Vec<u8>, Asked) + Send>;

/// Everything that a run needs.
pub struct RunConfig {
    pub settings: Settings,
    pub servers: Vec<Server>,
    pub composer: Composer,
    /// The warm-up's requests and the measured ones.
    pub requests: [Requests; 2],
    /// When the measured ones start, in seconds after the first, if that is known beforehand.
    pub warmup_s: Option<f64>,
    /// When the first is due, or `None` for at once.
    pub begin: Option<Nanos>,
    pub budget: Arc<TokenBudget>,
    /// Sending stops for good when a request is due with so many in flight.
    pub ceiling: Option<u32>,
    /// How many worker threads, or `None` to choose.
    pub workers: Option<usize>,
    pub keep_text: bool,
    /// The instant that records count from.
    pub origin: Nanos,
}

/// How the client itself fared.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    /// The share of its time that the busiest worker was awake.
    pub busy: f64,
    pub clock_steps: u32,
    /// The longest that a worker was kept from running, if that was ever long.
    pub longest_pause: Nanos,
    pub ran_out_of_sockets: bool,
    pub ran_out_of_tokens: bool,
    pub reached_ceiling: bool,
}

impl Health {
    /// Over this segment of a run and a later one.
    pub fn and(self, later: Self) -> Self {
        Self {
            busy: self.busy.max(later.busy),
            clock_steps: self.clock_steps + later.clock_steps,
            longest_pause: self.longest_pause.max(later.longest_pause),
            ran_out_of_sockets: self.ran_out_of_sockets || later.ran_out_of_sockets,
            ran_out_of_tokens: self.ran_out_of_tokens || later.ran_out_of_tokens,
            reached_ceiling: self.reached_ceiling || later.reached_ceiling,
        }
    }
}

/// A run in progress, as its caller sees it.
#[derive(Clone)]
pub struct Control(Arc<Shared>);

impl Control {
    /// The next request to have ended, warm-up included.
    pub fn next_finished(&self) -> Option<Finished> {
        self.0.finished.pop()
    }

    /// When the first request is due.
    pub fn begin(&self) -> Nanos {
        self.0.begin.load(Relaxed)
    }

    pub fn in_flight(&self) -> usize {
        self.0.in_flight.load(Relaxed)
    }

    pub fn has_more_to_send(&self) -> bool {
        !self.0.plan_ended.load(Relaxed)
    }

    /// Sends nothing more, and waits for the requests in flight.
    pub fn stop_sending(&self) {
        self.0.stopped.store(true, Relaxed);
    }

    /// Sends nothing more, and ends the requests in flight as cancelled.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
        self.0.wake_feeder();
    }

    fn plan_fault(&self) -> io::Result<()> {
        self.0.plan_fault.get().map_or(Ok(()), |fault| Err(io::Error::other(fault.clone())))
    }
}
