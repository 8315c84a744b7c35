//! What is kept in memory of each request: just enough for exact percentiles and verdicts.

use std::num::NonZeroU8;

use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::text::count;

use crate::run::metric::Metric;
use crate::stats::Interval;

/// A reply that was dropped sooner has no TPOT, since one stall among so few tokens would decide it.
const MIN_TOKENS_FOR_TPOT: u32 = 16;

/// A count, to the next power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Band(NonZeroU8);

impl Band {
    pub fn of(count: u32) -> Self {
        Self(NonZeroU8::MIN.saturating_add(u64::from(count).next_power_of_two().trailing_zeros() as u8))
    }

    pub fn label(self) -> String {
        match 1_u64 << (self.0.get() - 1) {
            most @ ..=2 => count(most),
            most => format!("{}–{}", count(most / 2 + 1), count(most)),
        }
    }
}

/// Milliseconds to within 1%, in two bytes: the upper half of an `f32`.
#[derive(Clone, Copy, Debug)]
pub struct RoughMs(u16);

impl RoughMs {
    fn of(ms: Option<f64>) -> Self {
        Self(((ms.unwrap_or(0.0) as f32).to_bits() >> 16) as u16)
    }

    pub fn get(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    /// An upper bound on the value before truncation.
    fn at_most(self) -> f32 {
        Self(self.0.saturating_add(u16::from(self.0 > 0))).get()
    }
}

/// One request. Samples are nearly all of a long run's memory, so this is kept small.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// On the run's own clock; see [`Record::paused_s`].
    pub due_s: f64,
    /// In the order of [`Metric::ALL`]. NaN stands for unknown, at half the size of an `Option`.
    figures: [f64; 6],
    wait_ms: f32,
    /// From due to the end of the request, however it ended.
    pub span_ms: f32,
    pub send_lag: RoughMs,
    pub first_error_bound: RoughMs,
    pub chunk_error_bound: RoughMs,
    pub tpot_error: RoughMs,
    pub input_band: Option<Band>,
    pub output_band: Option<Band>,
    pub target: u16,
    pub class: u8,
    /// Counting from zero.
    pub turn: u16,
    end: End,
}

/// An outcome and [`Record::dropped`], in one byte.
#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Is(Outcome),
    Dropped,
}

const _: () = assert!(size_of::<Sample>() <= 80);

impl Sample {
    pub fn of(record: &Record) -> Self {
        let since_due_ms = |at_s: f64| ((at_s - record.due_s) * 1e3) as f32;
        let Record { ttft_ms, ttft_from_due_ms, first_answer_ms, tpot_ms, e2e_ms, max_gap_ms, .. } = *record;
        let tpot_ms = tpot_ms.filter(|_| !record.dropped || record.output_tokens >= Some(MIN_TOKENS_FOR_TPOT));
        let output_tokens =
            record.output_tokens.filter(|_| record.outcome == Outcome::Ok).or(record.asked_output_tokens);
        Self {
            due_s: record.due_s - record.paused_s,
            figures: [ttft_ms, ttft_from_due_ms, first_answer_ms, tpot_ms, e2e_ms, max_gap_ms]
                .map(|ms| ms.unwrap_or(f64::NAN)),
            wait_ms: record.sent_s.map_or(f32::NAN, since_due_ms),
            span_ms: since_due_ms(record.end_s),
            send_lag: RoughMs::of(record.send_lag_ms),
            first_error_bound: RoughMs::of(record.first_error_bound_ms),
            chunk_error_bound: RoughMs::of(record.chunk_error_bound_ms),
            tpot_error: RoughMs::of(record.tpot_error_ms),
            input_band: record.input_tokens.or(record.asked_input_tokens).map(Band::of),
            output_band: output_tokens.map(Band::of),
            target: record.target,
            class: record.class,
            turn: record.conversation.map_or(0, |place| place.turn.saturating_sub(1)),
            end: if record.dropped { End::Dropped } else { End::Is(record.outcome) },
        }
    }

    pub fn outcome(&self) -> Outcome {
        if let End::Is(outcome) = self.end { outcome } else { Outcome::Cancelled }
    }

    /// The same request, had the server refused it.
    pub fn refused(self) -> Self {
        Self { end: End::Is(Outcome::HttpError), ..self }
    }

    pub fn is_ok(&self) -> bool {
        self.end == End::Is(Outcome::Ok)
    }

    pub fn is_dropped(&self) -> bool {
        self.end == End::Dropped
    }

    pub fn is_failed(&self) -> bool {
        !self.is_ok() && !self.is_dropped()
    }

    /// Whether the end of the run cancelled it.
    pub fn is_cut_off(&self) -> bool {
        self.end == End::Is(Outcome::Cancelled)
    }

    /// Whether it succeeded and its output was streamed.
    pub fn is_streamed(&self) -> bool {
        self.get(Metric::Ttft).is_some()
    }

    /// The figure, if the request succeeded and has it.
    pub fn get(&self, figure: Metric) -> Option<f64> {
        self.so_far(figure).filter(|_| self.is_ok())
    }

    /// The figure of the output that came, however the request ended.
    pub fn so_far(&self, figure: Metric) -> Option<f64> {
        Some(self.figures[figure as usize]).filter(|ms| !ms.is_nan())
    }

    /// The least and the most that the figure may be. They differ only where TPOT's divisor was guessed.
    pub fn range(&self, figure: Metric) -> Option<Interval<f64>> {
        let ms = self.get(figure)?;
        let error = if figure == Metric::Tpot { f64::from(self.tpot_error.at_most()) } else { 0.0 };
        Some(Interval { low: (ms - error).max(0.0), high: ms + error })
    }

    /// From due to sent, if it was sent.
    pub fn wait_ms(&self) -> Option<f64> {
        Some(f64::from(self.wait_ms)).filter(|ms| !ms.is_nan())
    }

    pub fn e2e_from_due_ms(&self) -> Option<f64> {
        Some(self.get(Metric::EndToEnd)? + self.wait_ms().unwrap_or(0.0))
    }

    /// From due to the first thing that its user saw, streamed or not.
    pub fn first_output_from_due_ms(&self) -> Option<f64> {
        self.get(Metric::TtftFromDue).or(self.e2e_from_due_ms())
    }

    pub fn end_s(&self) -> f64 {
        self.due_s + f64::from(self.span_ms) / 1e3
    }

    /// When it was sent and when it ended.
    pub fn flight_s(&self) -> Option<[f64; 2]> {
        Some([self.due_s + self.wait_ms()? / 1e3, self.end_s()])
    }

    /// When its first and last output came, even if it then failed.
    pub fn streaming_s(&self) -> Option<[f64; 2]> {
        let [ttft, from_due, e2e] =
            [Metric::Ttft, Metric::TtftFromDue, Metric::EndToEnd].map(|which| self.figures[which as usize]);
        Some([from_due, from_due - ttft + e2e].map(|ms| self.due_s + ms / 1e3)).filter(|[_, last]| !last.is_nan())
    }
}

/// One value of each request that has it, in their order.
pub fn column<'a>(samples: impl IntoIterator<Item = &'a Sample>, value: impl Fn(&Sample) -> Option<f64>) -> Vec<f64> {
    let samples = samples.into_iter();
    // Growing by steps would leave the smaller copies behind as holes in the heap.
    let mut values = Vec::with_capacity(samples.size_hint().1.unwrap_or(0));
    values.extend(samples.filter_map(value));
    values
}
