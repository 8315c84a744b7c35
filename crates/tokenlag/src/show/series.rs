//! The result of a sweep or a capacity search, in words and tables.

use tokenlag_core::sample::Figure;
use tokenlag_core::search::Conclusion;
use tokenlag_core::series::{Capacity, SeriesSummary, Step};
use tokenlag_core::slo::Verdict;
use tokenlag_core::summary::Summary;
use tokenlag_core::text::{count, counted, printable};

use super::curve;
use super::run::{SIMULATED, errors, tone_of};
use super::table::{Table, cell};
use super::terminal::{self, Tone, tint, wrapped};

pub fn present(series: &SeriesSummary, as_json: bool) {
    if as_json {
        terminal::json(series)
    } else {
        print(series)
    }
    terminal::checks(&series.checks);
}

/// One line on a step that has just ended.
pub fn progress(step: &Step) {
    let (summary, wait) = (&step.summary, wait_figure(&step.summary));
    let (requests, verdict) =
        (&summary.all.requests, verdict_word(step).map(|word| format!("; {word}")).unwrap_or_default());
    let [throughput, p50, p99] =
        [summary.throughput.requests_per_s, summary.all.metric(wait).p50, summary.all.metric(wait).p99].map(cell);
    let counts = format!("{} ok, {} failed", count(requests.ok), count(requests.failed));
    terminal::note(&format!(
        "{}: {counts}, {throughput}/s; {} P50 {p50} ms, P99 {p99} ms{verdict}.",
        step.entry.folder,
        wait.label()
    ));
}

fn print(series: &SeriesSummary) {
    let mut blocks = vec![
        caveats(series).iter().map(|line| tint(&wrapped(line, ""), Tone::Doubtful)).collect::<Vec<_>>().join("\n"),
    ];
    blocks.push(wrapped(&printable(&subject(series)), "  "));
    let most_failed = series
        .steps
        .iter()
        .filter(|step| step.summary.all.requests.failed > 0)
        .max_by_key(|step| step.summary.all.requests.failed);
    blocks.extend(
        most_failed.map(|step| format!("Errors in {}:\n{}", step.entry.folder, errors(&step.summary).join("\n"))),
    );
    if !series.steps.is_empty() {
        blocks.push(steps(series).to_terminal());
    }
    blocks.extend(chart(series));
    let tone = series.verdict.map_or(Tone::Strong, tone_of);
    let conclusions = conclusions(series).into_iter().enumerate();
    blocks.push(
        conclusions
            .map(|(place, line)| if place == 0 { tint(&wrapped(&line, ""), tone) } else { wrapped(&line, "") })
            .collect::<Vec<_>>()
            .join("\n"),
    );
    blocks.retain(|block| !block.is_empty());
    terminal::result(&format!("\n{}\n", blocks.join("\n\n")));
}

fn caveats(series: &SeriesSummary) -> Vec<String> {
    let lines = [
        (!series.valid).then(|| "INVALID: the client spoiled part of this measurement; see the warnings.".to_owned()),
        series.partial.then(|| {
            format!(
                "PARTIAL: the {} stopped before its end.",
                if series.capacity.is_some() { "search" } else { "sweep" }
            )
        }),
        series.simulated.then(|| SIMULATED.to_owned()),
    ];
    lines.into_iter().flatten().collect()
}

fn subject(series: &SeriesSummary) -> String {
    let Some(first) = series.steps.first().map(|step| &step.summary) else { return String::new() };
    let servers = first.servers.iter().map(|server| server.describe()).collect::<Vec<_>>().join(" and ");
    let lengths = if has_one_workload(series) { format!(", with {}", first.lengths.describe()) } else { String::new() };
    format!("{servers}{lengths}. Times are in ms, and TTFT counts from when a request was due.")
}

fn has_one_workload(series: &SeriesSummary) -> bool {
    series.steps.iter().all(|step| step.entry.workload == 0)
}

/// The first thing that a user waits for.
fn wait_figure(summary: &Summary) -> Figure {
    if summary.stream { Figure::TtftFromDue } else { Figure::E2e }
}

fn verdict_word(step: &Step) -> Option<&'static str> {
    match (step.entry.finding, &step.summary.slo) {
        _ if !step.summary.valid => Some("invalid"),
        (Some(found), _) if found.spoiled => Some("invalid"),
        (Some(found), _) if found.verdict == Verdict::Undecided => {
            Some(if found.strain > 1.0 { "leans fail" } else { "leans pass" })
        }
        (Some(found), _) => Some(found.verdict.name()),
        (None, slo) => slo.as_ref().map(|slo| slo.verdict.name()),
    }
}

