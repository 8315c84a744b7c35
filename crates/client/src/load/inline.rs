//! A run on the caller's own thread, for a wire whose simulated clock moves only in [`Wire::turn`].

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokenlag_core::time::Nanos;

use super::feeder::Feeder;
use super::shared::Shared;
use super::worker::Worker;
use super::{Control, Encoder, Health, RunConfig, Wire};

pub struct InlineRun<W> {
    control: Control,
    feeder: Feeder,
    worker: Worker<W>,
    is_over: bool,
}

impl<W: Wire> InlineRun<W> {
    pub fn start(config: RunConfig, encoder: Encoder, wire: W) -> Self {
        let shared = Arc::new(Shared::new(&config));
        shared.begin.store(config.begin.unwrap_or(wire.now()), Relaxed);
        let slots = config.settings.load.own_slots().map(|slots| slots as usize);
        let worker = Worker::new(&config, shared.clone(), slots, wire);
        Self { feeder: Feeder::new(config, encoder, shared.clone()), control: Control(shared), worker, is_over: false }
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Goes on until a request has ended, or the wire's clock reaches `latest`.
    pub fn advance(&mut self, latest: Nanos) -> io::Result<()> {
        while !self.is_over && self.worker.wire.now() < latest && self.control.0.finished.is_empty() {
            self.feeder.follow_up();
            self.feeder.fill_if_low();
            self.is_over = !self.worker.step(latest)?;
        }
        Ok(())
    }

    pub fn join(self) -> io::Result<Health> {
        self.control.plan_error().map(|()| self.worker.health())
    }
}
