//! The requests of one simulated run, and the figures of several such runs with their ranges.

use std::collections::BTreeMap;

use serde::Serialize;
use tokenlag_analysis::run::backlog::Backlog;
use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::run::sample::{Sample, column};
use tokenlag_analysis::run::window::Window;
use tokenlag_analysis::stats::{
    Distribution, Interval, PERCENTILES, count_up_to, mean, percentile, sorted, t_critical, variance,
};
use tokenlag_core::record::Record;
use tokenlag_core::spec::settings::Load;
use tokenlag_core::spec::slo::{Objective, Slo};

use super::{Bias, Caution, LoadExtent, ModelBounds, StandIn};
use crate::measured::{METRICS, judged_ms};

/// The share of a steady load that is left out at its start, while its queues fill.
const WARMUP_SHARE: f64 = 0.15;
/// A steady run is cut into this many batches, to estimate the sampling error of its figures.
const PARTS: usize = 8;
/// The busiest part of a trace has at least this many requests, or it would be only a chance burst.
const MIN_BUSIEST: usize = 1000;
/// P99 is on a cliff if the figure at the second of these shares is this many times that at the first.
const CLIFF: ([f64; 2], f64) = ([0.985, 0.995], 2.0);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PredictedThroughput {
    pub requests_per_s: f64,
    /// Conversations, or else the same.
    pub first_turns_per_s: f64,
    pub output_tokens_per_s: f64,
}

#[derive(Default)]
pub struct Simulation {
    /// What the replicas had cached of all prompts, and how many prompts there were.
    cached: [f64; 2],
    /// With the lengths of its prompt, its reply and what was meant to be cached.
    requests: Vec<(Sample, [u32; 3])>,
    /// When each was sent, and when each ended, those of a steady load's start included.
    flights_s: [Vec<f64>; 2],
    /// Whether it is a sample of a long run, and so subject to chance.
    is_steady: bool,
}

impl Simulation {
    pub fn add(&mut self, record: &Record) {
        let [input, output] = [record.input_tokens, record.output_tokens].map(Option::unwrap_or_default);
        self.cached = [self.cached[0] + f64::from(record.cached_tokens.unwrap_or(0)), self.cached[1] + 1.0];
        self.requests.push((Sample::of(record), [input, output, record.intended_cached_tokens]));
    }

    /// Call it once, after the last request. Of a `steady` load it keeps only the part that stands for the long run.
    pub fn settle(&mut self, is_steady: bool, context_tokens: Option<u32>) {
        for (sample, [input, output, _]) in &mut self.requests {
            if context_tokens.is_some_and(|context| input.saturating_add(*output) > context) {
                *sample = sample.refused();
            }
        }
        self.is_steady = is_steady;
        // Samples are large, so this sorts only their keys. The bits of a positive number keep its order.
        self.requests.sort_by_cached_key(|(sample, _)| sample.due_s.to_bits());
        self.flights_s = [0, 1].map(|end| column(self.samples(), |sample| Some(sample.flight_s()?[end])));
        if is_steady {
            // Conversations go on after the last has begun, but under less and less load.
            let last = self.requests.iter().rposition(|(sample, _)| sample.turn == 0).map_or(0, |place| place + 1);
            self.requests.truncate(last);
            self.requests.drain(..(last as f64 * WARMUP_SHARE) as usize);
        }
    }

