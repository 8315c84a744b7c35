//! Gathers records, in any order, into all that a summary needs.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;
use tokenlag_core::api::{FinishKind, Work};
use tokenlag_core::plan::asked::RequestSize;
use tokenlag_core::plan::compose::QUERY_WORDS;
use tokenlag_core::plan::server::Server;
use tokenlag_core::record::manifest::Manifest;
use tokenlag_core::record::reading::Reading;
use tokenlag_core::record::{Defect, Outcome, Record, TokenSource};
use tokenlag_core::spec::settings::Warmup;

use crate::run::conversations::ConversationTally;
use crate::run::details::Details;
use crate::run::images::ImageTally;
use crate::run::length_cause::LengthCause;
use crate::run::outage::Unavailable;
use crate::run::sample::Sample;
use crate::run::slowest::Slowest;
use crate::run::speculation::SpeculationTally;
use hdrhistogram::Histogram;

/// Beyond this many distinct errors, new messages are counted by their outcome alone.
const MAX_ERROR_KINDS: usize = 500;
const MAX_NAMES: usize = 8;
/// Chunks closer together than this came in one burst.
const BURST_GAP_MS: f32 = 0.2;
/// Cached tokens beyond the chat template that chance can explain: the opening words.
const CHANCE_CACHED_TOKENS: u32 = 4;
/// What a chat template is assumed to take when the server was not asked.
const USUAL_TEMPLATE_TOKENS: u32 = 32;
/// Common tokenizers differ by up to about 30% on one text.
const MIN_SHARE_OF_LOGGED: f64 = 0.7;

/// Requests that failed in the same way.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ErrorGroup {
    pub count: u64,
    pub outcome: Outcome,
    pub http_status: Option<u16>,
    /// One request's message. The others may differ in their numbers and ids.
    pub message: String,
}

/// The count, sum and range of some token counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub count: u64,
    pub sum: u64,
    pub range: Option<(u32, u32)>,
}

impl Totals {
    fn add(&mut self, value: Option<u32>) {
        let Some(value) = value else { return };
        self.count += 1;
        self.sum += u64::from(value);
        self.range = Some(self.range.map_or((value, value), |(min, max)| (min.min(value), max.max(value))));
    }

    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum as f64 / self.count as f64)
    }
}

/// Prompt or output lengths.
#[derive(Clone, Debug, Default)]
pub struct LengthTally {
    /// Of all requests. The other fields are of the successful ones.
    pub asked: Totals,
    pub seen: Totals,
    /// Requests off by more than 2% and more than five tokens, or by more than half.
    pub too_short: u64,
    pub too_long: u64,
    /// Of `too_short`, those under three quarters of the asked length.
    pub cut_short: u64,
    pub sources: BTreeMap<TokenSource, u64>,
}

impl LengthTally {
    /// Whether the longest is at least half as long again as the shortest.
    pub fn varies(&self) -> bool {
        self.seen.range.is_some_and(|(min, max)| u64::from(max) * 2 >= u64::from(min) * 3)
    }

    /// How many were too short or too long.
    pub fn off(&self) -> u64 {
        self.too_short + self.too_long
    }

