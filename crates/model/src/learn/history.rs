//! The records to learn from, as requests to replay and steps to measure.

use std::collections::HashMap;
use std::ops::Range;

use tokenlag_core::analysis::steps::{Step, Stream, steps};
use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::stats::{count_up_to, median, sorted};

use super::unqueued::{Unqueued, Wait};

/// The records are cut into at least about this many blocks, which are held out in turn.
const MIN_BLOCKS: usize = 16;

pub struct Request {
    pub sent_s: f64,
    /// In a closed loop, the request that it replaced.
    pub follows: Option<usize>,
    pub reported_cached: Option<u32>,
    pub intended_cached: u32,
    /// The part of its prompt that other requests in flight may have too.
    pub opening_tokens: u32,
    /// False if it failed, or if requests that are not on record ran beside it.
    pub is_scored: bool,
    /// The reply that the server set out to give, even if it was then cut short.
    pub output_tokens: u32,
    /// Whether no other request was waiting for a first token while it was.
    pub was_next: bool,
    pub block: usize,
    /// Lower in a long episode, whose requests all share its errors.
    pub weight: f64,
}

/// A step that can have done nothing but decode.
#[derive(Clone, Copy)]
pub struct Decode {
    pub step: Step,
    pub seconds: f64,
    pub block: usize,
    pub shares_context: bool,
}

pub struct History {
    /// In the order that they were sent. Those that got no output are left out.
    pub requests: Vec<Request>,
    /// One for each request.
    pub streams: Vec<Stream>,
    /// Runs of requests, between which the server was idle.
    pub episodes: Vec<Range<usize>>,
    pub unqueued: Unqueued,
    pub decodes: Vec<Decode>,
    /// Steps with room in the batch, throughout which a request was waiting or a stream got nothing.
    pub crowded: Vec<Decode>,
    pub most_streams: u32,
    /// The most tokens that decoding streams held at once, with shared openings left out.
    pub most_context: f64,
}

impl History {
    /// `records` are in the order that they were sent.
    pub fn of(records: &[Record]) -> Self {
        let (records, streams): (Vec<&Record>, Vec<Stream>) =
            records.iter().filter_map(|record| Some((record, Stream::of(record)?))).unzip();
        let microsecond = |at_s: f64| (at_s * 1e6).round() as i64;
        let mut ends = HashMap::new();
        let mut requests = Vec::new();
        for (place, record) in records.iter().enumerate() {
            let is_first_turn = record.conversation.is_none_or(|turn| turn.turn <= 1);
            requests.push(Request {
                sent_s: record.sent_s.unwrap_or(record.due_s),
                follows: ends.get_mut(&microsecond(record.due_s)).and_then(Vec::pop),
                reported_cached: record.cached_tokens,
                intended_cached: record.intended_cached_tokens,
                opening_tokens: if is_first_turn { record.intended_cached_tokens } else { 0 },
                is_scored: record.outcome == Outcome::Ok && record.ttft_ms > Some(0.0),
                output_tokens: match record.outcome {
                    Outcome::Cancelled | Outcome::Timeout => record.asked_output_tokens.unwrap_or(0),
                    _ => 0,
                }
                .max(streams[place].output_tokens),
                was_next: false,
                block: 0,
                weight: 1.0,
            });
            ends.entry(microsecond(record.end_s)).or_insert_with(Vec::new).push(place);
        }
        let (episodes, unqueued, decodes, crowded, most_streams, most_context) = Default::default();
        let mut history = Self { requests, streams, episodes, unqueued, decodes, crowded, most_streams, most_context };
        history.find_episodes();
        history.find_decodes();
        let wait = |(request, stream): (&Request, &Stream)| Wait {
            tokens: stream.prompt_tokens.saturating_sub(request.reported_cached.unwrap_or(0)).max(1).into(),
            seconds: stream.first_s() - request.sent_s,
            is_unqueued: request.was_next && request.intended_cached == 0,
        };
        history.unqueued = Unqueued::of(&history.scored().map(wait).collect::<Vec<_>>());
        history
    }

    pub fn scored(&self) -> impl Iterator<Item = (&Request, &Stream)> {
        self.requests.iter().zip(&self.streams).filter(|(request, _)| request.is_scored)
    }

    /// Whether decode costs can be learnt without the steps in which streams shared an opening.
    pub fn has_unshared_decodes(&self) -> bool {
        self.decodes.iter().filter(|decode| !decode.shares_context).count() * 3 > self.decodes.len()
    }

