//! One load that a search tries, and what it showed.

use serde::{Deserialize, Serialize};

use crate::analysis::summary::Summary;
use crate::analysis::verdict::{Assumption, LimitResult, Verdict};
use crate::spec::slo::{Rule, Slo};
use crate::stats::trials_needed;

/// A trial can pass only after this many typical request times, when the server has long since filled.
const SETTLING_LATENCIES: f64 = 6.0;
const MOST_SETTLING_LATENCIES: f64 = 400.0;
/// The limit ratio of a trial whose percentile is a failed request, or whose backlog grows.
pub(super) const MOST_LIMIT_RATIO: f64 = 10.0;
/// The growth in requests from one look at a margin to the next.
const LOOK_GROWTH: f64 = 1.25;

/// What is varied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    Rate,
    Concurrency,
    /// The speed of a trace. Each trial replays all of it.
    Speed,
}

/// How long a trial must last to pass, and how long before it may pass early, when its typical request takes
/// `typical_s` and a lone one `lone_s`.
///
/// In an open loop, load that slows requests keeps more of them in flight, which slows them further. The stronger that
/// feedback, the longer a server can look well before it tips over.
pub fn settling_s(axis: Axis, typical_s: f64, lone_s: f64) -> [f64; 2] {
    let slowdown = if axis == Axis::Concurrency { 1.0 } else { (typical_s / lone_s).max(1.0) };
    [1, 3].map(|power| typical_s * (SETTLING_LATENCIES * slowdown.powi(power)).min(MOST_SETTLING_LATENCIES))
}

/// One load to try.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trial {
    pub load: f64,
    /// It ends after so many requests or seconds, if it is not decided sooner.
    pub requests: u64,
    pub seconds: f64,
    /// The chance of a wrong pass that counting its misses may take. With none, it does not end early for a pass.
    pub alpha: f64,
}

impl TrialResult {
    /// The same trial, whose load brought the server down each time that it was tried.
    pub fn crashed(self) -> Self {
        Self { verdict: Verdict::Fail, limit_ratio: MOST_LIMIT_RATIO, ..self }
    }

    /// The same trial, judged once and whole against another SLO.
    pub fn rejudged(self, summary: &Summary) -> Self {
        let Some(slo) = &summary.slo else { return self };
        Self { verdict: slo.verdict, limit_ratio: worst_limit_ratio(&slo.limits), assumes: slo.assumes(), ..self }
    }

    pub(super) fn leans_to_fail(&self) -> bool {
        self.verdict == Verdict::Fail || self.limit_ratio > 1.0
    }
}

pub(super) fn worst_limit_ratio(limits: &[LimitResult]) -> f64 {
    limits.iter().map(LimitResult::limit_ratio).fold(0.0, f64::max).min(MOST_LIMIT_RATIO)
}

impl Trial {
    /// When to test for a pass, latest first: after how many requests, and at what risk.
    ///
    /// By each look, the risk taken so far is the trial's times the square root of the part done, so the total is the
    /// trial's however many there are. A count pays for each look, so its looks are at all of the trial, half, a quarter
    /// and so on. A trace's busiest part may come last, so it has only the one look.
    pub(super) fn pass_looks(&self, slo: &Slo, axis: Axis) -> Vec<(usize, f64)> {
        let all = self.requests as f64;
        let at = |requests: f64| (requests as usize, self.alpha * (requests / all).sqrt());
        let fewest = |alpha: f64| trials_needed(0.0, slo.allowed_misses(), alpha) as f64;
        let mut looks: Vec<_> = match slo.rule() {
            _ if self.alpha == 0.0 => Vec::new(),
            _ if axis == Axis::Speed => vec![at(all)],
            Rule::Count => {
                let halves = std::iter::successors(Some(all), |requests| Some(requests / 2.0)).map(at);
                halves.take_while(|&(requests, alpha)| requests as f64 >= fewest(alpha)).collect()
            }
            Rule::Margin => {
                let growing = std::iter::successors(Some(fewest(slo.alpha())), |requests| Some(requests * LOOK_GROWTH));
                let earliest_first: Vec<_> = growing.take_while(|&requests| requests < all).chain([all]).collect();
                earliest_first.into_iter().rev().map(at).collect()
            }
        };
        for later in 1..looks.len() {
            looks[later - 1].1 -= looks[later].1;
        }
        looks
    }
}

/// What a trial showed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TrialResult {
    pub load: f64,
    pub verdict: Verdict,
    /// The worst ratio of a measured percentile to its limit. Above one, the data lean towards failing.
    #[serde(rename = "strain")]
    pub limit_ratio: f64,
    /// The chance of a wrong pass that it was allowed.
    #[serde(rename = "risk")]
    pub alpha: f64,
    pub requests: u64,
    /// How many of those failed.
    #[serde(default)]
    pub failures: u64,
    pub seconds: f64,
    /// The median time that a request took.
    pub typical_s: f64,
    /// The client spoiled it, so it says nothing about the server.
    #[serde(rename = "spoiled")]
    pub invalid: bool,
    /// If its backlog grew, the load that the server was getting through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_up_with: Option<f64>,
    /// What its pass rests on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assumes: Option<Assumption>,
}
