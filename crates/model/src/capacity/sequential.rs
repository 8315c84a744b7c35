//! Judges one trial as its requests come in, so that it can end as soon as it is decided.

use tokenlag_analysis::run::backlog::Backlog;
use tokenlag_analysis::run::judging::{Conditions, judge_limits};
use tokenlag_analysis::run::sample::Sample;
use tokenlag_analysis::run::verdict::{Assumption, LimitResult, Verdict};
use tokenlag_analysis::stats::{median, trials_needed};
use tokenlag_analysis::studies::series::{Axis, CapacityEstimate, TrialResult, worst_limit_ratio};
use tokenlag_core::spec::settings::Pace;
use tokenlag_core::spec::slo::{Rule, Slo};

use super::search::Search;
use super::trial::{Trial, settling_s};
use crate::in_flight::most_in_flight;

/// The first look for a failure, and the growth in requests from each to the next.
const FIRST_FAIL_LOOK: usize = 8;
const FAIL_LOOK_GROWTH: f64 = 1.4;
/// The looks for a failure split alpha equally. A whole search makes about this many.
const FAIL_LOOKS: f64 = 25.0;

#[derive(Clone, Copy, PartialEq)]
enum Decision {
    Pass(Option<Assumption>),
    Fail,
    /// Going on would decide nothing.
    Futile,
    /// It was cut short at its worst moment, so it can't pass.
    Stopped,
}

pub struct SequentialTest<'a> {
    slo: &'a Slo,
    axis: Axis,
    lone_s: f64,
    trial: Trial,
    pace: Pace,
    modelled: Option<CapacityEstimate>,
    requests_to_fail: usize,
    requests_to_trust: u64,
    samples: Vec<Sample>,
    next_fail_look: usize,
    pass_looks: Vec<(usize, f64)>,
    decision: Option<Decision>,
}

impl<'a> SequentialTest<'a> {
    pub fn new(search: &'a Search, trial: Trial, pace: Pace) -> Self {
        let estimate = search.estimate();
        // Where a failure is not expected, a few early misses are most likely one stall.
        let is_hopeful = trial.alpha > 0.0 || estimate.is_some_and(|estimate| trial.load <= 1.02 * estimate.load);
        let fails_late = is_hopeful && search.axis == Axis::Rate;
        Self {
            slo: &search.slo,
            axis: search.axis,
            lone_s: search.baseline.latency_s,
            trial,
            pace,
            modelled: search.modelled,
            requests_to_fail: if fails_late { search.requests_to_pass() as usize } else { 0 },
            requests_to_trust: search.requests_to_trust(trial.load, estimate),
            samples: Vec::new(),
            next_fail_look: FIRST_FAIL_LOOK,
            pass_looks: trial.pass_looks(&search.slo, search.axis),
            decision: None,
        }
    }

    /// Takes the next request in plan order. Returns whether the trial can end.
    pub fn add(&mut self, sample: &Sample) -> bool {
        self.samples.push(*sample);
        let count = self.samples.len();
        if self.decision.is_none() && count >= self.next_fail_look {
            self.next_fail_look = (count as f64 * FAIL_LOOK_GROWTH).ceil() as usize;
            self.decision = self.has_failed().then_some(Decision::Fail);
        }
        if let Some((_, alpha)) =
            self.pass_looks.pop_if(|(requests, _)| count >= *requests).filter(|_| self.decision.is_none())
        {
            self.decision = self.look_for_pass(alpha, !self.pass_looks.is_empty());
        }
        self.decision.is_some()
    }

    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    pub fn most_in_flight(&self) -> u32 {
        most_in_flight(self.samples.iter().filter_map(Sample::flight_s))
    }

    /// Notes that sending stopped with `in_flight` requests in flight, far more than any load that met the SLO had.
    /// That is a failure if most of them missed, and if they alone are more than the whole trial may miss.
    pub fn reach_ceiling(&mut self, in_flight: u32) {
        let last = self.samples.iter().rev().take(in_flight as usize);
        let misses = last.filter(|sample| sample.surely_misses(self.slo)).count() as f64;
        let allowed = (self.slo.allowed_misses() * self.trial.requests as f64).max(f64::from(in_flight) / 2.0);
        let has_failed = self.decision == Some(Decision::Fail) || misses > allowed;
        self.decision = Some(if has_failed { Decision::Fail } else { Decision::Stopped });
    }