    /// Those to learn decode costs from.
    pub fn plain_decodes(&self) -> impl Iterator<Item = &Decode> {
        let needs_shared = !self.has_unshared_decodes();
        self.decodes.iter().filter(move |decode| needs_shared || !decode.shares_context)
    }

    /// One unless the server clearly gives more. A token without text, or a late read, also merges chunks.
    pub fn tokens_per_step(&self) -> f64 {
        let typical = median(self.scored().filter_map(|(_, stream)| stream.tokens_per_step()));
        typical.filter(|&tokens| tokens > 1.2).unwrap_or(1.0)
    }

    fn find_episodes(&mut self) {
        let (mut busy_until_s, mut waiting_until_s) = (f64::NEG_INFINITY, f64::NEG_INFINITY);
        for (place, stream) in self.streams.iter().enumerate() {
            let next_sent_s = self.requests.get(place + 1).map_or(f64::INFINITY, |next| next.sent_s);
            let request = &mut self.requests[place];
            request.was_next = request.sent_s >= waiting_until_s && stream.first_s() <= next_sent_s;
            match self.episodes.last_mut().filter(|_| request.sent_s < busy_until_s) {
                Some(episode) => episode.end += 1,
                None => self.episodes.push(place..place + 1),
            }
            busy_until_s = busy_until_s.max(stream.last_s());
            waiting_until_s = waiting_until_s.max(stream.first_s());
        }
        let most = self.requests.len().div_ceil(MIN_BLOCKS).max(1);
        let (mut block, mut filled) = (0, 0);
        for episode in &self.episodes {
            for place in episode.clone() {
                if filled >= most || place == episode.start && filled * 4 >= most {
                    (block, filled) = (block + 1, 0);
                }
                filled += 1;
                let request = &mut self.requests[place];
                (request.block, request.weight) = (block, (episode.len() as f64).sqrt().recip());
                request.follows = request.follows.filter(|earlier| episode.contains(earlier));
            }
        }
    }

    /// How many streams of some requests were under way at an instant.
    fn under_way(&self, is_counted: fn(&Request) -> bool) -> impl Fn(f64) -> usize + use<> {
        let counted = || self.requests.iter().zip(&self.streams).filter(|(request, _)| is_counted(request));
        let [from, to] =
            [Stream::first_s, Stream::last_s].map(|time| sorted(counted().map(|(_, stream)| time(stream)).collect()));
        move |at_s| count_up_to(&from, at_s) - count_up_to(&to, at_s)
    }

    fn find_decodes(&mut self) {
        let steps = steps(&self.streams);
        let sent = sorted(self.requests.iter().map(|request| request.sent_s).collect());
        let first = sorted(self.streams.iter().map(Stream::first_s).collect());
        let sharing = self.under_way(|request| request.opening_tokens > 0);
        let unscored = self.under_way(|request| !request.is_scored);
        // A very short prefill looks like part of the step before it, with the streams whose places it filled.
        let under_way = self.under_way(|_| true);
        let most_at_once = first.iter().map(|&at_s| under_way(at_s) as u32).max().unwrap_or(0).max(1);
        let in_one_step = steps.iter().map(|step| step.streams + step.first_tokens).max().unwrap_or(0);
        self.most_streams = in_one_step.min(most_at_once);
        for pair in steps.windows(2) {
            let (before, step) = (pair[0], pair[1]);
            let middle_s = before.end_s.midpoint(step.end_s);
            let shares_context = sharing(middle_s) > 1;
            if !shares_context {
                self.most_context = self.most_context.max(step.context);
            }
            let is_none_waiting = count_up_to(&sent, step.end_s) == count_up_to(&first, middle_s);
            let is_clean = before.is_whole && step.is_whole && step.streams > 0 && step.first_tokens == 0;
            let block = self.requests[count_up_to(&sent, step.end_s).saturating_sub(1)].block;
            let decode = Decode { step, seconds: step.end_s - before.end_s, block, shares_context };
            if is_clean && (is_none_waiting || step.streams == self.most_streams) {
                self.decodes.extend((unscored(middle_s) == 0).then_some(decode));
            } else if !step.is_whole || is_clean && count_up_to(&sent, before.end_s) > count_up_to(&first, step.end_s) {
                self.crowded.push(decode);
            }
        }
    }
}
