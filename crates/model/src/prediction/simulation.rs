//! The requests of one simulated run, and the figures of several such runs with their ranges.

use std::collections::BTreeMap;

use tokenlag_core::analysis::backlog::Backlog;
use tokenlag_core::analysis::sample::{Metric, Sample, column};
use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::spec::slo::{Objective, Slo, SloMetric};
use tokenlag_core::stats::{
    Distribution, Interval, PERCENTILES, TAIL_ALPHA, count_up_to, mean, nearest_rank, sorted, student,
};
use tokenlag_core::text::percent;

use super::{Bias, ModelBounds, PredictedThroughput, Reach};

const METRICS: [Metric; 5] = [Metric::Ttft, Metric::TtftFromDue, Metric::Tpot, Metric::E2e, Metric::MaxGap];
/// The share of a steady load that is left out at its start, while its queues fill.
const WARMUP_SHARE: f64 = 0.15;
/// The parts that it is cut into, to see how much of a figure is chance.
const PARTS: usize = 8;

#[derive(Default)]
pub struct Simulation {
    /// With its prompt and reply lengths.
    requests: Vec<(Sample, [u32; 2])>,
    /// The requests in flight when each was due, itself included.
    in_flight: Vec<f64>,
    /// Whether it is a sample of a long run, and so subject to chance.
    is_steady: bool,
}

impl Simulation {
    pub fn add(&mut self, record: &Record) {
        let lengths = [record.input_tokens, record.output_tokens].map(Option::unwrap_or_default);
        self.requests.push((Sample::of(record), lengths));
    }

    /// Call it once, after the last request. Of a `steady` load it keeps only the part that stands for the long run.
    pub fn settle(&mut self, is_steady: bool, context_tokens: Option<u32>) {
        for (sample, [input, output]) in &mut self.requests {
            if context_tokens.is_some_and(|context| input.saturating_add(*output) > context) {
                sample.outcome = Outcome::HttpError;
            }
        }
        self.is_steady = is_steady;
        self.requests.sort_by(|a, b| a.0.due_s.total_cmp(&b.0.due_s));
        let [sent, ended] = [0, 1].map(|end| sorted(column(self.samples(), |sample| Some(sample.flight_s()?[end]))));
        if is_steady {
            // Conversations go on after the last has begun, but under less and less load.
            let last = self.requests.iter().rposition(|(sample, _)| sample.turn == 0).map_or(0, |place| place + 1);
            self.requests.truncate(last);
            self.requests.drain(..(last as f64 * WARMUP_SHARE) as usize);
        }
        let count = |times: &[f64], at_s: f64| count_up_to(times, at_s + 1e-6) as f64;
        self.in_flight =
            sorted(column(self.samples(), |sample| Some(count(&sent, sample.due_s) - count(&ended, sample.due_s))));
    }

