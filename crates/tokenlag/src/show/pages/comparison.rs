//! The page of `compare` and `ab`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::json;
use tokenlag_core::analysis::checks::CheckName;
use tokenlag_core::analysis::verdict::{LimitResult, Verdict};
use tokenlag_core::record::manifest::Provenance;
use tokenlag_core::studies::compare::{Arm, Change, Comparison, ComparisonSummary, Difference, Needed, SideFacts};
use tokenlag_core::text::{count, counted, figure, listed, percent, round_figure};

use super::{caveats_of_whole, latencies, method, ranking, tone_of};
use crate::show::charts;
use crate::show::page::{Block, Page, Reach, Tile};
use crate::show::sheet::Sheet;
use crate::show::table::{Table, cell};
use crate::show::terminal::Tone;

const WANT_OF_DATA: &str = "the data do not show that every limit is met";

pub fn page(summary: &ComparisonSummary) -> Page {
    let (tone, verdict) = verdict(summary);
    let is_ab = summary.command == "ab";
    let mut page = Page {
        title: match summary.sides.len() {
            0 => "A/B test".to_owned(),
            2..=4 => format!("Comparison of {}", listed(summary.sides.iter().map(|side| side.name.as_str()))),
            many => format!("Comparison of {many} sides"),
        },
        subject: subject(summary, is_ab),
        caveats: caveats_of_whole(
            summary.valid,
            summary.partial.then_some("a side is not whole; see the warnings"),
            summary.simulated,
        ),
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
    if is_ab {
        page.add(
            Reach::Markdown,
            "How the arms' servers differ",
            ranking::setups(&summary.arms.iter().map(facts_of).collect::<Vec<_>>()),
        );
    }
    let mut imports: Vec<_> = summary.arms.iter().filter_map(|arm| arm.summary.provenance.as_ref()).collect();
    imports.dedup();
    for import in imports {
        if let Provenance::Imported { tool, differences, .. } = import {
            page.add(
                Reach::Terminal,
                format!("Where {tool}'s definitions differ"),
                [Block::Points(differences.clone())],
            );
        }
    }
    if is_of_many(summary) {
        let reach = if summary.gate.is_some() { Reach::Comment } else { Reach::Markdown };
        page.add(reach, format!("Changes from {}", summary.sides[0].name), against_first(summary));
    }
    page.add(
        if is_of_many(summary) { Reach::Markdown } else { Reach::Terminal },
        "Runs",
        [Block::Table(runs(summary))],
    );
    for arm in &summary.arms {
        page.add(
            Reach::Terminal,
            format!("Errors in {}", name_of(summary, arm)),
            latencies::errors(&arm.summary.errors, &arm.summary.all),
        );
    }
    for comparison in summary.comparisons.iter().filter(|_| !is_of_many(summary)) {
        let heading = format!("B: {}, against A: {}{}", comparison.b, comparison.a, place(comparison));
        let blocks = [Block::charts([charts::comparison::changes(comparison)]), Block::Table(changes(comparison))];
        let lacks_bound = comparison.changes.iter().any(|change| change.interval.lacks_a_bound());
        let key = "A ? is a bound that the data can't give. Such a row may hide a real change.";
        let assumes = comparison.changes.iter().any(|change| change.assumes_tail);
        let assumption = "A * is a bound from the sides not overlapping. It assumes that the tail reaches at most twice as far as was seen.";
        let keys = [(lacks_bound, key), (assumes, assumption)].into_iter().filter(|(applies, _)| *applies);
        page.add(Reach::Terminal, heading, blocks.into_iter().chain(keys.map(|(_, key)| Block::Text(key.to_owned()))));
    }
    let means = latencies::means("run", summary.arms.iter().map(|arm| (name_of(summary, arm), &arm.summary.all)));
    page.add(Reach::Markdown, "Means", [Block::Table(means)]);
    page.add(Reach::Html, "Percentiles", [Block::charts(charts::comparison::percentiles(summary))]);
    method::add_definitions(
        &mut page,
        summary.arms.is_empty() || summary.arms.iter().any(|arm| arm.summary.workload.generates()),
    );
    page
}

/// Whether its ranking stands in place of a table for each pair.
fn is_of_many(summary: &ComparisonSummary) -> bool {
    !summary.rankings.is_empty() && (summary.sides.len() > 2 || summary.comparisons.is_empty())
}

/// A run's path, with its side's label in place of the side's own part of that.
pub fn name_of(summary: &ComparisonSummary, arm: &Arm) -> String {
    let labelled = |side: &SideFacts| {
        let rest = side.paths.iter().find_map(|path| Path::new(&arm.name).strip_prefix(path).ok())?;
        let rest = if side.paths.len() > 1 { arm.name.clone() } else { rest.display().to_string() };
        side.labels.label.as_ref().map(|_| format!("{} {rest}", side.name).trim_end().to_owned())
    };
    summary.sides.iter().find_map(labelled).unwrap_or(arm.name.clone())
}

fn facts_of(arm: &Arm) -> SideFacts {
    let mut facts = SideFacts { name: arm.name.clone(), ..SideFacts::default() };
    facts.add(&arm.summary.servers, &Default::default(), &Default::default());
    facts
}

/// The main figures of every side, a row for each load.
fn against_first(summary: &ComparisonSummary) -> [Block; 2] {
    let is_shown = |comparison: &Comparison, change: &Change| {
        change.is_headline() || comparison.gate.iter().any(|result| result.allowance.name == change.name)
    };
    let mut columns: Vec<&Change> = Vec::new();
    for comparison in &summary.comparisons {
        for change in comparison.changes.iter().filter(|change| is_shown(comparison, change)) {
            columns.extend(columns.iter().all(|known| known.name != change.name).then_some(change));
        }
    }
    let mut table =
        Table::new(["side", "at"].into_iter().chain(columns.iter().map(|own| own.label.as_str())).chain(["gate"]));
    for comparison in &summary.comparisons {
        let change = |column: &&Change| {
            let change = comparison.changes.iter().find(|own| own.name == column.name);
            let doubt = |own: &Change| if own.strict_verdict == Difference::NoClearDifference { "~" } else { "" };
            change.map_or(cell(None), |own| format!("{}{}", doubt(own), change_cell(own)))
        };
        let gate = comparison.gate.iter().map(|result| result.verdict).max().map_or("", |verdict| verdict.name());
        let load = comparison.cell.as_deref().unwrap_or_default();
        let load = if summary.rankings.len() == 1 { load.split(" with ").next().unwrap_or(load) } else { load };
        table.add(
            &comparison.b,
            [load.to_owned()].into_iter().chain(columns.iter().map(change)).chain([gate.to_owned()]),
        );
    }
    table.drop_columns(|_, cells| cells.iter().all(|cell| cell.is_empty()));
    let key = if table.rows.is_empty() {
        ""
    } else {
        "A ~ marks a change that could be chance. Compare two sides alone to see every interval."
    };
    [Block::Table(table), Block::Text(key.to_owned())]
}

fn subject(summary: &ComparisonSummary, is_ab: bool) -> String {
    if is_of_many(summary) {
        let has_repeats = summary.sides.iter().all(|side| side.paths.len() > 1);
        let repeats = if has_repeats {
            ""
        } else {
            " A side that was measured once can't show how much a restart would move it."
        };
        return format!("The ranks allow for all pairs of sides having been compared.{repeats}");
    }
    let has_repeats = summary.comparisons.iter().any(|comparison| comparison.repeats != [1, 1]);
    if summary.comparisons.iter().flat_map(|comparison| &comparison.changes).any(|change| change.name == "capacity") {
        return "Searches are compared by their capacities, and the interval comes from their ranges.".to_owned();
    }
    let how = match (is_ab, has_repeats) {
        (true, _) => "The arms took turns in random order, so drift hit them alike.",
        (_, true) => "The intervals allow for the variation between repeats.",
        _ => {
            "With one run a side, the intervals can't allow for variation between runs; give repeats, or use `tokenlag ab`."
        }
    };
    let paired = match summary.comparisons.iter().all(|comparison| comparison.is_paired) {
        true => " The sides had the same schedule, so their requests are paired.",
        false => "",
    };
    format!("{how}{paired} Times are in ms. Each row is judged at 95%, and the verdict allows for all rows at once.")
}

fn place(comparison: &Comparison) -> String {
    comparison.cell.as_ref().map(|cell| format!(", at {cell}")).unwrap_or_default()
}

/// The first figure of each metric that differs by `verdict`, with its change.
fn examples(comparison: &Comparison, verdict: fn(&Change) -> Difference) -> String {
    let mut clear: Vec<&Change> =
        comparison.changes.iter().filter(|change| verdict(change) != Difference::NoClearDifference).collect();
    clear.dedup_by_key(|change| change.name.split('.').next().map(str::to_owned));
    clear.iter().map(|change| format!("{} {}", change.label, change_cell(change))).collect::<Vec<_>>().join(", ")
}

fn would_decide(needed: impl Iterator<Item = Option<Needed>>, sent: u64) -> String {
    match needed.flatten().max() {
        Some(Needed::RequestsNeeded(requests)) => {
            format!(
                " About {} more requests a side, {} in all, would decide it.",
                count(requests.saturating_sub(sent).max(1)),
                count(requests)
            )
        }
        Some(Needed::RepeatsNeeded(repeats)) => {
            format!(
                " The runs differ more than their requests explain, so about {} a side would decide it.",
                counted(repeats, "run")
            )
        }
        None => String::new(),
    }
}

/// The successful requests of one side, in one step.
fn requests_a_side(summary: &ComparisonSummary) -> u64 {
    let fewest = summary.arms.iter().map(|arm| arm.summary.all.requests.ok).min().unwrap_or(0);
    fewest * summary.comparisons.iter().flat_map(|comparison| comparison.repeats).min().unwrap_or(1) as u64
}

/// For sides that no figure tells apart, which may be for want of data.
fn alike_or_untold(comparison: &Comparison, place: &str, sent: u64) -> String {
    let Comparison { a, b, .. } = comparison;
    let untold = || comparison.headlines().filter(|change| change.could_not_tell);
    let seen: Vec<String> = untold().map(|change| format!("{} {}", change.label, change_cell(change))).collect();
    let reach =
        comparison.headlines().flat_map(|change| change.interval.ends()).flatten().map(f64::abs).reduce(f64::max);
    match (seen.join(", ").as_str(), reach) {
        ("", None) => format!("Could not tell whether {b} differs from {a}{place}."),
        ("", Some(reach)) => format!(
            "There is no clear difference between {b} and {a}{place}, and no difference of over {} in the main figures.",
            percent((reach * 100.0).ceil().max(1.0) / 100.0)
        ),
        (seen, _) => format!(
            "Could not tell whether {b} differs from {a}{place}: the intervals are too wide for {seen}.{}",
            would_decide(untold().map(|change| change.needed), sent)
        ),
    }
}

fn sentence(comparison: &Comparison, place: &str, sent: u64) -> String {
    let Comparison { a, b, .. } = comparison;
    let finding = match (comparison.verdict, &comparison.changes[..]) {
        (Difference::NoClearDifference, _) => {
            return match examples(comparison, |change| change.verdict).as_str() {
                "" => alike_or_untold(comparison, place, sent),
                alone => format!(
                    "Judged alone, some figures of {b} differ from {a}{place}: {alone}. Allowing for all rows at once, that could be chance; about twice the requests would tell."
                ),
            };
        }
        (_, [only]) if only.name == "capacity" => format!("has a {} capacity than", only.words()),
        (Difference::Mixed, _) => "is better in some figures and worse in others than".to_owned(),
        (Difference::Faster | Difference::Slower, _) => format!("is {} than", comparison.verdict.words()),
        (Difference::FewerFailures | Difference::MoreFailures, _) => format!("has {} than", comparison.verdict.words()),
    };
    format!("{b} {finding} {a}{place}: {}.", examples(comparison, |change| change.strict_verdict))
}

/// As in "By step: slower in 4, no difference in 2."
fn by_step(steps: &[Comparison]) -> String {
    let mut counts: BTreeMap<&str, u64> = BTreeMap::new();
    for step in steps {
        *counts.entry(if step.could_not_tell { "could not tell" } else { step.verdict.words() }).or_default() += 1;
    }
    format!(
        "By step: {}.",
        counts.iter().map(|(words, steps)| format!("{words} in {steps}")).collect::<Vec<_>>().join(", ")
    )
}

fn gate_sentence(summary: &ComparisonSummary, verdict: Verdict) -> String {
    let results = summary.comparisons.iter().flat_map(|comparison| &comparison.gate);
    let missed: BTreeSet<&str> =
        results.filter(|result| result.verdict == Verdict::Fail).map(|result| result.allowance.name.as_str()).collect();
    let finding = match verdict {
        _ if !summary.valid => "UNDECIDED: the client spoiled a run",
        Verdict::Pass => "PASS: every interval is wholly within its limit",
        Verdict::Fail => {
            &format!("FAIL: the interval is wholly past the limit for {}", Vec::from_iter(missed).join(", "))
        }
        Verdict::Undecided => &format!("UNDECIDED: {}", why_undecided(summary)),
    };
    let open = summary.comparisons.iter().flat_map(|comparison| &comparison.gate).map(|result| result.needed);
    let is_for_want_of_data = summary.valid && verdict == Verdict::Undecided && why_undecided(summary) == WANT_OF_DATA;
    let needed = if is_for_want_of_data { would_decide(open, requests_a_side(summary)) } else { String::new() };
    format!("Regression gate {finding}.{needed}")
}

/// What more requests would not mend comes first.
fn why_undecided(summary: &ComparisonSummary) -> &'static str {
    let fired = |name: CheckName| summary.checks.iter().any(|check| check.name == name);
    let mut open = Vec::new();
    for comparison in &summary.comparisons {
        for result in comparison.gate.iter().filter(|result| result.verdict == Verdict::Undecided) {
            open.push(comparison.changes.iter().find(|change| change.name == result.allowance.name));
        }
    }
    if summary.partial {
        "a side was cut short or lacks a step, so it can't pass; see the warnings"
    } else if fired(CheckName::MoreFailures) {
        "more requests failed, and no limit allows for that"
    } else if open.contains(&None) {
        "a figure that has a limit was not measured on both sides"
    } else if fired(CheckName::TpotUncertain) && open.iter().flatten().any(|change| change.name.starts_with("tpot")) {
        "TPOT is a guess, and with its error the data do not show that its limit is met; see the warnings"
    } else {
        WANT_OF_DATA
    }
}

