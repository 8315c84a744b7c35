//! Chooses each probe by what the earlier ones showed, so that one design suits a CPU and a rack of GPUs alike.
//!
//! It first climbs to the server's limits: in prompt length, in streams and in context. Then it repeats every kind at
//! random sizes, between stretches of the user's own workload.

mod running_estimate;
mod shapes;
mod sizing;
mod stretches;

use std::collections::VecDeque;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokenlag_core::plan::{Planned, Requests};
use tokenlag_core::record::Record;

use sizing::{Size, Sizing};
use stretches::Stretches;

pub const MOST_STREAMS: u32 = 1024;
/// The share of the budget that one probe may take, and the times that it may overrun that.
const PROBE_SHARE: f64 = 0.08;
const PATIENCE: f64 = 2.5;
const MAX_CANARIES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    LongerPrompt,
    MoreStreams,
    MoreContext,
    Lone,
    DropIn,
    Burst,
    Fill,
    /// Fills the KV cache with prompts, and then lets their replies outgrow it.
    Outgrow,
    Opening,
    SharedOpening,
    Workload,
    /// Asks whether the server is idle again.
    Canary,
}

const CLIMB: [Kind; 7] = [
    Kind::LongerPrompt,
    Kind::MoreStreams,
    Kind::DropIn,
    Kind::Opening,
    Kind::Workload,
    Kind::MoreContext,
    Kind::Outgrow,
];
const ROUND: [Kind; 12] = [
    Kind::Workload,
    Kind::DropIn,
    Kind::Lone,
    Kind::Burst,
    Kind::Workload,
    Kind::DropIn,
    Kind::Lone,
    Kind::Opening,
    Kind::Workload,
    Kind::DropIn,
    Kind::Lone,
    Kind::Fill,
];

/// Time and tokens.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub seconds: f64,
    pub tokens: f64,
}

pub struct Probe {
    /// In the order that they are due.
    pub requests: Vec<Planned>,
    /// After this long it has shown what it can, and is to be cancelled.
    pub patience_s: f64,
    /// False if it may run beside work that is not on record.
    pub is_evidence: bool,
}

pub struct Prober {
    budget: Allowance,
    sizing: Sizing,
    stretches: Stretches,
    queue: VecDeque<Kind>,
    /// The latest probe, and how long it was expected to take.
    latest: (Kind, f64),
    /// How much longer than expected the latest burst of long prompts took.
    fill_slowness: f64,
    sent: u64,
    random: ChaCha8Rng,
}

impl Prober {
    pub fn new(
        budget: Allowance,
        workload: Requests,
        most_at_once: u32,
        context_tokens: Option<u32>,
    ) -> Result<Self, String> {
        let stretches = Stretches::of(workload)?;
        let long_prompt = stretches.long_prompt().ok_or("the workload has no request")?;
        Ok(Self {
            budget,
            sizing: Sizing::new(budget.seconds, long_prompt, most_at_once, context_tokens.unwrap_or(u32::MAX)),
            stretches,
            queue: CLIMB.into(),
            latest: (Kind::Lone, 0.0),
            fill_slowness: 1.0,
            sent: 0,
            random: ChaCha8Rng::seed_from_u64(0),
        })
    }

    /// `None` once no kind of probe fits in what is `left`, or if the server has answered none.
    pub fn next(&mut self, left: Allowance) -> Option<Probe> {
        let has_answered = self.sizing.longest > 0;
        for _ in 0..self.queue.len() + ROUND.len() {
            if self.queue.is_empty() {
                self.queue = ROUND.into();
            }
            let kind = self.queue.pop_front().filter(|&kind| kind == Kind::LongerPrompt || has_answered)?;
            let Some((expected_s, mut requests)) = self.largest(kind, left) else { continue };
            for planned in &mut requests {
                (planned.index, self.sent) = (self.sent, self.sent + 1);
            }
            self.latest = (kind, expected_s);
            let is_evidence = kind != Kind::Canary;
            let patience_s =
                if has_answered && is_evidence { PATIENCE * PROBE_SHARE * self.budget.seconds } else { left.seconds };
            return Some(Probe { requests, patience_s, is_evidence });
        }
        None
    }

    /// How many of the workload's own requests have been sent.
    pub fn workload_sent(&self) -> u64 {
        self.stretches.sent as u64
    }

    /// Very roughly, the most requests of the workload that the server finishes in a second, once some have been sent.
    pub fn full_rate(&self) -> Option<f64> {
        (self.stretches.sent > 0).then(|| self.stretches.full_rate(&self.sizing.estimate))
    }

    /// The most that were seen to be served at once.
    pub fn most_streams(&self) -> u32 {
        self.sizing.estimate.most_streams
    }

