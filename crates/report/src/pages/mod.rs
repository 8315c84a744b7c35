//! Builds the page of each kind of result.

pub mod comparison;
pub mod demo;
pub mod difference;
pub mod fit;
pub mod headroom;
mod latencies;
mod method;
pub mod prediction;
mod ranking;
pub mod run;
mod run_details;
pub mod selftest;
pub mod series;
mod settings;
mod sizing;
pub mod tune;
pub mod watch;

use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::run::verification::Verification;
use tokenlag_core::record::manifest::Provenance;

use crate::page::{Block, Caveat, Page, ShownFrom};
use crate::style::Tone;
use crate::words;

const TERMINAL_CAUSES: usize = 2;
const SIMULATED: &str = "SIMULATED: these figures come from tokenlag's simulator, not a real server.";

/// The caveats of a result made of several runs. `partial` says what fell short, if anything did.
fn caveats_of_whole(valid: bool, partial: Option<&str>, simulated: bool) -> Vec<Caveat> {
    let lines = [
        (!valid).then(|| "INVALID: the client spoiled part of this measurement; see the warnings.".to_owned()),
        partial.map(|why| format!("PARTIAL: {why}.")),
    ];
    lines
        .into_iter()
        .flatten()
        .map(Caveat::Spoiling)
        .chain(simulated.then(|| Caveat::Kind(SIMULATED.to_owned())))
        .collect()
}

/// Wrong replies outweigh whatever else a page says.
fn lead_with_any_fault(page: &mut Page, found: Option<&Verification>) {
    if let Some(sentence) = words::verification::fault(found) {
        page.verdict.insert(0, sentence);
        page.tone = Tone::Bad;
    }
}

/// A terminal has only the main causes, and leaves the rest and the charts to the report.
fn add_explanation(page: &mut Page, sentences: &[String], charts: Block) {
    let (main, rest) = sentences.split_at(sentences.len().min(TERMINAL_CAUSES));
    page.add(ShownFrom::Terminal, "Where the time goes", [Block::Points(main.to_vec()), charts]);
    page.add(ShownFrom::Markdown, "", [Block::Points(rest.to_vec())]);
}

fn tone_of(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Pass => Tone::Good,
        Verdict::Undecided => Tone::Doubtful,
        Verdict::Fail => Tone::Bad,
    }
}

/// Adds how an imported run's tool defines its metrics differently.
fn add_import_notes(page: &mut Page, provenance: &Provenance) {
    if let Provenance::Imported { tool, differences, .. } = provenance {
        page.add(
            ShownFrom::Terminal,
            format!("Where {tool}'s definitions differ"),
            [Block::Points(differences.clone())],
        );
    }
}
