//! The answer of a sweep, in words, in tiles and as a text chart.

use std::cmp::Ordering;

use itertools::Itertools;
use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::studies::series::{SeriesSummary, Step, could_show_knee};
use tokenlag_core::text::{counted, figure};

use super::steps::{StepVerdict, key_figures};
use crate::charts::text_chart;
use crate::page::Tile;
use crate::table::cell;
use crate::words::slo::assumption;

pub fn conclusions(series: &SeriesSummary) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(slo) = series.steps.iter().find_map(|step| step.summary.slo.as_ref()) {
        let words = [(Verdict::Pass, "met"), (Verdict::Undecided, "undecided"), (Verdict::Fail, "missed")];
        let clause = |(verdict, word): (Verdict, &str)| {
            let has_verdict = |step: &&Step| step.verdict() == Some(verdict);
            let labels: Vec<String> =
                series.steps.iter().filter(has_verdict).map(|step| step.summary.load.offered.label()).collect();
            (!labels.is_empty()).then(|| match series.has_one_workload() {
                true => format!("{word} at {}", labels.join(", ")),
                false => format!("{word} in {}", counted(labels.len() as u64, "cell")),
            })
        };
        lines.push(format!("SLO {}: {}.", slo.description, words.into_iter().filter_map(clause).join("; ")));
        let assumed = series.steps.iter().filter_map(|step| step.summary.slo.as_ref()?.assumes()).max();
        lines.extend(assumed.map(|own| assumption(own).to_owned()));
    }
    if let Some(knee) = series.steps.iter().find(|step| step.knee) {
        let place = if series.has_one_workload() {
            format!("is {}", described(knee))
        } else {
            "of each workload is marked".to_owned()
        };
        lines.push(format!("The knee (◆) {place}. Beyond it, latency grows faster than throughput."));
    } else if could_show_knee(&series.steps) {
        lines.push("No knee was reached: throughput was still growing faster than latency.".to_owned());
    } else if series.partial {
        lines.push("Too few loads were measured whole to look for a knee.".to_owned());
    }
    let busiest = most_throughput(series).filter(|step| !step.knee || !series.has_one_workload());
    lines.extend(busiest.map(|step| format!("The most throughput was {}.", described(step))));
    lines
}

fn described(Step { summary, .. }: &Step) -> String {
    let (rate, load) = (cell(summary.throughput.requests_per_s), summary.load.offered.label());
    format!("{rate} requests/s, at {load}, with {}", key_figures(summary))
}

fn by_throughput(a: &&Step, b: &&Step) -> Ordering {
    let rate = |step: &Step| step.summary.throughput.requests_per_s.unwrap_or(0.0);
    rate(a).total_cmp(&rate(b))
}

fn most_throughput(series: &SeriesSummary) -> Option<&Step> {
    let counts = |step: &&Step| step.summary.all.requests.ok > 0 && !step.summary.has_wrong_replies();
    series.steps.iter().filter(counts).max_by(by_throughput)
}

pub fn tiles(series: &SeriesSummary) -> Vec<Tile> {
    let passes = series.steps.iter().filter(|step| StepVerdict::of(step) == Some(StepVerdict::Is(Verdict::Pass)));

    let landmarks = [
        ("Best that met the SLO", passes.max_by(by_throughput)),
        ("At the knee", series.steps.iter().find(|step| step.knee)),
        ("Most throughput", most_throughput(series)),
    ];
    let tile = |(label, step): (&str, Option<&Step>)| {
        let summary = &step?.summary;
        let note = format!("at {}, with {}", summary.load.offered.label(), key_figures(summary));
        Some(Tile::new(label, figure(summary.throughput.requests_per_s?), "requests/s", note))
    };
    landmarks.into_iter().filter(|_| series.has_one_workload()).filter_map(tile).collect()
}

pub fn text_chart(series: &SeriesSummary) -> Option<String> {
    let wait = Metric::first_seen(series.steps.first()?.summary.stream);
    let point = |step: &Step| {
        let mark = if step.knee { '◆' } else { '●' };
        Some((step.summary.throughput.requests_per_s?, step.summary.all.metric(wait).p99?, mark))
    };
    let points: Vec<_> = series.steps.iter().filter_map(point).collect();
    let is_worth_drawing = series.capacity.is_none() && series.has_one_workload() && points.len() >= 3;
    is_worth_drawing
        .then(|| format!("P99 {} in ms, against throughput\n{}", wait.label(), text_chart::plot(&points, "requests/s")))
}
