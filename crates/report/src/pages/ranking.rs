//! The parts of a comparison's page that are about all sides: their order, and how they were set up.

use std::collections::BTreeSet;

use serde_json::json;
use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::stats::mean;
use tokenlag_analysis::studies::compare::ranking::{BoundedEstimate, Ranked, Ranking};
use tokenlag_analysis::studies::compare::{ComparisonSummary, SideFacts};
use tokenlag_core::spec::settings::Pace;
use tokenlag_core::text::{figure, listed, percent, round_figure, three_digits, whole_percent};

use crate::charts;
use crate::page::{Block, Caveat, Page, ShownFrom};
use crate::sheet::{Sheet, add_labels};
use crate::table::{Columns, Table, percentile_name};

const FIGURES: [Metric; 3] = [Metric::TtftFromDue, Metric::Tpot, Metric::EndToEnd];

/// Whether its ranking stands in place of a table for each pair.
pub fn is_of_many(summary: &ComparisonSummary) -> bool {
    !summary.rankings.is_empty() && (summary.sides.len() > 2 || summary.comparisons.is_empty())
}

pub fn sentences(summary: &ComparisonSummary) -> Vec<String> {
    let placed = |ranking: &Ranking, sentence: &String| match summary.rankings.len() {
        1 => sentence.clone(),
        _ => format!("With {}: {sentence}", ranking.workload),
    };
    summary.rankings.iter().flat_map(|ranking| ranking.sentences.iter().map(move |own| placed(ranking, own))).collect()
}

pub fn add(page: &mut Page, summary: &ComparisonSummary) {
    let order: Vec<&str> = summary.sides.iter().map(|side| side.name.as_str()).collect();
    for ranking in &summary.rankings {
        let table = if ranking.at_load.is_some() { at_one_load(ranking) } else { by_load(ranking) };
        let blocks =
            [Block::Table(table), Block::Text(key(ranking)), Block::charts(charts::ranking::charts(ranking, &order))];
        page.add(ShownFrom::Comment, format!("Ranking, with {}", ranking.workload), blocks);
        page.add(ShownFrom::Markdown, "At each load", [Block::Table(at_each_load(ranking))]);
    }
    let predicted = summary.rankings.iter().take(1).flat_map(|own| &own.sides).filter(|side| side.is_predicted);
    let names = listed(predicted.map(|side| side.name.as_str()));
    if !names.is_empty() {
        page.caveats.push(Caveat::Kind(format!(
            "PREDICTED: the figures of {names} come from models, not from load that was sent."
        )));
    }
    let cautions =
        summary.sides.iter().flat_map(|side| side.cautions.iter().map(|own| format!("{}: {own}", side.name)));
    page.add(ShownFrom::Terminal, "Cautions", [Block::Points(cautions.collect())]);
    page.add(ShownFrom::Terminal, "Setups", setups(&summary.sides));
}

fn short(value: f64) -> String {
    // Three digits in each row, with no zero after the point of a hundred.
    if value < 99.95 { figure(three_digits(value)) } else { round_figure(three_digits(value)) }
}

/// `sign` marks an estimate that is only a bound.
fn estimate_cell(amount: BoundedEstimate, sign: &str) -> String {
    let sign = if amount.is_at_least && !amount.is_unproved() { sign } else { "" };
    amount.estimate.map_or("none".to_owned(), |own| format!("{sign}{}", short(own)))
}

fn range_cell(amount: BoundedEstimate) -> Option<String> {
    match amount.range.ends() {
        [Some(low), Some(high)] => Some(format!("{} to {}", short(low), short(high))),
        [Some(low), None] => Some(format!("over {}", short(low))),
        [None, Some(high)] if high > 0.0 => Some(format!("under {}", short(high))),
        _ => amount.estimate.map(|_| "undecided".to_owned()),
    }
}

fn by_load(ranking: &Ranking) -> Table {
    let carried = if ranking.slo.is_some() { "requests/s within the SLO" } else { "most requests/s" };
    Columns::new(&ranking.sides, "name", |side| side.name.clone())
        .add("rank", |side| side.rank.to_string())
        .add(carried, |side| estimate_cell(side.carried, "≥ "))
        .add_if_any("range", |side| range_cell(side.carried))
        .add_if_any("vs best", |side| Some(whole_percent(side.carried.estimate? / ranking.sides[0].carried.estimate?)))
        .add_if_any("highest pass", |side| highest_pass(side))
        .add_if_any(format!("cost/M {}", ranking.cost_unit), |side| Some(estimate_cell(side.cost?, "≤ ")))
        .add_if_any("cost range", |side| range_cell(side.cost?))
        .add_if_any("cost rank", |side| Some(side.cost_rank?.to_string()))
        .finish()
}

/// The measured load that the estimate rests on.
fn highest_pass(side: &Ranked) -> Option<String> {
    let passed = side.points.iter().filter(|point| !side.is_predicted && point.verdict == Some(Verdict::Pass));
    passed.max_by(|a, b| a.requests_per_s.total_cmp(&b.requests_per_s)).map(|point| match point.load {
        Pace::Open { .. } => point.load.label(),
        _ => format!("{}/s at {}", short(point.requests_per_s), point.load.label()),
    })
}

