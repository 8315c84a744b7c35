//! The answer of a capacity search, in words and in tiles.

use itertools::Itertools;
use tokenlag_analysis::studies::replicas::Replicas;
use tokenlag_analysis::studies::series::{Axis, Capacity, Conclusion, SeriesSummary};
use tokenlag_core::text::{count, counted, figure, percent, round_figure};

use crate::page::Tile;
use crate::pages::latencies;
use crate::words;
use crate::words::slo::assumption;

/// The answer first, and then what qualifies it.
pub fn conclusions(series: &SeriesSummary, capacity: &Capacity, has_open_guess: bool) -> Vec<String> {
    let unit = series.steps.first().map_or("request", |step| step.summary.workload.unit());
    let describe = |load: f64| words::load::load(capacity.over, load, unit);
    let details = [
        // At a rate it would be that load again, but for the chance of its arrivals.
        capacity
            .goodput_per_s
            .filter(|_| capacity.over != Axis::Rate)
            .map(|rate| format!("At the load that passed, {} requests/s met every limit.", figure(rate))),
        capacity.failed.map(|load| format!("The lowest load that failed was {}.", describe(load))),
        capacity.estimate.map(|_| match capacity.is_modelled {
            true => {
                "The estimate comes from a model of this server, corrected by the loads that were tried.".to_owned()
            }
            false => "The estimate comes from the loads that were tried, with no model.".to_owned(),
        }),
    ];
    let details = Some(details.into_iter().flatten().join(" ")).filter(|text| !text.is_empty());
    let failing = capacity.failing_share.map(|share| {
        format!("{} of the requests failed, which alone misses the SLO; mend that first.", percent(share))
    });
    let all_lean_to_fail =
        series.steps.iter().filter_map(|step| step.entry.trial_result).all(|found| found.limit_ratio > 1.0);
    let note = match capacity.conclusion {
        _ if failing.is_some() => failing.as_deref(),
        Some(Conclusion::BudgetSpent) if !has_open_guess && all_lean_to_fail && series.steps.len() > 1 => {
            Some("Every load that was tried missed a limit, so the SLO may be out of reach at any load.")
        }
        Some(Conclusion::BudgetSpent) if !has_open_guess && capacity.passed.is_none() => {
            Some("The budget was too short for a pass; raise --budget, or lower --percentile.")
        }
        Some(Conclusion::ReachedCap) => {
            Some("That is the highest load that was allowed, so the capacity may be higher.")
        }
        Some(Conclusion::ClientLimit) => {
            Some("This machine could not offer more load cleanly, so the server's own limit may be higher.")
        }
        _ => None,
    };
    let replicas = capacity.target_rate.zip(series.needed).map(|(rate, needed)| replicas(&describe(rate), needed));
    let notes = capacity.assumes.map(assumption).into_iter().chain(note).map(str::to_owned);
    [capacity.sentence.clone()].into_iter().chain(replicas).chain(details).chain(notes).collect()
}

fn replicas(target: &str, needed: Replicas) -> String {
    let Some(replicas) = needed.replicas_needed else {
        return format!("No number of replicas was shown to serve {target}.");
    };
    format!(
        "To serve {target}, run {}, the top of a range of {}. That assumes copies of this server which share nothing, each with an even part of the load arriving as it did here, and leaves none spare.",
        counted(replicas.into(), "replica"),
        replicas_range(needed)
    )
}

fn replicas_range(needed: Replicas) -> String {
    needed.replicas_range.ends().map(|end| end.map_or("?".to_owned(), |replicas| count(replicas.into()))).join(" to ")
}

pub fn tiles(series: &SeriesSummary, capacity: &Capacity) -> Vec<Tile> {
    let unit = match capacity.over {
        Axis::Rate => format!("{}s/s", series.steps.first().map_or("request", |step| step.summary.workload.unit())),
        Axis::Concurrency => "at a time".to_owned(),
        Axis::Speed => "times the trace".to_owned(),
    };
    let tile = |label: &str, load: f64, note: String| Tile::new(label, round_figure(load), &unit, note);
    let estimate = capacity.estimate.zip(capacity.range);
    let estimate = estimate
        .map(|(load, range)| tile("Capacity", load, format!("range {}", range.ends().map(round_figure).join(" to "))));
    let failure = capacity.failed.map_or("no load failed".to_owned(), |load| format!("{} failed", round_figure(load)));
    let proved =
        capacity.passed.map(|load| tile(if capacity.assumes.is_none() { "Proved" } else { "Passed" }, load, failure));
    let replicas = series.needed.and_then(|needed| {
        let (value, note) = (count(needed.replicas_needed?.into()), format!("range {}", replicas_range(needed)));
        Some(Tile::new(format!("Replicas for {}/s", round_figure(capacity.target_rate?)), value, "", note))
    });
    let proof =
        series.representative_step().filter(|_| capacity.passed.is_some()).and_then(|step| step.summary.slo.as_ref());
    let limits = proof.into_iter().flat_map(|slo| latencies::limit_tiles(slo).zip(slo.objectives()));
    let limits =
        limits.map(|(tile, own)| Tile { note: format!("at the load that passed; limit {}", own.limit_text()), ..tile });
    [estimate, proved, replicas].into_iter().flatten().chain(limits).collect()
}
