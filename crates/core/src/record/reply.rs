//! Follows one response body as it arrives: which chunks were output, when, and how it ended.

use std::ops::Range;

use serde_json::{Map, Value};

use crate::api::frame::{Frame, Framer, MAX_EVENT_BYTES};
use crate::api::skim::{MAX_OUTLINE, Skimmer};
use crate::api::template::{TemplateMatcher, TextDelta};
use crate::api::{Api, Event, FinishKind, Output, ServerTimings, Usage, Work, error_message};
use crate::json_size::has_more_values_than;
use crate::plan::compose::LastReply;
use crate::record::Outcome;
use crate::record::choice::{Choice, TextSize};
use crate::record::reply_text::ReplyText;
use crate::record::think_tags::{Piece, ThinkTags};
use crate::secrets::{Secrets, UntrustedText};
use crate::time::Nanos;
use smallvec::SmallVec;

/// The most output chunks in one reply. Each costs four bytes.
pub const MAX_CHUNKS: usize = 4_000_000;
/// The most reply text kept, when it is wanted at all.
const MAX_TEXT: usize = 4 << 20;
/// Names and messages from the server are cut to this many bytes before they are scrubbed and cut again.
const MAX_QUOTED: usize = 16 << 10;
/// Room for a whole reply with the log-probabilities of each token.
const MAX_EVENT_VALUES: usize = 2_000_000;
/// The most tool calls kept of one reply.
const MAX_CALLS: usize = 128;
/// Choices beyond this many are taken together.
const MAX_CHOICES: u32 = 128;

/// When some bytes arrived, and how sure that is.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadTiming {
    /// When the last byte of the read arrived.
    pub at: Nanos,
    /// How long after that they were read.
    pub lag: Nanos,
    /// How long the socket may have gone unwatched. Earlier bytes of the same read may be this much older.
    pub away: Nanos,
    /// Whether `at` came from the kernel.
    pub stamped: bool,
}

/// Why no more of the body will come.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// The body ended, or the connection was lost for the given reason.
    Closed(Option<String>),
    TimedOut,
    Cancelled,
}

/// The times of a reply's output chunks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chunks {
    pub first: Nanos,
    pub last: Nanos,
    pub gaps_ms: Vec<f32>,
    /// See [`Record::chunk_tokens`](super::Record::chunk_tokens).
    pub tokens: Vec<u32>,
    pub max_gap: Nanos,
    pub read_lag: Nanos,
    pub first_error_bound: Nanos,
    pub worst_error_bound: Nanos,
    pub any_unstamped: bool,
}

/// All that a response showed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    pub outcome: Outcome,
    pub error: Option<UntrustedText>,
    pub http_status: Option<u16>,
    /// How long the server asked to be left alone.
    pub retry_after: Option<Nanos>,
    pub chunks: Option<Chunks>,
    /// By their index. A reply has one unless more were asked for, and every chunk touches it, so that is inline.
    pub choices: SmallVec<[Choice; 1]>,
    pub usage: Usage,
    /// The kind of reasoning that was streamed, if any.
    pub reasoning: Option<Output>,
    /// Whether blocks of reasoning were announced, all of them before the first output.
    pub reasoned_first: bool,
    pub finish_reason: Option<UntrustedText>,
    /// From a header, and from the body.
    pub request_id: Option<UntrustedText>,
    pub reply_id: Option<UntrustedText>,
    pub model: Option<UntrustedText>,
    pub fingerprint: Option<UntrustedText>,
    pub server: Option<ServerTimings>,
    pub accepted_drafts: Option<u32>,
    pub text: Option<ReplyText>,
}

impl Observed {
    pub fn failure(outcome: Outcome, error: String) -> Self {
        Self { outcome, error: Some(error.into()), ..Self::default() }
    }

    /// Why it failed, fit to print and save. `request` gives what was sent.
    pub fn shown_error(&self, secrets: &Secrets, request: impl FnOnce() -> Value) -> Option<String> {
        let error = self.error.as_ref();
        let shown = match self.outcome {
            Outcome::HttpError | Outcome::StreamError => error.map(|error| secrets.error(error, request)),
            _ => error.map(|error| secrets.own_message(error)),
        };
        let is_explained_by_reason = self.outcome == Outcome::Empty || self.finish_kind() == Some(FinishKind::Abort);
        match self.finish_reason.as_ref().filter(|_| is_explained_by_reason) {
            Some(reason) => Some(format!("{} (finish reason `{}`)", shown?, secrets.name(reason))),
            None => shown,
        }
    }

