//! What a saved run showed, which a prediction for the same workload may not contradict.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokenlag_analysis::run::backlog::Backlog;
use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::run::sample::{Sample, column};
use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::stats::{Distribution, PERCENTILES, mean, median, nearest_rank, sorted};
use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::spec::limits::expect;
use tokenlag_core::spec::settings::Pace;
use tokenlag_core::spec::slo::{Objective, Slo, SloMetric};

use crate::lengths::LengthSample;

/// The metrics that a model predicts.
pub(crate) const METRICS: [Metric; 5] =
    [Metric::Ttft, Metric::TtftFromDue, Metric::Tpot, Metric::EndToEnd, Metric::LongestGap];
/// A shorter run, in requests or in the time that they take, says little of the long run.
const MIN_REQUESTS: usize = 100;
const MIN_LATENCIES: f64 = 3.0;
/// Workloads are the same if their mean lengths are within this share, which chance alone gives a hundred requests.
const SAME_LENGTH: f64 = 0.15;
/// Loads are the same if they are within this share.
const SAME_LOAD: f64 = 0.02;

/// A steady load that the server kept up with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct MeasuredLoad {
    pub load: Pace,
    /// Of prompts, replies and the cached part of prompts.
    pub mean_tokens: [f64; 3],
    /// P50, P90, P95 and P99 of each figure.
    pub percentiles_ms: BTreeMap<String, [f64; 4]>,
}

impl MeasuredLoad {
    /// `None` unless the run was long enough, whole, and without failures or `--cancel`.
    pub fn of(load: Pace, records: &[Record]) -> Option<Self> {
        if records.iter().any(|record| record.dropped) {
            return None;
        }
        // Requests that a fit cancels are not the server's failures.
        let records = || records.iter().filter(|record| record.outcome != Outcome::Cancelled);
        let mut samples: Vec<Sample> = records().map(Sample::of).collect();
        samples.sort_by(|a, b| a.due_s.total_cmp(&b.due_s));
        let latency_s = median(samples.iter().filter_map(|sample| sample.get(Metric::EndToEnd)))? / 1e3;
        let is_long =
            samples.len() >= MIN_REQUESTS && samples.last()?.due_s - samples[0].due_s >= MIN_LATENCIES * latency_s;
        let has_kept_up = matches!(load, Pace::Closed { .. }) || !Backlog::of(&samples).is_growing();
        let lengths: Vec<[u32; 3]> = records().map(LengthSample::of_record).collect::<Option<_>>()?;
        let percentiles = |metric: Metric| {
            let values = sorted(column(&samples, |sample| sample.get(metric)));
            let each = PERCENTILES.map(|(_, share)| nearest_rank(&values, share).unwrap_or(0.0));
            (!values.is_empty()).then(|| (metric.key().to_owned(), each))
        };
        (load.is_steady() && is_long && has_kept_up).then(|| Self {
            load,
            mean_tokens: [0, 1, 2].map(|part| mean(lengths.iter().map(|own| own[part].into())).unwrap_or(0.0)),
            percentiles_ms: METRICS.into_iter().filter_map(percentiles).collect(),
        })
    }

    pub fn validate(&self) -> Result<(), String> {
        expect("a measured load", [self.load.amount()], 1e-9..=1e9)?;
        expect("a measured time", self.percentiles_ms.values().flatten().copied(), 0.0..=1e12)
    }

    /// Whether it differs from a load of `pace` and `mean_tokens` in its amount alone.
    pub fn is_like(&self, pace: Pace, mean_tokens: [f64; 3]) -> bool {
        let is_same_kind = match (self.load, pace) {
            (Pace::Open { arrival, max_concurrency, .. }, Pace::Open { rate, .. }) => {
                pace == Pace::Open { rate, arrival, ramp_to: None, max_concurrency }
            }
            (own, other) => matches!([own, other], [Pace::Closed { .. }, Pace::Closed { .. }]),
        };
        let [input, output, _] = self.mean_tokens;
        let mut parts = self.mean_tokens.iter().zip(mean_tokens).zip([input, output, input]);
        is_same_kind && parts.all(|((own, other), size)| (own - other).abs() <= SAME_LENGTH * size)
    }

    /// `None` if an objective lies between the percentiles that were kept.
    pub fn met(&self, slo: &Slo) -> Option<bool> {
        let met = |objective: Objective| {
            let Some(metric) = Metric::limited_by(objective.metric) else { return Some(true) };
            let percentiles_ms = self.percentiles_ms.get(metric.key());
            let kept = || PERCENTILES.iter().map(|(_, share)| *share).zip(percentiles_ms.into_iter().flatten());
            let is_met = kept().any(|(share, ms)| share >= objective.share() - 1e-9 && *ms <= objective.limit_ms);
            let is_missed = kept().any(|(share, ms)| share <= objective.share() + 1e-9 && *ms > objective.limit_ms);
            (is_met || is_missed).then_some(is_met)
        };
        let each: Vec<Option<bool>> = slo.objectives().map(met).collect();
        if each.contains(&Some(false)) { Some(false) } else { (!each.contains(&None)).then_some(true) }
    }
}

/// The measured loads of one workload and kind of load.
pub struct MeasuredLoads<'a>(pub Vec<&'a MeasuredLoad>);

