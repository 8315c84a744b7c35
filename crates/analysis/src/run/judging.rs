//! Decides whether requests show that an SLO is met, show that it is missed, or show neither.

use std::borrow::Cow;

use tokenlag_core::spec::settings::Pace;
use tokenlag_core::spec::slo::{Objective, Rule, Scope, Slo, SloMetric};

use crate::run::backlog::Backlog;
use crate::run::full_batch::FullBatch;
use crate::run::metric::Metric;
use crate::run::sample::{Sample, column};
use crate::run::verdict::{Assumption, Judgement, LimitResult, Verdict};
use crate::run::window::Window;
use crate::stats::{
    Interval, Margin, chance_of_at_least, chance_of_at_most, design_effect, nearest_rank, proxy_quantile, sorted,
    trials_needed,
};

/// Autocorrelation is ignored for a limit that is this many times further from the median than P99 is.
const FAR: f64 = 8.0;

type Value<'a> = &'a dyn Fn(&Sample) -> Option<f64>;

/// What is known of some requests besides their own figures.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub pace: Pace,
    pub backlog: Backlog,
    /// Whether a fitted model puts this load safely under the capacity, rare queues and all.
    pub is_safe_by_model: bool,
}

impl Conditions {
    /// Of samples in the order that they were due, with no model.
    pub fn of(pace: Pace, samples: &[Sample]) -> Self {
        let backlog = if matches!(pace, Pace::Closed { .. }) { Backlog::Unclear } else { Backlog::of(samples) };
        Self { pace, backlog, is_safe_by_model: false }
    }
}

impl Sample {
    /// What a limit is compared with: infinite for a failed request, `None` for one that lacks the figure.
    /// Waits count from when the request was due, so that a backlog in the client can't hide. A dropped request is
    /// judged on what it had by then.
    pub fn judged_ms(&self, metric: SloMetric) -> Option<f64> {
        match metric {
            _ if self.is_failed() => Some(f64::INFINITY),
            SloMetric::Ttft if self.is_dropped() => self.so_far(Metric::TtftFromDue).or(Some(self.span_ms.into())),
            SloMetric::E2e if self.is_dropped() => Some(self.span_ms.into()),
            SloMetric::E2e => self.e2e_from_due_ms(),
            _ => Metric::limited_by(metric).map_or(Some(0.0), |figure| self.so_far(figure)),
        }
    }

    /// The least and the most that this may be.
    fn judged_range(&self, metric: SloMetric) -> Option<Interval<f64>> {
        match metric {
            SloMetric::Tpot if self.is_ok() => self.range(Metric::Tpot),
            _ => self.judged_ms(metric).map(|ms| Interval { low: ms, high: ms }),
        }
    }

    pub fn meets(&self, slo: &Slo) -> bool {
        let mut own = slo.limits.iter().filter(|limit| is_in(limit.class, self));
        !self.is_failed() && own.all(|limit| self.judged_ms(limit.metric).is_none_or(|ms| ms <= limit.limit_ms))
    }

    /// Whether it missed a limit even at the best end of its error.
    pub fn surely_misses(&self, slo: &Slo) -> bool {
        let mut own = slo.limits.iter().filter(|limit| is_in(limit.class, self));
        own.any(|limit| self.judged_range(limit.metric).is_some_and(|ms| ms.low > limit.limit_ms))
    }
}

fn is_in(class: Option<Scope>, sample: &Sample) -> bool {
    class.is_none_or(|class| class.position == sample.class)
}

fn members(class: Option<Scope>, samples: &[Sample]) -> Cow<'_, [Sample]> {
    match class {
        Some(_) => samples.iter().filter(|sample| is_in(class, sample)).copied().collect(),
        None => samples.into(),
    }
}

/// Returns the result with no verdict yet, the values in request order and sorted, and the fastest success.
fn measure(limit: Objective, samples: &[Sample], value: Value) -> (LimitResult, [Vec<f64>; 2], Option<f64>) {
    // A success that lacks the figure meets the limit, and ranks with the fastest.
    let fastest = samples.iter().filter_map(value).filter(|ms| ms.is_finite()).reduce(f64::min);
    let lacking_ms = fastest.unwrap_or(0.0).min(limit.limit_ms);
    let values = column(samples, |sample| Some(value(sample).unwrap_or(lacking_ms)));
    let ordered = sorted(values.clone());
    let is_latency = fastest.is_some() && limit.metric != SloMetric::Errors;
    let result = LimitResult {
        limit,
        verdict: Verdict::Undecided,
        observed_ms: nearest_rank(&ordered, limit.share()).filter(|ms| ms.is_finite() && is_latency),
        count: values.len() as u64,
        misses: values.iter().filter(|&&ms| ms > limit.limit_ms).count() as u64,
        requests_needed: None,
        guessed_range_ms: None,
        assumes: None,
        may_queue_past: None,
    };
    (result, [values, ordered], fastest)
}