    /// Of the same run, as chance might have it go. Only its figures are of use.
    pub fn pooled<'a>(draws: impl Iterator<Item = &'a Self>) -> Self {
        Self { requests: draws.flat_map(|draw| draw.requests.clone()).collect(), ..Self::default() }
    }

    pub fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.requests.iter().map(|(sample, _)| sample)
    }

    pub fn length_caution(&self) -> Option<Caution> {
        let share = mean(self.samples().map(|sample| f64::from(sample.is_failed())))?;
        (share > 0.0).then_some(Caution::TooLong { share })
    }

    pub fn is_overloaded(&self) -> bool {
        Backlog::proves_overload(&self.samples().copied().collect::<Vec<_>>())
    }

    /// A percentile of the requests in flight when each was due, itself included.
    pub fn in_flight_at(&self, share: f64) -> f64 {
        let [sent, ended] = self.flights_s.clone().map(sorted);
        let count = |times: &[f64], sample: &Sample| count_up_to(times, sample.due_s + 1e-6) as f64;
        percentile(self.samples().map(|sample| count(&sent, sample) - count(&ended, sample)), share).unwrap_or(0.0)
    }

    pub fn mean_tokens(&self) -> [f64; 3] {
        [0, 1, 2].map(|part| mean(self.requests.iter().map(|(_, lengths)| lengths[part].into())).unwrap_or(0.0))
    }

    /// `None` if it has too few requests for a rate.
    pub fn stand_in(&self) -> Option<StandIn> {
        let dues_s = column(self.samples(), |sample| Some(sample.due_s));
        let rate = |dues_s: &[f64]| Some((dues_s.len() - 1) as f64 / (dues_s.last()? - dues_s[0]));
        let parts = if self.is_steady { 1 } else { (dues_s.len() / MIN_BUSIEST).clamp(1, PARTS) };
        let busiest = dues_s.chunks_exact((dues_s.len() / parts).max(2));
        let spread = |part: usize| {
            let lengths: Vec<f64> = self.requests.iter().map(|(_, lengths)| lengths[part].into()).collect();
            [self.mean_tokens()[part], variance(&lengths).unwrap_or(0.0).sqrt()]
        };
        Some(StandIn {
            requests_per_s: busiest.filter_map(rate).filter(|own| own.is_finite()).reduce(f64::max)?,
            input_tokens: spread(0),
            output_tokens: spread(1),
            cached_tokens: [self.cached[0] / self.cached[1], self.mean_tokens()[2]],
        })
    }

    pub fn cliff_caution(&self) -> Option<Caution> {
        let is_on_cliff = |metric: &Metric| self.is_steady && cliff(&self.column(*metric)).is_some();
        [Metric::TtftFromDue, Metric::Tpot].into_iter().find(is_on_cliff).map(Caution::Cliff)
    }

    pub fn extent(&self, replicas: u32) -> LoadExtent {
        let prompts = || self.requests.iter().map(|(_, [input, ..])| f64::from(*input));
        let in_flight = self.in_flight_at(0.99) / f64::from(replicas);
        let [input, output, _] = self.mean_tokens();
        let prompt_tokens = [0.5, 0.99].map(|share| percentile(prompts(), share).unwrap_or(0.0)).into();
        LoadExtent { prompt_tokens, in_flight, context_tokens: in_flight * (input + output / 2.0) }
    }

    /// That of the long run, or else as a run with `load` would report it.
    pub fn throughput(&self, load: &Load) -> Option<PredictedThroughput> {
        let samples: Vec<Sample> = self.samples().copied().collect();
        let seconds = match self.is_steady {
            true => Some(samples.last()?.due_s - samples[0].due_s).filter(|&seconds| seconds > 0.0)?,
            false => Window::of(&samples, load, Backlog::of(&samples), false, &[])?.seconds,
        };
        let ended = || self.requests.iter().filter(|(sample, _)| !sample.is_dropped());
        Some(PredictedThroughput {
            requests_per_s: ended().count() as f64 / seconds,
            first_turns_per_s: samples.iter().filter(|sample| sample.turn == 0).count() as f64 / seconds,
            output_tokens_per_s: ended().map(|(_, [_, output, _])| f64::from(*output)).sum::<f64>() / seconds,
        })
    }

    /// The share of requests that meet every limit.
    pub fn attainment(&self, slo: &Slo) -> Option<f64> {
        let meets = |sample: &Sample| slo.limits.iter().all(|limit| judged_ms(sample, limit.metric) <= limit.limit_ms);
        mean(self.samples().map(|sample| f64::from(meets(sample))))
    }

    /// The figure that each objective limits, at the end of its range on the side that `bias` leans to.
    pub fn figures_ms(&self, slo: &Slo, bounds: &ModelBounds, Bias(bias): Bias) -> Option<Vec<f64>> {
        let figure = |objective: Objective| {
            let values: Vec<f64> = self.samples().map(|sample| judged_ms(sample, objective.metric)).collect();
            let of = |values: &[f64]| percentile(values.to_vec(), objective.share());
            let chance = if self.is_steady && bias != 0.0 { chance(parts(&values).map(of), bounds) } else { 0.0 };
            // The speed's error is in the simulation already, and all are seldom at their worst together.
            Some(of(&values)? * (bias * chance.hypot(bounds.error_in(objective) / 2.0)).exp())
        };
        slo.objectives().map(figure).collect()
    }

    /// Whether it does once each objective's figure is multiplied by its own of `factors`, if there are any.
    pub fn meets(&self, slo: &Slo, bounds: &ModelBounds, bias: Bias, factors: &[f64]) -> bool {
        self.figures_ms(slo, bounds, bias).is_some_and(|figures| worst_ratio(&figures, factors, slo) <= 1.0)
    }

    fn column(&self, metric: Metric) -> Vec<f64> {
        column(self.samples(), |sample| sample.get(metric))
    }
}

