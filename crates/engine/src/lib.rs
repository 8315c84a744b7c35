//! Runs tokenlag's studies. It knows no flag parser, terminal or signal.
//!
//! A [`RunSpec`] says what to do. An [`Engine`] does it on a [`Backend`](backend::Backend), which is the network or a
//! simulated server on a simulated clock, and tells an [`Observer`] how it is going. Every study sends its load
//! through the one loop in `segment`.
//!
//! This crate is internal to tokenlag and makes no promise of stability.

mod atomic_write;
pub mod backend;
mod context;
mod fault;
pub mod input;
mod observer;
mod recorder;
mod segment;
mod session;
mod setup;
mod sizes;
pub mod spec;
pub mod store;
mod studies;
mod time_zone;
mod verify;

pub use fault::ClientFault;
pub use observer::{Event, Observer, Silent};
pub use spec::RunSpec;
pub use studies::{
    CounterSource, DryRunPlan, Launched, Launcher, Measured, Processes, Report, ReportInputs, TunePlan, WatchResult,
};

use tokenlag_core::time::{MILLISECOND, Nanos};

/// Its methods are the studies.
#[derive(Clone, Copy)]
pub struct Engine<'a> {
    pub backend: &'a dyn backend::Backend,
    pub observer: &'a dyn Observer,
}

impl Engine<'_> {
    /// Returns false if it was cancelled first.
    fn sleep_unless_cancelled(&self, span: Nanos) -> bool {
        let until = self.backend.now().saturating_add(span);
        while !self.observer.is_cancelled() && self.backend.now() < until {
            self.backend.sleep((until - self.backend.now()).clamp(0, 50 * MILLISECOND));
        }
        !self.observer.is_cancelled()
    }
}
