//! What is said of an SLO and of each of its limits.

use serde::{Deserialize, Serialize};
use tokenlag_core::spec::slo::{Objective, Rule, SloMetric};

use crate::stats::{Interval, chance_of_at_most};

/// What the data show of an SLO or a gate, in order from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It was met, at the stated confidence.
    Pass,
    /// The data show neither.
    Undecided,
    /// It was missed, at the stated confidence.
    Fail,
}

#[doc(hidden)]
impl Verdict {
    pub fn of_all(limits: &[LimitResult]) -> Self {
        limits.iter().map(|limit| limit.verdict).max().unwrap_or(Verdict::Undecided)
    }

    /// What is missing from a result may have been its worst part, so only a whole one can pass.
    pub fn unless_partial(self, is_partial: bool) -> Self {
        if is_partial { self.max(Verdict::Undecided) } else { self }
    }

    pub fn name(self) -> &'static str {
        match self {
            Verdict::Pass => "pass",
            Verdict::Undecided => "undecided",
            Verdict::Fail => "fail",
        }
    }
}

/// What a pass rests on, where the count of misses alone does not show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Assumption {
    /// The unseen part of the tail falls off like the part that was seen.
    Tail,
    /// The fitted model accounts for queues too rare for the trial to meet.
    Model,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct LimitResult {
    #[serde(flatten)]
    pub limit: Objective,
    pub verdict: Verdict,
    /// The percentile, with failed requests ranked last. `None` if it falls among them, or no request has the figure.
    pub observed_ms: Option<f64>,
    pub count: u64,
    pub misses: u64,
    /// About how many requests, of all classes, a pass would need with no further miss. Only given while undecided.
    pub requests_needed: Option<u64>,
    /// The least and the most that the percentile may be, where TPOT is a guess that leaves the limit between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guessed_range_ms: Option<Interval<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assumes: Option<Assumption>,
    /// Where a pass is withheld because the batch may be nearly full: the most requests that it was seen to take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub may_queue_past: Option<u32>,
}

impl LimitResult {
    /// The percentile as measured over the limit, however uncertain that is. Above one is a miss.
    pub fn limit_ratio(&self) -> f64 {
        match self.observed_ms {
            _ if self.limit.metric == SloMetric::Errors => self.missed_share() / self.limit.allowed_misses(),
            Some(ms) => ms / self.limit.limit_ms,
            None if self.misses > 0 => f64::INFINITY,
            None => 0.0,
        }
    }

    pub fn missed_share(&self) -> f64 {
        self.misses as f64 / self.count.max(1) as f64
    }

    /// The share of the limit that is left, which is negative past it. `None` if the figure was not measured.
    pub fn margin(&self) -> Option<f64> {
        let is_measured = self.observed_ms.is_some() || self.limit.metric == SloMetric::Errors && self.count > 0;
        is_measured.then(|| 1.0 - self.limit_ratio())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Judgement {
    pub verdict: Verdict,
    /// The share of all requests that met every limit.
    pub attainment: Option<f64>,
    pub goodput_per_s: Option<f64>,
    /// The default for limits that name no percentile.
    pub percentile: f64,
    pub confidence: f64,
    pub rule: Rule,
    pub preset: Option<String>,
    pub description: String,
    pub limits: Vec<LimitResult>,
}

impl Judgement {
    /// Whether it is a pass that `requests` more misses would overturn.
    pub fn pass_rests_on(&self, requests: u64) -> bool {
        let alpha = 1.0 - self.confidence / 100.0;
        let would_pass = |result: &LimitResult| {
            chance_of_at_most((result.misses + requests) as f64, result.count as f64, result.limit.allowed_misses())
                <= alpha
        };
        self.verdict == Verdict::Pass && !self.limits.iter().all(would_pass)
    }

    pub fn objectives(&self) -> impl Iterator<Item = Objective> {
        self.limits.iter().map(|result| result.limit)
    }

    /// About how many requests would decide it, if more would.
    pub fn requests_needed(&self) -> Option<u64> {
        let most = self.limits.iter().filter_map(|limit| limit.requests_needed).max();
        most.filter(|_| self.verdict == Verdict::Undecided)
    }

    pub fn assumes(&self) -> Option<Assumption> {
        self.limits.iter().filter_map(|limit| limit.assumes).max().filter(|_| self.verdict == Verdict::Pass)
    }
}
