//! One scheduler's queue, batch and KV cache.
//!
//! A step prefills as many waiting prompts as its limits allow, and gives each decoding stream its next token.

use std::collections::VecDeque;

use tokenlag_core::time::Nanos;

use super::decoding::{Decoding, Stream, TokenPace};
use super::{Admission, Gauges, Job, Mixing, Reporting, Scheduler, SharedPrefix, Token, Work};

pub struct Rank {
    scheduler: Scheduler,
    /// Any that were preempted come first, the latest first.
    waiting: VecDeque<Stream>,
    /// Those that the current step prefills. Prompts go in order, so only the last can be left part of the way through.
    prefilling: Vec<Stream>,
    decoding: Decoding,
    /// Whether the current step decodes.
    is_decoding: bool,
    /// The prompts and whole replies of all in the batch.
    reserved_tokens: u64,
    /// The shared prefixes in the batch, and how many streams have each.
    prefixes: Vec<(SharedPrefix, u32)>,
}

fn whole_tokens(job: &Job) -> u64 {
    u64::from(job.prompt_tokens) + u64::from(job.output_tokens)
}

impl Rank {
    pub fn new(scheduler: Scheduler, reporting: Reporting) -> Self {
        let (waiting, prefilling, prefixes) = Default::default();
        let (tokens_per_step, stream_interval) = (scheduler.tokens_per_step, scheduler.stream_interval);
        Self {
            scheduler,
            waiting,
            prefilling,
            decoding: Decoding::new(TokenPace { tokens_per_step, stream_interval, reporting }),
            is_decoding: false,
            reserved_tokens: 0,
            prefixes,
        }
    }

    pub fn running(&self) -> usize {
        self.decoding.len() + self.prefilling.len()
    }

    fn is_full(&self) -> bool {
        self.scheduler.max_num_seqs.is_some_and(|limit| self.running() >= limit as usize)
    }

    fn context(&self) -> u64 {
        self.decoding.context() + self.prefilling.iter().map(Stream::context).sum::<u64>()
    }

    /// The tokens that streams in the batch have in common, past the one copy that is stored.
    fn repeated_tokens(&self) -> u64 {
        self.prefixes.iter().map(|(prefix, streams)| u64::from(prefix.tokens) * u64::from(streams - 1)).sum()
    }

    /// Below zero when the KV cache is overfull.
    fn kv_room(&self) -> i64 {
        let scheduler = &self.scheduler;
        let Some(limit) = scheduler.kv_tokens else { return i64::MAX };
        let claimed = if scheduler.admission == Admission::WholeReply { self.reserved_tokens } else { self.context() };
        // Each stream's last block is half empty on average.
        let unused = self.running() as u64 * u64::from(scheduler.block_size / 2);
        limit.min(1 << 62) as i64 - (claimed + unused).saturating_sub(self.repeated_tokens()) as i64
    }

    fn enter(&mut self, stream: Stream) {
        let prefix = stream.job.prefix;
        match self.prefixes.iter_mut().find(|(held, _)| *held == prefix) {
            Some((_, streams)) => *streams += 1,
            None if prefix.tokens > 0 => self.prefixes.push((prefix, 1)),
            None => {}
        }
        self.reserved_tokens += whole_tokens(&stream.job);
        self.prefilling.push(stream);
    }

    /// Frees what a stream that has left the batch held.
    fn release(&mut self, job: &Job) {
        self.reserved_tokens -= whole_tokens(job);
        self.prefixes.retain_mut(|(prefix, streams)| {
            *streams -= u32::from(*prefix == job.prefix);
            *streams > 0
        });
    }

    /// Sends the newest streams back to wait, until `tokens` more fit. The `kept` oldest stay even if they do not.
    fn preempt_for(&mut self, tokens: i64, kept: usize) -> bool {
        let before = self.running();
        while self.running() > kept
            && self.kv_room() < tokens
            && let Some(mut stream) = self.prefilling.pop().or_else(|| self.decoding.pop_newest())
        {
            self.release(&stream.job);
            let is_kept = self.scheduler.caches_prefixes;
            stream.unfilled = if is_kept { stream.unfilled.max(1) } else { stream.context() as u32 };
            self.waiting.push_front(stream);
        }
        self.running() < before
    }

    /// With a prefix cache, a preempted stream keeps whatever the batch has not yet written over.
    fn overwrite_preempted(&mut self) {
        if self.waiting.front().is_none_or(|stream| stream.started.is_none()) {
            return;
        }
        let mut room = self.kv_room().max(0) as u64;
        for stream in self.waiting.iter_mut().take_while(|stream| stream.started.is_some()) {
            let own = stream.context() - u64::from(stream.job.prefix.tokens);
            let kept = own.saturating_sub(stream.unfilled.into()).min(room);
            room -= kept;
            stream.unfilled = (own - kept) as u32;
        }
    }

    /// Moves the first waiting request into the batch, if it may enter. Returns whether it fitted without preempting.
    fn admit(&mut self, now: Nanos, ready_by: Nanos, step_room: i64) -> Option<bool> {
        let scheduler = &self.scheduler;

        let next = self.waiting.front().filter(|next| next.ready <= ready_by && !self.is_full())?;
        let is_first = self.prefilling.is_empty();
        if scheduler.fits_whole_prompts && !is_first && i64::from(next.unfilled) > step_room {
            return None;
        }
        let is_held = self.prefixes.iter().any(|(held, _)| *held == next.job.prefix);
        let claim = if scheduler.admission == Admission::WholeReply { whole_tokens(&next.job) } else { next.context() };
        let needed = claim as i64 - i64::from(is_held) * i64::from(next.job.prefix.tokens);
        let fits = self.running() == 0 || needed <= self.kv_room();
        // Two prompts that preempted each other before their tokens would go on for ever.
        let may_preempt = scheduler.admission == Admission::Preempting && is_first;
        let mut stream = self.waiting.pop_front_if(|_| fits || may_preempt)?;
        if !fits {
            self.preempt_for(needed, 0);
        }
        stream.started.get_or_insert(now);
        self.enter(stream);
        Some(fits)
    }

