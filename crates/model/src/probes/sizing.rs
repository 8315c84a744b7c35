//! Sizes each designed probe for the limits that have been found so far. `None` is a probe that would show nothing.

use tokenlag_core::plan::{Block, Planned};

use super::running_estimate::RunningEstimate;
use super::shapes::{self, FEW_TOKENS, SHORT_TOKENS, STAGGER_S};

/// Prompts go to this length, or to four times the workload's if that is more.
const LONG_PROMPT_TOKENS: u32 = 16_384;
/// The share of the budget that one prompt may take. One far beyond the workload's may take a quarter of that.
const PROMPT_SHARE: f64 = 0.035;
/// The share of the budget that the shortest reply of a burst may take, and the fewest tokens that it has.
const REPLY_SHARE: f64 = 0.015;
const MIN_TOKENS: f64 = 3.0;
/// The streams that a prompt is dropped into.
const WITNESSES: u32 = 8;
const MAX_SHARING: u32 = 24;
/// The prompt tokens that a step is expected to take, when a burst's replies must outlast its prefill.
const USUAL_STEP_TOKENS: f64 = 1500.0;

#[derive(Clone, Copy)]
pub struct Size {
    /// Of the probe's full size.
    pub share: f64,
    /// From zero to one. It picks the full size, where that varies.
    pub roll: f64,
}

impl Size {
    fn of(self, count: u32) -> u32 {
        (f64::from(count) * self.share).round() as u32
    }

    /// Evenly on a logarithmic scale.
    fn between(self, low: u32, high: u32) -> u32 {
        (f64::from(low) * (f64::from(high) / f64::from(low)).powf(self.roll)) as u32
    }
}

pub struct Sizing {
    pub estimate: RunningEstimate,
    pub most_at_once: u32,
    /// The longest prompt that has been answered.
    pub longest: u32,
    pub batch_limit: Option<u32>,
    pub has_filled_kv: bool,
    pub has_dropped_longest: bool,
    /// The latest that the server was given.
    pub opening: Block,
    budget_s: f64,
    prompt_s: f64,
    workload_prompt: u32,
    short: u32,
    context_tokens: u32,
}

impl Sizing {
    pub fn new(budget_s: f64, workload_prompt: u32, most_at_once: u32, context_tokens: u32) -> Self {
        Self {
            estimate: RunningEstimate::default(),
            most_at_once,
            longest: 0,
            batch_limit: None,
            has_filled_kv: false,
            has_dropped_longest: false,
            opening: Block { id: u64::MAX, tokens: 0 },
            budget_s,
            prompt_s: budget_s * PROMPT_SHARE,
            workload_prompt,
            short: SHORT_TOKENS.min(context_tokens / 2).max(1),
            context_tokens,
        }
    }

    fn streams(&self) -> u32 {
        self.batch_limit.unwrap_or(self.estimate.most_streams).clamp(1, self.most_at_once)
    }

    fn past_limit(&self) -> u32 {
        (self.streams() + self.streams().div_ceil(4) + 1).min(self.most_at_once)
    }

    /// Whether streams have held twice what a full batch of the workload's would.
    pub fn has_enough_context(&self) -> bool {
        self.estimate.most_context >= 2 * u64::from(self.streams()) * u64::from(self.workload_prompt)
    }

    pub fn within_context(&self, mut requests: Vec<Planned>) -> Vec<Planned> {
        for planned in &mut requests {
            // A prompt may come out a few tokens longer than was asked.
            let room = self.context_tokens.saturating_sub(planned.input_tokens + 8).max(1);
            planned.output_tokens = planned.output_tokens.min(room);
        }
        requests
    }

    pub fn longer_prompt(&self, size: Size) -> Option<Vec<Planned>> {
        let wanted = LONG_PROMPT_TOKENS.max(self.workload_prompt.saturating_mul(4)).min(self.context_tokens / 8 * 7);
        let tokens = size.of((self.longest * 2).min(wanted).max(self.short));
        let allowed_s = if self.longest / 3 < self.workload_prompt { self.prompt_s } else { self.prompt_s / 4.0 };
        let is_quick = self.estimate.prefill_s(tokens) <= allowed_s || self.longest < 4 * self.short;
        (tokens > self.longest + self.longest / 4 && is_quick).then(|| shapes::lone(tokens))
    }

    pub fn lone(&self, size: Size) -> Vec<Planned> {
        shapes::lone(size.of(size.between(self.short, self.longest)).max(1))
    }

    pub fn more_streams(&self, size: Size) -> Option<Vec<Planned>> {
        let count = size.of((self.estimate.most_streams * 3).max(6).min(self.most_at_once));
        (count > self.estimate.most_streams + 1).then(|| self.burst(count, self.short, 1.0))
    }

