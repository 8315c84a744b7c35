//! The streams that are past their prefill.
//!
//! They all advance together, so a round of decoding costs the same to simulate however many there are. A fit replays
//! a thousand streams thousands of times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use tokenlag_core::time::Nanos;

use super::{Job, Reporting, Token};

/// The times of past rounds are pruned every this many rounds.
const MAX_SPARE_ROUNDS: usize = 4096;

pub struct Stream {
    pub job: Job,
    /// When the engine gets it.
    pub ready: Nanos,
    pub started: Option<Nanos>,
    /// While it decodes, this is as of the round that it joined in.
    pub produced: u32,
    /// The tokens that must be prefilled before its next output.
    pub unfilled: u32,
    /// How many of its tokens have been emitted, when the latest chunk was, and the longest gap so far.
    emitted: u32,
    latest: Nanos,
    max_gap: Nanos,
}

impl Stream {
    pub fn new(job: Job, ready: Nanos, unfilled: u32) -> Self {
        Self { job, ready, started: None, produced: 0, unfilled, emitted: 0, latest: 0, max_gap: 0 }
    }

    pub fn context(&self) -> u64 {
        u64::from(self.job.prompt_tokens) + u64::from(self.produced)
    }

    fn note_chunk(&mut self, at: Nanos) {
        self.max_gap = self.max_gap.max(if self.emitted > 0 { at - self.latest } else { 0 });
        self.latest = at;
    }

    /// Emits what is due once it has `produced` tokens: the first, each whole interval, and the last.
    fn report(&mut self, produced: u32, at: Nanos, pace: TokenPace, emit: &mut dyn FnMut(Token)) {
        let is_over = produced == self.job.output_tokens;
        let due = if is_over { produced } else { produced - (produced - 1) % pace.stream_interval };
        let (from, max_gap) = match pace.reporting {
            Reporting::EveryToken => (self.emitted + 1, None),
            Reporting::FirstAndLast if is_over || self.emitted == 0 => (due, Some(self.max_gap)),
            Reporting::FirstAndLast => return,
        };
        for number in from..=due {
            emit(Token { job: self.job.id, number, at, started: self.started.unwrap_or(at), max_gap });
        }
        self.emitted = due;
    }
}

#[derive(Clone, Copy)]
pub struct TokenPace {
    pub tokens_per_step: f64,
    pub stream_interval: u32,
    pub reporting: Reporting,
}

pub struct Decoding {
    pace: TokenPace,
    /// With the round that each joined in. The oldest has the lowest key.
    streams: BTreeMap<u64, (Stream, usize)>,
    next_key: u64,
    /// The round in which each key ends, unless it has left by then.
    ends: BinaryHeap<Reverse<(usize, u64)>>,
    round: usize,
    /// When the latest rounds ended.
    round_ends: Vec<Nanos>,
    context: f64,
}

impl Decoding {
    pub fn new(pace: TokenPace) -> Self {
        let (streams, ends, round_ends) = Default::default();
        Self { pace, streams, next_key: 0, ends, round: 0, round_ends, context: 0.0 }
    }

    pub fn len(&self) -> usize {
        self.streams.len()
    }

    /// Their prompts, and their replies so far.
    pub fn context(&self) -> u64 {
        (self.context + 0.5) as u64
    }

    /// What [`Self::context`] will be after each of the coming rounds that emit no token, and before the one that does.
    pub fn silent_rounds(&self) -> impl Iterator<Item = u64> {
        let next_end = self.ends.peek().filter(|_| self.pace.reporting == Reporting::FirstAndLast);
        let rounds = next_end.map_or(0, |Reverse((round, _))| round.saturating_sub(self.round + 1));
        let (mut context, growth) = (self.context, self.growth());
        (0..rounds).map(move |_| {
            context += growth;
            (context + 0.5) as u64
        })
    }

    fn growth(&self) -> f64 {
        self.pace.tokens_per_step * self.streams.len() as f64
    }

    /// Counts rounds that ended at these times.
    pub fn pass(&mut self, ends: &[Nanos]) {
        let growth = self.growth();
        self.context = ends.iter().fold(self.context, |context, _| context + growth);
        self.round += ends.len();
        self.round_ends.extend_from_slice(ends);
        if self.round % MAX_SPARE_ROUNDS < ends.len() {
            let needed = self.streams.values().next().map_or(0, |(_, joined)| self.round - joined);
            self.round_ends.drain(..self.round_ends.len() - needed);
        }
    }

    /// Gives a stream the token that its prefill made. It comes back if that was its last.
    pub fn join(&mut self, mut stream: Stream, at: Nanos, emit: &mut dyn FnMut(Token)) -> Option<Stream> {
        stream.produced += 1;
        stream.note_chunk(at);
        stream.report(stream.produced, at, self.pace, emit);
        if stream.produced >= stream.job.output_tokens {
            return Some(stream);
        }
        let rounds = (f64::from(stream.job.output_tokens - stream.produced) / self.pace.tokens_per_step).ceil();
        self.ends.push(Reverse((self.round + rounds as usize, self.next_key)));
        self.context += stream.context() as f64;
        self.streams.insert(self.next_key, (stream, self.round));
        self.next_key += 1;
        None
    }

    /// Gives each stream its next tokens.
    pub fn advance(&mut self, at: Nanos, emit: &mut dyn FnMut(Token)) {
        self.pass(&[at]);
        if self.pace.reporting == Reporting::EveryToken {
            for (stream, joined) in self.streams.values_mut() {
                let made = (self.round - *joined) as f64 * self.pace.tokens_per_step;
                stream.report((stream.produced + made as u32).min(stream.job.output_tokens), at, self.pace, emit);
            }
        }
    }

    /// The next stream that the latest round has finished.
    pub fn pop_finished(&mut self, at: Nanos, emit: &mut dyn FnMut(Token)) -> Option<Stream> {
        while self.ends.peek().is_some_and(|Reverse((round, _))| *round <= self.round) {
            let Reverse((_, key)) = self.ends.pop()?;
            let Some(mut stream) = self.remove(key) else { continue };
            stream.note_chunk(at);
            stream.report(stream.job.output_tokens, at, self.pace, emit);
            return Some(stream);
        }
        None
    }

    pub fn pop_newest(&mut self) -> Option<Stream> {
        self.remove(*self.streams.last_key_value()?.0)
    }

    pub fn cancel(&mut self, job: u64) -> Option<Stream> {
        self.remove(*self.streams.iter().find(|(_, (stream, _))| stream.job.id == job)?.0)
    }

    fn remove(&mut self, key: u64) -> Option<Stream> {
        let (mut stream, joined) = self.streams.remove(&key)?;
        let (rounds, interval) = (self.round - joined, self.pace.stream_interval as usize);
        let made = rounds as f64 * self.pace.tokens_per_step;
        self.context = if self.streams.is_empty() { 0.0 } else { self.context - stream.context() as f64 - made };
        stream.produced = (stream.produced + made as u32).min(stream.job.output_tokens);
        for chunk in self.round_ends[self.round_ends.len() - rounds..].chunks_exact(interval) {
            (stream.max_gap, stream.latest) =
                (stream.max_gap.max(chunk[interval - 1] - stream.latest), chunk[interval - 1]);
        }
        Some(stream)
    }
}
