//! What a capacity search saves, and its answer. The search itself is in `tokenlag_model::capacity`.

use serde::{Deserialize, Serialize};
use tokenlag_core::spec::limits;

use crate::run::checks::load::LoadFinding;
use crate::run::checks::{Check, Finding};
use crate::run::verdict::{Assumption, Verdict};
use crate::stats::{Interval, z_critical};
use crate::studies::replicas::Replicas;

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

/// Why a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    Bracketed,
    BudgetSpent,
    /// The SLO is missed even when requests do not compete.
    NoLoadPasses,
    /// This machine can't offer more.
    ClientLimit,
    /// The highest load that the user allows meets the SLO.
    ReachedCap,
}

/// Where the capacity most likely lies.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CapacityEstimate {
    pub load: f64,
    /// It holds the capacity at the SLO's confidence.
    pub range: Interval<f64>,
    /// Whether it comes from a fitted model, or from the trials alone.
    pub is_modelled: bool,
}

impl CapacityEstimate {
    /// A one-sided lower bound on the capacity at `alpha`, from the two-sided range.
    pub fn safe_load(self, alpha: f64) -> f64 {
        self.load * (self.range.low / self.load).powf(z_critical(alpha) / z_critical(alpha / 2.0))
    }
}

/// What a search saves besides its steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SearchManifest {
    pub over: Axis,
    pub budget_s: f64,
    pub conclusion: Option<Conclusion>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_rate: Option<f64>,
    /// What a fitted model said after the last trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modelled: Option<CapacityEstimate>,
    /// How long the same few lone requests took, each time that they were sent between trials.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lone_ms: Vec<Vec<f64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Capacity {
    pub over: Axis,
    /// The highest load that was shown to meet the SLO.
    pub passed: Option<f64>,
    /// The lowest that was shown to miss it.
    pub failed: Option<f64>,
    /// The best guess from all the data. `None` if they show no load on one side of the capacity.
    pub estimate: Option<f64>,
    /// It holds the capacity at the SLO's confidence.
    pub range: Option<Interval<f64>>,
    /// Whether those two come from a fitted model, or from the trials alone.
    pub is_modelled: bool,
    /// What the pass rests on, where the count of misses alone does not show it.
    pub assumes: Option<Assumption>,
    /// `None` if the search was interrupted.
    pub conclusion: Option<Conclusion>,
    /// At `passed`.
    pub goodput_per_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_rate: Option<f64>,
    /// The share of the trials' requests that failed, if no load passed and that alone likely misses the SLO.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_share: Option<f64>,
    pub sentence: String,
    /// The share by which its slowest lone requests outlasted its quickest, if that is more than noise.
    #[serde(skip)]
    pub drift: Option<f64>,
}

impl SearchManifest {
    pub fn validate(&self) -> Result<(), String> {
        if self.target_rate.is_some() && self.over != Axis::Rate {
            return Err("--target-rate needs a search over the rate".to_owned());
        }
        limits::expect("--target-rate", self.target_rate, limits::RATE)?;
        let loads = self.modelled.iter().flat_map(|estimate| [estimate.load, estimate.range.low, estimate.range.high]);
        limits::expect("a modelled load", loads, 1e-9..=1e9)?;
        limits::expect("a lone request's time", self.lone_ms.iter().flatten().copied(), 1e-9..=1e12)
    }
}

impl Capacity {
    pub fn drift_check(&self) -> Option<Check> {
        self.drift.map(|slower| Finding::Load(LoadFinding::SpeedDrifted { slower }).into())
    }

    /// Each replica is taken to get an even share of the target, arriving as the trials did.
    pub(super) fn replicas(&self) -> Option<Replicas> {
        let target = self.target_rate?;
        let needed = |rate: Option<f64>| {
            rate.filter(|&rate| rate > 0.0).map(|rate| (target / rate - 1e-9).ceil().max(1.0) as u32)
        };
        let [most, least] =
            [self.range.map(|range| range.high).or(self.failed), self.range.map(|range| range.low).or(self.passed)];
        Some(Replicas {
            replicas_needed: needed(least).or(needed(self.estimate.or(self.passed))),
            replicas_estimate: needed(self.estimate),
            replicas_range: [most, least].map(needed).into(),
        })
    }

    pub(super) fn verdict(&self) -> Verdict {
        match (self.passed, self.failed, self.conclusion) {
            (Some(_), ..) => Verdict::Pass,
            (_, _, Some(Conclusion::NoLoadPasses)) => Verdict::Fail,
            _ => Verdict::Undecided,
        }
    }
}