    /// Call it when the last request has ended, with what the model says now that it has seen them. Either can still
    /// take a pass away.
    pub fn finish(mut self, invalid: bool, modelled: Option<CapacityEstimate>) -> TrialResult {
        self.modelled = modelled;
        let is_growing = self.axis != Axis::Concurrency && Backlog::of(&self.samples).is_growing();
        let limits = self.limits(self.slo.alpha());
        let least_ratio = if is_growing { 1.2 } else { 0.0 };
        let Trial { load, alpha, .. } = self.trial;
        let is_vetoed = self.slo.rule() == Rule::Margin && modelled.is_some_and(|estimate| load > estimate.load);
        let is_cut_short = self.axis == Axis::Speed && (self.samples.len() as u64) < self.trial.requests;
        let decision = match self.decision {
            Some(Decision::Fail) => self.decision,
            _ if worst_limit_ratio(&limits).max(least_ratio) > 1.0 => self.has_failed().then_some(Decision::Fail),
            Some(Decision::Stopped) => None,
            _ if is_vetoed || is_cut_short || self.fewest_requests(&limits) > self.samples.len() as u64 => None,
            Some(Decision::Pass(None | Some(Assumption::Tail))) => self.decision,
            // If time ran out before the next look, that is taken now instead.
            _ => self.look_for_pass(self.pass_looks.last().map_or(0.0, |&(_, alpha)| alpha), false),
        };
        let (verdict, assumes) = match decision {
            Some(Decision::Pass(assumes)) => (Verdict::Pass, assumes),
            Some(Decision::Fail) => (Verdict::Fail, None),
            _ => (Verdict::Undecided, None),
        };
        // The end of the budget cuts requests off, which says nothing of the load.
        self.samples.retain(|sample| !sample.is_cut_off());
        let limit_ratio = worst_limit_ratio(&self.limits(self.slo.alpha())).max(least_ratio);
        TrialResult {
            load,
            verdict,
            limit_ratio,
            alpha,
            requests: self.samples.len() as u64,
            failures: self.samples.iter().filter(|sample| sample.is_failed()).count() as u64,
            seconds: self.seconds(),
            typical_s: self.typical_s(),
            invalid,
            kept_up_with: (is_growing && self.axis == Axis::Rate).then(|| self.kept_up_with()).flatten(),
            assumes,
        }
    }

    /// The rate at which an overloaded server finished requests, between the second and last quarters of the trial.
    fn kept_up_with(&self) -> Option<f64> {
        let first_turns: Vec<&Sample> = self.samples.iter().filter(|sample| sample.turn == 0).collect();
        let middle_of = |quarter: usize| {
            let part = &first_turns[quarter * first_turns.len() / 4..(quarter + 1) * first_turns.len() / 4];
            median(part.iter().map(|sample| sample.end_s()))
        };
        Some(first_turns.len() as f64 / 2.0 / (middle_of(3)? - middle_of(1)?))
            .filter(|rate| rate.is_finite() && *rate > 0.0)
    }

    /// The fewest independent requests that could pass with the misses so far.
    fn fewest_requests(&self, limits: &[LimitResult]) -> u64 {
        let fewest = |result: &LimitResult| {
            let allowed = result.limit.allowed_misses() * result.limit.traffic();
            trials_needed(result.misses as f64, allowed, self.slo.alpha())
        };
        limits.iter().map(fewest).max().unwrap_or(0)
    }

    fn seconds(&self) -> f64 {
        self.samples.last().zip(self.samples.first()).map_or(0.0, |(last, first)| last.due_s - first.due_s)
    }

    fn typical_s(&self) -> f64 {
        median(self.samples.iter().map(|sample| f64::from(sample.span_ms) / 1e3)).unwrap_or(0.0)
    }

    fn is_safe_by_model(&self) -> bool {
        self.modelled.is_some_and(|estimate| self.trial.load <= estimate.safe_load(self.slo.alpha()))
    }

    fn limits(&self, alpha: f64) -> Vec<LimitResult> {
        let under =
            Conditions { pace: self.pace, backlog: Backlog::Unclear, is_safe_by_model: self.is_safe_by_model() };
        judge_limits(self.slo, &self.samples, under, alpha)
    }

    fn has_failed(&self) -> bool {
        let limits = self.limits(self.slo.alpha() / FAIL_LOOKS);
        // A trace's first part says nothing of the rest, so it fails early only once the rest can't make up for it.
        let is_beyond_repair =
            |result: &LimitResult| result.misses as f64 > result.limit.allowed_misses() * self.trial.requests as f64;
        if self.axis == Axis::Speed && !limits.iter().any(is_beyond_repair) {
            return false;
        }
        // One unbroken run of misses looks like a single event to the usual test, however long it has become.
        let late = &self.samples[self.samples.len() / 2..];
        let is_long = late.len() as f64 >= 12.0 + 80.0 * self.slo.allowed_misses();
        let is_stuck =
            is_long && late.iter().all(|sample| sample.surely_misses(self.slo)) && worst_limit_ratio(&limits) > 2.0;
        let is_overloaded = || self.axis == Axis::Rate && Backlog::proves_overload(&self.samples);
        let is_early = self.samples.len() < self.requests_to_fail;
        is_stuck || !is_early && Verdict::of_all(&limits) == Verdict::Fail || is_overloaded()
    }

    fn look_for_pass(&self, alpha: f64, is_early: bool) -> Option<Decision> {
        let [at_least_s, if_early_s] = settling_s(self.axis, self.typical_s(), self.lone_s);
        // The model knows whether the server would tip over.
        let is_trusted = self.is_safe_by_model() && self.slo.rule() == Rule::Margin;
        let has_settled = self.seconds() >= if is_early && !is_trusted { if_early_s } else { at_least_s };
        let has_settled = has_settled && self.samples.len() as u64 >= self.requests_to_trust;
        let keeps_up = match self.axis {
            Axis::Rate => Backlog::of(&self.samples) == Backlog::Clearing,
            Axis::Speed => !Backlog::of(&self.samples).is_growing(),
            Axis::Concurrency => true,
        };
        let limits = self.limits(alpha);
        match Verdict::of_all(&limits) {
            Verdict::Pass if (has_settled || self.axis == Axis::Speed) && keeps_up => {
                Some(Decision::Pass(limits.iter().filter_map(|limit| limit.assumes).max()))
            }
            _ => (self.fewest_requests(&limits) > self.trial.requests).then_some(Decision::Futile),
        }
    }
}
