//! The page of a tuning.

use serde_json::json;
use tokenlag_core::text::{count, round_figure};
use tokenlag_model::tune::{Candidate, Status, TuneSummary};

use super::settings::{add_estimates, by_settings, row, unit};
use super::{caveats_of_whole, tone_of};
use crate::charts::settings::capacities;
use crate::page::{Block, Page, ShownFrom, Tile};
use crate::sheet::Sheet;
use crate::table::cell;
use crate::words;

/// A terminal shows so many of the last lines of a failed server's log.
const TERMINAL_LOG_LINES: usize = 6;

pub fn page(summary: &TuneSummary) -> Page {
    let partial = summary.partial.then_some("it ended while other settings could still be the best");
    let mut page = Page {
        title: "Tuning".to_owned(),
        subject: format!("With {}.", summary.workload.describe()),
        caveats: caveats_of_whole(summary.valid, partial, summary.simulated),
        verdict: summary.sentences.clone(),
        tone: tone_of(summary.verdict()),
        ..Page::default()
    };
    let unit = unit(summary.over, summary.workload.unit());
    let per_gpu = |own: &Candidate| Some(own.capacity()?.estimate / f64::from(own.gpus.unwrap_or(1)));
    let mut all = Vec::from_iter(&summary.candidates);
    let order = |own: &Candidate| (own.status == Status::Best, per_gpu(own));
    all.sort_by(|a, b| order(b).partial_cmp(&order(a)).unwrap_or(std::cmp::Ordering::Equal));
    if let Some(best) = &summary.best {
        page.add(ShownFrom::Markdown, "To start the server with them", [Block::Command(best.command.clone())]);
        page.tiles.extend(all[0].measured.map(|own| {
            Tile::new(
                "Best capacity",
                round_figure(own.estimate),
                &unit,
                format!("range {} to {}", round_figure(own.range.low), round_figure(own.range.high)),
            )
        }));
        page.tiles.extend(
            best.gain.map(|own| {
                Tile::new("Against your own", format!("{:.2}", own.estimate), "×", words::settings::gain(own))
            }),
        );
    }
    page.tiles.push(Tile::new("Starts", count(summary.launches as u64), "", format!("for {} combinations", all.len())));
    let mut table = by_settings(&all, |own| &own.settings);
    add_estimates(&mut table, "predicted", |own| own.predicted);
    add_estimates(&mut table, "measured", |own| own.measured);
    table.add_if_any("GPUs", |own| own.gpus.map(|gpus| count(gpus.into())));
    table.add_if_any("for each", |own| own.gpus.map(|_| cell(per_gpu(own))));
    table.add_if_any("an hour", |own| own.price_per_hour.map(words::fleet::price));
    table.add("", |own| {
        let standing = match own.status {
            Status::Best => "best",
            Status::Failed => "failed",
            Status::Untried => "untried",
            _ if own.ties_with_best => "ties",
            _ => "",
        };
        let notes = [
            own.is_lower_bound.then_some("or more"),
            (own.settings == summary.candidates[0].settings).then_some("yours"),
        ];
        Vec::from_iter([standing].into_iter().filter(|own| !own.is_empty()).chain(notes.into_iter().flatten()))
            .join(", ")
    });
    let rows = Vec::from_iter(all.iter().map(|own| (&own.settings, [own.predicted, own.measured])));
    page.add(
        ShownFrom::Terminal,
        format!("Capacity in {unit}"),
        [Block::charts([capacities(&rows, &unit)]), Block::Table(table.finish())],
    );
    for (settings, failure) in all.iter().filter_map(|own| Some((&own.settings, own.failure.as_ref()?))) {
        let (earlier, last) = failure.log.split_at(failure.log.len().saturating_sub(TERMINAL_LOG_LINES));
        let blocks =
            [Block::Text(format!("The start failed: {}. Its log ends:", failure.cause)), Block::Points(last.to_vec())];
        page.add(ShownFrom::Terminal, format!("With {settings}"), blocks);
        page.add(ShownFrom::Html, format!("Earlier in the log of {settings}"), [Block::Points(earlier.to_vec())]);
    }
    let sheet_row = |own: &Candidate| {
        let mut row = row(&own.settings, &[("predicted", own.predicted), ("measured", own.measured)]);
        (row["status"], row["ties_with_best"]) = (json!(own.status), own.ties_with_best.into());
        row
    };
    page.sheet = Sheet(summary.candidates.iter().map(sheet_row).collect());
    page
}