    pub fn finish_kind(&self) -> Option<FinishKind> {
        self.finish_reason.as_ref().map(|reason| reason.classify(FinishKind::of))
    }

    /// The whole prompt as the server counted it.
    pub fn input_tokens(&self) -> Option<u32> {
        let usage = self.usage;
        let outside =
            [usage.cached, usage.cache_written].into_iter().flatten().filter(|_| usage.input_leaves_out_cache);
        usage.input.map(|input| outside.fold(input, u32::saturating_add)).filter(|&count| count > 0)
    }

    /// All generated tokens as the server counted them. Zero beside real output is a placeholder.
    pub fn output_tokens(&self) -> Option<u32> {
        self.usage.output.filter(|&count| count > 0 || self.chunks.is_none())
    }

    /// Reasoning is sent back only with a tool call, after which the same turn goes on.
    pub fn as_last_reply(&self) -> LastReply {
        let none = ReplyText::default();
        let (kept, has_reasoned) =
            (self.text.as_ref().unwrap_or(&none), self.reasoning.is_some() || self.usage.reasoning > Some(0));
        let text = kept.visible_answer(has_reasoned).to_owned();
        let (mut calls, mut reasoning) = (kept.calls.clone(), Map::new());
        if let Some(first) = calls.first_mut() {
            (first.signature, reasoning) = (kept.reasoning.signature.clone(), kept.reasoning.fields());
        }
        let drops_reasoning = has_reasoned && reasoning.is_empty() && calls.iter().all(|call| call.signature.is_none());
        let output_tokens = match (self.output_tokens(), self.usage.reasoning) {
            (Some(all), Some(reasoning @ 1..)) if drops_reasoning => Some(all.saturating_sub(reasoning)),
            (all, _) => all.filter(|_| !drops_reasoning),
        };
        LastReply { text, calls, reasoning, drops_reasoning, input_tokens: self.input_tokens(), output_tokens }
    }

    /// Whether the server, or a gateway for it, was not there to answer.
    pub fn is_unavailable(&self) -> bool {
        self.outcome.is_unavailable(self.http_status)
    }

    /// When the first output that is not reasoning came.
    pub fn first_answer(&self) -> Option<Nanos> {
        self.choices.iter().filter_map(|choice| Some(choice.first_answer?.at)).min()
    }

    pub fn chunk_count(&self) -> u32 {
        self.chunks.as_ref().map_or(0, |chunks| chunks.gaps_ms.len() as u32 + 1)
    }

    /// The fewest tokens that the first choice's output so far can hold.
    pub fn least_tokens(&self) -> u32 {
        let of_choice = |choice: &Choice| choice.all().words.max(choice.last.count.unwrap_or(0));
        self.choices.first().map_or(self.chunk_count(), of_choice)
    }
}

/// A 2xx response in progress.
pub struct Reply {
    reader: Reader,
    state: State,
}

enum Reader {
    /// Generated output, streamed or not.
    Events(Framer, TemplateMatcher),
    /// One JSON body of vectors or scores. `held_back` is the longest that any part but the last waited to be read; the
    /// server may have been unable to send the rest meanwhile.
    Whole { skimmer: Skimmer, held_back: Nanos },
}

impl Reply {
    pub fn new(api: Api, keep_text: bool) -> Self {
        let seen = Observed { text: keep_text.then(ReplyText::default), ..Observed::default() };
        let (arrival, think_tags, tool_announced, results) = Default::default();
        let state = State { api, seen, arrival, think_tags, tool_announced, results, wanted: 1, ended: false };
        let reader = match api.work() {
            Work::Generation => Reader::Events(Framer::default(), TemplateMatcher::default()),
            Work::Embedding | Work::Reranking => Reader::Whole { skimmer: Skimmer::default(), held_back: 0 },
        };
        Self { reader, state }
    }

