//! Gives a profile the requests that the server had, and compares what each did with them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::scheduler::{Batching, Job, Model, Profile, SharedPrefix};
use tokenlag_core::analysis::steps::Stream;
use tokenlag_core::time::{Nanos, from_s, to_s};

use super::history::History;

/// Errors below this count by their square, and those above it by their size.
pub const ERROR_SCALE: f64 = 0.03;
/// A reply's longest gap counts as at least this many times its TPOT, so that only real pauses are compared.
const MIN_PAUSE: f64 = 2.0;
const SHORTEST_S: f64 = 1e-6;

/// In seconds.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    pub ttft: f64,
    /// From the first token to the last.
    pub streaming: f64,
    pub max_gap: f64,
}

impl Timing {
    pub fn seen(sent_s: f64, stream: &Stream) -> Self {
        let max_gap = stream.gaps_s().fold(0.0, f64::max);
        Self { ttft: stream.first_s() - sent_s, streaming: stream.last_s() - stream.first_s(), max_gap }
    }
}

#[derive(Clone, Copy, Default)]
struct Progress {
    sent: Nanos,
    first: Nanos,
    last: Nanos,
    max_gap: Nanos,
}

pub struct Replay<'a> {
    pub history: &'a History,
    pub seen: Vec<Timing>,
    /// For each request, those that were sent when it ended.
    followers: Vec<Option<usize>>,
}

/// Three for each request: the logarithms of predicted over seen TTFT, TPOT and longest gap.
pub type Errors = Vec<f64>;

impl<'a> Replay<'a> {
    pub fn new(history: &'a History) -> Self {
        let pairs = history.requests.iter().zip(&history.streams);
        let seen = pairs.map(|(request, stream)| Timing::seen(request.sent_s, stream)).collect();
        let mut followers = vec![None; history.requests.len()];
        for (place, request) in history.requests.iter().enumerate() {
            if let Some(earlier) = request.follows {
                followers[earlier] = Some(place);
            }
        }
        Self { history, seen, followers }
    }

    fn job(&self, place: usize, profile: &Profile) -> Job {
        let (request, stream) = (&self.history.requests[place], &self.history.streams[place]);
        let meant = request.reported_cached.filter(|_| request.intended_cached > 0).unwrap_or(request.intended_cached);
        let cached_tokens = if profile.scheduler.caches_prefixes { meant } else { 0 };
        let cached_tokens = cached_tokens.min(stream.prompt_tokens.saturating_sub(1));
        // Records do not name their opening, so those of one length are taken to be the same.
        let opening = SharedPrefix { key: 0, tokens: request.opening_tokens.min(cached_tokens) };
        let (prompt_tokens, output_tokens) = (stream.prompt_tokens, request.output_tokens);
        Job { id: place as u64, prompt_tokens, cached_tokens, prefix: opening, output_tokens }
    }

    /// Each episode starts on an idle server, as it really did.
    pub fn timings(&self, profile: &Profile) -> Vec<Timing> {
        let History { requests, streams, episodes, .. } = self.history;
        let mut progress = vec![Progress::default(); requests.len()];
        for episode in episodes {
            let mut model = Batching::new(profile.clone());
            let scheduled = episode.clone().filter(|&place| requests[place].follows.is_none());
            let origin_s = requests[episode.start].sent_s;
            let mut due: BinaryHeap<_> =
                scheduled.map(|place| Reverse((from_s(requests[place].sent_s - origin_s), place))).collect();
            loop {
                match (due.peek().copied(), model.next_event()) {
                    (Some(Reverse((at, place))), event) if event.is_none_or(|event| at < event) => {
                        due.pop();
                        progress[place].sent = at;
                        model.submit(self.job(place, profile), at);
                    }
                    (_, None) => break,
                    _ => model.advance(&mut |token| {
                        let place = token.job as usize;
                        let own = &mut progress[place];
                        match token.number {
                            1 => own.first = token.at,
                            _ => own.max_gap = own.max_gap.max(token.at - own.last),
                        }
                        own.last = token.at;
                        if token.number == streams[place].output_tokens
                            && let Some(next) = self.followers[place]
                        {
                            let delay_s = requests[next].sent_s - streams[place].last_s();
                            due.push(Reverse((token.at + from_s(delay_s.max(0.0)), next)));
                        }
                    }),
                }
            }
        }
        let timing = |own: &Progress| Timing {
            ttft: to_s(own.first - own.sent),
            streaming: to_s(own.last - own.first),
            max_gap: to_s(own.max_gap),
        };
        progress.iter().map(timing).collect()
    }

    pub fn errors(&self, profile: &Profile) -> Errors {
        let mut errors = Vec::with_capacity(3 * self.seen.len());
        for ((got, seen), stream) in self.timings(profile).iter().zip(&self.seen).zip(&self.history.streams) {
            let least_gap = MIN_PAUSE * seen.streaming / (stream.times_s.len() - 1).max(1) as f64;
            errors.extend([
                log_ratio(got.ttft, seen.ttft),
                log_ratio(got.streaming, seen.streaming),
                log_ratio(got.max_gap.max(least_gap), seen.max_gap.max(least_gap)),
            ]);
        }
        errors
    }

    /// One for each error. Blocks that are not `is_used` get none.
    pub fn weights(&self, is_used: impl Fn(usize) -> bool) -> Vec<f64> {
        let mut weights = Vec::new();
        for (request, stream) in self.history.requests.iter().zip(&self.history.streams) {
            let weight = if request.is_scored && is_used(request.block) { request.weight } else { 0.0 };
            // A short reply's pace is mostly chance.
            let length = ((stream.times_s.len() - 1) as f64 / 16.0).min(1.0);
            weights.extend([weight, 1.5 * weight * length, 0.5 * weight * length]);
        }
        weights
    }
}

pub fn log_ratio(got: f64, seen: f64) -> f64 {
    (got.max(SHORTEST_S) / seen.max(SHORTEST_S)).ln()
}

/// The loss of each error.
pub fn losses<'a>(errors: &'a [f64], weights: &'a [f64]) -> impl Iterator<Item = f64> + 'a {
    let loss = |error: &f64| (error * error + ERROR_SCALE * ERROR_SCALE).sqrt() - ERROR_SCALE;
    errors.iter().zip(weights).map(move |(error, weight)| weight * loss(error))
}
