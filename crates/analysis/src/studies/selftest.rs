//! Judges this machine's measurements against what a server is known to have done.

use serde::Serialize;
use tokenlag_core::record::manifest::FORMAT;

use crate::run::metric::Metric;
use crate::run::sample::Sample;
use crate::run::summary::Summary;
use crate::stats::{percentile, sorted};

pub const ERROR_LIMIT_MS: f64 = 1.0;
/// Where a run starts to warn of late sends.
pub const LATENESS_LIMIT_MS: f64 = 10.0;

/// One request, by the server's log.
pub struct TrueTiming {
    /// On the run's clock.
    pub arrived_s: f64,
    pub ttft_ms: f64,
    pub tpot_ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SelftestStep {
    pub rate: f64,
    pub ok: u64,
    pub failed: u64,
    pub chunks_per_s: f64,
    pub streams: f64,
    /// The measured percentile less the true one.
    pub ttft_p50_error_ms: Option<f64>,
    pub ttft_p99_error_ms: Option<f64>,
    pub tpot_p99_error_ms: Option<f64>,
    /// From when a request was due to when the server's kernel had it.
    pub late_p99_ms: Option<f64>,
    /// Why this load can't be trusted, if it can't.
    #[serde(rename = "flaw")]
    pub flaw_in_words: Option<String>,
    #[serde(skip)]
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    Failures(u64),
    TimingError { ms: f64 },
    SentLate { ms: f64 },
    Invalid,
}

/// `summary.json` of a self-test.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SelftestSummary {
    pub format: u32,
    pub command: String,
    pub precise_timing: bool,
    /// The highest rate without a flaw.
    pub trusted_per_s: Option<f64>,
    pub steps: Vec<SelftestStep>,
}

impl SelftestStep {
    /// `samples` are in the order that they were due.
    pub fn new(summary: &Summary, samples: &[Sample], truths: &[TrueTiming]) -> Self {
        let truth = |share: f64, value: fn(&TrueTiming) -> f64| percentile(truths.iter().map(value), share);
        let error = |measured: Option<f64>, truth: Option<f64>| Some(measured? - truth?);
        let ttft = summary.all.metric(Metric::Ttft);
        let tpot = summary.all.metric(Metric::Tpot);
        let requests = &summary.all.requests;
        let errors = [
            error(ttft.p50, truth(0.5, |truth| truth.ttft_ms)),
            error(ttft.p99, truth(0.99, |truth| truth.ttft_ms)),
            error(tpot.p99, truth(0.99, |truth| truth.tpot_ms)),
        ];
        let arrivals = sorted(truths.iter().map(|truth| truth.arrived_s).collect());
        let late_ms = arrivals.iter().zip(samples).map(|(arrived_s, sample)| (arrived_s - sample.due_s) * 1e3);
        let late_p99_ms = percentile(late_ms, 0.99);
        let worst_ms = errors.iter().map(|error| error.map_or(f64::INFINITY, f64::abs)).fold(0.0, f64::max);
        let flaw = match late_p99_ms {
            _ if requests.failed > 0 => Some(Flaw::Failures(requests.failed)),
            _ if worst_ms > ERROR_LIMIT_MS => Some(Flaw::TimingError { ms: worst_ms }),
            Some(ms) if ms > LATENESS_LIMIT_MS => Some(Flaw::SentLate { ms }),
            _ => (!summary.valid).then_some(Flaw::Invalid),
        };
        let [ttft_p50_error_ms, ttft_p99_error_ms, tpot_p99_error_ms] = errors;
        Self {
            rate: summary.load.offered.amount(),
            ok: requests.ok,
            failed: requests.failed,
            chunks_per_s: summary.throughput.output_tokens_per_s.unwrap_or(0.0).round(),
            streams: summary.load.mean_in_flight.unwrap_or(0.0).round(),
            ttft_p50_error_ms,
            ttft_p99_error_ms,
            tpot_p99_error_ms,
            late_p99_ms,
            flaw_in_words: None,
            flaw,
        }
    }
}

impl SelftestSummary {
    pub fn new(steps: Vec<SelftestStep>, precise_timing: bool) -> Self {
        let trusted_per_s = steps.iter().filter(|step| step.flaw.is_none()).map(|step| step.rate).reduce(f64::max);
        Self { format: FORMAT, command: "selftest".to_owned(), precise_timing, trusted_per_s, steps }
    }

    pub fn trusted(&self) -> Option<&SelftestStep> {
        self.steps.iter().rfind(|step| step.flaw.is_none() && Some(step.rate) == self.trusted_per_s)
    }
}
