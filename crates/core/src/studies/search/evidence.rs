//! What the trials so far say about the capacity.

use serde::{Deserialize, Serialize};

use super::curves::likely_loads;
use super::{Axis, TrialResult};
use crate::analysis::verdict::Verdict;
use crate::spec::slo::Slo;
use crate::stats::{Interval, chance_of_at_least, normal};

/// A model knows the shape of the curve, so it counts for so many times the trials' own estimate at the same width.
const MODEL_WEIGHT: f64 = 3.0;

/// The highest load that passed, and the lowest that failed.
pub fn bracket(results: &[TrialResult]) -> (Option<f64>, Option<f64>) {
    let loads = |verdict| {
        results.iter().filter(move |found| !found.invalid && found.verdict == verdict).map(|found| found.load)
    };
    let failed = loads(Verdict::Fail).reduce(f64::min);
    (loads(Verdict::Pass).filter(|&load| failed.is_none_or(|failed| load < failed)).reduce(f64::max), failed)
}

/// The share of requests that failed in the trials up to a load, if that alone likely misses the SLO.
pub fn fails_too_often(results: &[TrialResult], slo: &Slo, most_load: f64) -> Option<f64> {
    let trials = || results.iter().filter(|found| !found.invalid && found.load <= most_load);
    let [requests, failures] = [trials().map(|own| own.requests).sum::<u64>(), trials().map(|own| own.failures).sum()]
        .map(|count| count as f64);
    (failures > 1.0 && chance_of_at_least(failures, requests, slo.allowed_misses()) <= 0.2).then(|| failures / requests)
}

/// Where the capacity most likely lies.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Estimate {
    pub load: f64,
    /// It holds the capacity at the SLO's confidence.
    pub range: Interval<f64>,
    /// Whether it comes from a fitted model, or from the trials alone.
    pub is_modelled: bool,
}

impl Estimate {
    /// That of the trials, together with the model's unless a trial refutes it. It lies between their verdicts.
    pub fn of(modelled: Option<Self>, results: &[TrialResult], axis: Axis, slo: &Slo) -> Option<Self> {
        let ((passed, failed), alpha) = (bracket(results), slo.alpha());
        let whole = if axis == Axis::Concurrency { 1.0 } else { 0.0 };
        let within = Interval { low: passed.unwrap_or(0.0), high: failed.map_or(f64::INFINITY, |load| load - whole) };
        // Trials are chosen by what earlier ones showed, and no curve has every shape, so the ends are further out.
        let of_trials = likely_loads(results, axis, within, [alpha / 6.0, 0.5, 1.0 - alpha / 6.0])
            .map(|[low, load, high]| Self { load, range: Interval { low, high }, is_modelled: false });
        // A short trial proves nothing, but it is not calm at twice the capacity.
        let calm =
            results.iter().filter(|found| !found.invalid && found.limit_ratio < 0.5).map(|found| found.load / 2.0);
        let least = calm.fold(within.low, f64::max);
        let agrees = |estimate: &Self| estimate.range.low < within.high && least < estimate.range.high;
        let estimate = modelled.filter(agrees).into_iter().chain(of_trials).reduce(Self::with)?;
        // Neither knows of failures that come at any load, which leave no capacity at all.
        if passed.is_none() && fails_too_often(results, slo, 1.05 * estimate.load).is_some() {
            return None;
        }
        let place = |load: f64| if whole > 0.0 { load.floor() } else { load }.min(within.high).max(within.low);
        // A load that failed is surely past the capacity.
        let load = if whole > 0.0 { estimate.load } else { estimate.load.min(within.high / 1.02) };
        Some(Self {
            load: place(load),
            range: [estimate.range.low.min(load), estimate.range.high].map(place).into(),
            ..estimate
        })
    }

    /// Of the model's and the trials'. The narrower counts for more. Both come from the same trials, so the range is averaged and not narrowed.
    fn with(self, other: Self) -> Self {
        let [own, others] = [self, other].map(|own| (own.range.high / own.range.low).ln().max(0.01).powi(2));
        let mean = |mine: f64, theirs: f64| mine * (theirs / mine).powf(own / (own + MODEL_WEIGHT * others));
        let range = [mean(self.range.low, other.range.low), mean(self.range.high, other.range.high)].into();
        Self { load: mean(self.load, other.load), range, ..self }
    }

    /// The load that the capacity is above, but for a chance of `alpha`. The range gives only half of that to each end.
    pub fn safe_load(self, alpha: f64) -> f64 {
        self.load * (self.range.low / self.load).powf(normal(alpha) / normal(alpha / 2.0))
    }
}
