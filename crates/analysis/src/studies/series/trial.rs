//! What one trial of a search showed.

use serde::{Deserialize, Serialize};

use crate::run::summary::Summary;
use crate::run::verdict::{Assumption, LimitResult, Verdict};

/// The limit ratio of a trial whose percentile is a failed request, or whose backlog grows.
pub const MAX_LIMIT_RATIO: f64 = 10.0;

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
    /// Whether the client spoiled the trial, which then says nothing about the server.
    #[serde(rename = "spoiled")]
    pub invalid: bool,
    /// If its backlog grew, the load that the server was getting through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_up_with: Option<f64>,
    /// What its pass rests on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assumes: Option<Assumption>,
}

impl TrialResult {
    /// The same trial, whose load brought the server down or made its replies wrong.
    pub fn broke_server(self) -> Self {
        Self { verdict: Verdict::Fail, limit_ratio: MAX_LIMIT_RATIO, assumes: None, ..self }
    }

    /// The same trial, judged once and whole against another SLO.
    pub fn rejudged(self, summary: &Summary) -> Self {
        let Some(slo) = summary.slo.as_ref().filter(|_| !summary.has_wrong_replies()) else { return self };
        Self { verdict: slo.verdict, limit_ratio: worst_limit_ratio(&slo.limits), assumes: slo.assumes(), ..self }
    }

    pub fn leans_to_fail(&self) -> bool {
        self.verdict == Verdict::Fail || self.limit_ratio > 1.0
    }
}

pub fn worst_limit_ratio(limits: &[LimitResult]) -> f64 {
    limits.iter().map(LimitResult::limit_ratio).fold(0.0, f64::max).min(MAX_LIMIT_RATIO)
}
