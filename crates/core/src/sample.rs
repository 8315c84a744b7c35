//! What is kept in memory of each request: just enough for exact percentiles and verdicts.

use crate::record::{Outcome, Record};

/// A per-request latency figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Ttft,
    TtftFromDue,
    FirstAnswer,
    Tpot,
    E2e,
    MaxGap,
}

impl Figure {
    pub const ALL: [Figure; 6] =
        [Figure::Ttft, Figure::TtftFromDue, Figure::FirstAnswer, Figure::Tpot, Figure::E2e, Figure::MaxGap];

    /// Its name in records and summaries.
    pub fn key(self) -> &'static str {
        match self {
            Figure::Ttft => "ttft_ms",
            Figure::TtftFromDue => "ttft_from_due_ms",
            Figure::FirstAnswer => "first_answer_ms",
            Figure::Tpot => "tpot_ms",
            Figure::E2e => "e2e_ms",
            Figure::MaxGap => "max_gap_ms",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Figure::Ttft => "TTFT",
            Figure::TtftFromDue => "TTFT from due",
            Figure::FirstAnswer => "First answer",
            Figure::Tpot => "TPOT",
            Figure::E2e => "End to end",
            Figure::MaxGap => "Longest gap",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub due_s: f64,
    /// In the order of [`Figure::ALL`]. NaN stands for unknown, at half the size of an `Option`.
    figures: [f64; 6],
    wait_ms: f32,
    /// From due to the end of the request, however it ended.
    pub span_ms: f32,
    pub send_lag_ms: f32,
    pub first_doubt_ms: f32,
    pub chunk_doubt_ms: f32,
    pub target: u16,
    pub class: u8,
    /// Counting from zero.
    pub turn: u16,
    pub outcome: Outcome,
}

impl Sample {
    pub fn of(record: &Record) -> Self {
        let since_due_ms = |at_s: f64| ((at_s - record.due_s) * 1e3) as f32;
        let Record { ttft_ms, ttft_from_due_ms, first_answer_ms, tpot_ms, e2e_ms, max_gap_ms, .. } = *record;
        Self {
            due_s: record.due_s,
            figures: [ttft_ms, ttft_from_due_ms, first_answer_ms, tpot_ms, e2e_ms, max_gap_ms]
                .map(|ms| ms.unwrap_or(f64::NAN)),
            wait_ms: record.sent_s.map_or(f32::NAN, since_due_ms),
            span_ms: since_due_ms(record.end_s),
            send_lag_ms: record.send_lag_ms.unwrap_or(0.0) as f32,
            first_doubt_ms: record.first_doubt_ms.unwrap_or(0.0) as f32,
            chunk_doubt_ms: record.chunk_doubt_ms.unwrap_or(0.0) as f32,
            target: record.target,
            class: record.class,
            turn: record.conversation.map_or(0, |place| place.turn.saturating_sub(1)),
            outcome: record.outcome,
        }
    }

    pub fn is_ok(&self) -> bool {
        self.outcome == Outcome::Ok
    }

    /// The figure, if the request succeeded and has it.
    pub fn get(&self, figure: Figure) -> Option<f64> {
        Some(self.figures[figure as usize]).filter(|ms| self.is_ok() && !ms.is_nan())
    }

    /// From due to sent, if it was sent.
    pub fn wait_ms(&self) -> Option<f64> {
        Some(f64::from(self.wait_ms)).filter(|ms| !ms.is_nan())
    }

    pub fn e2e_from_due_ms(&self) -> Option<f64> {
        Some(self.get(Figure::E2e)? + self.wait_ms().unwrap_or(0.0))
    }

    /// From due to the first thing that its user saw, streamed or not.
    pub fn first_seen_ms(&self) -> Option<f64> {
        self.get(Figure::TtftFromDue).or(self.e2e_from_due_ms())
    }

    pub fn end_s(&self) -> f64 {
        self.due_s + f64::from(self.span_ms) / 1e3
    }
}

/// One figure of the successful requests, in their order.
pub fn column<'a>(samples: impl IntoIterator<Item = &'a Sample>, figure: Figure) -> Vec<f64> {
    samples.into_iter().filter_map(|sample| sample.get(figure)).collect()
}