fn steps(series: &SeriesSummary) -> Table {
    let mut table = Table::new([
        "load", "in", "out", "ok", "failed", "req/s", "tok/s", "TTFT P50", "P99", "TPOT P50", "P99", "E2E P50", "P99",
        "SLO",
    ]);
    let mut steps: Vec<&Step> = series.steps.iter().collect();
    if series.capacity.is_some() {
        steps.sort_by(|a, b| {
            a.entry.finding.map_or(0.0, |found| found.load).total_cmp(&b.entry.finding.map_or(0.0, |found| found.load))
        });
    }
    for step in steps {
        let Summary { all, lengths, throughput, load, .. } = &step.summary;
        let lengths = [&lengths.input, &lengths.output]
            .map(|length| length.mean.map_or("-".to_owned(), |mean| count(mean.round() as u64)));
        let figures = [Figure::TtftFromDue, Figure::Tpot, Figure::E2e]
            .into_iter()
            .flat_map(|figure| [all.metric(figure).p50, all.metric(figure).p99]);
        let figures = [throughput.requests_per_s, throughput.output_tokens_per_s].into_iter().chain(figures).map(cell);
        let cells = lengths.into_iter().chain([all.requests.ok, all.requests.failed].map(count)).chain(figures);
        let mark = if step.knee { " ◆" } else { "" };
        table.add(
            format!("{}{mark}", load.offered.label()),
            cells.chain([verdict_word(step).unwrap_or_default().to_owned()]),
        );
    }
    let is_needless = |header: &str, cells: &[&str]| match header {
        "in" | "out" => has_one_workload(series),
        _ => cells.iter().all(|cell| ["", "-", "0"].contains(cell)),
    };
    table.drop_columns(is_needless);
    table
}

fn chart(series: &SeriesSummary) -> Option<String> {
    let wait = wait_figure(&series.steps.first()?.summary);
    let point = |step: &Step| {
        Some((
            step.summary.throughput.requests_per_s?,
            step.summary.all.metric(wait).p99?,
            if step.knee { '◆' } else { '●' },
        ))
    };
    let points: Vec<_> = series.steps.iter().filter_map(point).collect();
    let is_worth_drawing = series.capacity.is_none() && has_one_workload(series) && points.len() >= 3;
    is_worth_drawing
        .then(|| format!("P99 {} in ms, against throughput\n{}", wait.label(), curve::plot(&points, "requests/s")))
}

/// The answer first, and then what qualifies it.
fn conclusions(series: &SeriesSummary) -> Vec<String> {
    let mut lines = series.capacity.as_ref().map_or_else(|| sweep_conclusions(series), capacity_conclusions);
    let preset = series.steps.iter().find_map(|step| step.summary.slo.as_ref()?.preset.as_ref());
    lines.extend(
        preset.map(|name| format!("The limits are MLPerf's for {name}, but this is no official MLPerf result.")),
    );
    lines
}

fn capacity_conclusions(capacity: &Capacity) -> Vec<String> {
    let note = match capacity.conclusion {
        Some(Conclusion::BudgetSpent) if capacity.passed.is_some() => {
            Some("The budget allowed no narrower bracket; raise --budget for one.")
        }
        Some(Conclusion::BudgetSpent) => {
            Some("The budget was too short for a pass; raise --budget, or lower --percentile.")
        }
        Some(Conclusion::ClientLimit) => {
            Some("This machine could not offer more load cleanly, so the server's own limit may be higher.")
        }
        _ => None,
    };
    [capacity.sentence.clone()].into_iter().chain(note.map(str::to_owned)).collect()
}

fn sweep_conclusions(series: &SeriesSummary) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(slo) = series.steps.iter().find_map(|step| step.summary.slo.as_ref()) {
        let loads = [(Verdict::Pass, "met"), (Verdict::Undecided, "undecided"), (Verdict::Fail, "missed")]
            .into_iter()
            .filter_map(|(verdict, word)| {
                let steps = series
                    .steps
                    .iter()
                    .filter(|step| step.summary.slo.as_ref().is_some_and(|slo| slo.verdict == verdict));
                let labels: Vec<String> = steps.map(|step| step.summary.load.offered.label()).collect();
                let places = if has_one_workload(series) {
                    format!("at {}", labels.join(", "))
                } else {
                    format!("in {}", counted(labels.len() as u64, "cell"))
                };
                (!labels.is_empty()).then(|| format!("{word} {places}"))
            });
        lines.push(format!("SLO {}: {}.", slo.description, loads.collect::<Vec<_>>().join("; ")));
    }
    if series.steps.iter().any(|step| step.knee) {
        lines.push("◆ marks the knee: beyond it, latency grows faster than throughput.".to_owned());
    } else if series.steps.len() > 1 {
        lines.push("No knee was reached: throughput was still growing faster than latency.".to_owned());
    }
    lines
}