/// The SLO's percentiles, and the means that other tools quote.
fn at_each_load(ranking: &Ranking) -> Table {
    let points = ranking.sides.iter().flat_map(|side| side.points.iter().map(move |point| (side, point)));
    let mut table = Columns::new(points, "name", |(side, _)| side.name.clone());
    table
        .add("load", |(_, point)| point.load.label())
        .add("requests/s", |(_, point)| short(point.requests_per_s))
        .add_if_any("SLO", |(_, point)| Some(point.verdict?.name().to_owned()));
    for figure in FIGURES {
        let tail = charts::ranking::percentile_of(ranking, figure);
        let header = format!("{} {} ms", figure.abbreviation(), percentile_name(tail));
        table.add_figures(header, |(_, point)| point.metrics.get(figure.key())?.percentiles()[tail]);
    }
    for figure in FIGURES {
        table
            .add_figures(format!("mean {}", figure.abbreviation()), |(_, point)| point.metrics.get(figure.key())?.mean);
    }
    table.add_if_any("failed", |(_, point)| (point.failed_share > 0.0).then(|| percent(point.failed_share))).finish()
}

fn at_one_load(ranking: &Ranking) -> Table {
    let mut table = Columns::new(&ranking.sides, "name", |side| side.name.clone());
    table.add("rank", |side| side.rank.to_string());
    for figure in FIGURES {
        table.add_figures(format!("{} P50", figure.abbreviation()), |side| side.median_ms(figure));
    }
    let failed = |side: &Ranked| mean(side.points.iter().map(|point| point.failed_share)).filter(|&share| share > 0.0);
    table
        .add_figures("requests/s", |side| mean(side.points.iter().map(|point| point.requests_per_s)))
        .add_if_any("failed", |side| failed(side).map(percent))
        .add_figures(format!("cost/M {}", ranking.cost_unit), |side| side.cost?.estimate)
        .add_if_any("SLO", |side| Some(side.verdict()?.name().to_owned()))
        .finish()
}

/// What the table's marks mean, and what would settle a tie.
fn key(ranking: &Ranking) -> String {
    let leaders: Vec<&Ranked> = ranking.sides.iter().filter(|side| side.rank == 1).collect();
    let remedy = match (ranking.at_load, leaders.len()) {
        (Some(_), _) => " Times are in ms.",
        (_, 1) => "",
        _ if leaders.iter().any(|side| side.carried.is_at_least) => " Heavier loads may part the leaders.",
        _ if leaders.iter().all(|side| side.is_predicted) => {
            " Measuring them with `tokenlag capacity` may part the leaders."
        }
        _ => " `tokenlag capacity` with a longer `--budget` may part the leaders.",
    };
    let by_load = || ranking.sides.iter().filter(|_| ranking.at_load.is_none());
    let notes = [
        (
            by_load().any(|side| side.carried.estimate.is_some()),
            "The true rate is within its range with 95% confidence, and the figure before it is an estimate. ",
        ),
        (
            by_load().flat_map(|side| &side.points).any(|point| matches!(point.load, Pace::Closed { .. })),
            "These loads kept a fixed number of requests in flight; random arrivals at the same rate may wait longer. ",
        ),
        (
            ranking.sides.iter().zip(1..).any(|(side, place)| side.rank != place),
            "Those that can't be told apart may share a rank. ",
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect::<String>() + remedy.trim_start()
}

/// A table of what differs, and a line of what they share.
pub fn setups(sides: &[SideFacts]) -> [Block; 2] {
    let tags: BTreeSet<&String> = sides.iter().flat_map(|side| side.labels.tags.keys()).collect();
    let facts: BTreeSet<&String> = sides.iter().flat_map(|side| side.facts.keys()).collect();
    let tags = tags.into_iter().map(|name| (name, true));
    let (mut table, mut shared) = (Columns::new(sides, "name", |side| side.name.clone()), Vec::new());
    for (name, is_tag) in tags.chain(facts.into_iter().map(|name| (name, false))) {
        let value = |side: &SideFacts| {
            if is_tag { side.labels.tags.get(name).cloned() } else { Some(side.facts.get(name)?.join(", ")) }
        };
        match value(&sides[0]).filter(|first| sides.iter().all(|side| value(side).as_ref() == Some(first))) {
            Some(value) => shared.push(format!("{name} = {value}")),
            None => _ = table.add_if_any(name, |side| value(side)),
        }
    }
    let table = Some(table.finish()).filter(|table| table.header.len() > 1);
    let lead = if table.is_some() { "The same for all" } else { "The servers gave no settings that differ. All share" };
    let shared = if shared.is_empty() { String::new() } else { format!("{lead}: {}.", shared.join("; ")) };
    [Block::Table(table.unwrap_or_default()), Block::Text(shared)]
}

pub fn sheet(summary: &ComparisonSummary) -> Sheet {
    let row = |ranking: &Ranking, side: &Ranked| {
        let (carried, cost) = (side.carried, side.cost.unwrap_or_default());
        let mut row = json!({
            "name": side.name, "workload": ranking.workload, "slo": ranking.slo.as_ref().map(|slo| slo.describe()),
            "rank": side.rank, "requests_per_s": carried.estimate, "requests_per_s_low": carried.range.low,
            "requests_per_s_high": carried.range.high, "is_at_least": carried.is_at_least,
            "cost": cost.estimate, "cost_low": cost.range.low, "cost_high": cost.range.high, "cost_rank": side.cost_rank,
            "predicted": side.is_predicted, "valid": summary.valid,
        });
        if ranking.at_load.is_some() {
            row["verdict"] = json!(side.verdict());
            for (name, figure) in ["ttft_p50_ms", "tpot_p50_ms", "e2e_p50_ms"].into_iter().zip(FIGURES) {
                row[name] = side.median_ms(figure).into();
            }
        }
        summary.sides.iter().filter(|own| own.name == side.name).for_each(|own| add_labels(&mut row, &own.labels));
        row
    };
    Sheet(
        summary.rankings.iter().flat_map(|ranking| ranking.sides.iter().map(move |side| row(ranking, side))).collect(),
    )
}
