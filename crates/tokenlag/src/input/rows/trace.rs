//! Traces: Azure's, BurstGPT, Mooncake, and any table of a time, a prompt length and a reply length.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use tokenlag_core::plan::Row;
use tokenlag_core::text::span;
use tokenlag_core::time::{Nanos, from_s, to_s};

use super::cells::Convention;
use super::trace_rows::{Entry, TraceRows};
use super::{Census, Remark, RowFile};

/// The most rows held back to put a trace in order.
const MOST_REORDERED: u64 = 1_000_000;

#[derive(Clone, Copy)]
pub struct TraceOptions {
    /// The part to replay, in seconds from the first row.
    pub from_s: f64,
    pub to_s: Option<f64>,
    /// The seconds in one unit of a numeric time, if the user said.
    pub unit_s: Option<f64>,
}

/// What one pass over the file found.
struct Survey {
    census: Census,
    reading: Reading,
    /// The earliest time, and the latest in the window.
    first: Nanos,
    last: Nanos,
    /// Changes if any time does, relative to the first row's.
    digest: i64,
    rows: TraceRows,
}

/// How to read the file's rows in order.
#[derive(Clone)]
struct Reading {
    path: PathBuf,
    options: TraceOptions,
    convention: Convention,
    /// The time that the window counts from.
    origin: Option<Nanos>,
    /// The most that any row is earlier than one above it.
    disorder: Nanos,
}

pub fn check(path: &Path, options: TraceOptions) -> Result<RowFile> {
    let reading = |convention| Reading { path: path.to_owned(), options, convention, origin: None, disorder: 0 };
    let american = survey(reading(Convention::American));
    let is_settled = american.as_ref().is_ok_and(|survey| survey.rows.debatable.is_none());
    let chosen = if is_settled { american } else { choose(american, survey(reading(Convention::European))) };
    let mut chosen = chosen.map_err(|(_, error)| error)?;
    if chosen.reading.origin != Some(chosen.first) {
        chosen = survey(Reading { origin: Some(chosen.first), ..chosen.reading }).map_err(|(_, error)| error)?;
    }
    let Survey { census, reading, first, last, rows, .. } = chosen;
    ensure!(census.rows > 0 || !census.remarks.is_empty() || options.from_s == 0.0, "no row falls within --window");
    let span_s = to_s(last.saturating_sub(first)) - options.from_s;
    let held_back = (census.rows as f64 * (to_s(reading.disorder) / span_s).min(1.0)) as u64;
    ensure!(held_back <= MOST_REORDERED, "its rows are too far out of order to replay; sort it by time");

    let disorder = (reading.disorder > 0)
        .then(|| format!("put the rows in order, which some were out of by {}", span(to_s(reading.disorder))));
    let mut file = census.into_file(path, rows.format(), move || InOrder::new(reading.clone()))?;
    file.facts.span_s = span_s;
    file.notes.extend(rows.unit_note().into_iter().chain(disorder));
    Ok(file)
}

/// An error comes with how far the pass got.
type Surveyed = Result<Survey, (u64, anyhow::Error)>;

/// Picks the convention that can read the whole file, and refuses to guess if both can and they differ.
fn choose(american: Surveyed, european: Surveyed) -> Surveyed {
    match (american, european) {
        (Ok(american), Ok(european)) => {
            match (american.reading.disorder == 0, european.reading.disorder == 0, &american.rows.debatable) {
                _ if american.digest == european.digest => Ok(american),
                (false, true, _) => Ok(european),
                (true, false, _) | (_, _, None) => Ok(american),
                (_, _, Some((line, text))) => Err((
                    0,
                    anyhow!(
                        "line {line}: the time `{text}` can be read in two ways; write dates like 2024-02-01, and numbers like 1234.5"
                    ),
                )),
            }
        }
        (Ok(only), Err(_)) | (Err(_), Ok(only)) => Ok(only),
        (Err(american), Err(european)) => Err(if european.0 > american.0 { european } else { american }),
    }
}

fn survey(mut reading: Reading) -> Surveyed {
    let mut rows =
        TraceRows::open(&reading.path, reading.convention, reading.options.unit_s).map_err(|error| (0, error))?;
    let (mut census, mut first, mut last, mut latest, mut digest, mut seen) =
        (Census::default(), Nanos::MAX, Nanos::MIN, Nanos::MIN, 0_i64, 0);
    while let Some(Entry { line, time, row }) = rows.next().map_err(|error| (seen, error))? {
        let origin = *reading.origin.get_or_insert(time);
        (first, latest, seen) = (first.min(time), latest.max(time), seen + 1);
        reading.disorder = reading.disorder.max(latest.saturating_sub(time));
        digest = digest.wrapping_mul(31).wrapping_add(time.wrapping_sub(origin));
        match (reading.offset(time), flaw(&row)) {
            (None, _) => {}
            (Some(_), Some(why)) => census.remark(Remark::LeftOut(why), line),
            (Some(_), None) => {
                census.add(row.input_tokens, row.output_tokens);
                last = last.max(time);
            }
        }
    }
    reading.origin.get_or_insert(first);
    Ok(Survey { census, reading, first, last, digest, rows })
}

/// BurstGPT marks a failed request with an empty reply.
fn flaw(row: &Row) -> Option<&'static str> {
    (row.output_tokens == 0)
        .then_some("with no output tokens")
        .or((row.input_tokens == 0).then_some("with no prompt tokens"))
}

impl Reading {
    /// The time from the start of the window, if it is inside it.
    fn offset(&self, time: Nanos) -> Option<Nanos> {
        let since = time.saturating_sub(self.origin?);
        (since >= from_s(self.options.from_s) && !self.is_past_window(time))
            .then(|| since - from_s(self.options.from_s))
    }

    fn is_past_window(&self, time: Nanos) -> bool {
        self.options.to_s.zip(self.origin).is_some_and(|(to_s, origin)| time.saturating_sub(origin) >= from_s(to_s))
    }
}

/// Holds each row back until no earlier one can still come.
struct InOrder {
    reading: Reading,
    rows: Option<TraceRows>,
    held: BTreeMap<(Nanos, u64), Row>,
    read: u64,
    /// Rows up to this time can go.
    safe_until: Nanos,
}

impl InOrder {
    fn new(reading: Reading) -> Result<Self> {
        let rows = Some(TraceRows::open(&reading.path, reading.convention, reading.options.unit_s)?);
        Ok(Self { reading, rows, held: BTreeMap::new(), read: 0, safe_until: Nanos::MIN })
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        while let Some(rows) = self
            .rows
            .as_mut()
            .filter(|_| self.held.first_key_value().is_none_or(|((time, _), _)| *time > self.safe_until))
        {
            let Some(Entry { time, row, .. }) = rows.next()?.filter(|_| !self.reading.is_past_window(self.safe_until))
            else {
                self.rows = None;
                break;
            };
            (self.safe_until, self.read) =
                (self.safe_until.max(time.saturating_sub(self.reading.disorder)), self.read + 1);
            if let Some(offset) = self.reading.offset(time).filter(|_| flaw(&row).is_none()) {
                self.held.insert((time, self.read), Row { at_s: to_s(offset), ..row });
            }
        }
        Ok(self.held.pop_first().map(|(_, row)| row))
    }
}

impl Iterator for InOrder {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        self.next_row().transpose()
    }
}