    /// With `has_images`, `asked` is only the text's part of what is `seen`.
    fn add(&mut self, ok: bool, asked: Option<u32>, seen: Option<u32>, source: Option<TokenSource>, has_images: bool) {
        self.asked.add(asked);
        let (Some(seen), Some(source), true) = (seen, source, ok) else { return };
        self.seen.add(Some(seen));
        *self.sources.entry(source).or_default() += 1;
        let is_off = |&asked: &u32| seen.abs_diff(asked) > (asked / 50).max(5) || seen < asked.div_ceil(2);
        if let Some(asked) = asked.filter(is_off) {
            let is_short = seen < asked && source != TokenSource::ChunkEstimate;
            self.too_short += u64::from(is_short);
            self.cut_short += u64::from(is_short && f64::from(seen) < 0.75 * f64::from(asked));
            self.too_long += u64::from(seen > asked && !has_images);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct CacheTally {
    /// Prompt tokens of the requests whose cached share is known.
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    /// Cached tokens that the workload does not explain.
    pub unexpected_tokens: u64,
    /// The tokens of prompts that the server reported as wholly cached.
    pub whole_prompt_tokens: u64,
    /// Requests with more cached tokens than prompt tokens.
    pub above_prompt: u64,
    /// Over all successful requests, whether or not the server reports its cache.
    pub intended_tokens: u64,
}

/// What one server called itself over the run.
#[derive(Clone, Debug, Default)]
pub struct ReportedNames {
    pub models: BTreeSet<String>,
    pub fingerprints: BTreeSet<String>,
}

/// In microseconds.
pub struct GapHistogram(pub Histogram<u64>);

impl Default for GapHistogram {
    fn default() -> Self {
        Self(Histogram::new_with_max(u64::from(u32::MAX) << 8, 3).expect("these bounds are valid"))
    }
}

/// A request that `--cancel` ended.
#[derive(Clone, Copy, Debug)]
pub struct Dropped {
    pub target: u16,
    pub end_s: f64,
    pub had_output: bool,
    /// Those that it had asked for and not yet got.
    pub tokens_left: u32,
}

impl Dropped {
    fn of(record: &Record) -> Self {
        let asked = record.asked_output_tokens.filter(|_| record.sent_s.is_some()).unwrap_or(0);
        let tokens_left = asked.saturating_sub(record.output_tokens.unwrap_or(0));
        Self { target: record.target, end_s: record.end_s, had_output: record.last_s.is_some(), tokens_left }
    }
}

/// A reply that `--verify` read, and the circumstances of its request.
#[derive(Clone, Copy, Debug)]
pub struct Inspected {
    /// When it was sent and when it ended.
    pub flight_s: [f64; 2],
    pub input_tokens: u32,
    pub target: u16,
    pub class: u8,
    pub defect: Option<Defect>,
    pub is_whole: bool,
    pub is_checkable: bool,
    pub is_later_turn: bool,
    pub hit_cache: bool,
}

#[derive(Default)]
pub struct Tally {
    samples: Vec<Sample>,
    errors: BTreeMap<(Outcome, Option<u16>, String), ErrorGroup>,
    /// Each server's chat template, which is always cached.
    template_tokens: Vec<Option<u32>>,
    /// The most that each server may count for a ranking's query, or zero if it ranks nothing.
    query_tokens: Vec<u32>,
    asked_choices: u32,
    /// In an arm of `ab`: when each turn's first request was due, by the bits of how long the arm had been paused.
    turn_starts_s: BTreeMap<u64, f64>,
    /// All gaps of successful requests.
    pub gaps: GapHistogram,
    pub input: LengthTally,
    pub output: LengthTally,
    /// For logged bodies that were far shorter than their log said: the lengths seen, and the lengths logged.
    pub shorter_than_logged: [Totals; 2],
    /// The texts that successful requests embedded or ranked.
    pub inputs: Totals,
    /// Only if the workload has images.
    pub images: Option<ImageTally>,
    /// The replies that were not the asked length, by their cause where it is known.
    pub length_causes: BTreeMap<LengthCause, u64>,
    pub cache: CacheTally,
    pub conversations: ConversationTally,
    pub speculation: SpeculationTally,
    pub details: Details,
    pub slowest: Slowest,
    /// The servers' own metrics, in the order that they were read.
    pub readings: Vec<Reading>,
    pub names: BTreeMap<u16, ReportedNames>,
    /// Successful requests whose output came all at once, or mostly in bursts.
    pub bursty: u64,
    pub hidden_reasoning: Totals,
    pub unavailable: Vec<Unavailable>,
    pub dropped: Vec<Dropped>,
    /// Only under `--verify`.
    pub inspected: Option<Vec<Inspected>>,
    /// Whether a stream of a closed loop ever waited after a failure.
    pub has_backed_off: bool,
    /// Successful requests by their finish reason, where that is not known to be a proper end.
    pub unknown_finishes: BTreeMap<String, u64>,
    /// Successful requests with a chunk that the kernel did not stamp.
    pub unstamped: u64,
}

impl Tally {
    /// An empty tally for a run's records.
    pub fn of(manifest: &Manifest) -> Self {
        let template = |server: &Server| {
            server.calibration.from_server.then_some(server.calibration.template_tokens.ceil() as u32)
        };
        let asked_choices = manifest.settings.extra_body.as_ref().map_or(1, |body| RequestSize::of(body, 0).choices);
        let images = manifest.settings.workload.has_images().then(ImageTally::default);
        let query = |server: &Server| match server.api.work() {
            Work::Reranking => template(server).unwrap_or(0).max(QUERY_WORDS as u32),
            _ => 0,
        };
        let template_tokens = manifest.servers.iter().map(template).collect();
        let query_tokens = manifest.servers.iter().map(query).collect();
        let inspected = manifest.settings.load.verifies.then(Vec::new);
        Self { template_tokens, query_tokens, asked_choices, images, inspected, ..Self::default() }
    }

    pub fn add(&mut self, record: &Record) {
        let ok = record.outcome == Outcome::Ok;
        let sample = Sample::of(record);
        self.samples.push(sample);
        if record.paused_s != 0.0 {
            let start_s = self.turn_starts_s.entry(record.paused_s.to_bits()).or_insert(sample.due_s);
            *start_s = start_s.min(sample.due_s);
        }
        self.conversations.add(record);
        self.slowest.add(record);
        let (asked, has_images) = (self.asked_input_tokens(record), !record.images.is_empty());
        self.input.add(ok, asked, record.input_tokens, record.input_token_source, has_images);
        if let Some(images) = &mut self.images {
            images.add(record, sample);
        }
        self.add_output_length(record, ok);
        self.add_inspected(record, sample);
        self.has_backed_off |= record.backoff_ms.is_some();
        if record.outcome.may_show_outage(record.http_status) {
            let could_connect = record.sent_s.is_some();
            self.unavailable.push(Unavailable { target: record.target, at_s: sample.end_s(), could_connect });
        }
        if record.dropped {
            return self.dropped.push(Dropped::of(record));
        }
        if !ok {
            return self.add_error(record);
        }
        for &gap in &record.gaps_ms {
            self.gaps.0.saturating_record((f64::from(gap) * 1e3).round() as u64);
        }
        self.inputs.add(record.inputs);
        let is_short = |(seen, logged): (u32, u32)| {
            f64::from(seen.saturating_add(USUAL_TEMPLATE_TOKENS)) < MIN_SHARE_OF_LOGGED * f64::from(logged)
        };
        if record.input_tokens.zip(record.logged_input_tokens).is_some_and(is_short) {
            self.shorter_than_logged[0].add(record.input_tokens);
            self.shorter_than_logged[1].add(record.logged_input_tokens);
        }
        self.details.add(record, &sample);
        self.speculation.add(record);
        self.bursty += u64::from(came_in_bursts(record));
        self.hidden_reasoning.add(record.hidden_reasoning_tokens);
        self.unstamped += u64::from(record.kernel_stamps == Some(false));
        self.add_cache_use(record);
        self.add_finish_reason(record);
        let names = self.names.entry(record.target).or_default();
        for (seen, name) in [(&mut names.models, &record.model), (&mut names.fingerprints, &record.system_fingerprint)]
        {
            if let Some(name) = name.as_ref().filter(|name| seen.len() < MAX_NAMES && !seen.contains(*name)) {
                seen.insert(name.clone());
            }
        }
    }

    /// Puts the samples in the order that they were due, which the statistics need, and completes the details.
    pub fn settle(&mut self, manifest: &Manifest) {
        self.samples.sort_unstable_by(|a, b| a.due_s.total_cmp(&b.due_s).then(a.span_ms.total_cmp(&b.span_ms)));
        let load = &manifest.settings.load;
        // Warm-up requests have no records, and may be in flight until about when the first measured one ends.
        let all_seen_from_s = match (self.samples.first(), load.warmup) {
            _ if !manifest.sees_all_load() => f64::INFINITY,
            (Some(first), warmup) if warmup != Warmup::Requests(0) && load.pace.slots() != Some(1) => first.end_s(),
            _ => f64::NEG_INFINITY,
        };
        self.details.settle(&self.samples, all_seen_from_s);
    }

    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    /// When each turn of an arm began, earliest first. Any other run has none.
    pub fn turn_starts_s(&self) -> Vec<f64> {
        crate::stats::sorted(self.turn_starts_s.values().copied().collect())
    }

    /// The commonest first.
    pub fn errors(&self) -> Vec<ErrorGroup> {
        self.errors.values().cloned().sorted_by_key(|group| std::cmp::Reverse(group.count)).collect()
    }

    /// A ranking is asked for with its query in each document's length, and some servers count it only once.
    fn asked_input_tokens(&self, record: &Record) -> Option<u32> {
        let query = self.query_tokens.get(usize::from(record.target)).copied().unwrap_or(0);
        let repeats = query.saturating_mul(record.inputs.unwrap_or(0).saturating_sub(1));
        let asked = record.asked_input_tokens?;
        Some(record.input_tokens.map_or(asked, |seen| seen.clamp(asked.saturating_sub(repeats), asked)))
    }

    fn add_output_length(&mut self, record: &Record, ok: bool) {
        let off_before = self.output.off();
        self.output.add(ok, record.asked_output_tokens, record.output_tokens, record.output_token_source, false);
        if let Some(cause) = LengthCause::of(record, self.asked_choices).filter(|_| self.output.off() > off_before) {
            *self.length_causes.entry(cause).or_default() += 1;
        }
    }

    fn add_error(&mut self, record: &Record) {
        let outcome = record.outcome;
        let http_status = record.http_status;
        let message = record.error.as_deref().unwrap_or_default();
        let wording = message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect();
        let mut key = (outcome, http_status, wording);
        let is_one_too_many = self.errors.len() >= MAX_ERROR_KINDS && !self.errors.contains_key(&key);
        if is_one_too_many {
            key = (outcome, None, " ".to_owned());
        }
        let message = if is_one_too_many { "various other messages" } else { message }.to_owned();
        self.errors.entry(key).or_insert(ErrorGroup { count: 0, outcome, http_status, message }).count += 1;
    }

    fn add_finish_reason(&mut self, record: &Record) {
        let Some(reason) = &record.finish_reason else { return };
        if matches!(FinishKind::of(reason), FinishKind::Unknown | FinishKind::Abort) {
            let has_room = self.unknown_finishes.len() < MAX_NAMES || self.unknown_finishes.contains_key(reason);
            *self.unknown_finishes.entry(if has_room { reason } else { "others" }.to_owned()).or_default() += 1;
        }
    }

    fn add_inspected(&mut self, record: &Record, sample: Sample) {
        let hit_cache = record.cached_tokens.unwrap_or(record.intended_cached_tokens) > self.always_cached(record);
        let (Some(all), Some(sent_s), None) = (&mut self.inspected, record.sent_s, record.inputs) else { return };
        all.push(Inspected {
            flight_s: [sent_s, record.end_s],
            input_tokens: record.input_tokens.or(record.asked_input_tokens).unwrap_or(0),
            target: record.target,
            class: record.class,
            defect: record.defect,
            is_whole: sample.is_ok(),
            is_checkable: record.checkable,
            is_later_turn: sample.turn > 0,
            hit_cache,
        });
    }

    /// The tokens that even a new prompt may find cached.
    fn always_cached(&self, record: &Record) -> u32 {
        let template = self.template_tokens.get(usize::from(record.target)).copied().flatten();
        template.unwrap_or(USUAL_TEMPLATE_TOKENS).saturating_add(CHANCE_CACHED_TOKENS)
    }

    fn add_cache_use(&mut self, record: &Record) {
        self.cache.intended_tokens += u64::from(record.intended_cached_tokens);
        let (Some(cached), Some(prompt)) = (record.cached_tokens, record.input_tokens) else { return };
        self.cache.above_prompt += u64::from(cached > prompt);
        let cached = cached.min(prompt);
        self.cache.whole_prompt_tokens += if cached == prompt { prompt.into() } else { 0 };
        let expected = self.always_cached(record).saturating_add(record.intended_cached_tokens);
        self.cache.prompt_tokens += u64::from(prompt);
        self.cache.cached_tokens += u64::from(cached);
        self.cache.unexpected_tokens += u64::from(cached.saturating_sub(expected));
    }
}

/// Speculative decoding sends a few tokens together, so only bursts of ten or more chunks count.
fn came_in_bursts(record: &Record) -> bool {
    let streamed_tokens = record.output_tokens.unwrap_or(0).saturating_sub(record.hidden_reasoning_tokens.unwrap_or(0));
    // The choices of one step are sent together.
    let choices = usize::from(record.choices.unwrap_or(1));
    let pauses = record.gaps_ms.iter().filter(|&&gap| gap >= BURST_GAP_MS).count();
    let at_once = record.ttft_ms.is_some() && record.tpot_ms.is_none() && pauses * 2 <= record.gaps_ms.len();
    (at_once && streamed_tokens as usize >= 8 * choices) || record.gaps_ms.len() + 1 >= 10 * choices * (pauses + 1)
}