    /// Fewer vectors or scores than this are a failure.
    pub fn expecting_results(mut self, results: u32) -> Self {
        self.state.wanted = results;
        self
    }

    pub fn feed(&mut self, bytes: &[u8], arrival: ReadTiming) {
        let before = std::mem::replace(&mut self.state.arrival, arrival);
        match &mut self.reader {
            Reader::Events(framer, templates) => {
                let may_repeat = framer.is_between_events() && self.state.seen.error.is_none() && !self.state.ended;
                if let Some(delta) = templates.read(bytes).filter(|_| may_repeat) {
                    return self.state.take_delta(delta);
                }
                if framer.feed(bytes, &mut |frame| self.state.take(frame)).is_err() {
                    let limit = MAX_EVENT_BYTES >> 20;
                    self.state.fail(&format!("a line or event is longer than the limit of {limit} MiB"));
                }
                if may_repeat && self.state.seen.chunks.is_some() && !self.state.ended {
                    templates.learn(self.state.api, bytes);
                }
            }
            Reader::Whole { skimmer, held_back } => {
                *held_back = (*held_back).max(if before.at < arrival.at { before.lag } else { 0 });
                if skimmer.feed(bytes).is_err() {
                    let limit = MAX_OUTLINE >> 20;
                    self.state
                        .fail(&format!("apart from its numbers, the reply is longer than the limit of {limit} MiB"));
                }
            }
        }
    }

    /// The memory outside itself that one more chunk is likely to touch.
    pub fn working_set(&self) -> [Range<*const u8>; 3] {
        let seen = &self.state.seen;
        let template = if let Reader::Events(_, templates) = &self.reader { templates.bytes() } else { &[] };
        let gaps = seen.chunks.as_ref().map_or(&[][..], |chunks| &chunks.gaps_ms).as_ptr_range().end.cast();
        let text = seen.text.as_ref().map_or("", |text| &text.answer).as_bytes().as_ptr_range().end;
        [template.as_ptr_range(), gaps..gaps.wrapping_add(1), text..text.wrapping_add(1)]
    }

    /// Notes that the peer's close came with the latest read, where it replaces the stamp of unread data.
    pub fn closed_with_read(&mut self) {
        self.state.bound_latest_chunk();
    }

    /// Whether the end marker has come.
    pub fn has_ended(&self) -> bool {
        self.state.ended
    }

    pub fn has_failed(&self) -> bool {
        self.state.seen.error.is_some()
    }

    pub fn chunk_count(&self) -> u32 {
        self.state.seen.chunk_count()
    }

    pub fn least_tokens(&self) -> u32 {
        self.state.seen.least_tokens()
    }

    pub fn close(mut self, ending: Ending) -> Observed {
        let (torn, stray) = match &mut self.reader {
            Reader::Events(framer, _) => (framer.finish(&mut |frame| self.state.take(frame)), framer.stray_text()),
            Reader::Whole { skimmer, held_back } => (!self.state.take_whole(skimmer, *held_back), &[][..]),
        };
        if let (None, Some(arrival)) = (&self.state.seen.chunks, self.state.tool_announced) {
            self.state.arrival = arrival;
            self.state.count_chunk(&Payload { has_answer: true, ..Payload::default() });
        }
        let State { seen, ended, api, results, wanted, .. } = self.state;
        let reason = seen.finish_kind();
        let is_unfinished = |choice: &Choice| choice.first.is_some() && choice.finished_at.is_none();
        let is_whole = ended || reason.is_some() && !seen.choices.iter().any(is_unfinished);
        let (outcome, error): (_, String) = match ending {
            _ if seen.error.is_some() => return Observed { outcome: Outcome::StreamError, ..seen },
            _ if reason == Some(FinishKind::Abort) => (Outcome::StreamError, "the server aborted the reply".into()),
            _ if ended && !api.work().is_generation() && results < wanted => {
                let what = if api.work() == Work::Embedding { "vectors" } else { "scores" };
                let outcome = if results == 0 { Outcome::Empty } else { Outcome::Truncated };
                let found = format!("the reply had {results} of the {wanted} {what} that were asked for");
                (outcome, format!("{found}, not counting any with a NaN"))
            }
            _ if is_whole && seen.chunks.is_some() => return Observed { outcome: Outcome::Ok, ..seen },
            _ if is_whole && seen.usage.reasoning > Some(0) => {
                (Outcome::Empty, "no output: hidden reasoning used all the tokens; raise --output-tokens".into())
            }
            _ if is_whole => (Outcome::Empty, "the reply had no output".into()),
            Ending::Cancelled => (Outcome::Cancelled, "stopped before the reply ended".into()),
            Ending::TimedOut if seen.chunks.is_none() => (Outcome::Timeout, "no output within --timeout".into()),
            Ending::TimedOut => (Outcome::Timeout, "the reply did not end within --timeout".into()),
            Ending::Closed(_) if seen.chunks.is_none() && !stray.is_empty() => {
                let text = String::from_utf8_lossy(stray);
                (Outcome::StreamError, format!("the response is not an event stream: {text}"))
            }
            Ending::Closed(_) if !api.work().is_generation() => {
                (Outcome::Truncated, "the reply ended before its JSON did".into())
            }
            Ending::Closed(cause) => {
                let place = if torn { "inside an event" } else { "with neither a finish reason nor an end marker" };
                let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
                (Outcome::Truncated, format!("the stream ended {place}{cause}"))
            }
        };
        Observed { outcome, error: Some(error.into()), ..seen }
    }
}