    pub fn full_batch(&self, size: Size) -> Option<Vec<Planned>> {
        let count = Some(size.of(self.past_limit())).filter(|&count| count > 1)?;
        Some(self.burst(count, size.between(self.short, 4 * self.short).min(self.longest), 1.0))
    }

    /// At most twice what streams have held, since some servers thrash for minutes far past their KV limit.
    pub fn more_context(&self, size: Size) -> Option<Vec<Planned>> {
        let (held, longest) = (self.estimate.most_context as f64, f64::from(self.longest));
        let wanted = (2.0 * held * size.share).min(f64::from(self.streams()) * longest);
        let count = ((2.0 * wanted / longest).ceil() as u32).max(5).min(self.streams());
        let tokens = ((wanted / f64::from(count)) as u32).clamp(1, self.longest);
        (wanted > 1.25 * held).then(|| self.burst(count, tokens, 1.0))
    }

    pub fn fill(&self, size: Size) -> Vec<Planned> {
        let wanted = 1.3 * self.estimate.most_context as f64 * size.share;
        let tokens =
            size.between((self.longest / 10).max(self.short), self.longest).min((wanted / 2.0) as u32).max(self.short);
        self.burst(((wanted / f64::from(tokens)).ceil() as u32).min(self.past_limit()), tokens, 2.5)
    }

    pub fn outgrow(&self, size: Size) -> Option<Vec<Planned>> {
        let count = Some(self.streams().min(32)).filter(|_| self.has_filled_kv)?;
        let tokens =
            ((self.estimate.most_context * 9 / 10 / u64::from(count)) as u32).max(self.short).min(self.longest);
        let reply = Some(size.of(tokens / 4)).filter(|&reply| reply >= FEW_TOKENS)?;
        Some(shapes::burst(count, self.stagger_s(tokens), tokens, [reply, reply + reply / 4]))
    }

    pub fn drop_in(&self, size: Size) -> Option<Vec<Planned>> {
        let witnesses = Some((self.streams() - 1).min(WITNESSES)).filter(|&count| count > 0)?;
        let full = if self.has_dropped_longest { size.between(self.longest / 8, self.longest) } else { self.longest };
        let tokens = Some(size.of(full)).filter(|&tokens| tokens >= self.short)?;
        let step_s = self.estimate.token_s(witnesses);
        let entering_s = f64::from(witnesses) * (self.estimate.prefill_s(self.short) + STAGGER_S);
        let at_s = entering_s + (f64::from(FEW_TOKENS) + size.roll) * step_s;
        // Where that is cheap, the streams outlast the prefill even if it does not slow them at all.
        let during_s = (1.3 * self.estimate.prefill_s(tokens)).min(self.prompt_s / 4.0);
        let reply = 2 * FEW_TOKENS + ((during_s / step_s) as u32).min(size.of(400));
        Some(shapes::drop_in(witnesses, reply, at_s, tokens))
    }

    pub fn opening(&self, size: Size) -> Option<Vec<Planned>> {
        let tokens = size.of(size.between(self.longest / 6, self.longest / 2));
        let opening = Block { id: self.opening.id - 1, tokens };
        (tokens >= self.short).then(|| shapes::sharing(shapes::lone(tokens + self.short), opening, false))
    }

    pub fn shared_opening(&self, size: Size) -> Option<Vec<Planned>> {
        let count = Some(size.of(self.streams().min(MAX_SHARING))).filter(|&count| count > 0)?;
        let (tokens, replies) = (self.opening.tokens + self.short, [FEW_TOKENS, 3 * FEW_TOKENS]);
        Some(shapes::sharing(shapes::burst(count, self.stagger_s(tokens) / 3.0, tokens, replies), self.opening, true))
    }

    /// Faster than they can be prefilled, but not all at once: tokenising many long prompts would reorder them.
    fn stagger_s(&self, prompt_tokens: u32) -> f64 {
        let is_long = prompt_tokens > 4 * SHORT_TOKENS;
        STAGGER_S.max(if is_long { self.estimate.prefill_s(prompt_tokens) / 2.0 } else { 0.0 })
    }

    /// Its replies are `length` times as long as it takes for the first to be streaming when the last has entered.
    fn burst(&self, count: u32, prompt_tokens: u32, length: f64) -> Vec<Planned> {
        let arriving = f64::from(count) * STAGGER_S / self.estimate.token_s(count / 2);
        let prefilling = f64::from(count) * f64::from(prompt_tokens) / USUAL_STEP_TOKENS;
        let few = (REPLY_SHARE * self.budget_s / self.estimate.token_s(1)).clamp(MIN_TOKENS, FEW_TOKENS.into());
        let shortest = ((few + arriving.max(prefilling)) * length) as u32;
        shapes::burst(count, self.stagger_s(prompt_tokens), prompt_tokens, [shortest, 2 * shortest + few as u32])
    }
}