    /// Gives the newest stream its part of the step's prefill, if it is still in prefill.
    fn prefill(&mut self, room: &mut i64, work: &mut Work) {
        let (Some(stream), scheduler) = (self.prefilling.last_mut(), &self.scheduler) else { return };
        let tokens =
            if scheduler.chunks_prefill { i64::from(stream.unfilled).min(*room) as u32 } else { stream.unfilled };
        let before = stream.context() - u64::from(stream.unfilled);
        work.prompt_tokens += u64::from(tokens);
        if tokens < scheduler.small_chunk_tokens {
            work.small_tokens += u64::from(tokens);
        }
        work.token_pairs += f64::from(tokens) * (before as f64 + f64::from(tokens) / 2.0);
        *room -= i64::from(tokens);
        stream.unfilled -= tokens;
    }

    /// Takes in the requests that were ready by `ready_by`, as far as they fit.
    pub fn fill_step(&mut self, now: Nanos, ready_by: Nanos) -> Work {
        let (mixing, max_num_batched_tokens) = (self.scheduler.mixing, self.scheduler.max_num_batched_tokens);
        let mut may_admit = !self.preempt_for(0, 1);
        self.overwrite_preempted();
        let taken = if mixing == Mixing::Paused { 0 } else { self.decoding.len() as i64 };
        let mut room = (max_num_batched_tokens.map_or(i64::MAX, i64::from) - taken).max(1);
        let mut work = Work::default();
        self.prefill(&mut room, &mut work);
        while may_admit && room > 0 {
            let Some(has_fitted) = self.admit(now, ready_by, room) else { break };
            may_admit = has_fitted;
            work.prompts_begun += 1;
            self.prefill(&mut room, &mut work);
        }
        self.is_decoding = mixing != Mixing::Paused || work.prompt_tokens == 0;
        if self.is_decoding {
            (work.streams, work.context) = (self.decoding.len() as u32, self.decoding.context());
        }
        for stream in self.prefilling.iter().filter(|own| own.unfilled == 0 && mixing == Mixing::PrefillThenDecode) {
            work.streams += 1;
            work.context += stream.context();
        }
        work.repeated_context = self.repeated_tokens().min(work.context);
        work
    }

    /// The context, and its repeated part, of each step after the current one that only decodes the same streams,
    /// if no request comes or is cancelled. No token is emitted before the last of them ends.
    pub fn plain_steps(&self) -> impl Iterator<Item = (u64, u64)> {
        let is_queue_still = self.waiting.front().is_none_or(|next| next.started.is_none() && self.is_full());
        let is_plain = self.is_decoding && self.prefilling.is_empty() && is_queue_still;
        let most_context = self.decoding.context().saturating_add_signed(self.kv_room());
        let repeated = self.repeated_tokens();
        let contexts = self.decoding.silent_rounds().take_while(move |&context| is_plain && context <= most_context);
        contexts.map(move |context| (context, repeated.min(context)))
    }

    /// Ends such steps, which emit nothing, at these times.
    pub fn pass_steps(&mut self, ends: &[Nanos]) {
        self.decoding.pass(ends);
    }

    /// Emits the tokens of the step that was filled last.
    pub fn end_step(&mut self, at: Nanos, emit: &mut dyn FnMut(Token)) {
        if self.is_decoding {
            self.decoding.advance(at, emit);
            while let Some(stream) = self.decoding.pop_finished(at, emit) {
                self.release(&stream.job);
            }
        }
        if !self.prefilling.is_empty() {
            let mut prefilling = std::mem::take(&mut self.prefilling);
            for stream in prefilling.extract_if(.., |stream| stream.unfilled == 0) {
                if let Some(finished) = self.decoding.join(stream, at, emit) {
                    self.release(&finished.job);
                }
            }
            self.prefilling = prefilling;
        }
    }

    /// The front end hands `job` over at `ready`.
    pub fn enqueue(&mut self, job: Job, ready: Nanos) {
        let cached_tokens = job.cached_tokens.max(self.scheduler.template_tokens);
        let unfilled = job.prompt_tokens.saturating_sub(cached_tokens).max(1);
        self.waiting.push_back(Stream::new(Job { prompt_tokens: job.prompt_tokens.max(1), ..job }, ready, unfilled));
    }

    pub fn next_ready(&self) -> Option<Nanos> {
        self.waiting.front().map(|stream| stream.ready)
    }

    pub fn in_flight(&self) -> usize {
        self.running() + self.waiting.len()
    }

    pub fn cancel(&mut self, job: u64) {
        let prefilling = self.prefilling.extract_if(.., |stream| stream.job.id == job).next();
        if let Some(stream) = prefilling.or_else(|| self.decoding.cancel(job)) {
            self.release(&stream.job);
        }
        self.waiting.retain(|stream| stream.job.id != job);
    }

    pub fn gauges(&self) -> Gauges {
        let held = self.context().saturating_sub(self.repeated_tokens());
        let kv_cache_use = self.scheduler.kv_tokens.map_or(0.0, |limit| (held as f64 / limit as f64).min(1.0));
        Gauges { running: self.running(), waiting: self.waiting.len(), kv_cache_use }
    }
}
