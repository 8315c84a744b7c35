//! The page of `compare` and `ab`.

use itertools::Itertools;
use serde_json::json;
use tokenlag_analysis::studies::compare::{
    Arm, Change, Comparison, ComparisonSummary, Difference, GateResult, Quantity, SideFacts,
};
use tokenlag_core::text::{count, figure, listed, percent, round_figure};

use super::difference::{of_step, place, verdict};
use super::ranking::is_of_many;
use super::{caveats_of_whole, latencies, method, ranking};
use crate::charts;
use crate::page::{Block, Page, ShownFrom, Tile};
use crate::sheet::Sheet;
use crate::table::{Columns, Table, cell, whole};
use crate::words::difference::{change_cell, change_interval, change_verdict, name_of};

pub fn page(summary: &ComparisonSummary) -> Page {
    let (tone, verdict) = verdict(summary);
    let is_ab = summary.is_ab();
    let partial = summary.partial.then_some("a side is not whole; see the warnings");
    let mut page = Page {
        title: match summary.sides.len() {
            0 => "A/B test".to_owned(),
            2..=4 => format!("Comparison of {}", listed(summary.sides.iter().map(|side| side.name.as_str()))),
            many => format!("Comparison of {many} results"),
        },
        subject: subject(summary, is_ab),
        caveats: caveats_of_whole(summary.valid, partial, summary.simulated),
        verdict,
        tone,
        checks: summary.checks.clone(),
        warns_first: true,
        tiles: match (summary.overall.as_deref(), &summary.comparisons[..]) {
            _ if is_of_many(summary) => Vec::new(),
            (Some(only), _) | (_, [only]) => tiles(only),
            _ => Vec::new(),
        },
        sheet: if is_of_many(summary) { ranking::sheet(summary) } else { sheet(summary) },
        ..Page::default()
    };
    ranking::add(&mut page, summary);
    super::lead_with_any_fault(&mut page, summary.verification.as_ref());
    page.verdict.extend(crate::words::verification::all_clear(summary.verification.as_ref()));
    if is_ab {
        let facts: Vec<SideFacts> = summary.arms.iter().map(facts_of).collect();
        page.add(ShownFrom::Markdown, "How the arms' servers differ", ranking::setups(&facts));
    }
    for provenance in summary.arms.iter().filter_map(|arm| arm.summary.provenance.as_ref()).dedup() {
        super::add_import_notes(&mut page, provenance);
    }
    if is_of_many(summary) {
        let shown_from = if summary.gate.is_some() { ShownFrom::Comment } else { ShownFrom::Markdown };
        page.add(shown_from, format!("Changes from {}", summary.sides[0].name), against_first(summary));
    }
    page.add(
        if is_of_many(summary) { ShownFrom::Html } else { ShownFrom::Terminal },
        "Runs",
        [Block::Table(runs(summary))],
    );
    for arm in &summary.arms {
        let heading = format!("Errors in {}", name_of(summary, arm));
        page.add(ShownFrom::Terminal, heading, latencies::errors(&arm.summary.errors, &arm.summary.all));
    }
    for comparison in summary.comparisons.iter().filter(|_| !is_of_many(summary)) {
        let heading = format!("B: {}, against A: {}{}", comparison.b, comparison.a, place(comparison));
        let finding = Block::Text(summary.overall.as_ref().map_or(String::new(), |_| of_step(summary, comparison)));
        let blocks =
            [finding, Block::charts([charts::comparison::changes(comparison)]), Block::Table(changes(comparison))];
        let lacks_bound = comparison.changes.iter().any(|change| change.interval.lacks_a_bound());
        let key = "A ? is a bound that the data can't give. Such a row may hide a real change.";
        let assumes = comparison.changes.iter().any(|change| change.assumes_tail);
        let assumption = "A * is a bound from the sides not overlapping. It assumes that the tail reaches at most twice as far as was seen.";
        let keys = [(lacks_bound, key), (assumes, assumption)].into_iter().filter(|(applies, _)| *applies);
        page.add(
            ShownFrom::Terminal,
            heading,
            blocks.into_iter().chain(keys.map(|(_, key)| Block::Text(key.to_owned()))),
        );
    }
    // A ranking has the means already.
    if summary.rankings.is_empty() {
        let arms = summary.arms.iter().map(|arm| (name_of(summary, arm), &arm.summary.all));
        page.add(ShownFrom::Markdown, "Means", [Block::Table(latencies::means("run", arms))]);
    }
    page.add(ShownFrom::Html, "Percentiles", [Block::charts(charts::comparison::percentiles(summary))]);
    let generates = summary.arms.is_empty() || summary.arms.iter().any(|arm| arm.summary.workload.generates());
    method::add_definitions(&mut page, generates);
    page
}

fn facts_of(arm: &Arm) -> SideFacts {
    let mut facts = SideFacts { name: arm.name.clone(), ..SideFacts::default() };
    facts.add(&arm.summary.servers, &Default::default(), &Default::default());
    facts
}

