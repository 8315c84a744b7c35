//! The page of a sweep or a capacity search.

mod capacity;
mod steps;
mod sweep;

pub use steps::progress;

use itertools::Itertools;
use tokenlag_analysis::run::chart_data::ChartData;
use tokenlag_analysis::studies::series::{SeriesSummary, Step};
use tokenlag_core::record::manifest::Manifest;

use super::{caveats_of_whole, latencies, method, run_details, tone_of};
use crate::charts;
use crate::charts::series::Lines;
use crate::page::{Block, Caveat, Page, ShownFrom};
use crate::sheet::{Sheet, run_row};
use crate::style::Tone;
use crate::words::load::lengths;
use crate::words::verification::all_clear;
use steps::{failed, in_order};

const MAX_DOTS: usize = 3000;

/// `focus` is the step that the explanation looks at closely.
pub fn page(series: &SeriesSummary, focus: Option<(&Step, &Manifest, &ChartData)>) -> Page {
    let (kind, title) =
        if series.capacity.is_some() { ("search", "Capacity of") } else { ("sweep", "Latency and throughput of") };
    let why = series.steps.last().and_then(|step| step.summary.shortfall.as_ref()).map(|why| format!(" ({why})"));
    let partial = format!("the {kind} stopped before its end{}", why.unwrap_or_default());
    let models = series.steps.first().map_or("a server".to_owned(), |step| method::models(&step.summary.servers));
    let mut page = Page {
        title: format!("{title} {models}"),
        subject: subject(series),
        caveats: caveats_of_whole(series.valid, series.partial.then_some(&partial), series.simulated),
        verdict: conclusions(series),
        tone: series.verdict.map_or(Tone::Strong, tone_of),
        checks: series.checks.clone(),
        tiles: series.capacity.as_ref().map_or_else(|| sweep::tiles(series), |found| capacity::tiles(series, found)),
        sheet: Sheet(series.steps.iter().map(|step| run_row(&step.entry.folder, &step.summary)).collect()),
        ..Page::default()
    };
    super::lead_with_any_fault(&mut page, series.verification.as_ref());
    page.caveats.extend(series.steps.first().and_then(|step| step.summary.workload.disclaimer()).map(Caveat::Kind));
    if let Some(Step { summary, entry, .. }) =
        series.steps.iter().max_by_key(|step| failed(step)).filter(|step| failed(step) > 0)
    {
        let heading = format!("Errors at {} ({})", summary.load.offered.label(), entry.folder);
        page.add(ShownFrom::Terminal, heading, latencies::errors(&summary.errors, &summary.all));
    }
    // A search opens with a look at lone requests, which is on no axis of its trials.
    let lines =
        Lines::of(series.steps.iter().filter(|step| series.capacity.is_none() || step.entry.trial_result.is_some()));
    page.add(ShownFrom::Html, "Latency and load", [Block::charts(lines.by_load())]);
    page.add(ShownFrom::Html, "Latency and lengths", [Block::charts(lines.by_lengths())]);
    let plot = Block::TextChart(sweep::text_chart(series).unwrap_or_default());
    page.add(ShownFrom::Terminal, "Steps", [Block::Table(steps::table(series)), Block::Text(steps::key(series)), plot]);
    let named = |step: &Step| match series.has_one_workload() {
        true => step.summary.load.offered.label(),
        false => format!("{}, {}", step.summary.load.offered.label(), lengths(&step.summary.lengths)),
    };
    let means = latencies::means("load", in_order(series).into_iter().map(|step| (named(step), &step.summary.all)));
    page.add(ShownFrom::Markdown, "Means", [Block::Table(means)]);
    page.add(ShownFrom::Terminal, "GPUs", [Block::Table(steps::gpu_table(series))]);
    let details: Vec<_> = series.steps.iter().flat_map(|step| step.summary.explanation.kept.iter().copied()).collect();
    let details: Vec<_> = details.iter().step_by(details.len() / MAX_DOTS + 1).copied().collect();
    let breakdown = focus.and_then(|(step, ..)| step.summary.explanation.breakdown.as_ref());
    let fits = charts::run::fits(&details, &series.explanation.fit);
    let causes = Block::charts(breakdown.into_iter().flat_map(charts::run::breakdown).chain(fits));
    super::add_explanation(&mut page, &series.explanation.sentences, causes);
    if let Some((Step { summary, entry, .. }, manifest, chart_data)) = focus {
        let place = format!("at {} ({})", summary.load.offered.label(), entry.folder);
        let table = Block::Table(latencies::percentiles(&summary.all, summary.stream));
        let curves = run_details::percentile_charts(summary, chart_data);
        page.add(ShownFrom::Html, format!("Percentiles {place}"), [table, curves]);
        page.add(ShownFrom::Markdown, format!("The server's own figures {place}"), run_details::server_side(summary));
        page.add(ShownFrom::Markdown, format!("The slowest requests {place}"), [run_details::slowest(summary)]);
        let timeline = Block::charts(charts::timeline::charts(chart_data, summary.slo.as_ref()));
        page.add(ShownFrom::Html, format!("Timeline {place}"), [timeline]);
        method::add(&mut page, manifest);
    }
    page
}

fn subject(series: &SeriesSummary) -> String {
    let Some(first) = series.representative_step().map(|step| &step.summary) else { return String::new() };
    let servers = first.servers.iter().map(|server| server.describe()).join(" and ");
    let lengths = if series.has_one_workload() { format!(", with {}", lengths(&first.lengths)) } else { String::new() };
    let due = if first.stream { ", and TTFT counts from when a request was due" } else { "" };
    format!("{servers}{lengths}. Times are in ms{due}.")
}

/// The answer first, and then what qualifies it.
fn conclusions(series: &SeriesSummary) -> Vec<String> {
    let guess = series.steps.iter().find_map(|step| latencies::open_guess(step.summary.slo.as_ref()?));
    let mut lines = match &series.capacity {
        Some(found) => capacity::conclusions(series, found, guess.is_some()),
        None => sweep::conclusions(series),
    };
    lines.extend(guess.map(|sentence| format!("In an undecided step, {sentence}")));
    lines.extend(all_clear(series.verification.as_ref()));
    let preset = series.steps.iter().find_map(|step| step.summary.slo.as_ref()?.preset.as_ref());
    lines.extend(preset.map(|name| latencies::unofficial(name)));
    lines
}
