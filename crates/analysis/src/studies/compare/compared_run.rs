//! The figures of one run that are compared, each with its own uncertainty.

use tokenlag_core::spec::settings::Pace;
use tokenlag_core::spec::slo::SloMetric;

use super::quantity::Quantity;
use crate::run::metric::Metric;
use crate::run::sample::{Sample, column};
use crate::run::summary::Summary;
use crate::stats::{
    Interval, PERCENTILES, TAIL_ALPHA, design_effect, interval, mean, nearest_rank, share_bounds, sorted, t_critical,
    z_critical,
};
use crate::studies::series::Capacity;

const THROUGHPUT_BATCHES: usize = 10;
/// A longer run is precise enough alone, so it is neither paired nor pooled.
const MAX_KEPT: usize = 20_000;

/// A figure and its bounds at each of [`Quantity::alphas`].
#[derive(Clone, Copy, Debug)]
pub struct FigureEstimate {
    pub value: f64,
    /// The least and the most that the value may be where it rests on a guess. The bounds reach out from these.
    pub range: Interval<f64>,
    pub bounds: [Interval; 2],
}

impl FigureEstimate {
    fn counted(value: f64, bounds: [Interval; 2]) -> Self {
        Self { value, range: Interval { low: value, high: value }, bounds }
    }
}

pub struct ComparedRun {
    pub summary: Summary,
    /// The number of comparisons that this run is in, for the Bonferroni correction.
    pub(super) comparisons: usize,
    estimates: Vec<(Quantity, FigureEstimate)>,
    /// In the order that they were due, if they are few enough to keep.
    pub(super) samples: Option<Vec<Sample>>,
}

impl ComparedRun {
    /// `samples` are in the order that they were due.
    pub fn of(summary: Summary, samples: &[Sample], comparisons: usize) -> Self {
        let mut estimates = Vec::new();
        // An embedding or a ranking has no first output apart from its end.
        for metric in
            SloMetric::LATENCIES.into_iter().filter(|&metric| summary.workload.generates() || metric == SloMetric::E2e)
        {
            estimates.extend(latencies(metric, metric_of(metric, &summary), samples, comparisons));
        }
        let rates = &summary.throughput;
        for (quantity, rate) in [(Quantity::Throughput, rates.requests_per_s), (Quantity::Inputs, rates.inputs_per_s)] {
            estimates.extend(throughput(rate, &summary, samples, comparisons).map(|estimate| (quantity, estimate)));
        }
        estimates.extend(failures(samples, comparisons).map(|estimate| (Quantity::Failures, estimate)));
        Self { summary, comparisons, estimates, samples: (samples.len() <= MAX_KEPT).then(|| samples.to_vec()) }
    }

    /// A search, which `summary` of one of its steps stands for.
    pub fn of_search(summary: Summary, capacity: &Capacity, comparisons: usize) -> Self {
        let bounds = capacity.range.map_or([capacity.passed, capacity.failed].into(), |range| range.map(Some));
        let estimate = capacity.estimate.or(capacity.passed).map(|load| {
            let widened = bounds.map(|end| Some(load * (end? / load).powf(widening(comparisons))));
            FigureEstimate::counted(load, [bounds, widened])
        });
        let estimates = estimate.map(|own| (Quantity::Capacity, own)).into_iter().collect();
        Self { summary, comparisons, estimates, samples: None }
    }

    /// One figure of each request that has it, if they were kept.
    pub(super) fn column(&self, metric: SloMetric) -> Option<Vec<f64>> {
        let figure = metric_of(metric, &self.summary);
        Some(column(self.samples.as_ref()?, |sample| sample.get(figure)))
    }

    pub(super) fn get(&self, quantity: Quantity) -> Option<FigureEstimate> {
        self.estimates.iter().find(|(known, _)| *known == quantity).map(|(_, estimate)| *estimate)
    }
}

/// The factor by which a 95% range must widen, on a log scale, to hold in all of `comparisons` at once.
pub(super) fn widening(comparisons: usize) -> f64 {
    z_critical(TAIL_ALPHA / comparisons as f64) / z_critical(TAIL_ALPHA)
}