/// The main figures of every side, a row for each load.
fn against_first(summary: &ComparisonSummary) -> [Block; 2] {
    let mut table = Columns::new(&summary.comparisons, "name", |own| own.b.clone());
    table.add_if_any("at", |own| {
        own.cell.as_ref().map(|cell| if summary.rankings.len() == 1 { cell.load.clone() } else { cell.to_string() })
    });
    let mut shown = Vec::new();
    for comparison in &summary.comparisons {
        for change in comparison.changes.iter().filter(|own| own.is_headline() || comparison.gate_on(own).is_some()) {
            if !shown.contains(&change.quantity()) {
                shown.push(change.quantity());
                table.add_if_any(&change.label, |row| row.change(change.quantity()).map(bracketed_if_unclear));
            }
        }
    }
    table.add_if_any("gate", |own| Some(own.gate.iter().map(|result| result.verdict).max()?.name().to_owned()));
    let key = "A change in brackets could be chance. Compare two results alone to see every interval.";
    [Block::Table(table.finish()), Block::Text(if summary.comparisons.is_empty() { "" } else { key }.to_owned())]
}

fn bracketed_if_unclear(change: &Change) -> String {
    match change.strict_verdict {
        Difference::Unclear => format!("({})", change_cell(change)),
        _ => change_cell(change),
    }
}

fn subject(summary: &ComparisonSummary, is_ab: bool) -> String {
    if is_of_many(summary) {
        let has_repeats = summary.sides.iter().all(|side| side.paths.len() > 1);
        let repeats = if has_repeats { "" } else { " Measuring once can't show how much a restart moves a server." };
        let terms = "TTFT is the time to the first token, TPOT the time per output token, and E2E the whole request's.";
        return format!("{terms}{repeats}");
    }
    let has_repeats = summary.comparisons.iter().any(|comparison| comparison.repeats != [1, 1]);
    if summary.comparisons.iter().any(|comparison| comparison.change(Quantity::Capacity).is_some()) {
        return "Searches are compared by their capacities, and the interval comes from their ranges.".to_owned();
    }
    let how = match (is_ab, has_repeats) {
        (true, _) => "The arms took turns in random order, so drift hit them alike.",
        (_, true) => "The intervals allow for the variation between repeats.",
        _ => {
            "With one run a side, the intervals allow for a restart moving a figure by about 10%, unless the two agree closely. Repeats measure that, and `tokenlag ab` avoids it."
        }
    };
    let paired = match summary.comparisons.iter().all(|comparison| comparison.is_paired) {
        true => " The sides had the same schedule, so their requests are paired.",
        false => "",
    };
    format!("{how}{paired} Times are in ms. Each row is judged at 95%, and the verdict allows for all rows at once.")
}

fn tiles(comparison: &Comparison) -> Vec<Tile> {
    let tile = |change: &Change| {
        let note = format!("{}: {}", change_verdict(change), change_interval(change));
        Tile::new(change.label.clone(), change_cell(change), "", note)
    };
    comparison.headlines().map(tile).collect()
}

fn runs(summary: &ComparisonSummary) -> Table {
    let judges_slo = summary.slo_verdict().is_some();
    Columns::new(&summary.arms, "run", |arm| name_of(summary, arm))
        .add("model", |arm| method::models(&arm.summary.servers))
        .add_if_any("fingerprint", |arm| Some(arm.summary.fingerprints.join(", ")).filter(|text| !text.is_empty()))
        .add("load", |arm| arm.summary.load.offered.label())
        .add("in", |arm| arm.summary.lengths.input.mean.map_or(cell(None), whole))
        .add("out", |arm| arm.summary.lengths.output.mean.map_or(cell(None), whole))
        .add("ok", |arm| count(arm.summary.all.requests.ok))
        .add("failed", |arm| count(arm.summary.all.requests.failed))
        .add_if_any("SLO", |arm| Some(arm.summary.slo.as_ref().filter(|_| judges_slo)?.verdict.name().to_owned()))
        .finish()
}

fn changes(comparison: &Comparison) -> Table {
    let gate =
        |result: &GateResult| format!("{} at {}%", result.verdict.name(), round_figure(result.allowance.limit * 100.0));
    let value =
        |change: &Change, value| if change.quantity() == Quantity::Failures { percent(value) } else { figure(value) };
    let mut columns = Columns::new(&comparison.changes, "", |change| change.label.clone());
    columns
        .add("A", |change| value(change, change.a))
        .add("B", |change| value(change, change.b))
        .add("change", |change| change_cell(change))
        .add("95% interval", |change| change_interval(change))
        .add("verdict", |change| change_verdict(change).to_owned());
    if !comparison.gate.is_empty() {
        columns.add("gate", |change| comparison.gate_on(change).map(gate).unwrap_or_default());
    }
    let mut table = columns.finish();
    for result in comparison.gate.iter().filter(|result| comparison.gated_by(result).is_none()) {
        let cells = [None; 4].map(cell).into_iter().chain(["not measured".to_owned(), gate(result)]);
        table.add(&result.allowance.name, cells);
    }
    table
}

fn sheet(summary: &ComparisonSummary) -> Sheet {
    let rows = summary.comparisons.iter().flat_map(|comparison| {
        comparison.changes.iter().map(move |change| {
            let gate = comparison.gate_on(change).map(|result| result.verdict);
            json!({
                "a_name": comparison.a, "b_name": comparison.b, "cell": comparison.cell, "figure": change.name, "a": change.a, "b": change.b,
                "change": change.change, "change_low": change.interval.low, "change_high": change.interval.high,
                "verdict": change.verdict, "gate": gate, "valid": summary.valid,
            })
        })
    });
    Sheet(rows.collect())
}