fn verdict(summary: &ComparisonSummary) -> (Tone, Vec<String>) {
    let gate = summary.gate.map(|verdict| gate_sentence(summary, verdict));
    let all = |holds: fn(Difference) -> bool| summary.comparisons.iter().all(|comparison| holds(comparison.verdict));
    let tone = match summary.gate {
        _ if !summary.valid => Tone::Doubtful,
        Some(verdict) => tone_of(verdict),
        None if is_of_many(summary) => Tone::Strong,
        None if all(|verdict| verdict == Difference::Faster) => Tone::Good,
        None if all(Difference::is_worse) => Tone::Bad,
        None => Tone::Strong,
    };
    let (steps, sent) = (&summary.comparisons, requests_a_side(summary));
    let overall = summary.overall.iter().filter(|_| !is_of_many(summary)).flat_map(|overall| {
        [sentence(overall, &format!(", on average over {} steps", steps.len()), sent), by_step(steps)]
    });
    let each =
        steps.iter().filter(|_| !is_of_many(summary)).map(|comparison| sentence(comparison, &place(comparison), sent));
    let of_arm = |arm: &Arm| {
        let slo = arm.summary.slo.as_ref().filter(|_| summary.slo_verdict().is_some())?;
        let figures: Vec<String> = slo.limits.iter().map(LimitResult::beside_limit).collect();
        Some(format!("SLO {} for {}: {}.", slo.verdict.name().to_uppercase(), arm.name, figures.join(", ")))
    };
    let tone = summary.slo_verdict().filter(|&verdict| verdict == Verdict::Fail && summary.valid).map_or(tone, tone_of);
    (
        tone,
        gate.into_iter()
            .chain(ranking::sentences(summary))
            .chain(overall)
            .chain(each)
            .chain(summary.arms.iter().filter_map(of_arm))
            .collect(),
    )
}

