//! The steps of a sweep or search, as tables and as lines of progress.

use itertools::Itertools;
use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::run::summary::Summary;
use tokenlag_analysis::run::verdict::{Judgement, Verdict};
use tokenlag_analysis::studies::series::{SeriesSummary, Step};
use tokenlag_core::record::Outcome;
use tokenlag_core::spec::settings::{Arrival, Pace};
use tokenlag_core::text::{count, counted};

use crate::table::{Columns, Table, cell, whole};
use crate::words::slo::{beside_limit, observed};

/// One line on a step that has just ended.
pub fn progress(step: &Step) -> String {
    let summary = &step.summary;
    let requests = &summary.all.requests;
    let verdict = StepVerdict::of(step).map(|own| format!("; {}", own.name())).unwrap_or_default();
    let counts = format!("{} ok, {} failed", count(requests.ok), count(failed(step)));
    let throughput = cell(summary.throughput.requests_per_s);
    format!("{}: {counts}, {throughput}/s; {}{verdict}.", step.entry.folder, key_figures(summary))
}

/// The figures that the SLO limits, or else the first wait.
pub fn key_figures(summary: &Summary) -> String {
    let wait = Metric::first_seen(summary.stream);
    let [p50, p99] = [summary.all.metric(wait).p50, summary.all.metric(wait).p99].map(cell);
    match &summary.slo {
        Some(slo) => slo.limits.iter().map(beside_limit).join(", "),
        None => format!("{} P50 {p50} ms, P99 {p99} ms", wait.label()),
    }
}

/// Leaves out the requests that tokenlag itself stopped, which are no fault of the server's.
pub fn failed(step: &Step) -> u64 {
    step.summary.all.requests.failed - cancelled(step)
}

/// By the end of the step, and not by `--cancel`.
fn cancelled(step: &Step) -> u64 {
    let requests = &step.summary.all.requests;
    requests.by_outcome.get(&Outcome::Cancelled).map_or(0, |all| all - requests.dropped)
}

/// What the table of steps does not say by itself.
pub fn key(series: &SeriesSummary) -> String {
    let verdicts = || series.steps.iter().filter_map(StepVerdict::of);
    let stopped: u64 = series.steps.iter().map(cancelled).sum();
    let is_random =
        |step: &Step| matches!(step.summary.load.offered, Pace::Open { arrival, .. } if arrival != Arrival::Constant);
    let is_random = series.steps.iter().any(is_random);
    let notes = [
        is_random.then(|| "Requests arrive at random, so req/s differs a little from the load.".to_owned()),
        verdicts()
            .any(|own| matches!(own, StepVerdict::Leans { .. }))
            .then(|| "A load leans where its trial was too short for a verdict.".to_owned()),
        verdicts()
            .any(|own| own == StepVerdict::FellBehind)
            .then(|| "It fell behind where its queue kept growing.".to_owned()),
        (stopped > 0).then(|| {
            let stopped = counted(stopped, "request");
            format!("tokenlag stopped {stopped} still in flight, which are not counted as failed.")
        }),
    ];
    notes.into_iter().flatten().join(" ")
}

/// A step's verdict, or why it has none.
#[derive(Clone, Copy, PartialEq)]
pub enum StepVerdict {
    WrongReplies,
    Invalid,
    FellBehind,
    Leans { to_fail: bool },
    Is(Verdict),
}

impl StepVerdict {
    pub fn of(step: &Step) -> Option<Self> {
        match step.entry.trial_result {
            _ if step.summary.has_wrong_replies() => Some(Self::WrongReplies),
            _ if !step.summary.valid => Some(Self::Invalid),
            Some(found) if found.invalid => Some(Self::Invalid),
            Some(found) if found.verdict != Verdict::Undecided => Some(Self::Is(found.verdict)),
            Some(found) if found.kept_up_with.is_some() => Some(Self::FellBehind),
            Some(found) => Some(Self::Leans { to_fail: found.leans_to_fail() }),
            None => step.summary.slo.as_ref().map(|slo| Self::Is(slo.verdict)),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::WrongReplies => "wrong replies",
            Self::Invalid => "invalid",
            Self::FellBehind => "fell behind",
            Self::Leans { to_fail: true } => "leans fail",
            Self::Leans { to_fail: false } => "leans pass",
            Self::Is(verdict) => verdict.name(),
        }
    }
}

