//! A page for a terminal. The answer comes first, and then what it rests on.

use comfy_table::CellAlignment;
use comfy_table::presets::NOTHING;
use itertools::Itertools;
use tokenlag_core::text::printable;

use crate::page::{Block, Caveat, Page, Section, ShownFrom};
use crate::style::{Style, Tone};
use crate::table::Table;

pub fn render(page: &Page, style: Style) -> String {
    let (spoiling, kinds): (Vec<_>, Vec<_>) = page.caveats.iter().partition(|own| matches!(own, Caveat::Spoiling(_)));
    let [spoiling, kinds] = [spoiling, kinds]
        .map(|all| lines(all.iter().map(|own| style.paint(&prose(style, own.text(), "  "), Tone::Doubtful))));
    let sections =
        page.sections.iter().filter(|section| section.shown_from <= ShownFrom::Terminal).map(|own| section(own, style));
    let verdict = page.verdict.iter().enumerate().map(|(place, line)| {
        if place == 0 { style.paint(&prose(style, line, "  "), page.tone) } else { prose(style, line, "  ") }
    });
    let labels = page.label.iter().chain(&page.tags).join("; ");
    let labels = style.paint(&prose(style, &labels, "  "), Tone::Strong);
    let about = lines([kinds, labels, prose(style, &page.subject, "  ")].into_iter().filter(|part| !part.is_empty()));
    let parts = [spoiling, lines(verdict), about].into_iter().chain(sections);
    format!("\n{}\n", parts.filter(|part| !part.is_empty()).join("\n\n"))
}

fn prose(style: Style, text: &str, indent: &str) -> String {
    style.wrap(&printable(text), indent)
}

fn lines(mut lines: impl Iterator<Item = String>) -> String {
    lines.join("\n")
}

fn section(section: &Section, style: Style) -> String {
    let blocks = section.blocks.iter().filter_map(|block| {
        Some(match block {
            Block::Facts(facts) => {
                let width = facts.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0) + 2;
                lines(facts.iter().map(|(label, text)| {
                    style.wrap(&format!("{:<width$}{}", printable(label), printable(text)), &" ".repeat(width))
                }))
            }
            Block::Text(text) => prose(style, text, ""),
            Block::Command(command) => format!("  {}", printable(command)),
            Block::Points(points) => lines(points.iter().map(|point| prose(style, &format!("- {point}"), "  "))),
            Block::Errors(errors) => lines(errors.iter().map(|(label, message)| {
                style.wrap(&format!("{}: {}", style.paint(&printable(label), Tone::Bad), printable(message)), "    ")
            })),
            Block::Table(rows) => table(rows),
            Block::TextChart(text_chart) => format!("\n{text_chart}"),
            Block::Charts(_) => return None,
        })
    });
    let heading = (!section.heading.is_empty()).then(|| style.paint(&prose(style, &section.heading, ""), Tone::Strong));
    lines(heading.into_iter().chain(blocks))
}

/// Labels to the left and figures to the right.
fn table(table: &Table) -> String {
    let mut laid_out = comfy_table::Table::new();
    let safe =
        |cell: &String| format!("{}{}", &cell[..cell.len() - cell.trim_start_matches(' ').len()], printable(cell));
    laid_out
        .load_style(NOTHING)
        .set_header(table.header.iter().map(safe))
        .add_rows(table.rows.iter().map(|row| row.iter().map(safe)));
    for (number, column) in laid_out.column_iter_mut().enumerate() {
        column.set_padding((if number == 0 { 0 } else { 2 }, 0));
        column.set_cell_alignment(if number == 0 { CellAlignment::Left } else { CellAlignment::Right });
    }
    laid_out.trim_fmt()
}
