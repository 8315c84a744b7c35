//! Results go to standard output, and everything else to standard error. A closed pipe is not an error.

use std::io::{self, IsTerminal, Write, stderr, stdout};

use serde::Serialize;
use terminal_size::{Height, Width, terminal_size_of};
use tokenlag_analysis::run::checks::Check;
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::text::printable;
use tokenlag_engine::ClientFault;
use tokenlag_engine::input::variable;
use tokenlag_engine::spec::Format;
use tokenlag_formats::RowFile;
use tokenlag_report::render::{markdown, plain};
use tokenlag_report::style::{Style, Tone};
use tokenlag_report::words::next::Next;
use tokenlag_report::{Page, progress};

/// Prints a result, and its warnings on standard error.
pub fn present(summary: &impl Serialize, page: &Page, format: Format) -> Result<(), ClientFault> {
    let (before, after) = page.checks.split_at(if page.warns_first { page.checks.len() } else { 0 });
    checks(before);
    let printed = result(&match format {
        Format::Table => plain::render(page, style(stdout().is_terminal(), terminal_size_of(stdout()))),
        Format::Json => serde_json::to_string_pretty(summary).expect("results are plain data"),
        Format::Markdown => markdown::render(page),
        Format::Csv => page.sheet.to_csv(),
    });
    checks(after);
    printed
}

/// Only a person reads it, so no other format than a table has it.
pub fn next(next: &Next, format: Format) -> Result<(), ClientFault> {
    if format == Format::Table { result(&next.text()) } else { Ok(()) }
}

pub fn result(text: &str) -> Result<(), ClientFault> {
    writeln!(stdout(), "{text}").or_else(output_fault)
}

/// A reader that has had enough, as `head` does, is no fault.
pub fn output_fault(error: io::Error) -> Result<(), ClientFault> {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(ClientFault(format!("cannot write to standard output: {error}"))),
    }
}

pub fn note(text: &str) {
    write_labelled("", Tone::Faint, text);
}

pub fn warning(text: &str) {
    write_labelled("warning: ", Tone::Doubtful, text);
}

pub fn error(text: &str) {
    write_labelled("error: ", Tone::Bad, text);
}

pub fn file(file: &RowFile) {
    let say = if file.facts.unusable_rows > 0 { warning } else { note };
    say(&progress::file(&file.facts, &file.notes));
}

pub fn plan(label: &str, settings: &Settings) {
    let [notes, warnings] = progress::plan(label, settings);
    notes.iter().for_each(|text| note(text));
    warnings.iter().for_each(|text| warning(text));
}

fn checks<'a>(checks: impl IntoIterator<Item = &'a Check>) {
    for check in checks {
        if check.invalidates { write_labelled("invalid: ", Tone::Bad, &check.message) } else { warning(&check.message) }
    }
}

fn write_labelled(label: &str, tone: Tone, text: &str) {
    let style = stderr_style();
    let text = style.wrap(&format!("{label}{}", printable(text)), "  ");
    let rest = text.get(label.len()..).unwrap_or_default();
    super::stderr::write(format!("{}{rest}\n", style.paint(label, tone)));
}

pub fn stderr_style() -> Style {
    style(stderr().is_terminal(), terminal_size_of(stderr()))
}

fn style(is_terminal: bool, size: Option<(Width, Height)>) -> Style {
    Style {
        has_colour: is_terminal && variable("NO_COLOR").is_none() && !is_dumb(),
        width: size.map(|(width, _)| width.0.into()),
    }
}

pub fn is_dumb() -> bool {
    variable("TERM").is_some_and(|name| name == "dumb")
}
