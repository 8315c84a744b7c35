//! A page in GitHub's Markdown.

use tokenlag_core::text::printable;

use crate::show::page::{Block, Page, Reach};
use crate::show::table::Table;

pub fn render(page: &Page) -> String {
    let mut parts =
        vec![format!("## {}", literal(&page.heading())), literal(&page.tags.join("; ")), literal(&page.subject)];
    parts.extend(
        page.verdict
            .iter()
            .enumerate()
            .map(|(place, line)| if place == 0 { format!("**{}**", literal(line)) } else { literal(line) }),
    );
    let checks = page
        .checks
        .iter()
        .map(|check| format!("{}: {}", if check.invalidates { "Invalid" } else { "Warning" }, check.message));
    parts.push(
        page.caveats
            .iter()
            .cloned()
            .chain(checks)
            .map(|line| format!("> {}", literal(&line)))
            .collect::<Vec<_>>()
            .join("\n>\n"),
    );
    for section in page.sections.iter().filter(|section| section.reach <= Reach::Markdown) {
        parts.extend((!section.heading.is_empty()).then(|| format!("### {}", literal(&section.heading))));
        parts.extend(section.blocks.iter().map(block));
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

fn block(block: &Block) -> String {
    let list = |items: Vec<String>| items.iter().map(|item| format!("- {item}")).collect::<Vec<_>>().join("\n");
    match block {
        Block::Facts(pairs) | Block::Errors(pairs) => {
            list(pairs.iter().map(|(label, text)| format!("**{}**: {}", literal(label), literal(text))).collect())
        }
        Block::Text(text) => literal(text),
        Block::Points(points) => list(points.iter().map(|point| literal(point)).collect()),
        Block::Table(rows) => table(rows),
        Block::Sketch(_) | Block::Charts(_) => String::new(),
    }
}

fn table(table: &Table) -> String {
    let row =
        |cells: &Vec<String>| format!("| {} |", cells.iter().map(|cell| literal(cell)).collect::<Vec<_>>().join(" | "));
    let rule = format!("|:--|{}", "--:|".repeat(table.header.len() - 1));
    [row(&table.header), rule].into_iter().chain(table.rows.iter().map(row)).collect::<Vec<_>>().join("\n")
}

/// Text that renders as itself.
fn literal(text: &str) -> String {
    let escape = |character: char| match character {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => format!("\\{character}"),
        other => other.into(),
    };
    printable(text).chars().map(escape).collect()
}
