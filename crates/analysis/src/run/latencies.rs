//! How some requests ended, and how long they took.

use std::collections::BTreeMap;
use std::iter::Sum;

use serde::Serialize;
use tokenlag_core::record::Outcome;

use crate::run::metric::Metric;
use crate::run::sample::{Sample, column};
use crate::run::tally::Tally;
use crate::stats::{Distribution, Interval, PERCENTILES};

/// The key of the pooled gaps in `metrics`.
pub const POOLED_GAPS: &str = "gap_ms";

/// The outcomes and latencies of some requests.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Latencies {
    pub requests: Counts,
    pub metrics: BTreeMap<String, Distribution>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Counts {
    pub total: u64,
    pub ok: u64,
    pub failed: u64,
    /// Those that `--cancel` ended, which are neither.
    #[serde(skip_serializing_if = "is_zero")]
    #[cfg_attr(feature = "schema", schemars(default))]
    pub dropped: u64,
    /// Only the outcomes that occurred.
    pub by_outcome: BTreeMap<Outcome, u64>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl<'a> Sum<&'a Counts> for Counts {
    fn sum<I: Iterator<Item = &'a Counts>>(parts: I) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.total += part.total;
            all.ok += part.ok;
            all.failed += part.failed;
            all.dropped += part.dropped;
            for (outcome, count) in &part.by_outcome {
                *all.by_outcome.entry(*outcome).or_default() += count;
            }
        }
        all
    }
}

impl Latencies {
    pub fn of<'a>(samples: impl Iterator<Item = &'a Sample> + Clone) -> Self {
        let mut requests = Counts::default();
        for sample in samples.clone() {
            requests.total += 1;
            requests.ok += u64::from(sample.is_ok());
            requests.failed += u64::from(sample.is_failed());
            requests.dropped += u64::from(sample.is_dropped());
            *requests.by_outcome.entry(sample.outcome()).or_default() += 1;
        }
        let metric = |figure: Metric| {
            (figure.key().to_owned(), Distribution::of(&column(samples.clone(), |sample| sample.get(figure))))
        };
        Self { requests, metrics: Metric::ALL.map(metric).into() }
    }

    /// Of a whole run, which also has the gaps of all its requests pooled.
    pub fn of_run(tally: &Tally) -> Self {
        let mut all = Self::of(tally.samples().iter());
        all.metrics.insert(POOLED_GAPS.to_owned(), pooled_gaps(tally));
        all
    }

    pub fn metric(&self, figure: Metric) -> &Distribution {
        &self.metrics[figure.key()]
    }
}

/// Gaps within a request are far from independent, so these percentiles have no intervals.
fn pooled_gaps(tally: &Tally) -> Distribution {
    let gaps = &tally.gaps.0;
    let ms = |micros: f64| (!gaps.is_empty()).then_some(micros / 1e3);
    let [p50, p90, p95, p99] =
        PERCENTILES.map(|(_, share)| ms(gaps.median_equivalent(gaps.value_at_quantile(share)) as f64));
    let [min, max] = [gaps.min(), gaps.max()].map(|micros| ms(gaps.median_equivalent(micros) as f64));
    let intervals = PERCENTILES.map(|(name, _)| (name.to_owned(), Interval::default())).into();
    let (count, mean) = (gaps.len(), ms(gaps.mean()));
    Distribution { count, mean, min, p50, p90, p95, p99, max, intervals, ..Distribution::default() }
}
