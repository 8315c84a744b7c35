//! Stretches of the user's own workload, at loads that climb to overload and then start again.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokenlag_core::plan::{Planned, Requests};
use tokenlag_core::stats::{nearest_rank, sorted};

use super::running_estimate::RunningEstimate;

/// How many of the workload's requests are drawn. Each is sent once at most, since a repeat would hit the cache.
const SAMPLE: usize = 4000;

pub struct Stretches {
    requests: Vec<Planned>,
    pub sent: usize,
    /// The share of the server's roughly known capacity that the next one offers.
    load: f64,
}

impl Stretches {
    pub fn of(workload: Requests) -> Result<Self, String> {
        // Openings are left to their own probes, where it is known what the cache has been given.
        let plain = |planned| Planned {
            later_turns: Arc::default(),
            most_turns: 0,
            shared: Vec::new(),
            intended_cached_tokens: 0,
            ..planned
        };
        let requests = workload.take(SAMPLE).map(|next| next.map(plain)).collect::<Result<_, _>>()?;
        Ok(Self { requests, sent: 0, load: 0.4 })
    }

    /// The 99th percentile of its prompts.
    pub fn long_prompt(&self) -> Option<u32> {
        let lengths = sorted(self.requests.iter().map(|planned| planned.input_tokens.into()).collect());
        nearest_rank(&lengths, 0.99).map(|tokens| tokens as u32)
    }

    /// Very roughly, the most of them that the server finishes in a second.
    pub fn full_rate(&self, estimate: &RunningEstimate) -> f64 {
        let mean_tokens = self.requests.iter().map(Planned::tokens).sum::<u64>() / self.requests.len() as u64;
        let streams = u64::from(estimate.most_streams).min(estimate.most_context / mean_tokens.max(1) + 1);
        self.requests.len() as f64 / estimate.busy_s(&self.requests, streams as u32)
    }

    /// The next requests, arriving at random for so long. `None` if all have been sent.
    pub fn next(&self, seconds: f64, estimate: &RunningEstimate, seed: u64) -> Option<Vec<Planned>> {
        let rate = self.load * self.full_rate(estimate);
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let times = std::iter::successors(Some(0.0), |at_s| Some(at_s - (1.0 - random.random::<f64>()).ln() / rate));
        let due = times.take_while(|&at_s| at_s <= seconds).zip(self.requests.iter().skip(self.sent));
        let requests: Vec<Planned> =
            due.map(|(at_s, planned)| Planned { at_s: Some(at_s), ..planned.clone() }).collect();
        (!requests.is_empty()).then_some(requests)
    }

    pub fn advance(&mut self, sent: usize, was_overloaded: bool) {
        self.sent += sent;
        self.load *= if was_overloaded || self.load > 1.0 { 0.3 } else { 1.55 };
    }
}
