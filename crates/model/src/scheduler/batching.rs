//! Continuous batching on one engine, which takes one step at a time.
//!
//! A step prefills as many waiting prompts as its limits allow, and gives each decoding stream its next token.

use std::collections::VecDeque;

use tokenlag_core::time::Nanos;

use super::profile::Work;
use super::{Admission, Gauges, Job, Mixing, Model, Profile, SharedPrefix, Token};

const LONGEST_STEP_S: f64 = 1e6;

struct Stream {
    job: Job,
    /// When the engine gets it.
    ready: Nanos,
    started: Option<Nanos>,
    produced: u32,
    /// The tokens that must be prefilled before its next output.
    unfilled: u32,
    /// Whether the current step computes its next output.
    is_due: bool,
    /// The part of a token that earlier steps have earned.
    credit: f64,
}

impl Stream {
    fn context(&self) -> u64 {
        u64::from(self.job.prompt_tokens) + u64::from(self.produced)
    }

    /// The room that it takes in the KV cache.
    fn claim(&self, admission: Admission) -> u64 {
        match admission {
            Admission::WholeReply => u64::from(self.job.prompt_tokens) + u64::from(self.job.output_tokens),
            Admission::Prompt | Admission::Preempting => self.context(),
        }
    }
}

pub struct Batching {
    profile: Profile,
    /// Any that were preempted come first, the latest first.
    waiting: VecDeque<Stream>,
    /// The oldest first.
    batch: Vec<Stream>,
    /// The openings in the batch, and how many streams have each.
    openings: Vec<(SharedPrefix, u32)>,
    step_ends: Option<Nanos>,
    last_step_end: Nanos,
    last_step_start: Nanos,
}

impl Batching {
    pub fn new(profile: Profile) -> Self {
        let (waiting, batch, openings) = Default::default();
        Self {
            profile,
            waiting,
            batch,
            openings,
            step_ends: None,
            last_step_end: Nanos::MIN,
            last_step_start: Nanos::MIN,
        }
    }

    /// The tokens that streams in the batch have in common, past the one copy that is stored.
    fn repeated_tokens(&self) -> u64 {
        self.openings.iter().map(|(opening, streams)| u64::from(opening.tokens) * u64::from(streams - 1)).sum()
    }

    /// Below zero when the KV cache is overfull.
    fn kv_room(&self) -> i64 {
        let Some(limit) = self.profile.scheduler.kv_tokens else { return i64::MAX };
        let claimed: u64 = self.batch.iter().map(|stream| stream.claim(self.profile.scheduler.admission)).sum();
        limit.min(1 << 62) as i64 - claimed.saturating_sub(self.repeated_tokens()) as i64
    }

    fn enter(&mut self, stream: Stream) {
        let opening = stream.job.opening;
        match self.openings.iter_mut().find(|(held, _)| *held == opening) {
            Some((_, streams)) => *streams += 1,
            None if opening.tokens > 0 => self.openings.push((opening, 1)),
            None => {}
        }
        self.batch.push(stream);
    }

    fn leave(&mut self, place: usize) -> Stream {
        let stream = self.batch.remove(place);
        self.openings.retain_mut(|(opening, streams)| {
            *streams -= u32::from(*opening == stream.job.opening);
            *streams > 0
        });
        stream
    }

    /// Sends the newest streams back to wait, until `tokens` more fit. The `kept` oldest stay even if they do not.
    fn preempt_for(&mut self, tokens: i64, kept: usize) -> bool {
        let before = self.batch.len();
        while self.batch.len() > kept && self.kv_room() < tokens {
            let mut stream = self.leave(self.batch.len() - 1);
            let is_kept = self.profile.scheduler.caches_prefixes;
            stream.unfilled = if is_kept { stream.unfilled.max(1) } else { stream.context() as u32 };
            self.waiting.push_front(stream);
        }
        self.batch.len() < before
    }

    /// With a prefix cache, a preempted stream keeps whatever the batch has not yet written over.
    fn overwrite_preempted(&mut self) {
        if self.waiting.front().is_none_or(|stream| stream.started.is_none()) {
            return;
        }
        let mut room = self.kv_room().max(0) as u64;
        for stream in self.waiting.iter_mut().take_while(|stream| stream.started.is_some()) {
            let own = stream.context() - u64::from(stream.job.opening.tokens);
            let kept = own.saturating_sub(stream.unfilled.into()).min(room);
            room -= kept;
            stream.unfilled = (own - kept) as u32;
        }
    }

    /// Moves the first waiting request into the batch, if it may enter. Returns whether it fitted without preempting.
    fn admit(&mut self, now: Nanos, ready_by: Nanos, may_preempt: bool) -> Option<bool> {
        let scheduler = self.profile.scheduler;
        let is_full = scheduler.max_batch.is_some_and(|limit| self.batch.len() >= limit as usize);
        let next = self.waiting.front().filter(|next| next.ready <= ready_by && !is_full)?;
        let is_held = self.openings.iter().any(|(held, _)| *held == next.job.opening);
        let needed = next.claim(scheduler.admission) as i64 - i64::from(is_held) * i64::from(next.job.opening.tokens);
        let fits = self.batch.is_empty() || needed <= self.kv_room();
        let mut stream = self.waiting.pop_front_if(|_| fits || may_preempt)?;
        if !fits {
            self.preempt_for(needed, 0);
        }
        stream.started.get_or_insert(now);
        self.enter(stream);
        Some(fits)
    }