impl Judgement {
    /// Judges `samples`, which are in the order that they were due.
    pub fn of(slo: &Slo, samples: &[Sample], conditions: Conditions, window: Option<Window>, is_partial: bool) -> Self {
        Self::new(slo, judge_limits(slo, samples, conditions, slo.alpha()), samples, window, is_partial)
    }

    /// The same for one class among them, if any limit holds for it.
    pub fn of_class(
        slo: &Slo,
        class: Scope,
        samples: &[Sample],
        conditions: Conditions,
        window: Option<Window>,
        is_partial: bool,
    ) -> Option<Self> {
        let own = Slo { limits: slo.limits_of(class).collect(), ..slo.clone() };
        let limits = Some(judge_limits(&own, samples, conditions, own.alpha())).filter(|limits| !limits.is_empty())?;
        Some(Self::new(&own, limits, &members(Some(class), samples), window, is_partial))
    }

    fn new(slo: &Slo, limits: Vec<LimitResult>, samples: &[Sample], window: Option<Window>, is_partial: bool) -> Self {
        let met = samples.iter().filter(|sample| sample.meets(slo)).count() as f64;
        Self {
            verdict: Verdict::of_all(&limits).unless_partial(is_partial),
            attainment: (!samples.is_empty()).then(|| met / samples.len() as f64),
            goodput_per_s: window.map(|window| met / window.seconds),
            percentile: slo.percentile,
            confidence: slo.confidence,
            rule: slo.rule(),
            preset: slo.preset.clone(),
            description: slo.describe(),
            limits,
        }
    }
}

/// A verdict by counting misses is wrong with probability at most `alpha`. A verdict by margin is conservative enough
/// for repeated tests, so it uses the SLO's own alpha.
pub fn judge_limits(slo: &Slo, samples: &[Sample], conditions: Conditions, alpha: f64) -> Vec<LimitResult> {
    let may_queue = slo.rule() == Rule::Margin && !conditions.is_safe_by_model;
    let full_batch = may_queue.then(|| FullBatch::of(samples, conditions.pace)).flatten();
    let judge = |objective: Objective| {
        let samples = &members(objective.class, samples);
        Judge { slo, samples, conditions, full_batch: full_batch.as_ref(), alpha }.objective(objective)
    };
    slo.objectives().map(judge).collect()
}

struct Judge<'a> {
    slo: &'a Slo,
    samples: &'a [Sample],
    conditions: Conditions,
    full_batch: Option<&'a FullBatch>,
    alpha: f64,
}

/// One argument for a pass: by counting misses, by margin or by the model.
#[derive(Clone, Copy)]
struct Proof {
    assumes: Option<Assumption>,
    holds: bool,
    /// The requests that it needs, if there is no further miss.
    requests_needed: f64,
}

