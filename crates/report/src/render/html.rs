//! A page as one HTML file that needs no network.

use std::borrow::Cow;

use serde_json::json;
use tokenlag_core::text::printable;

use crate::charts::Chart;
use crate::page::{Block, Page, spans};
use crate::style::Tone;
use crate::table::Table;
use maud::{DOCTYPE, Markup, PreEscaped, html};

/// The browser itself then keeps the report from fetching anything. Images are allowed for the charts' export.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:";
const PLOTLY: &str = include_str!(concat!(env!("OUT_DIR"), "/plotly.html"));
const SCRIPT: &str = concat!("<script>", include_str!("report.js"), "</script>\n");

/// The file's parts in their order. The chart library is megabytes long, so it is not copied into the rest.
pub fn render(page: &Page) -> [Cow<'static, str>; 3] {
    let has_charts =
        page.sections.iter().flat_map(|section| &section.blocks).any(|block| matches!(block, Block::Charts(_)));
    [document(page).into_string().into(), if has_charts { PLOTLY } else { "" }.into(), SCRIPT.into()]
}

fn document(page: &Page) -> Markup {
    let tone = match page.tone {
        Tone::Good => "good",
        Tone::Doubtful => "doubtful",
        Tone::Bad => "bad",
        Tone::Faint | Tone::Strong => "plain",
    };
    html! {
        (DOCTYPE)
        (PreEscaped("<html lang=\"en\">"))
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content=(POLICY);
            link rel="icon" href="data:,";
            title { (page.heading()) " · tokenlag" }
            style { (PreEscaped(include_str!("report.css"))) }
        }
        main {
            header {
                p.brand { "tokenlag" }
                h1 { (page.heading()) }
                @if !page.tags.is_empty() { p.tags { @for tag in &page.tags { span { (tag) } " " } } }
                @if !page.subject.is_empty() { p.subject { (prose(&page.subject)) } }
            }
            @if !page.verdict.is_empty() {
                div.verdict.(tone) { @for line in &page.verdict { p { (prose(line)) } } }
            }
            @for caveat in &page.caveats { p.notice { (prose(caveat.text())) } }
            @for check in &page.checks {
                p.notice.invalid[check.invalidates] { b { @if check.invalidates { "Invalid: " } @else { "Warning: " } } (prose(&check.message)) }
            }
            div.tiles {
                @for tile in &page.tiles {
                    div.tile { span { (tile.label) } b { (tile.value) " " small { (tile.unit) } } span { (tile.note) } }
                }
            }
            @for part in &page.sections {
                section {
                    @if !part.heading.is_empty() { h2 { (part.heading) } }
                    @for item in &part.blocks { (block(item)) }
                }
            }
            footer { "Written by tokenlag " (env!("CARGO_PKG_VERSION")) ". Charts by plotly.js: hover for values, drag to zoom, and use the camera to save one." }
        }
    }
}

fn prose(text: &str) -> Markup {
    html! { @for (part, is_code) in spans(text) { @if is_code { code { (part) } } @else { (part) } } }
}

fn block(block: &Block) -> Markup {
    html! {
        @match block {
            Block::Facts(facts) => dl { @for (label, text) in facts { dt { (label) } dd { (prose(text)) } } },
            Block::Text(text) => p.note { (prose(text)) },
            Block::Command(command) => p { code { (printable(command)) } },
            Block::Points(points) => ul { @for point in points { li { (prose(point)) } } },
            Block::Errors(errors) => @for (label, message) in errors { p.notice.invalid { b { (label) ": " } (message) } },
            Block::Table(rows) => (table(rows)),
            Block::Charts(charts) => div.charts { @for (item, is_wide) in charts.iter().zip(widths(charts)) { (chart(item, is_wide)) } },
            Block::TextChart(_) => {},
        }
    }
}

fn table(table: &Table) -> Markup {
    html! {
        div.scroll { table {
            thead { tr { @for cell in &table.header { th { (cell) } } } }
            tbody { @for row in &table.rows { tr.aside[row[0].starts_with(' ')] { @for cell in row { td { (cell) } } } } }
        } }
    }
}

/// Which charts take a whole row: those that ask to, and those that would have no neighbour.
fn widths(charts: &[Chart]) -> impl Iterator<Item = bool> {
    let runs = charts.chunk_by(|left, right| !left.is_wide && !right.is_wide);
    runs.flat_map(|run| run.chunks(2).flat_map(|row| row.iter().map(|_| row.len() == 1)))
}

fn chart(chart: &Chart, is_wide: bool) -> Markup {
    // With no `<` in it, nothing in the data can end its script element.
    let spec =
        json!({"title": chart.title, "data": chart.traces, "layout": chart.layout}).to_string().replace('<', "\\u003c");
    html! {
        figure.wide[is_wide] {
            figcaption { b { (chart.title) } span { (chart.note) } }
            div.chart style={ "height:" (chart.height) "px" } role="img" aria-label=(chart.title) {}
            script type="application/json" { (PreEscaped(spec)) }
        }
    }
}