    /// Gives the stream at `place` its part of the step's prefill.
    fn prefill(&mut self, place: usize, room: &mut i64, work: &mut Work) {
        let stream = &mut self.batch[place];
        let chunks = self.profile.scheduler.chunks_prefill;
        let tokens = if chunks { i64::from(stream.unfilled).min(*room) as u32 } else { stream.unfilled };
        let before = stream.context() - u64::from(stream.unfilled);
        work.prompt_tokens += u64::from(tokens);
        if tokens < self.profile.scheduler.small_chunk_tokens {
            work.small_tokens += u64::from(tokens);
        }
        work.token_pairs += f64::from(tokens) * (before as f64 + f64::from(tokens) / 2.0);
        *room -= i64::from(tokens);
        stream.unfilled -= tokens;
        stream.is_due = stream.unfilled == 0;
    }

    fn fill_step(&mut self, now: Nanos, ready_by: Nanos) -> Work {
        let scheduler = self.profile.scheduler;
        let mut may_admit = !self.preempt_for(0, 1);
        self.overwrite_preempted();
        // Prompts are prefilled in order, so only the newest stream can be part of the way through.
        let is_midway = self.batch.last().is_some_and(|stream| stream.unfilled > 0);
        let mut decoding = self.batch.len() - usize::from(is_midway);
        let taken = if scheduler.mixing == Mixing::Paused { 0 } else { decoding as i64 };
        let mut room = (scheduler.step_tokens.map_or(i64::MAX, i64::from) - taken).max(1);
        let mut work = Work::default();
        if is_midway {
            self.prefill(decoding, &mut room, &mut work);
        }
        while may_admit && room > 0 {
            // Two prompts that preempted each other before their tokens would go on for ever.
            let may_preempt = scheduler.admission == Admission::Preempting && work.prompt_tokens == 0;
            let Some(has_fitted) = self.admit(now, ready_by, may_preempt) else { break };
            may_admit = has_fitted;
            decoding = decoding.min(self.batch.len() - 1);
            work.prompts_begun += 1;
            self.prefill(self.batch.len() - 1, &mut room, &mut work);
        }
        let is_paused = scheduler.mixing == Mixing::Paused && work.prompt_tokens > 0;
        for (place, stream) in self.batch.iter_mut().enumerate() {
            if place < decoding {
                stream.is_due = !is_paused;
            }
            if stream.is_due && (place < decoding || scheduler.mixing == Mixing::PrefillThenDecode) {
                work.streams += 1;
                work.context += stream.context();
            }
        }
        work.repeated_context = self.repeated_tokens().min(work.context);
        work
    }

    fn begin_step(&mut self, mut now: Nanos) {
        let mut ready_by = if self.profile.scheduler.plans_ahead { self.last_step_start } else { now };
        if self.batch.is_empty() {
            let Some(next) = self.waiting.front() else { return self.step_ends = None };
            now = now.max(next.ready);
            ready_by = now;
        }
        let work = self.fill_step(now, ready_by);
        self.last_step_start = now;
        self.step_ends = Some(now.saturating_add(nanos(self.profile.costs.step(&work))));
    }
}

fn nanos(seconds: f64) -> Nanos {
    (seconds.clamp(0.0, LONGEST_STEP_S) * 1e9 + 0.5) as Nanos
}

impl Model for Batching {
    fn submit(&mut self, job: Job, at: Nanos) {
        let costs = &self.profile.costs;
        let ready = at + nanos(costs.intake + costs.intake_per_token * f64::from(job.prompt_tokens));
        let cached_tokens = job.cached_tokens.max(self.profile.scheduler.template_tokens);
        let unfilled = job.prompt_tokens.saturating_sub(cached_tokens).max(1);
        let job = Job { prompt_tokens: job.prompt_tokens.max(1), ..job };
        let stream = Stream { job, ready, started: None, produced: 0, unfilled, is_due: false, credit: 0.0 };
        self.waiting.push_back(stream);
        if self.step_ends.is_none() {
            self.begin_step(self.last_step_end);
        }
    }

    fn cancel(&mut self, job: u64) {
        if let Some(place) = self.batch.iter().position(|stream| stream.job.id == job) {
            self.leave(place);
        }
        self.waiting.retain(|stream| stream.job.id != job);
    }

    fn next_event(&self) -> Option<Nanos> {
        self.step_ends
    }

    fn advance(&mut self, emit: &mut dyn FnMut(Token)) {
        let Some(at) = self.step_ends else { return };
        let mut has_ended_one = false;
        for stream in self.batch.iter_mut().filter(|stream| stream.is_due) {
            stream.credit += if stream.produced == 0 { 1.0 } else { self.profile.scheduler.tokens_per_step };
            while stream.credit >= 1.0 && stream.produced < stream.job.output_tokens {
                stream.credit -= 1.0;
                stream.produced += 1;
                emit(Token { job: stream.job.id, number: stream.produced, at, started: stream.started.unwrap_or(at) });
            }
            has_ended_one |= stream.produced >= stream.job.output_tokens;
        }
        if has_ended_one {
            while let Some(place) = self.batch.iter().position(|stream| stream.produced >= stream.job.output_tokens) {
                self.leave(place);
            }
        }
        self.last_step_end = at;
        self.begin_step(at);
    }

    fn gauges(&self) -> Gauges {
        let held = self.batch.iter().map(Stream::context).sum::<u64>().saturating_sub(self.repeated_tokens());
        let kv_cache_use = self.profile.scheduler.kv_tokens.map_or(0.0, |limit| (held as f64 / limit as f64).min(1.0));
        Gauges { running: self.batch.len(), waiting: self.waiting.len(), kv_cache_use }
    }
}