fn tiles(comparison: &Comparison) -> Vec<Tile> {
    comparison
        .headlines()
        .map(|change| Tile {
            label: change.label.clone(),
            value: change_cell(change),
            unit: "",
            note: format!("{}: {}", change.words(), change_interval(change)),
        })
        .collect()
}

fn runs(summary: &ComparisonSummary) -> Table {
    let mut table = Table::new(["run", "model", "fingerprint", "load", "in", "out", "ok", "failed", "SLO"]);
    for arm in &summary.arms {
        let run = &arm.summary;
        let requests = &arm.summary.all.requests;
        let lengths = [&run.lengths.input, &run.lengths.output]
            .map(|length| length.mean.map_or("-".to_owned(), |mean| count(mean.round() as u64)));
        let slo = run.slo.as_ref().filter(|_| summary.slo_verdict().is_some()).map_or("", |slo| slo.verdict.name());
        let identity = [method::models(&run.servers), run.fingerprints.join(", "), run.load.offered.label()];
        table.add(
            name_of(summary, arm),
            identity
                .into_iter()
                .chain(lengths)
                .chain([requests.ok, requests.failed].map(count))
                .chain([slo.to_owned()]),
        );
    }
    table.drop_columns(|_, cells| cells.iter().all(|cell| cell.is_empty()));
    table
}

