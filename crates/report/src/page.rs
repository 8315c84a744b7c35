//! A result's content, apart from any format. All of its text is plain, and may come from a server.

use tokenlag_analysis::run::checks::Check;
use tokenlag_core::spec::labels::Labels;

use super::charts::Chart;
use super::sheet::{Sheet, add_labels};
use super::table::Table;
use crate::style::Tone;

#[derive(Default)]
pub struct Page {
    pub title: String,
    pub label: Option<String>,
    /// Each is `key=value`.
    pub tags: Vec<String>,
    /// What was measured.
    pub subject: String,
    pub caveats: Vec<Caveat>,
    /// The answer, and then what qualifies it.
    pub verdict: Vec<String>,
    pub tone: Tone,
    pub checks: Vec<Check>,
    /// Whether a terminal too shows the checks before the figures.
    pub warns_first: bool,
    pub tiles: Vec<Tile>,
    pub sections: Vec<Section>,
    pub sheet: Sheet,
}

pub enum Caveat {
    /// Why the answer can't be relied on, so it comes before that.
    Spoiling(String),
    /// What kind of result this is.
    Kind(String),
}

impl Caveat {
    pub fn text(&self) -> &str {
        let (Self::Spoiling(text) | Self::Kind(text)) = self;
        text
    }
}

/// A headline figure, for HTML.
pub struct Tile {
    pub label: String,
    pub value: String,
    pub unit: String,
    pub note: String,
}

impl Tile {
    pub fn new(label: impl Into<String>, value: String, unit: &str, note: impl Into<String>) -> Self {
        Self { label: label.into(), value, unit: unit.to_owned(), note: note.into() }
    }
}

pub struct Section {
    pub heading: String,
    pub shown_from: ShownFrom,
    pub blocks: Vec<Block>,
}

/// The briefest format that shows a section.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum ShownFrom {
    /// The part of a comment that is not folded away. A page with no such section has its tiles there.
    Comment,
    Terminal,
    Markdown,
    Html,
}

pub enum Block {
    Facts(Vec<(String, String)>),
    Text(String),
    /// To be copied into a shell, so it is never wrapped.
    Command(String),
    Points(Vec<String>),
    /// A label and a message for each.
    Errors(Vec<(String, String)>),
    Table(Table),
    /// A chart in characters, for a terminal only.
    TextChart(String),
    /// For HTML only.
    Charts(Vec<Chart>),
}

impl Block {
    pub fn facts(facts: impl IntoIterator<Item = (impl Into<String>, String)>) -> Self {
        Block::Facts(facts.into_iter().map(|(label, text)| (label.into(), text)).collect())
    }

    pub fn charts(charts: impl IntoIterator<Item = Option<Chart>>) -> Self {
        Block::Charts(charts.into_iter().flatten().collect())
    }

    fn is_empty(&self) -> bool {
        match self {
            Block::Facts(pairs) | Block::Errors(pairs) => pairs.is_empty(),
            Block::Text(text) | Block::Command(text) | Block::TextChart(text) => text.is_empty(),
            Block::Points(points) => points.is_empty(),
            Block::Table(table) => table.rows.is_empty(),
            Block::Charts(charts) => charts.is_empty(),
        }
    }
}

impl Page {
    pub fn labelled(mut self, labels: &Labels) -> Self {
        self.label = labels.label.clone();
        self.tags = labels.tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
        self.sheet.0.iter_mut().for_each(|row| add_labels(row, labels));
        self
    }

    pub fn heading(&self) -> String {
        self.label.as_ref().map_or(self.title.clone(), |label| format!("{label}: {}", self.title))
    }

    /// Adds a section, unless it has nothing to show.
    pub fn add(&mut self, shown_from: ShownFrom, heading: impl Into<String>, blocks: impl IntoIterator<Item = Block>) {
        let blocks: Vec<Block> = blocks.into_iter().filter(|block| !block.is_empty()).collect();
        if !blocks.is_empty() {
            self.sections.push(Section { heading: heading.into(), shown_from, blocks });
        }
    }
}

/// Splits prose at its backticks, and says which parts are code. A pair around anything but a command or a name stays.
pub fn spans(text: &str) -> Vec<(&str, bool)> {
    let is_plain =
        |code: &str| !code.is_empty() && code.chars().all(|c| c.is_ascii_alphanumeric() || " _./:=-".contains(c));
    let parts: Vec<&str> = text.split('`').collect();
    match parts.len() % 2 == 1 && parts.iter().skip(1).step_by(2).all(|code| is_plain(code)) {
        true => parts.into_iter().zip([false, true].into_iter().cycle()).collect(),
        false => vec![(text, false)],
    }
}