    /// The largest probe of a kind that fits in its share of the budget, and how long it should take.
    fn largest(&mut self, kind: Kind, left: Allowance) -> Option<(f64, Vec<Planned>)> {
        let is_extra = matches!(kind, Kind::MoreContext | Kind::Fill) && self.sizing.has_enough_context();
        let share = if is_extra { PROBE_SHARE / 2.0 } else { PROBE_SHARE };
        let seconds = (self.budget.seconds * share).min(left.seconds * 0.6);
        let tokens = (self.budget.tokens * share).min(left.tokens);
        let mut size = Size { share: 1.0, roll: self.random.random() };
        while size.share > 0.01 {
            let requests = self.requests(kind, size, seconds)?;
            let expected_s = self.expected_s(kind, &requests);
            if expected_s <= seconds && requests.iter().map(Planned::tokens).sum::<u64>() as f64 <= tokens {
                return Some((expected_s, requests));
            }
            size.share *= 0.8;
        }
        None
    }

    /// `None` if so small a probe would show nothing.
    fn requests(&self, kind: Kind, size: Size, seconds: f64) -> Option<Vec<Planned>> {
        let sizing = &self.sizing;
        let designed = match kind {
            Kind::Workload => return self.stretches.next(size.share * seconds * 0.7, &sizing.estimate, self.sent),
            Kind::LongerPrompt => sizing.longer_prompt(size),
            Kind::MoreStreams => sizing.more_streams(size),
            Kind::MoreContext => sizing.more_context(size),
            Kind::Lone => Some(sizing.lone(size)),
            Kind::DropIn => sizing.drop_in(size),
            Kind::Burst => sizing.full_batch(size),
            Kind::Fill => Some(sizing.fill(size)),
            Kind::Outgrow => sizing.outgrow(size),
            Kind::Opening => sizing.opening(size),
            Kind::SharedOpening => sizing.shared_opening(size),
            Kind::Canary => Some(sizing.lone(Size { share: 1.0, roll: 0.0 })),
        };
        designed.map(|requests| sizing.within_context(requests))
    }

    fn expected_s(&self, kind: Kind, requests: &[Planned]) -> f64 {
        let estimate = &self.sizing.estimate;
        let busy_s = estimate.busy_s(requests, self.sizing.batch_limit.unwrap_or(self.sizing.most_at_once));
        match (kind, requests.last()) {
            (Kind::MoreContext | Kind::Fill, _) => busy_s * self.fill_slowness,
            (Kind::Workload, Some(last)) => {
                busy_s.max(last.at_s.unwrap_or(0.0) + estimate.busy_s(std::slice::from_ref(last), 1))
            }
            _ => busy_s,
        }
    }

    /// Takes the records of the latest probe, which took so many seconds.
    pub fn learn(&mut self, probe: &Probe, records: &[Record], seconds: f64) {
        let ((kind, expected_s), sizing) = (self.latest, &mut self.sizing);
        if kind == Kind::Canary {
            if records.iter().all(|record| sizing.estimate.looks_idle(record)) {
                self.queue.retain(|&kind| kind != Kind::Canary);
            }
            return;
        }
        let context_before = sizing.estimate.most_context;
        let seen = sizing.estimate.add(records);
        let follower = match kind {
            Kind::LongerPrompt if !seen.has_failed => {
                sizing.longest = probe.requests[0].input_tokens;
                Some(kind)
            }
            Kind::MoreStreams | Kind::Burst => {
                let is_limited = seen.has_queued || seen.has_failed;
                sizing.batch_limit = is_limited.then_some(sizing.estimate.most_streams.max(1));
                (!is_limited && kind == Kind::MoreStreams).then_some(kind)
            }
            Kind::MoreContext | Kind::Fill => {
                self.fill_slowness = (self.fill_slowness * seconds / expected_s.max(1e-3)).clamp(1.0, 20.0);
                sizing.has_filled_kv |= seen.has_queued && seen.most_streams + 1 < sizing.estimate.most_streams;
                let has_grown = sizing.estimate.most_context as f64 > 1.25 * context_before as f64;
                (has_grown && !sizing.has_filled_kv && !seen.has_failed && kind == Kind::MoreContext).then_some(kind)
            }
            Kind::Opening if !seen.has_failed => {
                sizing.opening = probe.requests[0].shared[0];
                Some(Kind::SharedOpening)
            }
            Kind::Workload => {
                self.stretches.advance(probe.requests.len(), seconds > 1.5 * expected_s || seen.has_failed);
                None
            }
            Kind::DropIn => (!std::mem::replace(&mut sizing.has_dropped_longest, true)).then_some(kind),
            _ => None,
        };
        let canaries = if seen.has_left_work { MAX_CANARIES } else { 0 };
        for kind in follower.into_iter().chain(std::iter::repeat_n(Kind::Canary, canaries)) {
            self.queue.push_front(kind);
        }
    }
}
