//! A page in GitHub's Markdown, as a comment: the verdict, any warnings and a few rows, with the rest folded away.

use itertools::Itertools;
use tokenlag_core::text::printable;

use crate::page::{Block, Page, Section, ShownFrom, spans};
use crate::table::Table;

const VERDICT_LINES: usize = 3;

pub fn render(page: &Page) -> String {
    let (lead, rest) = page.verdict.split_at(page.verdict.len().min(VERDICT_LINES));
    let mut parts = vec![format!("## {}", literal(&page.heading())), opened(literal(&page.tags.join("; ")))];
    parts.extend(lead.first().map(|line| format!("**{}**", prose(line))));
    parts.extend(lead.iter().skip(1).map(|line| prose(line)));
    let severity = |invalidates: bool| if invalidates { "Invalid" } else { "Warning" };
    let checks = page.checks.iter().map(|check| format!("{}: {}", severity(check.invalidates), check.message));
    let notices = page
        .caveats
        .iter()
        .map(|own| own.text().to_owned())
        .chain(checks)
        .map(|line| format!("> {}", prose(&line)))
        .join("\n>\n");
    let within = |formats: &'static [ShownFrom]| {
        page.sections.iter().filter(move |own| formats.contains(&own.shown_from)).flat_map(section)
    };
    let rows: Vec<String> = within(&[ShownFrom::Comment]).collect();
    parts.extend(if rows.is_empty() { vec![tiles(page)] } else { rows });
    parts.push(notices);

    let folded = [&page.subject].into_iter().chain(rest).map(|line| prose(line));
    parts.push("<details>\n<summary>Details</summary>".to_owned());
    parts.extend(folded.chain(within(&[ShownFrom::Terminal, ShownFrom::Markdown])));
    parts.push("</details>".to_owned());
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

fn tiles(page: &Page) -> String {
    let mut rows = Table::new(["", "", ""]);
    for tile in &page.tiles {
        rows.add(&tile.label, [format!("{} {}", tile.value, tile.unit), tile.note.clone()]);
    }
    if rows.rows.is_empty() { String::new() } else { table(&rows) }
}

fn section(section: &Section) -> impl Iterator<Item = String> {
    let heading = (!section.heading.is_empty()).then(|| format!("### {}", literal(&section.heading)));
    heading.into_iter().chain(section.blocks.iter().map(block))
}

fn block(block: &Block) -> String {
    let list = |items: Vec<String>| items.iter().map(|item| format!("- {item}")).join("\n");
    match block {
        Block::Facts(pairs) | Block::Errors(pairs) => {
            list(pairs.iter().map(|(label, text)| format!("**{}**: {}", literal(label), literal(text))).collect())
        }
        Block::Text(text) => prose(text),
        Block::Command(command) => format!("    {}", printable(command)),
        Block::Points(points) => list(points.iter().map(|point| prose(point)).collect()),
        Block::Table(rows) => table(rows),
        Block::TextChart(_) | Block::Charts(_) => String::new(),
    }
}

fn table(table: &Table) -> String {
    let row = |cells: &Vec<String>| format!("| {} |", cells.iter().map(|cell| literal(cell)).join(" | "));
    let rule = format!("|:--|{}", "--:|".repeat(table.header.len() - 1));
    [row(&table.header), rule].into_iter().chain(table.rows.iter().map(row)).join("\n")
}

fn prose(text: &str) -> String {
    let span = |(part, is_code): (&str, bool)| if is_code { format!("`{part}`") } else { escaped(part) };
    opened(spans(&printable(text)).into_iter().map(span).collect())
}

/// Text that renders as itself.
fn literal(text: &str) -> String {
    escaped(&printable(text))
}

/// A line that opens with a label must not become a list or a rule.
fn opened(line: String) -> String {
    let mark = line.trim_start_matches(|c: char| c.is_ascii_digit());
    match (line.len() - mark.len(), mark.get(..2)) {
        (0, Some("- " | "+ " | "--")) | (1.., Some(". " | ") ")) => {
            format!("{}\\{mark}", &line[..line.len() - mark.len()])
        }
        _ => line,
    }
}

fn escaped(text: &str) -> String {
    let escape = |character: char| match character {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => format!("\\{character}"),
        other => other.into(),
    };
    text.chars().map(escape).collect()
}