fn signed(change: &Change, share: f64) -> String {
    let size = share * 100.0;
    let size = if size.abs() >= 99.95 { format!("{size:+.0}") } else { format!("{size:+.1}") };
    format!("{size}{}", if change.is_of_failures() { " pt" } else { "%" })
}

pub fn change_cell(change: &Change) -> String {
    signed(change, change.change)
}

pub fn change_interval(change: &Change) -> String {
    let ends = change.interval.ends().map(|bound| bound.map_or("?".to_owned(), |share| signed(change, share)));
    ends.join(" to ") + if change.assumes_tail { " *" } else { "" }
}

fn changes(comparison: &Comparison) -> Table {
    let mut table = Table::new(["", "A", "B", "change", "95% interval", "verdict", "gate"]);
    let gate = |name: &str| {
        let result = comparison.gate.iter().find(|result| result.allowance.name == name);
        result
            .map(|result| format!("{} at {}%", result.verdict.name(), round_figure(result.allowance.limit * 100.0)))
            .unwrap_or_default()
    };
    for change in &comparison.changes {
        let values = [change.a, change.b].map(if change.is_of_failures() { percent } else { figure });
        table.add(
            &change.label,
            values.into_iter().chain([
                change_cell(change),
                change_interval(change),
                change.words().to_owned(),
                gate(&change.name),
            ]),
        );
    }
    for name in comparison
        .gate
        .iter()
        .map(|result| &result.allowance.name)
        .filter(|name| comparison.changes.iter().all(|change| change.name != **name))
    {
        table.add(name, [None; 4].map(cell).into_iter().chain(["not measured".to_owned(), gate(name)]));
    }
    table.drop_columns(|_, cells| cells.iter().all(|cell| cell.is_empty()));
    table
}

fn sheet(summary: &ComparisonSummary) -> Sheet {
    let rows = summary.comparisons.iter().flat_map(|comparison| {
        comparison.changes.iter().map(move |change| {
            let gate = comparison.gate.iter().find(|result| result.allowance.name == change.name).map(|result| result.verdict);
            json!({
                "a_name": comparison.a, "b_name": comparison.b, "cell": comparison.cell, "figure": change.name, "a": change.a, "b": change.b,
                "change": change.change, "change_low": change.interval.low, "change_high": change.interval.high,
                "verdict": change.verdict, "gate": gate, "valid": summary.valid,
            })
        })
    });
    Sheet(rows.collect())
}
