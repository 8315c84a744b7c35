//! The page of one run.

mod facts;
mod headline;

use tokenlag_analysis::run::chart_data::ChartData;
use tokenlag_analysis::run::summary::Summary;
use tokenlag_core::record::manifest::{Manifest, Provenance};

use super::{latencies, method, run_details};
use crate::charts;
use crate::page::{Block, Page, ShownFrom};
use crate::sheet::{Sheet, group_row, run_row};

pub fn page(manifest: &Manifest, summary: &Summary, chart_data: &ChartData) -> Page {
    let (tone, verdict) = headline::verdict(summary);
    let mut page = Page {
        title: format!("Latency of {}", method::models(&summary.servers)),
        caveats: headline::caveats(summary),
        verdict,
        tone,
        checks: summary.checks.clone(),
        tiles: headline::tiles(summary),
        sheet: Sheet(vec![run_row("all", summary)]),
        ..Page::default()
    };
    super::lead_with_any_fault(&mut page, summary.verification.as_ref());
    page.add(ShownFrom::Terminal, "", [Block::facts(facts::facts(summary))]);
    if let Some(provenance) = &summary.provenance {
        super::add_import_notes(&mut page, provenance);
    }
    page.add(ShownFrom::Terminal, "Errors", latencies::errors(&summary.errors, &summary.all));
    let mut percentiles = latencies::percentiles(&summary.all, summary.stream);
    if let Some(conversations) = summary.conversations.as_ref().filter(|_| summary.all.requests.ok > 0) {
        let label = if summary.workload.sessions().is_some() { "Session" } else { "Conversation" };
        percentiles.add(label, latencies::row(&conversations.duration_ms));
        percentiles.add("  waiting only", latencies::row(&conversations.waiting_ms));
    }
    let curves = run_details::percentile_charts(summary, chart_data);
    page.add(
        ShownFrom::Terminal,
        "Latency",
        [Block::Table(percentiles), latencies::missing_bounds(&summary.all), curves],
    );
    let explanation = &summary.explanation;
    let fits = charts::run::fits(&chart_data.details, &explanation.fit);
    let causes = Block::charts(explanation.breakdown.iter().flat_map(charts::run::breakdown).chain(fits));
    super::add_explanation(&mut page, &explanation.sentences, causes);
    let splits = [
        (ShownFrom::Terminal, "By URL", "URL", &summary.by_url),
        (ShownFrom::Terminal, "By class", "Class", &summary.by_class),
        (ShownFrom::Terminal, "By turn", "Turn", &summary.by_turn),
        (ShownFrom::Terminal, "By images", "Images", &summary.by_images),
        (ShownFrom::Terminal, "By prompt length", "Prompt tokens", &summary.by_input_tokens),
        (ShownFrom::Terminal, "By output length", "Output tokens", &summary.by_output_tokens),
        (ShownFrom::Markdown, "By load", "In flight", &summary.by_in_flight),
    ];
    for (shown_from, heading, kind, groups) in splits {
        page.add(shown_from, heading, [Block::Table(latencies::groups(kind, groups))]);
        page.sheet.0.extend(groups.iter().map(|group| group_row(kind, group)));
    }
    page.add(ShownFrom::Html, "", [Block::charts([charts::run::by_lengths(chart_data)])]);
    page.add(ShownFrom::Markdown, "The server's own figures", run_details::server_side(summary));
    page.add(
        ShownFrom::Terminal,
        "Against the SLO",
        summary.slo.as_ref().map(|slo| Block::Table(latencies::limits(slo))),
    );
    page.add(ShownFrom::Markdown, "The slowest requests", [run_details::slowest(summary)]);
    if manifest.sees_all_load() || !matches!(manifest.provenance, Some(Provenance::Imported { .. })) {
        page.add(
            ShownFrom::Html,
            "Timeline",
            [Block::charts(charts::timeline::charts(chart_data, summary.slo.as_ref()))],
        );
    }
    method::add(&mut page, manifest);
    page
}