struct State {
    api: Api,
    seen: Observed,
    arrival: ReadTiming,
    /// The first choice's parser is stored apart, so that the usual chunk touches one allocation fewer.
    think_tags: (ThinkTags, Vec<ThinkTags>),
    tool_announced: Option<ReadTiming>,
    /// The vectors or scores that came, and how many were asked for.
    results: u32,
    wanted: u32,
    ended: bool,
}

/// What one payload held for one choice.
#[derive(Default)]
struct Payload {
    choice: usize,
    text: TextSize,
    has_answer: bool,
    has_delta: bool,
    has_finish: bool,
    /// The server's count of generated tokens so far.
    running: Option<u32>,
}

impl Payload {
    fn set_choice(&mut self, index: u32) {
        self.choice = index.min(MAX_CHOICES - 1) as usize;
    }
}

impl State {
    fn take(&mut self, frame: Frame) {
        if self.seen.error.is_some() {
            return;
        }
        self.bound_latest_chunk();
        match frame {
            _ if self.ended => {}
            Frame::Done => self.end(),
            Frame::Data(json) | Frame::Error(json) if has_more_values_than(json, MAX_EVENT_VALUES) => {
                self.fail(&format!("an event holds more than the limit of {MAX_EVENT_VALUES} JSON values"))
            }
            Frame::Error(text) if text.trim_ascii().is_empty() => self.fail("the server sent an error event"),
            Frame::Error(text) => self.fail(&error_message(text)),
            Frame::Data(data) => {
                let mut payload = Payload::default();
                match self.api.decode(data, &mut |event| self.apply(event, &mut payload)) {
                    Ok(()) => self.end_payload(&payload),
                    Err(_) => self.fail(&format!("an event could not be read: {}", String::from_utf8_lossy(data))),
                }
            }
        }
    }

    fn take_delta(&mut self, TextDelta { choice, kind, text }: TextDelta) {
        self.bound_latest_chunk();
        let mut payload = Payload::default();
        payload.set_choice(choice);
        self.add_text(kind, text, &mut payload);
        self.end_payload(&payload);
    }

    /// Returns whether the reply came to its end.
    fn take_whole(&mut self, skimmer: &Skimmer, held_back: Nanos) -> bool {
        let Some(outline) = skimmer.outline() else { return false };
        self.take(Frame::Data(outline));
        if self.results > 0 {
            self.count_chunk(&Payload::default());
        }
        if let Some(chunks) = &mut self.seen.chunks {
            chunks.worst_error_bound = chunks.worst_error_bound.max(held_back);
        }
        true
    }

