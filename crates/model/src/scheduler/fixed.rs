//! A server with no limits: a fixed wait, then tokens at a fixed pace.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use tokenlag_core::time::Nanos;

use super::{Gauges, Job, Model, Token};

pub struct Fixed {
    ttft: Nanos,
    tpot: Nanos,
    /// Each job's arrival and length.
    jobs: HashMap<u64, (Nanos, u32)>,
    /// The time, job and number of each job's next token.
    due: BinaryHeap<Reverse<(Nanos, u64, u32)>>,
}

impl Fixed {
    pub fn new(ttft: Nanos, tpot: Nanos) -> Self {
        Self { ttft, tpot, jobs: HashMap::new(), due: BinaryHeap::new() }
    }
}

impl Model for Fixed {
    fn submit(&mut self, job: Job, at: Nanos) {
        self.jobs.insert(job.id, (at, job.output_tokens));
        self.due.push(Reverse((at + self.ttft, job.id, 1)));
    }

    fn cancel(&mut self, job: u64, _: Nanos) {
        self.jobs.remove(&job);
    }

    fn next_event(&self) -> Option<Nanos> {
        self.due.peek().map(|Reverse((at, ..))| *at)
    }

    fn advance(&mut self, emit: &mut dyn FnMut(Token)) {
        let Some(Reverse((at, job, number))) = self.due.pop() else { return };
        let Some(&(started, length)) = self.jobs.get(&job) else { return };
        emit(Token { job, number, at, started, max_gap: None });
        if number < length {
            self.due.push(Reverse((at + self.tpot, job, number + 1)));
        } else {
            self.jobs.remove(&job);
        }
    }

    fn gauges(&self) -> Gauges {
        Gauges { running: self.jobs.len(), ..Gauges::default() }
    }
}
