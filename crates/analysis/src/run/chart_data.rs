//! What the charts of a run show, in a size that does not grow with the run. The extremes are always kept.

use std::collections::BTreeMap;

use itertools::Itertools;
use tokenlag_core::record::reading::Reading;

use crate::run::details::{Detail, Stall};
use crate::run::metric::Metric;
use crate::run::sample::{Band, Sample, column};
use crate::run::tally::Tally;
use crate::stats::{Interval, Occupancy, TAIL_ALPHA, interval, median, nearest_rank, sorted};

const CURVE_SHARES: [f64; 16] =
    [0.01, 0.1, 0.25, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.999, 0.9999, 0.99999];
/// A longer run is cut into this many groups of requests, and each gives its fastest, median and slowest.
const DOT_GROUPS: usize = 800;
const TIME_SLICES: usize = 200;
const WATERFALL_ROWS: usize = 60;
const MAX_READINGS: usize = 4000;

pub struct CurvePoint {
    pub share: f64,
    pub ms: f64,
    pub bounds: Interval,
}

pub struct Curve {
    pub figure: Metric,
    pub points: Vec<CurvePoint>,
    /// Requests by when they were due, in seconds and milliseconds.
    pub dots: Vec<[f64; 2]>,
    pub is_thinned: bool,
}

/// The mean numbers of requests in a slice of the run.
pub struct Slice {
    pub middle_s: f64,
    pub in_flight: f64,
    pub streaming: f64,
    /// The number of requests that fell due in the slice and failed.
    pub failed: f64,
}

pub struct ChartData {
    pub curves: Vec<Curve>,
    pub slices: Vec<Slice>,
    pub readings: Vec<Reading>,
    /// Neighbouring requests around the slowest, with their stalls.
    pub waterfall: Vec<(Sample, Vec<Stall>)>,
    /// The median total time and the count, by prompt and output length.
    pub by_lengths: BTreeMap<(Band, Band), (f64, usize)>,
    pub details: Vec<Detail>,
}

impl ChartData {
    /// Call it after `tally` has been summarised, which sorts its samples.
    pub fn of(tally: &Tally) -> Self {
        let samples = tally.samples();
        let first = Metric::first_seen(samples.iter().any(Sample::is_streamed));
        let figures = [Metric::TtftFromDue, Metric::Tpot, Metric::EndToEnd, Metric::LongestGap];
        let readings = tally.readings.iter().filter(|reading| reading.has_server_metrics());
        let lengths_vary = tally.input.varies() && tally.output.varies();
        Self {
            curves: figures.into_iter().filter_map(|figure| Curve::of(samples, figure)).collect(),
            slices: slices(samples),
            readings: readings.step_by(tally.readings.len().div_ceil(MAX_READINGS) | 1).copied().collect(),
            waterfall: waterfall(samples, first, &tally.details.longest_stalls),
            by_lengths: if lengths_vary { by_lengths(samples) } else { BTreeMap::new() },
            details: tally.details.sampled.clone(),
        }
    }
}

impl Curve {
    fn of(samples: &[Sample], figure: Metric) -> Option<Self> {
        let values = column(samples, |sample| sample.get(figure));
        let ordered = sorted(values.clone());
        let point = |share: f64| {
            // A percentile with not even one request above it is only the maximum again.
            let ms =
                nearest_rank(&ordered, share).filter(|_| share <= 0.5 || (1.0 - share) * values.len() as f64 > 0.99)?;
            Some(CurvePoint { share, ms, bounds: interval(&values, &ordered, share, TAIL_ALPHA).0 })
        };
        let points: Vec<_> = CURVE_SHARES.into_iter().filter_map(point).collect();
        let size = samples.len().div_ceil(DOT_GROUPS).max(3);
        let extremes = |group: &[Sample]| {
            let mut dots: Vec<[f64; 2]> =
                group.iter().filter_map(|sample| Some([sample.due_s, sample.get(figure)?])).collect();
            dots.sort_by(|a, b| a[1].total_cmp(&b[1]));
            if dots.len() > 3 { vec![dots[0], dots[dots.len() / 2], dots[dots.len() - 1]] } else { dots }
        };
        let dots = samples.chunks(size).flat_map(extremes).collect();
        (!points.is_empty()).then_some(Self { figure, points, dots, is_thinned: size > 3 })
    }
}

fn slices(samples: &[Sample]) -> Vec<Slice> {
    let Some(start_s) = samples.first().map(|sample| sample.due_s) else { return Vec::new() };
    // Starting a hair early puts the first request inside the first slice.
    let (start_s, end_s) = (start_s - 1e-9, samples.iter().map(Sample::end_s).fold(start_s, f64::max));
    let edges: Vec<f64> =
        (0..=TIME_SLICES).map(|edge| start_s + (end_s - start_s) * edge as f64 / TIME_SLICES as f64).collect();
    let count =
        |span: fn(&Sample) -> Option<[f64; 2]>| Occupancy::new(samples.iter().filter_map(span), edges.iter().copied());
    let in_flight = count(Sample::flight_s);
    let streaming = count(Sample::streaming_s);
    let failed = count(|sample| sample.is_failed().then_some([sample.due_s; 2]));
    let slice = |span: [f64; 2]| Slice {
        middle_s: span[0].midpoint(span[1]),
        in_flight: in_flight.mean_within(span),
        streaming: streaming.mean_within(span),
        failed: failed.begun_within(span),
    };
    edges.array_windows().copied().map(slice).collect()
}

fn waterfall(samples: &[Sample], first: Metric, stalls: &[Stall]) -> Vec<(Sample, Vec<Stall>)> {
    let longest_wait =
        |sample: &Sample| sample.get(first).unwrap_or(0.0).max(sample.get(Metric::LongestGap).unwrap_or(0.0));
    let worst = (0..samples.len()).max_by(|&a, &b| longest_wait(&samples[a]).total_cmp(&longest_wait(&samples[b])));
    let from = worst.unwrap_or(0).saturating_sub(WATERFALL_ROWS / 2).min(samples.len().saturating_sub(WATERFALL_ROWS));
    let with_stalls =
        |sample: &Sample| (*sample, stalls.iter().filter(|stall| stall.due_s == sample.due_s).copied().collect());
    samples[from..].iter().take(WATERFALL_ROWS).map(with_stalls).collect()
}

fn by_lengths(samples: &[Sample]) -> BTreeMap<(Band, Band), (f64, usize)> {
    let entry = |sample: &Sample| Some((sample.input_band.zip(sample.output_band)?, sample.get(Metric::EndToEnd)?));
    let cell = |(bands, values): (_, Vec<f64>)| Some((bands, (median(values.iter().copied())?, values.len())));
    samples.iter().filter_map(entry).into_group_map().into_iter().filter_map(cell).collect()
}