    fn apply(&mut self, event: Event, payload: &mut Payload) {
        let seen = &mut self.seen;
        match event {
            Event::Choice(index) => {
                if payload.text.bytes > 0 || payload.has_delta || payload.has_finish {
                    self.end_payload(&std::mem::take(payload));
                }
                payload.set_choice(index);
            }
            Event::Output(_, "") => payload.has_delta = true,
            Event::Output(kind, text) => self.add_text(kind, text, payload),
            Event::ReasoningAnnounced => seen.reasoned_first = seen.chunks.is_none(),
            Event::ReasoningEncrypted => seen.reasoning = seen.reasoning.and(Some(Output::ReasoningSummary)),
            Event::ToolAnnounced => _ = self.tool_announced.get_or_insert(self.arrival),
            Event::CallBegins(id, name) => {
                let kept = seen.text.as_mut().filter(|kept| payload.choice == 0 && kept.calls.len() < MAX_CALLS);
                kept.into_iter().for_each(|kept| kept.begin_call(start_of(id), start_of(name)));
            }
            Event::CallArguments(piece) => {
                seen.text.iter_mut().filter(|_| payload.choice == 0).for_each(|kept| kept.add_arguments(piece))
            }
            Event::CallSignature(_) | Event::ReasoningField(_) | Event::ReasoningBlock(..) => {
                let Some(kept) = seen.text.as_mut().filter(|_| payload.choice == 0) else { return };
                match event {
                    Event::CallSignature(seal) => _ = kept.reasoning.signature.get_or_insert_with(|| seal.to_owned()),
                    Event::ReasoningField(field) => kept.reasoning.name_text(field),
                    Event::ReasoningBlock(field, block) => kept.reasoning.add_block(field, block),
                    _ => {}
                }
            }
            Event::AcceptedDrafts(tokens) => seen.accepted_drafts = Some(tokens),
            // Some servers fill every count with zero until they know it.
            Event::Usage(Usage { input: None | Some(0), output: None | Some(0), cached: None | Some(0), .. }) => {}
            Event::Usage(usage) => {
                payload.running = usage.output.or(payload.running);
                seen.usage = Usage {
                    input: usage.input.filter(|&count| count > 0 || seen.usage.input.is_none()).or(seen.usage.input),
                    input_leaves_out_cache: usage.input_leaves_out_cache,
                    cached: usage.cached.or(seen.usage.cached),
                    cache_written: usage.cache_written.or(seen.usage.cache_written),
                    output: usage.output.or(seen.usage.output),
                    reasoning: usage.reasoning.or(seen.usage.reasoning),
                    rejected: usage.rejected.or(seen.usage.rejected),
                };
            }
            Event::ChunkTokens(count) => {
                let before = self.choice(payload.choice).count.unwrap_or(0);
                payload.running.get_or_insert(before.saturating_add(count));
            }
            Event::Timings(timings) if timings == ServerTimings::default() => {}
            Event::Timings(timings) => seen.server = Some(timings),
            Event::Id(id) => _ = seen.reply_id.get_or_insert_with(|| start_of(id).into()),
            Event::Model(name) => _ = seen.model.get_or_insert_with(|| start_of(name).into()),
            Event::Fingerprint(name) => _ = seen.fingerprint.get_or_insert_with(|| start_of(name).into()),
            Event::Finish(reason) => {
                payload.has_finish = true;
                if seen.finish_kind() != Some(FinishKind::Abort) {
                    seen.finish_reason = Some(start_of(reason).into());
                }
            }
            Event::Results(results) => self.results = results,
            Event::End => self.ended = true,
            Event::Error(message) => self.fail(&message),
        }
    }

    fn choice(&mut self, index: usize) -> &mut Choice {
        if self.seen.choices.len() <= index {
            self.seen.choices.reserve_exact(index + 1 - self.seen.choices.len());
            self.seen.choices.resize_with(index + 1, Choice::default);
            self.think_tags.1.resize_with(index, ThinkTags::default);
        }
        &mut self.seen.choices[index]
    }

