//! The rows of a dataset or trace, as the plan takes them. Reading files is the caller's job.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand_chacha::ChaCha8Rng;

use super::{Content, LaterTurn};
use crate::spec::length::Length;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    /// A trace's seconds from the start of its window.
    pub at_s: f64,
    /// An estimate for a dataset's row.
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// See [`super::Planned::input_lengths`].
    pub input_lengths: Vec<u32>,
    /// The reply may end sooner, as the model likes.
    pub output_is_cap: bool,
    /// How many images a trace's request had.
    pub images: u16,
    /// Equal ids stand for equal text.
    pub block_ids: Vec<u64>,
    pub given: Option<Arc<Content>>,
    /// The user's further messages, each with its own length and its reply's, if the row is a conversation.
    pub later: Option<Vec<(String, [u32; 2])>>,
    /// The further turns, if the row is the first of a recorded session.
    pub session: Vec<LaterTurn>,
    /// Whether its hash ids mean nothing outside its session.
    pub has_local_ids: bool,
    /// How often its file had been begun again.
    pub pass: u16,
}

impl Row {
    /// The prompt and reply lengths of each turn, if each reply is as long as was asked.
    pub fn lengths(&self) -> impl Iterator<Item = [u32; 2]> {
        let first = [self.input_tokens, self.output_tokens];
        let later = self.session.iter().scan(first, |before, turn| {
            *before = [turn.prompt_tokens(before[0].saturating_add(before[1])), turn.output_tokens];
            Some(*before)
        });
        [first].into_iter().chain(later)
    }

    /// The most that any turn's prompt and reply need, or any one input.
    pub fn context_needed(&self) -> u32 {
        let of_turns = || self.lengths().map(|[input, output]| input.saturating_add(output)).fold(0, u32::max);
        self.input_lengths.iter().copied().max().unwrap_or_else(of_turns)
    }

    /// With `length` in place of each of its own reply lengths.
    pub(super) fn with_output(mut self, length: Length, random: &mut ChaCha8Rng) -> Self {
        (self.output_tokens, self.output_is_cap) = (length.draw(random), false);
        for (_, [_, tokens]) in self.later.iter_mut().flatten() {
            *tokens = length.draw(random);
        }
        self
    }

    pub fn of_inputs(input_lengths: Vec<u32>) -> Self {
        let input_tokens = input_lengths.iter().copied().fold(0, u32::saturating_add);
        Self { input_tokens, input_lengths, ..Self::default() }
    }
}

/// A row is an error if the file has changed since it was checked.
pub type Rows = Box<dyn Iterator<Item = Result<Row, String>> + Send>;

/// Opens a file's rows from their start.
pub type RowSource = Arc<dyn Fn() -> Rows + Send + Sync>;

/// The files of a workload.
#[derive(Clone, Default)]
pub struct RowSources {
    pub own: Option<RowSource>,
    /// By the position of each class that has one.
    pub of_classes: BTreeMap<u8, RowSource>,
}

/// Goes through a file's rows.
pub(super) struct RowCursor {
    source: RowSource,
    rows: Rows,
    /// How often the file has been begun again.
    pub restarts: u64,
}

impl RowCursor {
    /// It goes on after `sent` rows, of a file that has `count`.
    pub fn new(source: RowSource, sent: u64, count: u64) -> Self {
        let count = count.max(1);
        Self { rows: Box::new(source().skip((sent % count) as usize)), source, restarts: sent / count }
    }

    pub fn next(&mut self, repeats: bool) -> Option<Result<Row, String>> {
        let mut row = self.rows.next();
        if row.is_none() && repeats {
            (self.rows, self.restarts) = ((self.source)(), self.restarts + 1);
            row = self.rows.next();
        }
        // It wraps around to one, long after a cache has dropped that pass.
        let pass = self.restarts.checked_sub(1).map_or(0, |earlier| (earlier % u64::from(u16::MAX)) as u16 + 1);
        Some(row?.map(|row| Row { pass, ..row }))
    }
}

/// The usual rule of thumb for English, for text that has not been counted.
pub fn estimate_tokens(text: &str) -> u32 {
    text.len().div_ceil(4) as u32
}