/// The worst ratio of an objective's figure to its limit, once it is multiplied by its own of any `factors`.
pub fn worst_ratio(figures_ms: &[f64], factors: &[f64], slo: &Slo) -> f64 {
    let each = figures_ms.iter().zip(factors.iter().chain(std::iter::repeat(&1.0))).zip(slo.objectives());
    each.map(|((ms, factor), objective)| ms * factor / objective.limit_ms).fold(0.0, f64::max)
}

fn percentiles(values: &[f64]) -> [Option<f64>; 4] {
    PERCENTILES.map(|(_, share)| percentile(values.to_vec(), share))
}

/// The figures on both sides of P99, if it is on a cliff.
fn cliff(values: &[f64]) -> Option<[f64; 2]> {
    let (shares, ratio) = CLIFF;
    let [low, high] = shares.map(|share| percentile(values.to_vec(), share));
    Some([low?, high?]).filter(|[low, high]| *high > ratio * low)
}

fn parts(values: &[f64]) -> impl Iterator<Item = &[f64]> {
    values.chunks(values.len().div_ceil(PARTS).max(1))
}

/// How far a percentile may be from that of the long run, as a logarithm, by how it differs between parts.
fn chance(by_part: impl Iterator<Item = Option<f64>>, bounds: &ModelBounds) -> f64 {
    let logs: Vec<f64> = by_part.flatten().map(f64::ln).filter(|log| log.is_finite()).collect();
    t_critical(PARTS - 1, bounds.tail_alpha) * (variance(&logs).unwrap_or(0.0) / (PARTS - 1) as f64).sqrt()
}

/// The figures of `fitted`, with ranges that span `others` too. Each is `None` if it can't sustain the load.
pub fn metrics(
    bounds: &ModelBounds,
    fitted: Option<&Simulation>,
    others: &[Option<&Simulation>],
) -> BTreeMap<String, Distribution> {
    let metric = |metric: Metric| {
        let values = fitted.map_or(Vec::new(), |fitted| fitted.column(metric));
        let own = percentiles(&values);
        let theirs: Vec<_> = others.iter().flatten().map(|other| percentiles(&other.column(metric))).collect();
        let is_steady = fitted.is_some_and(|fitted| fitted.is_steady);
        let by_part: Vec<_> = parts(&values).filter(|_| is_steady).map(percentiles).collect();
        let interval = |place: usize| {
            let Some(value) = own[place].filter(|&value| value > 0.0) else { return Interval::default() };
            let sides = (is_steady && place + 1 == PERCENTILES.len()).then(|| cliff(&values)).flatten();
            let points = theirs.iter().filter_map(|other| other[place]).chain(sides.into_iter().flatten());
            let (low, high) = points.fold((value, value), |(low, high), point| (low.min(point), high.max(point)));
            let chance = chance(by_part.iter().map(|part| part[place]), bounds);
            // Independent errors, so their logarithms add by squares.
            let reach = |end: f64| {
                (end / value).ln().hypot(chance).hypot(bounds.figure_error(metric, PERCENTILES[place].1)).exp()
            };
            Interval {
                low: Some(value / reach(low)),
                high: (theirs.len() == others.len()).then(|| value * reach(high)),
            }
        };
        let intervals = (0..).zip(PERCENTILES).map(|(place, (name, _))| (name.to_owned(), interval(place))).collect();
        let ([p50, p90, p95, p99], count, mean) = (own, values.len() as u64, mean(values));
        let distribution = Distribution { count, mean, p50, p90, p95, p99, intervals, ..Distribution::default() };
        (metric.key().to_owned(), distribution)
    };
    METRICS.map(metric).into()
}
