//! A comparison's findings in words.

use itertools::Itertools;
use tokenlag_analysis::run::checks::Finding;
use tokenlag_analysis::run::checks::replies::ReplyFinding;
use tokenlag_analysis::run::checks::sides::SidesFinding;
use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::studies::compare::{Arm, Change, Comparison, ComparisonSummary, Difference, Needed, Quantity};
use tokenlag_core::spec::slo::SloMetric;
use tokenlag_core::text::{count, counted, percent};

use super::ranking::{self, is_of_many};
use super::tone_of;
use crate::style::Tone;
use crate::words::difference::{change_cell, change_verdict, difference};
use crate::words::slo::beside_limit;

const WANT_OF_DATA: &str = "the data do not show that every limit is met";

pub fn place(comparison: &Comparison) -> String {
    comparison.cell.as_ref().map(|cell| format!(", at {cell}")).unwrap_or_default()
}

fn labelled(change: &Change) -> String {
    format!("{} {}", change.label, change_cell(change))
}

/// The first figure of each metric that differs by `verdict`, with its change.
fn examples(comparison: &Comparison, verdict: fn(&Change) -> Difference) -> String {
    let clear = comparison.changes.iter().filter(|change| verdict(change) != Difference::Unclear);
    let metric = |change: &Change| change.quantity().metric().ok_or(change.quantity());
    clear.dedup_by(|a, b| metric(a) == metric(b)).map(labelled).join(", ")
}