    pub fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.requests.iter().map(|(sample, _)| sample)
    }

    /// Says so if requests would be refused for their length.
    pub fn length_caution(&self) -> Option<String> {
        let share = mean(self.samples().map(|sample| f64::from(!sample.is_ok()))).filter(|&share| share > 0.0)?;
        Some(format!(
            "{} of requests need more than the server's context, so they count as failures. See --too-long.",
            percent(share)
        ))
    }

    pub fn is_overloaded(&self) -> bool {
        Backlog::proves_overload(&self.samples().copied().collect::<Vec<_>>())
    }

    pub fn in_flight_at(&self, share: f64) -> f64 {
        nearest_rank(&self.in_flight, share).unwrap_or(0.0)
    }

    pub fn reach(&self, replicas: u32) -> Reach {
        let prompts = sorted(self.requests.iter().map(|(_, [input, _])| f64::from(*input)).collect());
        let in_flight = self.in_flight_at(0.99) / f64::from(replicas);
        let each = mean(self.requests.iter().map(|(_, [input, output])| f64::from(input + output / 2))).unwrap_or(0.0);
        let prompt_tokens = [0.5, 0.99].map(|share| nearest_rank(&prompts, share).unwrap_or(0.0)).into();
        Reach { prompt_tokens, in_flight, context_tokens: in_flight * each }
    }

    pub fn throughput(&self) -> Option<PredictedThroughput> {
        let (first, last) = (self.samples().next()?, self.samples().last()?);
        let seconds = Some(last.due_s - first.due_s).filter(|&seconds| seconds > 0.0)?;
        let output_tokens: f64 = self.requests.iter().map(|(_, [_, output])| f64::from(*output)).sum();
        Some(PredictedThroughput {
            requests_per_s: self.requests.len() as f64 / seconds,
            first_turns_per_s: self.samples().filter(|sample| sample.turn == 0).count() as f64 / seconds,
            output_tokens_per_s: output_tokens / seconds,
        })
    }

    /// The share of requests that meet every limit.
    pub fn attainment(&self, slo: &Slo) -> Option<f64> {
        let meets = |sample: &Sample| slo.limits.iter().all(|limit| judged_ms(sample, limit.metric) <= limit.limit_ms);
        mean(self.samples().map(|sample| f64::from(meets(sample))))
    }

    /// Whether it meets `slo` once each percentile is moved by its errors, the way that the server leans.
    pub fn meets(&self, slo: &Slo, bounds: &ModelBounds, Bias(bias): Bias) -> bool {
        slo.objectives().all(|objective| {
            let values: Vec<f64> = self.samples().map(|sample| judged_ms(sample, objective.metric)).collect();
            let percentile = |values: &[f64]| nearest_rank(&sorted(values.to_vec()), objective.share());
            let chance = if self.is_steady { chance(parts(&values).map(percentile)) } else { 0.0 };
            // The speed's error is in the simulation already, and all are seldom at their worst together.
            let error = chance.hypot(bounds.error_in(objective) / 2.0);
            percentile(&values).is_some_and(|ms| ms * (bias * error).exp() <= objective.limit_ms)
        })
    }

    /// The figure that `objective` limits.
    pub fn percentile_ms(&self, objective: Objective) -> Option<f64> {
        nearest_rank(
            &sorted(self.samples().map(|sample| judged_ms(sample, objective.metric)).collect()),
            objective.share(),
        )
    }

    fn column(&self, metric: Metric) -> Vec<f64> {
        column(self.samples(), |sample| sample.get(metric))
    }
}

fn percentiles(values: &[f64]) -> [Option<f64>; 4] {
    let sorted = sorted(values.to_vec());
    PERCENTILES.map(|(_, share)| nearest_rank(&sorted, share))
}

fn parts(values: &[f64]) -> impl Iterator<Item = &[f64]> {
    values.chunks(values.len().div_ceil(PARTS).max(1))
}

/// How far a percentile may be from that of the long run, as a logarithm, by how it differs between parts.
fn chance(by_part: impl Iterator<Item = Option<f64>>) -> f64 {
    let logs: Vec<f64> = by_part.flatten().map(f64::ln).filter(|log| log.is_finite()).collect();
    let centre = mean(logs.iter().copied()).unwrap_or(0.0);
    let variance = mean(logs.iter().map(|log| (log - centre).powi(2))).unwrap_or(0.0);
    student(PARTS - 1, TAIL_ALPHA) * (variance / (PARTS - 1) as f64).sqrt()
}

/// A success that lacks the figure meets its limit.
pub fn judged_ms(sample: &Sample, metric: SloMetric) -> f64 {
    metric.value(sample).unwrap_or(0.0)
}

/// The figures of `fitted`, with ranges that span `others` too. Each is `None` if it can't sustain the load.
pub fn metrics(
    bounds: &ModelBounds,
    fitted: Option<&Simulation>,
    others: &[Option<Simulation>],
) -> BTreeMap<String, Distribution> {
    let metric = |metric: Metric| {
        let values = fitted.map_or(Vec::new(), |fitted| fitted.column(metric));
        let own = percentiles(&values);
        let theirs: Vec<_> = others.iter().flatten().map(|other| percentiles(&other.column(metric))).collect();
        let is_steady = fitted.is_some_and(|fitted| fitted.is_steady);
        let by_part: Vec<_> = parts(&values).filter(|_| is_steady).map(percentiles).collect();
        let interval = |place: usize| {
            let Some(value) = own[place].filter(|&value| value > 0.0) else { return Interval::default() };
            let points = theirs.iter().filter_map(|other| other[place]);
            let (low, high) = points.fold((value, value), |(low, high), point| (low.min(point), high.max(point)));
            let chance = chance(by_part.iter().map(|part| part[place]));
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
        (
            metric.key().to_owned(),
            Distribution { count, mean, p50, p90, p95, p99, intervals, ..Distribution::default() },
        )
    };
    METRICS.map(metric).into()
}
