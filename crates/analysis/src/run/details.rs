//! Details of a bounded set of requests: a random sample, the slowest, the earliest and the longest stalls.

use tokenlag_core::api::ServerTimings;
use tokenlag_core::record::Record;

use crate::run::earliest::EarliestRecords;
use crate::run::sample::Sample;
use crate::stats::Occupancy;

const MAX_SAMPLED: usize = 2048;
const MAX_SLOWEST: usize = 256;
const MAX_STALLS: usize = 4096;
const MAX_EARLY_CHUNKS: usize = 40_000;
/// A stall is a gap of at least `STALL_TIMES` the request's usual gap, and at least `STALL_EXCESS_MS` longer than it.
pub const STALL_TIMES: f32 = 4.0;
pub const STALL_EXCESS_MS: f32 = 50.0;

/// One successful request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detail {
    /// A hash of the request's index, so that the random sample does not depend on the order of reading.
    pub shuffle_key: u64,
    pub due_s: f64,
    /// From due to sent, less connecting.
    pub held_ms: f64,
    pub connect_ms: f64,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub e2e_ms: f64,
    pub stalled_ms: f64,
    pub input_tokens: Option<u32>,
    pub cached_tokens: u32,
    pub output_tokens: Option<u32>,
    pub server: ServerTimings,
    /// Whether no other request was in flight from its send to its first token.
    pub was_alone: bool,
    /// How many were streaming while it was, on average and itself included. `None` where some may be unseen.
    pub streams: Option<f64>,
}

impl Detail {
    /// The prompt tokens that had to be prefilled.
    pub fn uncached_tokens(&self) -> Option<f64> {
        Some(self.input_tokens?.saturating_sub(self.cached_tokens).into())
    }

    pub fn first_output_from_due_ms(&self) -> f64 {
        self.held_ms + self.connect_ms + self.ttft_ms.unwrap_or(self.e2e_ms)
    }

    /// When it was sent, and when its first and last output came.
    pub(super) fn instants_s(&self) -> [f64; 3] {
        [0.0, self.ttft_ms.unwrap_or(self.e2e_ms), self.e2e_ms]
            .map(|ms| self.due_s + (self.held_ms + self.connect_ms + ms) / 1e3)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stall {
    /// When its request was due.
    pub due_s: f64,
    pub span_s: [f64; 2],
}

impl Stall {
    pub fn ms(&self) -> f64 {
        (self.span_s[1] - self.span_s[0]) * 1e3
    }
}

pub struct Details {
    pub earliest: EarliestRecords,
    pub sampled: Vec<Detail>,
    pub slowest: Vec<Detail>,
    pub longest_stalls: Vec<Stall>,
    pub stalls: u64,
    pub stalled_requests: u64,
}

impl Default for Details {
    fn default() -> Self {
        let (sampled, slowest, longest_stalls, stalls, stalled_requests) = Default::default();
        Self {
            earliest: EarliestRecords::new(MAX_EARLY_CHUNKS),
            sampled,
            slowest,
            longest_stalls,
            stalls,
            stalled_requests,
        }
    }
}

impl Details {
    /// Takes a successful request.
    pub fn add(&mut self, record: &Record, sample: &Sample) {
        let Some(e2e_ms) = record.e2e_ms else { return };
        let connect_ms = record.connect_ms.unwrap_or(0.0);
        let detail = Detail {
            shuffle_key: record.index.wrapping_mul(0x9E37_79B9_7F4A_7C15),
            due_s: sample.due_s,
            held_ms: (sample.wait_ms().unwrap_or(0.0) - connect_ms).max(0.0),
            connect_ms,
            ttft_ms: record.ttft_ms,
            tpot_ms: record.tpot_ms,
            e2e_ms,
            stalled_ms: self.add_stalls(record, sample),
            input_tokens: record.input_tokens,
            cached_tokens: record.cached_tokens.unwrap_or(0),
            output_tokens: record.output_tokens,
            server: record.server.unwrap_or_default(),
            was_alone: false,
            streams: None,
        };
        self.earliest.add(record);
        self.sampled.push(detail);
        self.slowest.push(detail);
        self.trim(2);
    }

    /// Records the request's stalls, and returns the time that they added to it.
    fn add_stalls(&mut self, record: &Record, sample: &Sample) -> f64 {
        let (gaps, Some([mut at_s, _])) = (&record.gaps_ms, sample.streaming_s()) else { return 0.0 };
        let longest = gaps.iter().copied().fold(0.0, f32::max);
        if gaps.len() < 3 || longest < STALL_EXCESS_MS {
            return 0.0;
        }
        // The upper quartile, since the median gap of a stream that comes in small bursts is zero.
        let usual = *gaps.clone().select_nth_unstable_by((gaps.len() - 1) * 3 / 4, f32::total_cmp).1;
        let mut added_ms = 0.0;
        for &gap in gaps {
            let from_s = at_s;
            at_s += f64::from(gap) / 1e3;
            if gap >= (usual * STALL_TIMES).max(usual + STALL_EXCESS_MS) {
                self.longest_stalls.push(Stall { due_s: sample.due_s, span_s: [from_s, at_s] });
                (self.stalls, added_ms) = (self.stalls + 1, added_ms + f64::from(gap - usual));
            }
        }
        self.stalled_requests += u64::from(added_ms > 0.0);
        added_ms
    }

    /// Cuts each list that has reached `slack` times its limit back to the limit.
    fn trim(&mut self, slack: usize) {
        fn keep_highest<T>(items: &mut Vec<T>, limit: usize, slack: usize, rank: impl Fn(&T) -> f64) {
            if items.len() > limit * slack {
                items.select_nth_unstable_by(limit, |a, b| rank(b).total_cmp(&rank(a)));
                items.truncate(limit);
            }
        }
        keep_highest(&mut self.sampled, MAX_SAMPLED, slack, |detail| detail.shuffle_key as f64);
        keep_highest(&mut self.slowest, MAX_SLOWEST, slack, Detail::first_output_from_due_ms);
        keep_highest(&mut self.longest_stalls, MAX_STALLS, slack, Stall::ms);
    }

    /// Sorts the lists, and notes what else was going on during each request. `all_seen_from_s` is the instant from
    /// which `samples` hold every request that was in flight.
    pub fn settle(&mut self, samples: &[Sample], all_seen_from_s: f64) {
        self.trim(1);
        self.earliest.settle();
        self.sampled.sort_by(|a, b| a.due_s.total_cmp(&b.due_s).then(a.shuffle_key.cmp(&b.shuffle_key)));
        self.slowest.sort_by(|a, b| b.first_output_from_due_ms().total_cmp(&a.first_output_from_due_ms()));
        self.longest_stalls.sort_by(|a, b| a.span_s[0].total_cmp(&b.span_s[0]));
        let instants = || self.sampled.iter().flat_map(Detail::instants_s);
        let in_flight = Occupancy::new(samples.iter().filter_map(Sample::flight_s), instants());
        let streaming = Occupancy::new(samples.iter().filter_map(Sample::streaming_s), instants());
        for detail in self.sampled.iter_mut().filter(|detail| detail.due_s >= all_seen_from_s) {
            let [sent, first, last] = detail.instants_s();
            detail.was_alone = in_flight.mean_within([sent, first]) < 1.02;
            detail.streams = detail.tpot_ms.map(|_| streaming.mean_within([first, last]).max(1.0));
        }
    }
}
