//! The page of a reading of headroom.

use serde_json::json;
use tokenlag_core::text::{count, figure, span};
use tokenlag_model::headroom::{HeadroomSummary, TimelinePoint};

use super::tone_of;
use crate::charts;
use crate::page::{Block, Caveat, Page, ShownFrom, Tile};
use crate::sheet::Sheet;
use crate::table::{Columns, Table, cell};
use crate::words::headroom::{SERVER_SIDE, basis, instant, limit_seen, multiple, range, traffic};

const PREDICTED: &str = "PREDICTED: headroom comes from a model of the server. No load was sent.";
/// More windows are left to the report.
const MAX_TERMINAL_WINDOWS: usize = 50;

pub fn page(summary: &HeadroomSummary) -> Page {
    let (own, points) = (&summary.assessment, &summary.timeline.0);
    let window = summary
        .window_s
        .map(|[from_s, to_s]| format!(", for {} from {}", span((to_s - from_s).round()), instant(from_s)));
    let mut page = Page {
        title: "Headroom".to_owned(),
        subject: format!("{}{}.", summary.server.describe(), window.unwrap_or_default()),
        caveats: vec![Caveat::Kind(PREDICTED.to_owned())],
        verdict: summary.sentences.iter().filter(|own| *own != SERVER_SIDE).cloned().collect(),
        tone: tone_of(own.verdict),
        sheet: Sheet(points.iter().map(row).collect()),
        ..Page::default()
    };
    if points.len() > 1 {
        let shown_from = if points.len() <= MAX_TERMINAL_WINDOWS { ShownFrom::Terminal } else { ShownFrom::Markdown };
        page.add(
            shown_from,
            "Over time",
            [Block::charts(charts::headroom::over_time(points)), Block::Table(table(points))],
        );
    }
    let heading = if summary.is_history && points.len() > 1 { "Traffic in the worst window" } else { "Traffic" };
    page.add(
        ShownFrom::Terminal,
        heading,
        [Block::facts(traffic(own).into_iter().chain(basis(own).map(|text| ("Model", text))))],
    );
    let seen = Block::facts(own.slo_now.limits.iter().filter(|_| own.traffic.requests > 0).map(limit_seen));
    page.add(ShownFrom::Terminal, "The server's own latencies", [seen, Block::Text(SERVER_SIDE.to_owned())]);
    page.add(ShownFrom::Terminal, "Warnings", [Block::Points(summary.warnings.clone())]);
    page.tiles.extend(
        own.headroom
            .map(|found| Tile::new("Headroom", multiple(found.estimate), "×", format!("range {}", range(found)))),
    );
    page.tiles.push(Tile::new("Traffic", figure(own.traffic.rate_per_s), "requests/s", "over all replicas"));
    let needed = own.replicas_needed.map(|needed| count(needed.into()));
    page.tiles
        .extend(needed.map(|needed| Tile::new("Replicas needed", needed, "", format!("it has {}", own.replicas))));
    page
}

fn table(points: &[TimelinePoint]) -> Table {
    Columns::new(points, "from", |point| instant(point.from_s))
        .add("req/s", |point| figure(point.rate_per_s))
        .add("headroom", |point| point.headroom.map_or(cell(None), |found| multiple(found.estimate)))
        .add("range", |point| point.headroom.map_or(cell(None), range))
        .add("replicas", |point| count(point.replicas.into()))
        .add("needed", |point| point.replicas_needed.map_or(cell(None), |own| count(own.into())))
        .add_if_any("SLO", |point| point.is_missed.then(|| "missed".to_owned()))
        .finish()
}

fn row(point: &TimelinePoint) -> serde_json::Value {
    let [low, high] = point.headroom.map_or([None; 2], |found| found.range.ends());
    json!({
        "predicted": true,
        "from_s": point.from_s,
        "to_s": point.to_s,
        "rate_per_s": point.rate_per_s,
        "headroom": point.headroom.map(|found| found.estimate),
        "headroom_low": low,
        "headroom_high": high,
        "replicas": point.replicas,
        "replicas_needed": point.replicas_needed,
        "is_missed": point.is_missed,
    })
}
