//! One load on a side's curve.

use std::collections::BTreeMap;

use serde::Serialize;
use tokenlag_core::spec::settings::Pace;
use tokenlag_core::spec::slo::SloMetric;

use crate::run::metric::Metric;
use crate::run::verdict::{Judgement, LimitResult, Verdict};
use crate::stats::{Distribution, Interval};
use crate::studies::compare::compared_run::ComparedRun;
use crate::studies::compare::quantity::Quantity;

/// A server that gets through less than this share of what was scheduled has fallen behind.
const KEEPING_UP: f64 = 0.95;
/// A failed request makes a percentile infinite, which no line can be drawn to.
const MAX_LIMIT_RATIO: f64 = 10.0;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Point {
    pub load: Pace,
    /// The offered rate where the server kept up with one, since chance moves what it is seen to finish.
    pub requests_per_s: f64,
    /// Its 95% interval.
    pub interval: Interval,
    pub failed_share: f64,
    pub verdict: Option<Verdict>,
    pub metrics: BTreeMap<String, Distribution>,
    /// Only of an open loop.
    #[serde(skip)]
    pub(super) offered_per_s: Option<f64>,
    /// What the server was seen to finish.
    #[serde(skip)]
    pub(super) achieved_per_s: f64,
    /// The interval that allows for all comparisons.
    #[serde(skip)]
    pub(super) strict: Interval,
    /// The worst ratio of a percentile to its limit.
    #[serde(skip)]
    pub(super) limit_ratio: f64,
    /// The limit with that ratio.
    #[serde(skip)]
    pub(super) nearest_limit: Option<SloMetric>,
}

impl Point {
    /// `None` if the client spoiled the run, or the server was down in it.
    pub fn measured(run: &ComparedRun, judged: Option<&Judgement>) -> Option<Self> {
        let summary = Some(&run.summary).filter(|summary| summary.valid && summary.outages.is_empty())?;
        let (load, requests) = (&summary.load, &summary.all.requests);
        let offered_per_s = match load.offered {
            Pace::Open { rate, ramp_to: None, .. } => Some(rate * summary.workload.mean_turns()),
            Pace::Closed { .. } => None,
            _ => load.scheduled_per_s,
        };
        let seen = run.get(Quantity::Throughput);
        let left_to_end = 1.0 - requests.dropped as f64 / requests.total.max(1) as f64;
        let to_finish = load.scheduled_per_s.map(|due| due * left_to_end);
        let kept_up =
            offered_per_s.filter(|_| seen.zip(to_finish).is_some_and(|(seen, due)| seen.value >= KEEPING_UP * due));
        let [interval, strict] =
            kept_up.map_or(seen.map(|seen| seen.bounds).unwrap_or_default(), |rate| [[Some(rate); 2].into(); 2]);
        let worst =
            judged.iter().flat_map(|slo| &slo.limits).max_by(|a, b| a.limit_ratio().total_cmp(&b.limit_ratio()));
        let figures = [Metric::TtftFromDue, Metric::Tpot, Metric::EndToEnd, Metric::LongestGap];
        Some(Self {
            load: load.offered,
            requests_per_s: kept_up.or(seen.map(|seen| seen.value)).unwrap_or(0.0),
            interval,
            failed_share: requests.failed as f64 / requests.total.max(1) as f64,
            verdict: judged.map(|slo| if summary.has_wrong_replies() { Verdict::Fail } else { slo.verdict }),
            metrics: figures.map(|figure| (figure.key().to_owned(), summary.all.metric(figure).clone())).into(),
            offered_per_s,
            achieved_per_s: seen.map_or(0.0, |seen| seen.value),
            strict,
            limit_ratio: worst.map_or(0.0, LimitResult::limit_ratio).min(MAX_LIMIT_RATIO),
            nearest_limit: worst.map(|own| own.limit.metric),
        })
    }

    pub fn predicted(
        load: Pace,
        requests_per_s: f64,
        verdict: Option<Verdict>,
        metrics: BTreeMap<String, Distribution>,
    ) -> Self {
        let interval = [Some(requests_per_s); 2].into();
        let offered_per_s = Some(requests_per_s);
        Self {
            load,
            requests_per_s,
            interval,
            failed_share: 0.0,
            verdict,
            metrics,
            offered_per_s,
            achieved_per_s: requests_per_s,
            strict: interval,
            limit_ratio: 0.0,
            nearest_limit: None,
        }
    }

    pub(super) fn looks_over(&self) -> bool {
        self.verdict == Some(Verdict::Fail) || self.verdict == Some(Verdict::Undecided) && self.limit_ratio > 1.0
    }
}
