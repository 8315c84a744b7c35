//! Continuous batching, which takes one step at a time.
//!
//! Most engines have one rank. Data-parallel ranks that share a model's experts have a scheduler each, but exchange
//! tokens in every layer, and one with no work runs an empty batch. So a step lasts as long as the slowest rank's.

use tokenlag_core::time::Nanos;

use super::rank::Rank;
use super::{Gauges, Job, Model, Profile, Reporting, Token};

const MAX_STEP_S: f64 = 1e6;
/// A request that comes makes the steps that were worked out beyond it a waste, so they are few.
const MAX_STEPS_AHEAD: usize = 64;

pub struct Batching {
    profile: Profile,
    ranks: Vec<Rank>,
    /// The rank that wins a tie for the next request.
    turn: usize,
    /// When the front end will have taken in the requests so far.
    front_end_free: Nanos,
    step_ends: Option<Nanos>,
    /// When the steps before that one end. Most steps only decode, and emit nothing if only the ends of replies are
    /// reported. So they are worked out together, and are no events.
    silent_ends: Vec<Nanos>,
    last_step_end: Nanos,
    last_step_start: Nanos,
}

impl Batching {
    pub fn new(profile: Profile) -> Self {
        Self::reporting(profile, Reporting::EveryToken)
    }

    pub fn reporting(profile: Profile, reporting: Reporting) -> Self {
        Self {
            ranks: (0..profile.scheduler.lockstep_ranks).map(|_| Rank::new(profile.scheduler, reporting)).collect(),
            profile,
            turn: 0,
            front_end_free: Nanos::MIN,
            step_ends: None,
            silent_ends: Vec::new(),
            last_step_end: Nanos::MIN,
            last_step_start: Nanos::MIN,
        }
    }

    fn running(&self) -> usize {
        self.ranks.iter().map(Rank::running).sum()
    }

    /// As vLLM's front end chooses.
    fn least_loaded_rank(&mut self) -> usize {
        let (turn, count) = (self.turn, self.ranks.len());
        self.turn = (turn + 1) % count;
        (turn..count).chain(0..turn).min_by_key(|&rank| self.ranks[rank].in_flight()).unwrap_or(0)
    }

    fn begin_step(&mut self, mut now: Nanos) {
        if self.running() == 0 {
            let Some(ready) = self.ranks.iter().filter_map(Rank::next_ready).min() else {
                return self.step_ends = None;
            };
            now = now.max(ready);
        }
        let mut seconds = 0.0_f64;
        for rank in &mut self.ranks {
            let has_planned = self.profile.scheduler.plans_ahead && rank.running() > 0;
            let work = rank.fill_step(now, if has_planned { self.last_step_start } else { now });
            seconds = seconds.max(self.profile.costs.step(&work));
        }
        self.last_step_start = now;
        let mut ends = now.saturating_add(nanos(seconds));
        if let [rank] = &self.ranks[..] {
            let mut steps = rank.plain_steps().take(MAX_STEPS_AHEAD).peekable();
            if steps.peek().is_some() {
                let mut seconds = self.profile.costs.decode_steps(rank.running() as u32);
                self.silent_ends.extend(steps.map(|(context, repeated)| {
                    let next = ends.saturating_add(nanos(seconds(context, repeated)));
                    std::mem::replace(&mut ends, next)
                }));
            }
        }
        self.step_ends = Some(ends);
    }

    /// Takes the silent steps that have ended by `now`, and forgets those that have not begun.
    fn catch_up(&mut self, now: Nanos) {
        let (ended, later) = self.silent_ends.split_at(self.silent_ends.partition_point(|&end| end <= now));
        if let Some(&end) = ended.last() {
            self.ranks[0].pass_steps(ended);
            (self.last_step_end, self.last_step_start) = (end, end);
        }
        self.step_ends = later.first().copied().or(self.step_ends);
        self.silent_ends.clear();
    }
}

fn nanos(seconds: f64) -> Nanos {
    (seconds.clamp(0.0, MAX_STEP_S) * 1e9 + 0.5) as Nanos
}

impl Model for Batching {
    fn submit(&mut self, job: Job, at: Nanos) {
        self.catch_up(at);
        let rank = job.replica.map_or_else(|| self.least_loaded_rank(), |replica| replica as usize) % self.ranks.len();
        let (costs, tokens) = (&self.profile.costs, f64::from(job.prompt_tokens));
        self.front_end_free = self.front_end_free.max(at) + nanos(costs.intake_serial);
        let streams = self.ranks[rank].running() as f64;
        let delay_s = costs.intake + costs.intake_per_token * tokens + costs.intake_per_stream * streams;
        self.ranks[rank].enqueue(job, self.front_end_free + nanos(delay_s));
        if self.step_ends.is_none() {
            self.begin_step(self.last_step_end);
        }
    }

    fn cancel(&mut self, job: u64, at: Nanos) {
        self.catch_up(at);
        self.ranks.iter_mut().for_each(|rank| rank.cancel(job));
    }

    fn next_event(&self) -> Option<Nanos> {
        self.step_ends
    }

    fn advance(&mut self, emit: &mut dyn FnMut(Token)) {
        let Some(at) = self.step_ends else { return };
        self.catch_up(at);
        self.ranks.iter_mut().for_each(|rank| rank.end_step(at, emit));
        self.last_step_end = at;
        self.begin_step(at);
    }

    fn gauges(&self) -> Gauges {
        Gauges::of_all(self.ranks.iter().map(Rank::gauges))
    }
}
