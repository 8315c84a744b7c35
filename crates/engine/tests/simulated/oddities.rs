//! Engines with traits that the fitted model lacks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tokenlag_core::time::Nanos;
use tokenlag_model::scheduler::{Batching, Gauges, Job, Model, Token};

/// Delivers each token of an engine at the time that `when` gives it.
struct Delayed<F> {
    engine: Batching,
    when: F,
    held: BTreeMap<(Nanos, u64, u32), Token>,
}

pub fn delayed(engine: Batching, when: impl FnMut(Token) -> Nanos + Send) -> impl Model + Send {
    Delayed { engine, when, held: BTreeMap::new() }
}

impl<F: FnMut(Token) -> Nanos> Model for Delayed<F> {
    fn submit(&mut self, job: Job, at: Nanos) {
        self.engine.submit(job, at);
    }

    fn cancel(&mut self, job: u64, at: Nanos) {
        self.engine.cancel(job, at);
    }

    fn next_event(&self) -> Option<Nanos> {
        self.held.keys().map(|key| key.0).take(1).chain(self.engine.next_event()).min()
    }

    fn advance(&mut self, emit: &mut dyn FnMut(Token)) {
        if self.engine.next_event() == self.next_event() {
            return self.engine.advance(&mut |token| {
                let at = (self.when)(token);
                self.held.insert((at, token.job, token.number), Token { at, ..token });
            });
        }
        emit(self.held.pop_first().unwrap().1);
    }

    fn gauges(&self) -> Gauges {
        self.engine.gauges()
    }
}

/// An engine that another tenant sends a prompt to, after each of the gaps that `every` gives.
struct Shared<F> {
    engine: Batching,
    prompt_tokens: u32,
    every: F,
    next: Nanos,
}

pub fn shared(engine: Batching, prompt_tokens: u32, every: impl FnMut() -> Nanos + Send) -> impl Model + Send {
    Shared { engine, prompt_tokens, every, next: 0 }
}

impl<F: FnMut() -> Nanos> Model for Shared<F> {
    fn submit(&mut self, job: Job, at: Nanos) {
        self.engine.submit(job, at);
    }

    fn cancel(&mut self, job: u64, at: Nanos) {
        self.engine.cancel(job, at);
    }

    fn next_event(&self) -> Option<Nanos> {
        Some(self.engine.next_event().unwrap_or(self.next).min(self.next))
    }

    fn advance(&mut self, emit: &mut dyn FnMut(Token)) {
        if self.engine.next_event().is_some_and(|at| at <= self.next) {
            return self.engine.advance(emit);
        }
        self.engine.submit(
            Job { id: u64::MAX, prompt_tokens: self.prompt_tokens, output_tokens: 20, ..Job::default() },
            self.next,
        );
        self.next += (self.every)();
    }

    fn gauges(&self) -> Gauges {
        self.engine.gauges()
    }
}

/// An engine that stands still after each step, for as long as `stall` gives.
struct Stalling<F> {
    engine: Batching,
    stall: F,
    stalled: Nanos,
    /// On the engine's own clock.
    latest: Nanos,
}

pub fn stalling(engine: Batching, stall: impl FnMut() -> Nanos + Send) -> impl Model + Send {
    Stalling { engine, stall, stalled: 0, latest: 0 }
}

impl<F: FnMut() -> Nanos> Model for Stalling<F> {
    fn submit(&mut self, job: Job, at: Nanos) {
        self.engine.submit(job, (at - self.stalled).max(self.latest));
    }

    fn cancel(&mut self, job: u64, at: Nanos) {
        self.engine.cancel(job, at);
    }

    fn next_event(&self) -> Option<Nanos> {
        self.engine.next_event().map(|at| at + self.stalled)
    }

    fn advance(&mut self, emit: &mut dyn FnMut(Token)) {
        let (stalled, mut has_stepped) = (self.stalled, false);
        self.latest = self.engine.next_event().unwrap();
        self.engine.advance(&mut |token| {
            has_stepped = true;
            emit(Token { at: token.at + stalled, started: token.started + stalled, ..token });
        });
        self.stalled += if has_stepped { (self.stall)() } else { 0 };
    }

    fn gauges(&self) -> Gauges {
        self.engine.gauges()
    }
}

/// Two engines that take requests in turn.
pub struct Pair(pub [Batching; 2]);

impl Model for Pair {
    fn submit(&mut self, job: Job, at: Nanos) {
        self.0.swap(0, 1);
        self.0[0].submit(job, at);
    }

    fn cancel(&mut self, job: u64, at: Nanos) {
        self.0.iter_mut().for_each(|engine| engine.cancel(job, at));
    }

    fn next_event(&self) -> Option<Nanos> {
        self.0.iter().filter_map(Model::next_event).min()
    }

    fn advance(&mut self, emit: &mut dyn FnMut(Token)) {
        let next = self.next_event();
        self.0.iter_mut().find(|engine| engine.next_event() == next).unwrap().advance(emit);
    }

    fn gauges(&self) -> Gauges {
        self.0[0].gauges()
    }
}

/// An engine that hangs for good once it has `limit` requests, and notes the most that it had.
struct Fragile {
    engine: Batching,
    limit: u32,
    most: Arc<AtomicU32>,
}

pub fn fragile(engine: Batching, limit: u32) -> (impl Model + Send, Arc<AtomicU32>) {
    let most = Arc::<AtomicU32>::default();
    (Fragile { engine, limit, most: most.clone() }, most)
}

impl Model for Fragile {
    fn submit(&mut self, job: Job, at: Nanos) {
        self.engine.submit(job, at);
        let Gauges { running, waiting, .. } = self.engine.gauges();
        self.most.fetch_max((running + waiting) as u32, Relaxed);
    }

    fn cancel(&mut self, job: u64, at: Nanos) {
        self.engine.cancel(job, at);
    }

    fn next_event(&self) -> Option<Nanos> {
        self.engine.next_event().filter(|_| self.most.load(Relaxed) < self.limit)
    }

    fn advance(&mut self, emit: &mut dyn FnMut(Token)) {
        self.engine.advance(emit);
    }

    fn gauges(&self) -> Gauges {
        self.engine.gauges()
    }
}
