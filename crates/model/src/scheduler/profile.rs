//! All that describes a batching server: how it fills each step, and what a step costs.

use serde::{Deserialize, Serialize};

use super::cache::USUAL_CACHE_TOKENS;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Profile {
    pub scheduler: Scheduler,
    pub costs: Costs,
}

/// A limit is `None` where there is none, or none was found.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Scheduler {
    pub max_batch: Option<u32>,
    /// The tokens that one step may compute, those of the decoding streams included.
    pub step_tokens: Option<u32>,
    /// Whether a prompt is cut to fit a step. If not, a step takes whole prompts until it is full.
    pub chunks_prefill: bool,
    /// A chunk of fewer tokens than this is computed by a slower kernel.
    pub small_chunk_tokens: u32,
    pub mixing: Mixing,
    /// Whether a step is filled while the one before it runs, so that a new request waits one step more.
    pub plans_ahead: bool,
    pub kv_tokens: Option<u64>,
    pub admission: Admission,
    pub caches_prefixes: bool,
    /// The start of the chat template, which every prompt finds in the cache.
    pub template_tokens: u32,
    /// The mean tokens that a stream gets from a decode step.
    pub tokens_per_step: f64,
}

/// What the decoding streams do during a prefill.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Mixing {
    /// They wait until no prompt is left.
    Paused,
    /// They get a token from each step.
    Mixed,
    /// The same, and a first token also costs a decode.
    PrefillThenDecode,
}

/// When a request may enter a KV cache that is nearly full.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Admission {
    /// Once its prompt and whole reply fit, so that nothing is preempted.
    WholeReply,
    /// Once its prompt fits. When replies outgrow the cache, the newest is preempted.
    Prompt,
    /// At once, by preempting the newest others.
    Preempting,
}

/// In seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Costs {
    /// Spent outside the engine, on the network and in tokenising, so it holds up no other request.
    pub intake: f64,
    pub intake_per_token: f64,
    /// For a step with any prefill.
    pub prefill_step: f64,
    pub prefill_per_prompt: f64,
    pub prefill_per_token: f64,
    /// On top of that, for each token of a small chunk.
    pub prefill_per_small_token: f64,
    /// For the square of a step's prompt tokens.
    pub prefill_per_token_squared: f64,
    /// For each token, times the tokens before it in its prompt.
    pub prefill_per_pair: f64,
    /// The share of the shorter of prefill and decode that is saved when one step does both.
    pub overlap: f64,
    /// A decode takes the sum of these two.
    pub decode_by_streams: Curve,
    pub decode_by_context: Curve,
    /// The share of its cost that context saves when another decoding stream has it too.
    pub shared_context_saving: f64,
}

/// Straight lines through points, from left to right. The last line goes on without end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Curve(pub Vec<[f64; 2]>);

/// What one step computes.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub prompts_begun: u32,
    pub prompt_tokens: u64,
    pub small_tokens: u64,
    pub token_pairs: f64,
    pub streams: u32,
    pub context: u64,
    /// The part of `context` that repeats another stream's.
    pub repeated_context: u64,
}

impl Profile {
    /// Prefixes are kept in the KV cache, so where that has a known size it is theirs too.
    pub fn cache_tokens(&self) -> u64 {
        if self.scheduler.caches_prefixes { self.scheduler.kv_tokens.unwrap_or(USUAL_CACHE_TOKENS) } else { 0 }
    }
}

impl Curve {
    pub fn at(&self, x: f64) -> f64 {
        let points = &self.0;
        if points.len() < 2 {
            return points.first().map_or(0.0, |[_, y]| *y);
        }
        let right = points.partition_point(|[from, _]| *from < x).clamp(1, points.len() - 1);
        let ([x0, y0], [x1, y1]) = (points[right - 1], points[right]);
        y0 + (y1 - y0) * (x - x0) / (x1 - x0)
    }

    pub fn times(&self, factor: f64) -> Self {
        Self(self.0.iter().map(|[x, y]| [*x, y * factor]).collect())
    }
}

impl Costs {
    pub fn decode(&self, streams: f64, context: f64) -> f64 {
        self.decode_by_streams.at(streams) + self.decode_by_context.at(context)
    }

    pub fn step(&self, work: &Work) -> f64 {
        let context = work.context as f64 - self.shared_context_saving * work.repeated_context as f64;
        let decode = if work.streams > 0 { self.decode(work.streams.into(), context) } else { 0.0 };
        if work.prompt_tokens == 0 {
            return decode;
        }
        let tokens = work.prompt_tokens as f64;
        let prefill = self.prefill_step
            + self.prefill_per_prompt * f64::from(work.prompts_begun)
            + (self.prefill_per_token + self.prefill_per_token_squared * tokens) * tokens
            + self.prefill_per_small_token * work.small_tokens as f64
            + self.prefill_per_pair * work.token_pairs;
        prefill + decode - self.overlap * prefill.min(decode)
    }

    /// Those of a server that takes `factor` times as long over everything.
    pub fn times(&self, factor: f64) -> Self {
        Self {
            intake: self.intake * factor,
            intake_per_token: self.intake_per_token * factor,
            prefill_step: self.prefill_step * factor,
            prefill_per_prompt: self.prefill_per_prompt * factor,
            prefill_per_token: self.prefill_per_token * factor,
            prefill_per_small_token: self.prefill_per_small_token * factor,
            prefill_per_token_squared: self.prefill_per_token_squared * factor,
            prefill_per_pair: self.prefill_per_pair * factor,
            decode_by_streams: self.decode_by_streams.times(factor),
            decode_by_context: self.decode_by_context.times(factor),
            ..*self
        }
    }
}