    fn add_text(&mut self, kind: Output, text: &str, payload: &mut Payload) {
        self.choice(payload.choice);
        let (seen, (first_tags, later_tags)) = (&mut self.seen, &mut self.think_tags);
        let tags = payload.choice.checked_sub(1).map_or(first_tags, |later| &mut later_tags[later]);
        payload.text.add_text(text);
        match kind {
            Output::ToolCall => payload.has_answer = true,
            Output::Reasoning => _ = seen.reasoning.get_or_insert(kind),
            Output::ReasoningSummary => seen.reasoning = Some(kind),
            Output::Answer => match tags.read(text) {
                Piece::Answer => payload.has_answer = true,
                piece => {
                    seen.reasoning.get_or_insert(Output::Reasoning);
                    seen.choices[payload.choice].first_answer = None;
                    payload.has_answer = piece == Piece::AnswerBegins;
                }
            },
        }
        seen.text.take_if(|kept| kept.answer.len() + kept.other.len() + text.len() > MAX_TEXT);
        if let Some(kept) = &mut seen.text {
            // A conversation goes on from the first choice.
            let is_answer = kind == Output::Answer && payload.choice == 0;
            if is_answer { &mut kept.answer } else { &mut kept.other }.push_str(text);
            if kind == Output::Reasoning && payload.choice == 0 {
                kept.reasoning.add_text(text);
            }
        }
    }

    fn end_payload(&mut self, payload: &Payload) {
        let at = self.arrival.at;
        let choice = self.choice(payload.choice);
        // Without an earlier count to compare with, a count after output is the final usage, not one more token.
        let before = choice.count.or(choice.first.is_none().then_some(0));
        let count_grew = payload.running.zip(before).is_some_and(|(now, before)| now > before);
        let is_open = choice.finished_at.is_none() && !payload.has_finish;
        let has_output = payload.text.bytes > 0 || payload.has_delta && count_grew && is_open;
        choice.count = payload.running.or(choice.count);
        if payload.has_finish && choice.finished_at.is_none() {
            (choice.finished_at, choice.finished_with_output) = (Some(at), has_output);
        }
        if has_output {
            self.count_chunk(payload);
        }
    }

    /// The end marker finishes any choice that had no finish reason.
    fn end(&mut self) {
        self.ended = true;
        for choice in &mut self.seen.choices {
            choice.finished_at.get_or_insert(self.arrival.at);
        }
    }

    fn count_chunk(&mut self, payload: &Payload) {
        let ReadTiming { at, lag, stamped, .. } = self.arrival;
        let chunks = match &mut self.seen.chunks {
            Some(chunks) if chunks.gaps_ms.len() + 1 >= MAX_CHUNKS => {
                return self.fail(&format!("the reply has more than the limit of {MAX_CHUNKS} chunks"));
            }
            Some(chunks) => {
                let gap = (at - chunks.last).max(0);
                chunks.gaps_ms.push((((gap + 500) / 1000) as f64 / 1e3) as f32);
                chunks.max_gap = chunks.max_gap.max(gap);
                chunks.last += gap;
                chunks
            }
            none => none.insert(Chunks { first: at, last: at, ..Chunks::default() }),
        };
        chunks.read_lag = chunks.read_lag.max(lag);
        chunks.any_unstamped |= !stamped;
        let at = chunks.last;
        let before = self.seen.choices.first().and_then(|only| only.first.map_or(Some(0), |_| only.last.count));
        if let Some(tokens) = payload.running.zip(before).map(|(now, before)| now.saturating_sub(before))
            && tokens > 1
            && self.seen.choices.len() == 1
        {
            chunks.tokens.resize(chunks.gaps_ms.len(), 1);
            chunks.tokens.push(tokens);
        }
        self.choice(payload.choice).add_chunk(at, payload.text, payload.running, payload.has_answer);
        if !stamped {
            self.bound_latest_chunk();
        }
    }

    /// A stamp belongs to the last thing in its read, so a chunk that shares a read with something later may be older.
    fn bound_latest_chunk(&mut self) {
        if let Some(chunks) = self.seen.chunks.as_mut().filter(|chunks| chunks.last == self.arrival.at) {
            chunks.worst_error_bound = chunks.worst_error_bound.max(self.arrival.away);
            if chunks.first == chunks.last {
                chunks.first_error_bound = self.arrival.away;
            }
        }
    }

    fn fail(&mut self, message: &str) {
        self.seen.error.get_or_insert_with(|| start_of(message).into());
    }
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTED)]
}