fn would_decide(needed: impl Iterator<Item = Option<Needed>>, sent: u64) -> String {
    match needed.flatten().max() {
        Some(Needed::RequestsNeeded(requests)) => {
            let [more, all] = [requests.saturating_sub(sent).max(1), requests].map(count);
            format!(" About {more} more requests a side, {all} in all, would decide it.")
        }
        Some(Needed::RepeatsNeeded(repeats)) => {
            format!(
                " A restart can move a run by more than its requests explain, so about {} a side, each after a restart, would decide it.",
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
fn no_clear_difference(comparison: &Comparison, place: &str, sent: u64) -> String {
    let Comparison { a, b, .. } = comparison;
    let undecided = || comparison.headlines().filter(|change| change.could_not_tell);
    let seen = undecided().map(labelled).join(", ");
    let reach =
        comparison.headlines().flat_map(|change| change.interval.ends()).flatten().map(f64::abs).reduce(f64::max);
    match (seen.as_str(), reach) {
        ("", None) => format!("Could not tell whether {b} differs from {a}{place}."),
        ("", Some(reach)) => format!(
            "There is no clear difference between {b} and {a}{place}, and no difference of over {} in the main figures.",
            percent((reach * 100.0).ceil().max(1.0) / 100.0)
        ),
        (seen, _) => format!(
            "Could not tell whether {b} differs from {a}{place}: the intervals are too wide for {seen}.{}",
            would_decide(undecided().map(|change| change.needed), sent)
        ),
    }
}

fn sentence(comparison: &Comparison, place: &str, sent: u64) -> String {
    let Comparison { a, b, .. } = comparison;
    let finding = match (comparison.verdict, &comparison.changes[..]) {
        (Difference::Unclear, _) => {
            return match examples(comparison, |change| change.verdict).as_str() {
                "" => no_clear_difference(comparison, place, sent),
                alone => format!(
                    "Judged alone, some figures of {b} differ from {a}{place}: {alone}. Allowing for all rows at once, that could be chance; about twice the requests would tell."
                ),
            };
        }
        (_, [only]) if only.quantity() == Quantity::Capacity => format!("has a {} capacity than", change_verdict(only)),
        (Difference::Mixed, _) => "is better in some figures and worse in others than".to_owned(),
        (Difference::Faster | Difference::Slower, _) => format!("is {} than", difference(comparison.verdict)),
        _ => format!("has {} than", difference(comparison.verdict)),
    };
    format!("{b} {finding} {a}{place}: {}.", examples(comparison, |change| change.strict_verdict))
}

pub fn of_step(summary: &ComparisonSummary, step: &Comparison) -> String {
    sentence(step, &place(step), requests_a_side(summary))
}

/// As in "By step: slower in 4, no difference in 2."
fn by_step(steps: &[Comparison]) -> String {
    let words = |step: &Comparison| if step.could_not_tell { "could not tell" } else { difference(step.verdict) };
    let counts = steps.iter().map(words).sorted().dedup_with_count();
    format!("By step: {}.", counts.map(|(steps, words)| format!("{words} in {steps}")).join(", "))
}

fn gate_sentence(summary: &ComparisonSummary, verdict: Verdict) -> String {
    let results = || summary.comparisons.iter().flat_map(|comparison| &comparison.gate);
    let names = results().filter(|result| result.verdict == verdict).map(|result| &result.allowance.name);
    let names = names.sorted().dedup().join(", ");
    let is_for_want_of_data = summary.valid && verdict == Verdict::Undecided && why_undecided(summary) == WANT_OF_DATA;
    let finding = match verdict {
        _ if summary.arms.iter().any(|arm| arm.summary.has_wrong_replies()) => "FAIL: a run had wrong replies",
        _ if !summary.valid => "UNDECIDED: the client spoiled a run",
        Verdict::Pass => "PASS: every interval is wholly within its limit",
        Verdict::Fail => &format!("FAIL: the interval is wholly past the limit for {names}"),
        Verdict::Undecided if is_for_want_of_data => &format!("UNDECIDED: {WANT_OF_DATA}; {names} may be past it"),
        Verdict::Undecided => &format!("UNDECIDED: {}", why_undecided(summary)),
    };
    let open = results().map(|result| result.needed);
    let needed = if is_for_want_of_data { would_decide(open, requests_a_side(summary)) } else { String::new() };
    format!("Regression gate {finding}.{needed}")
}

/// What more requests would not mend comes first.
fn why_undecided(summary: &ComparisonSummary) -> &'static str {
    let findings = || summary.checks.iter().map(|check| &check.finding);
    let guesses_tpot = findings().any(|own| matches!(own, Finding::Reply(ReplyFinding::TpotUncertain { .. })));
    let mut open = Vec::new();
    for comparison in &summary.comparisons {
        for result in comparison.gate.iter().filter(|result| result.verdict == Verdict::Undecided) {
            open.push(comparison.gated_by(result));
        }
    }
    if summary.partial {
        "a side was cut short or lacks a step, so it can't pass; see the warnings"
    } else if findings().any(|own| *own == Finding::Sides(SidesFinding::MoreFailures)) {
        "more requests failed, and no limit allows for that"
    } else if open.contains(&None) {
        "a figure that has a limit was not measured on both sides"
    } else if guesses_tpot && open.iter().flatten().any(|change| change.quantity().metric() == Some(SloMetric::Tpot)) {
        "TPOT is a guess, and with its error the data do not show that its limit is met; see the warnings"
    } else {
        WANT_OF_DATA
    }
}

pub fn verdict(summary: &ComparisonSummary) -> (Tone, Vec<String>) {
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
    // With an overall finding, each step's stands beside its table.
    let each =
        steps.iter().filter(|_| !is_of_many(summary) && summary.overall.is_none()).map(|own| of_step(summary, own));
    let of_arm = |arm: &Arm| {
        let slo = arm.summary.slo.as_ref().filter(|_| summary.slo_verdict().is_some())?;
        let figures = slo.limits.iter().map(beside_limit).join(", ");
        Some(format!("SLO {} for {}: {figures}.", slo.verdict.name().to_uppercase(), arm.name))
    };
    let tone = summary.slo_verdict().filter(|&verdict| verdict == Verdict::Fail && summary.valid).map_or(tone, tone_of);
    let sentences = gate.into_iter().chain(ranking::sentences(summary)).chain(overall).chain(each);
    (tone, sentences.chain(summary.arms.iter().filter_map(of_arm)).collect())
}