/// The first output of a whole reply is its end, and a wait under `--max-concurrency` must not hide.
pub(super) fn metric_of(metric: SloMetric, summary: &Summary) -> Metric {
    let is_capped = matches!(
        summary.load.offered,
        Pace::Open { max_concurrency: Some(_), .. } | Pace::Trace { max_concurrency: Some(_), .. }
    );
    match metric {
        SloMetric::Ttft if is_capped => Metric::first_seen(summary.stream),
        SloMetric::Ttft => Metric::first_seen(summary.stream).since_sent(),
        _ => Metric::limited_by(metric).unwrap_or(Metric::EndToEnd),
    }
}

fn latencies(
    metric: SloMetric,
    figure: Metric,
    samples: &[Sample],
    comparisons: usize,
) -> Vec<(Quantity, FigureEstimate)> {
    let measured = sorted(column(samples, |sample| sample.get(figure)));
    let lows = column(samples, |sample| Some(sample.range(figure)?.low));
    let highs = column(samples, |sample| Some(sample.range(figure)?.high));
    let [ordered_lows, ordered_highs] = [&lows, &highs].map(|values| sorted(values.clone()));
    let estimate = |(name, share)| {
        let quantity = Quantity::Latency(metric, name);
        let value = nearest_rank(&measured, share).filter(|&ms| ms > 0.0)?;
        let range = Interval { low: nearest_rank(&ordered_lows, share)?, high: nearest_rank(&ordered_highs, share)? };
        let bounds = quantity.alphas(comparisons).map(|alpha| {
            let of_lows = interval(&lows, &ordered_lows, share, alpha).0;
            let of_highs = if lows == highs { of_lows } else { interval(&highs, &ordered_highs, share, alpha).0 };
            Interval { low: of_lows.low, high: of_highs.high }
        });
        Some((quantity, FigureEstimate { value, range, bounds }))
    };
    PERCENTILES.into_iter().filter_map(estimate).collect()
}

/// By batch means of the time that each success took of the run.
fn throughput(rate: Option<f64>, summary: &Summary, samples: &[Sample], comparisons: usize) -> Option<FigureEstimate> {
    let value = rate.filter(|&rate| rate > 0.0)?;
    let batches = THROUGHPUT_BATCHES.min(summary.all.requests.ok as usize / 2);
    let size = samples.len() / batches.max(1);
    // A closed loop's replies can end in waves, so its time is better told from how long its slots were held.
    let is_closed = matches!(summary.load.offered, Pace::Closed { .. });
    let ends = if is_closed { Vec::new() } else { sorted(column(samples, |sample| Some(sample.end_s()))) };
    let pace = |(number, batch): (usize, &[Sample])| {
        let seconds = if is_closed {
            batch.iter().map(|sample| f64::from(sample.span_ms)).sum()
        } else {
            ends[(number + 1) * size - 1] - ends[number * size]
        };
        seconds / batch.iter().filter(|sample| sample.is_ok()).count() as f64
    };
    let paces: Vec<f64> = samples.chunks_exact(size).take(batches).enumerate().map(pace).collect();
    let centre = mean(paces.iter().copied()).unwrap_or(f64::NAN);
    let error = (paces.iter().map(|pace| (pace / centre - 1.0).powi(2)).sum::<f64>()
        / (batches as f64 * (batches as f64 - 1.0)))
        .sqrt();
    let bounds = |alpha: f64| {
        let margin = t_critical(batches.saturating_sub(1), alpha) * error;
        Interval { low: -margin, high: margin }
            .map(|change| (change.is_finite() && batches >= 3).then(|| value * change.exp()))
    };
    Some(FigureEstimate::counted(value, Quantity::Throughput.alphas(comparisons).map(bounds)))
}

fn failures(samples: &[Sample], comparisons: usize) -> Option<FigureEstimate> {
    let failed = column(samples, |sample| Some(f64::from(sample.is_failed())));
    let value = mean(failed.iter().copied())?;
    let count = failed.len() as f64;
    let bounds = |alpha: f64| {
        let trials = count / design_effect(&failed, &[0.5], alpha);
        share_bounds(value * trials, trials, alpha).map(Some)
    };
    Some(FigureEstimate::counted(value, Quantity::Failures.alphas(comparisons).map(bounds)))
}