impl Judge<'_> {
    /// A pass must hold at the worst end of each request's error, and a failure at the best.
    fn objective(&self, limit: Objective) -> LimitResult {
        let measured = self.values(limit, &|sample| sample.judged_ms(limit.metric));
        if self.samples.iter().filter_map(|sample| sample.judged_range(limit.metric)).all(|ms| ms.low == ms.high) {
            return measured;
        }
        let best = self.values(limit, &|sample| Some(sample.judged_range(limit.metric)?.low));
        let worst = self.values(limit, &|sample| Some(sample.judged_range(limit.metric)?.high));
        let verdict = match (best.verdict, worst.verdict) {
            (Verdict::Fail, _) => Verdict::Fail,
            (_, Verdict::Pass) => Verdict::Pass,
            _ => Verdict::Undecided,
        };
        let range = best.observed_ms.zip(worst.observed_ms).map(|(low, high)| Interval { low, high });
        let guessed_range_ms = range.filter(|ms| ms.low <= limit.limit_ms && limit.limit_ms < ms.high);
        // More requests can't reduce the error in a guessed TPOT.
        let more_would_tell = verdict == Verdict::Undecided && guessed_range_ms.is_none();
        let requests_needed = worst.requests_needed.filter(|_| more_would_tell);
        LimitResult { verdict, requests_needed, guessed_range_ms, assumes: worst.assumes, ..measured }
    }

    fn values(&self, limit: Objective, value: Value) -> LimitResult {
        let (seen, [values, ordered], fastest) = measure(limit, self.samples, value);
        let (count, misses) = (seen.count as f64, seen.misses as f64);
        let factor =
            if misses == count { 1.0 } else { design_effect(&values, &thresholds(&ordered, limit), self.alpha) };

        // A binomial test on the effective sample size: the counts divided by the design effect, `factor`.
        let counted = |assumes, factor: f64, alpha: f64| Proof {
            assumes,
            holds: chance_of_at_most(misses / factor, count / factor, limit.allowed_misses()) <= alpha,
            requests_needed: trials_needed(misses / factor, limit.allowed_misses(), alpha) as f64 * factor,
        };
        let by_margin = || {
            let (margin, alpha) = (Margin::of(&values, &ordered, limit.share())?, self.slo.alpha());
            // Discount the misses by their own observed autocorrelation.
            let own = counted(Some(Assumption::Tail), design_effect(&values, &[limit.limit_ms], alpha), alpha);
            let requests_needed = margin.values_needed(limit.limit_ms, alpha)?.max(own.requests_needed);
            Some(Proof { holds: own.holds && margin.upper_bound(alpha) <= limit.limit_ms, requests_needed, ..own })
        };
        let queue_risk = self.queue_risk(limit, &ordered);
        let by_count = counted(None, factor.max(queue_risk.map_or(1.0, FullBatch::cluster_size)), self.alpha);
        let may_assume = self.slo.rule() == Rule::Margin && limit.metric != SloMetric::Errors && queue_risk.is_none();
        let by_model =
            self.conditions.is_safe_by_model.then(|| counted(Some(Assumption::Model), 1.0, self.slo.alpha()));
        let proofs = if may_assume { [Some(by_count), by_margin(), by_model] } else { [Some(by_count), None, None] };
        let proofs = || proofs.into_iter().flatten();

        let could_pass = fastest.is_some() && !self.conditions.backlog.is_growing();
        let proof = proofs().find(|proof| proof.holds && could_pass);
        let verdict = match (self.fails(limit, misses, factor), proof) {
            (true, _) => Verdict::Fail,
            (false, Some(_)) => Verdict::Pass,
            (false, None) => Verdict::Undecided,
        };
        let is_open = verdict == Verdict::Undecided && fastest.is_some();
        let needed = proofs().map(|proof| proof.requests_needed).fold(f64::INFINITY, f64::min).ceil();
        LimitResult {
            verdict,
            requests_needed: (is_open && needed > count).then_some((needed / limit.traffic()) as u64),
            assumes: proof.and_then(|proof| proof.assumes),
            may_queue_past: queue_risk
                .filter(|_| is_open && misses <= count * limit.allowed_misses())
                .map(|full| full.size),
            ..seen
        }
    }

    fn fails(&self, limit: Objective, misses: f64, factor: f64) -> bool {
        // A request that tokenlag stopped stands in the way of a pass, but is no evidence against the server.
        let cancelled = self.samples.iter().filter(|sample| sample.is_cut_off()).count() as f64;
        let errors = self.samples.iter().filter(|sample| sample.is_failed()).count() as f64;
        let too_many = |misses: f64, factor: f64| {
            let count = self.samples.len() as f64;
            chance_of_at_least((misses - cancelled) / factor, count / factor, limit.allowed_misses()) <= self.alpha
        };
        // Errors and a growing backlog get no discount for autocorrelation, which would excuse an outage or an
        // overload.
        too_many(misses, if self.conditions.backlog.is_growing() { 1.0 } else { factor }) || too_many(errors, 1.0)
    }

    /// The full batch, if its queues alone would miss `limit` too often. Only a run long enough to meet them can pass.
    fn queue_risk(&self, limit: Objective, ordered: &[f64]) -> Option<&FullBatch> {
        let slack_s = (limit.limit_ms - nearest_rank(ordered, 0.5)?).max(0.0) / 1e3;
        let counts_waits = matches!(limit.metric, SloMetric::Ttft | SloMetric::E2e);
        self.full_batch.filter(|full| counts_waits && full.share_waiting(slack_s) > limit.allowed_misses())
    }
}

/// Misses are often too few to show autocorrelation, so slow requests stand in for them, unless the limit is far off.
fn thresholds(ordered: &[f64], limit: Objective) -> Vec<f64> {
    let [median, slow, slowest] = [0.5, proxy_quantile(limit.share(), ordered.len()), 0.99]
        .map(|share| nearest_rank(ordered, share).unwrap_or(0.0));
    if limit.limit_ms - median > FAR * (slowest - median) { vec![limit.limit_ms] } else { vec![limit.limit_ms, slow] }
}
