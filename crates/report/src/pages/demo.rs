//! The demo's story: a server is learnt, a fleet is sized, and the predictions are checked.

use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::stats::median;
use tokenlag_analysis::studies::series::SeriesSummary;
use tokenlag_core::text::{counted, figure, percent, round_figure};
use tokenlag_model::prediction::{FitSummary, Prediction};

use super::SIMULATED;
use crate::page::{Block, Caveat, Page, ShownFrom};
use crate::table::{Table, cell};

pub struct Demo<'a> {
    pub fit: &'a FitSummary,
    pub capacity: &'a Prediction,
    pub fleet: &'a Prediction,
    /// The same loads, predicted and then sent.
    pub predicted: &'a Prediction,
    pub measured: &'a SeriesSummary,
}

/// `None` if a step gave no answer.
pub fn page(demo: &Demo) -> Option<Page> {
    let (capacity, findings) = (demo.capacity.capacity.as_ref()?, &demo.fit.model.fitted.as_ref()?.findings);
    let (replicas, load) = (demo.fleet.size.as_ref()?.needed.replicas_needed?, demo.fleet.at_load.as_ref()?);
    let (table, error) = side_by_side(demo);
    let answer = format!(
        "This server keeps {} up to {} requests/s, so {} requests/s need {}.",
        capacity.slo.describe(),
        round_figure(capacity.estimate?),
        round_figure(load.load.offered.amount()),
        counted(replicas.into(), "replica")
    );
    let steps = [
        (
            "1. fit",
            format!(
                "probed it for up to two minutes. It decodes {} at once, takes {} ms a token, and reads {} prompt tokens a second.",
                counted(findings.max_num_seqs.value?, "request"),
                figure(findings.decode_ms.value),
                round_figure(findings.prefill.last()?.tokens_per_s.value)
            ),
        ),
        ("2. predict", "worked out the answer from that, with no load sent.".to_owned()),
        (
            "3. sweep",
            format!(
                "then sent {} as a check. The predictions were typically off by {}. A real server is harder.",
                counted(demo.measured.steps.len() as u64, "load"),
                percent(error?)
            ),
        ),
    ];
    let mut page = Page { verdict: vec![answer], caveats: vec![Caveat::Kind(SIMULATED.to_owned())], ..Page::default() };
    page.add(ShownFrom::Terminal, "How tokenlag found that", [Block::facts(steps)]);
    let key = "TTFT is the wait for the first token, and TPOT the time for each after it. 99% of requests beat P99.";
    page.add(ShownFrom::Terminal, "", [Block::Table(table), Block::Text(key.to_owned())]);
    Some(page)
}

/// Also gives the median error.
fn side_by_side(demo: &Demo) -> (Table, Option<f64>) {
    let mut table = Table::new(["load", "P99 TTFT ms, predicted", "measured", "P99 TPOT ms, predicted", "measured"]);
    let mut errors = Vec::new();
    for (predicted, step) in demo.predicted.steps.iter().zip(&demo.measured.steps) {
        let figures = [Metric::Ttft, Metric::Tpot].map(|metric| {
            [
                predicted.this_run.as_ref().and_then(|run| run.metrics[metric.key()].p99),
                step.summary.all.metric(metric).p99,
            ]
        });
        errors.extend(figures.iter().filter_map(|&[expected, measured]| Some((expected? / measured? - 1.0).abs())));
        table.add(predicted.load.offered.label(), figures.concat().into_iter().map(cell));
    }
    (table, median(errors))
}