pub fn table(series: &SeriesSummary) -> Table {
    let label = |step: &&Step| format!("{}{}", step.summary.load.offered.label(), if step.knee { " ◆" } else { "" });
    let mut table = Columns::new(in_order(series), "load", label);
    if !series.has_one_workload() {
        table.add("in", |step| step.summary.lengths.input.mean.map_or(cell(None), whole));
        table.add("out", |step| step.summary.lengths.output.mean.map_or(cell(None), whole));
    }
    table.add("ok", |step| count(step.summary.all.requests.ok));
    if series.steps.iter().any(|step| failed(step) > 0) {
        table.add("failed", |step| count(failed(step)));
    }
    table.add_if_any("cancelled", |step| Some(step.summary.all.requests.dropped).filter(|&own| own > 0).map(count));
    let tokens_per_s = |Summary { workload, throughput, .. }: &Summary| {
        if workload.generates() { throughput.output_tokens_per_s } else { throughput.input_tokens_per_s }
    };
    table
        .add_figures("req/s", |step| step.summary.throughput.requests_per_s)
        .add_figures("inputs/s", |step| step.summary.throughput.inputs_per_s)
        .add_figures("tok/s", |step| tokens_per_s(&step.summary));
    // An SLO's own figures take the place of the usual tails.
    let slo = series.steps.first().and_then(|step| step.summary.slo.as_ref());
    for figure in [Metric::TtftFromDue, Metric::Tpot].into_iter().chain(slo.is_none().then_some(Metric::EndToEnd)) {
        table.add_figures(format!("{} P50", figure.abbreviation()), |step| step.summary.all.metric(figure).p50);
        table.add_figures("P99", |step| step.summary.all.metric(figure).p99.filter(|_| slo.is_none()));
    }
    table.add_figures("cost/M", |step| step.summary.explanation.cost?.per_million());
    for (place, limit) in slo.into_iter().flat_map(Judgement::objectives).enumerate() {
        let header = format!("{} ≤ {}", limit.label(), limit.limit_text());
        table.add_if_any(header, |step| step.summary.slo.as_ref()?.limits.get(place).map(observed));
    }
    table.add_if_any("SLO", |step| Some(StepVerdict::of(step)?.name().to_owned())).finish()
}

/// A search's trials are by load, after its look at lone requests.
pub fn in_order(series: &SeriesSummary) -> Vec<&Step> {
    let load = |step: &Step| step.entry.trial_result.map_or(0.0, |found| found.load);
    let mut steps: Vec<&Step> = series.steps.iter().collect();
    steps.sort_by(|a, b| load(a).total_cmp(&load(b)));
    steps
}

pub fn gpu_table(series: &SeriesSummary) -> Table {
    let rows = in_order(series).into_iter().filter_map(|step| Some((&step.summary, step.summary.gpus?)));
    Columns::new(rows, "load", |(run, _)| run.load.offered.label())
        .add_figures("tok/s a user", |(run, _)| run.throughput.per_user_tokens_per_s)
        .add_figures("out tok/s a GPU", |(_, gpus)| gpus.output_tokens_per_s_per_gpu)
        .add_figures("all tok/s a GPU", |(_, gpus)| gpus.tokens_per_s_per_gpu)
        .add_figures("watts", |(_, gpus)| gpus.telemetry?.power_w)
        .add_figures("busy %", |(_, gpus)| Some(100.0 * gpus.telemetry?.busy?))
        .add_figures("J/out tok", |(_, gpus)| gpus.joules_per_output_token)
        .add_figures("J/tok", |(_, gpus)| gpus.joules_per_token)
        .add_figures("cost/M", |(run, _)| run.explanation.cost?.per_million())
        .finish()
}