impl MeasuredLoads<'_> {
    /// The highest load that met `slo`, and the lowest that missed it.
    fn bracket(&self, slo: &Slo) -> (Option<f64>, Option<f64>) {
        let loads = |met| self.0.iter().filter(move |own| own.met(slo) == Some(met)).map(|own| own.load.amount());
        (loads(true).reduce(f64::max), loads(false).reduce(f64::min))
    }

    /// The capacity nearest to `estimate` that these loads allow. Where they contradict each other, it lies between
    /// them.
    pub fn capacity(&self, estimate: Option<f64>, slo: &Slo, is_whole: bool) -> Option<f64> {
        let (met, missed) = self.bracket(slo);
        let under = missed.map_or(f64::INFINITY, |load| if is_whole { load - 1.0 } else { load * (1.0 - SAME_LOAD) });
        let least = met.unwrap_or(0.0);
        Some(estimate.unwrap_or(0.0).clamp(least.min(under), least.max(under))).filter(|&load| load > 0.0)
    }

    /// Undecided where a lighter load missed what is predicted to pass, or a heavier one met what is predicted to fail.
    pub fn verdict(&self, predicted: Verdict, load: f64, slo: &Slo) -> Verdict {
        match (predicted, self.bracket(slo)) {
            (Verdict::Pass, (_, Some(missed))) if missed <= load => Verdict::Undecided,
            (Verdict::Fail, (Some(met), _)) if met >= load => Verdict::Undecided,
            _ => predicted,
        }
    }

    /// Widens the ranges of `metrics` to hold what was measured at `load`.
    pub fn widen(&self, metrics: &mut BTreeMap<String, Distribution>, load: f64) {
        let same = self.0.iter().filter(|own| (own.load.amount() / load - 1.0).abs() <= SAME_LOAD);
        for (key, percentiles) in same.flat_map(|own| &own.percentiles_ms) {
            for ((name, _), &ms) in PERCENTILES.iter().zip(percentiles) {
                if let Some(range) = metrics.get_mut(key).and_then(|own| own.intervals.get_mut(*name)) {
                    (range.low, range.high) = (range.low.map(|low| low.min(ms)), range.high.map(|high| high.max(ms)));
                }
            }
        }
    }

    /// The heaviest that the server kept up with.
    pub fn heaviest(&self) -> Option<f64> {
        self.0.iter().map(|own| own.load.amount()).reduce(f64::max)
    }
}

/// A success that lacks the figure meets its limit.
pub fn judged_ms(sample: &Sample, metric: SloMetric) -> f64 {
    sample.judged_ms(metric).unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use tokenlag_core::spec::settings::Arrival;

    use super::*;

    fn rate(arrival: Arrival) -> Pace {
        Pace::Open { rate: 1.0, arrival, ramp_to: None, max_concurrency: None }
    }

    fn measured(ttft_ms: impl Fn(f64) -> f64) -> Option<MeasuredLoad> {
        let record = |place: u32| {
            let (due_s, ms) = (f64::from(place), Some(ttft_ms(place.into())));
            let (input_tokens, output_tokens) = (Some(100), Some(10));
            Record { due_s, ttft_from_due_ms: ms, e2e_ms: ms, input_tokens, output_tokens, ..Record::default() }
        };
        MeasuredLoad::of(rate(Arrival::Poisson), &(0..200).map(record).collect::<Vec<_>>())
    }

    #[test]
    fn a_run_speaks_for_its_own_workload_and_for_the_percentiles_that_were_kept() {
        let own = measured(|place| 1.0 + place * 37.0 % 100.0).unwrap();
        let met = |slo| own.met(&Slo::parse(slo).unwrap());
        assert_eq!(["ttft=99ms", "ttft=98ms", "ttft.p70=60ms"].map(met), [Some(true), Some(false), None]);
        assert!(own.is_like(rate(Arrival::Poisson), [110.0, 10.0, 0.0]));
        assert!(!own.is_like(rate(Arrival::Constant), [100.0, 10.0, 0.0]));
        assert!(!own.is_like(rate(Arrival::Poisson), [100.0, 10.0, 50.0]));
    }

    #[test]
    fn no_capacity_or_verdict_contradicts_a_measured_load() {
        let at = |rate: f64, ms: f64| {
            let load = Pace::Open { rate, arrival: Arrival::Poisson, ramp_to: None, max_concurrency: None };
            MeasuredLoad { load, ..measured(|_| ms).unwrap() }
        };
        let (quick, slow, slo) = (at(8.0, 100.0), at(10.0, 900.0), Slo::parse("ttft=500ms").unwrap());
        let loads = MeasuredLoads(vec![&quick, &slow]);
        let capacities = [None, Some(2.84), Some(9.0), Some(12.0)].map(|own| loads.capacity(own, &slo, false).unwrap());
        assert_eq!(capacities, [8.0, 8.0, 9.0, 9.8]);
        let verdicts = [(Verdict::Fail, 7.0), (Verdict::Fail, 9.0), (Verdict::Pass, 9.0), (Verdict::Pass, 11.0)];
        assert_eq!(
            verdicts.map(|(predicted, load)| loads.verdict(predicted, load, &slo)),
            [Verdict::Undecided, Verdict::Fail, Verdict::Pass, Verdict::Undecided]
        );
    }

    #[test]
    fn a_run_whose_queue_grew_speaks_for_nothing() {
        assert_eq!(measured(|place| 100.0 + 50.0 * place), None);
    }
}
