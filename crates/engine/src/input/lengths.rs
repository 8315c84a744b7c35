//! Rows that hold only lengths, which is all that a simulated server needs.

use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;
use tokenlag_analysis::stats::mean;
use tokenlag_core::plan::{Row, RowSource, Rows};
use tokenlag_core::spec::file::FileFacts;
use tokenlag_formats::RowFile;
use tokenlag_model::lengths::{BLOCK_TOKENS, LengthSample};

use super::Tokenizer;

/// This many rows give the mean length of a file's prompts to a few percent.
const MEAN_ROWS: usize = 1000;

/// Rows are shared in batches, so that simulations seldom wait for each other.
const BATCH_ROWS: usize = 128;
const BATCHES_AHEAD: usize = 16;
const MAX_HELD_BYTES: u64 = 100 << 20;

/// The rows that have been read so far, and the rest.
struct Memo {
    read: Vec<Batch>,
    unread: Receiver<Batch>,
}

type Batch = Arc<[Result<Row, String>]>;

/// Each row is read once, a little ahead and on another thread, however many simulations use it.
fn read_once(rows: Rows) -> RowSource {
    let (sender, unread) = sync_channel(BATCHES_AHEAD);
    // It ends with the rows, or once the source is dropped.
    std::thread::spawn(move || rows.chunks(BATCH_ROWS).into_iter().try_for_each(|batch| sender.send(batch.collect())));
    let memo = Arc::new(Mutex::new(Memo { read: Vec::new(), unread }));
    Arc::new(move || {
        let memo = memo.clone();
        let batches = (0..).map_while(move |place| {
            let Memo { read, unread } = &mut *memo.lock().unwrap_or_else(PoisonError::into_inner);
            if place == read.len() {
                read.push(unread.recv().ok()?);
            }
            Some(read[place].clone())
        });
        Box::new(batches.flat_map(|batch| (0..batch.len()).map(move |place| batch[place].clone())))
    })
}

/// A trace that is small enough is held in memory.
pub fn of_trace(file: &mut RowFile) {
    let tokens = file.facts.rows * u64::from(file.facts.mean_input_tokens);
    let blocks = file.facts.block_tokens.map_or(0, |size| tokens / u64::from(size));
    let bytes = file.facts.rows * size_of::<Row>() as u64 + blocks * size_of::<u64>() as u64;
    if bytes <= MAX_HELD_BYTES && !file.facts.has_text && file.facts.sessions.is_none() {
        file.rows = read_once((file.rows)());
    }
}

/// `name` is the file or the runs that the lengths were sampled from.
pub fn of_sample(lengths: &LengthSample, name: String) -> RowFile {
    let [mean_input_tokens, mean_output_tokens] =
        [0, 1].map(|part| mean(lengths.iter().map(|own| own[part].into())).unwrap_or(1.0).round() as u32);
    let facts = FileFacts {
        path: name,
        format: "sample of lengths".to_owned(),
        rows: lengths.iter().len() as u64 * LengthSample::SHUFFLES,
        mean_input_tokens,
        mean_output_tokens,
        block_tokens: lengths.has_cached().then_some(BLOCK_TOKENS),
        ..FileFacts::default()
    };
    let sizes = (0..LengthSample::SHUFFLES).flat_map(|_| lengths.iter().map(|[input, output, _]| input + output));
    RowFile::of_rows(facts, lengths.rows(), sizes)
}

/// A dataset with its text counted, and then dropped.
pub fn of_dataset(mut file: RowFile, tokenizer: Option<Tokenizer>, template_tokens: u32) -> RowFile {
    let counted = move |mut row: Row| {
        let count = |text: &str| tokenizer.as_ref()?.count(text);
        if let Some(content) = row.given.take() {
            let tokens: Option<u32> = content.messages.iter().map(|message| count(&message.text())).sum();
            row.input_tokens = (tokens.unwrap_or(row.input_tokens) + template_tokens).max(1);
        }
        for (text, [tokens, _]) in row.later.iter_mut().flatten() {
            *tokens = count(&std::mem::take(text)).unwrap_or(*tokens);
        }
        row
    };
    file.rows = read_once(Box::new((file.rows)().map(move |row| row.map(&counted))));
    let first = (file.rows)().take(MEAN_ROWS).flatten().map(|row| f64::from(row.input_tokens));
    file.facts.mean_input_tokens = mean(first).map_or(file.facts.mean_input_tokens, |own| own.round() as u32);
    file
}
