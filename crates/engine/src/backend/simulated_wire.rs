//! Hands a worker's requests to the simulator's models, and their tokens back as replies.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use slab::Slab;
use tokenlag_client::load::{InFlight, Wire};
use tokenlag_client::transport::{Answer, Call};
use tokenlag_core::api::{ServerTimings, Usage};
use tokenlag_core::plan::Planned;
use tokenlag_core::record::Outcome;
use tokenlag_core::record::reply::{Chunks, Observed};
use tokenlag_core::time::{Nanos, to_ms};
use tokenlag_model::scheduler::{Block, Fleet, Incoming, Job, Token};

use super::SimulatedServer;

struct OpenRequest {
    tag: InFlight,
    job: Job,
    server: usize,
    sent: Nanos,
    /// When it times out, or its server goes down.
    cut_at: Nanos,
    left_queue: Nanos,
    tokens: u32,
    chunks: Option<Chunks>,
}

pub struct SimulatedWire<'a> {
    clock: &'a AtomicI64,
    servers: Vec<&'a SimulatedServer>,
    open: Slab<OpenRequest>,
    cuts: BTreeSet<(Nanos, usize)>,
    answers: VecDeque<(InFlight, Answer)>,
    /// The keys of the requests whose last token has just come.
    completed: Vec<usize>,
    jobs: u64,
    salt: u64,
    /// Whether a prompt may be looked for again. Until one may, storing them would only take time.
    may_recur: bool,
}

impl<'a> SimulatedWire<'a> {
    pub fn new(clock: &'a AtomicI64, servers: Vec<&'a SimulatedServer>, salt: u64, is_only_run: bool) -> Self {
        Self {
            clock,
            servers,
            open: Slab::new(),
            cuts: BTreeSet::new(),
            answers: VecDeque::new(),
            completed: Vec::new(),
            jobs: 0,
            salt,
            may_recur: !is_only_run,
        }
    }

    fn fleet(&self, server: usize) -> MutexGuard<'a, Fleet> {
        self.servers[server].fleet()
    }

    /// The parts of a prompt, with the same key wherever a real one would have the same words.
    fn blocks(&self, planned: &Planned) -> Vec<Block> {
        let (mut key, mut left) = (self.salt, planned.input_tokens);
        let mut blocks = Vec::with_capacity(planned.shared.len() + 1);
        for block in &planned.shared {
            key = hash((key, block.id));
            blocks.push(Block { key, tokens: block.tokens.min(left), reply_tokens: 0 });
            left = left.saturating_sub(block.tokens);
        }
        // A turn that was cut to fit the context has lost its history.
        let shared_tokens = planned.input_tokens - left;
        let fresh_from = if planned.intended_cached_tokens > shared_tokens { 0 } else { planned.turn };
        let key = hash((key, planned.phase as u8, planned.index, fresh_from));
        blocks.push(Block { key, tokens: left, reply_tokens: planned.output_tokens.max(1) });
        blocks
    }

    fn take_token(&mut self, token: Token) {
        // A job's id holds its key, and a serial number that tells it from an earlier job with that key.
        let key = token.job as u32 as usize;
        let Some(open) = self.open.get_mut(key).filter(|open| open.job.id == token.job) else { return };
        (open.left_queue, open.tokens) = (token.started, token.number);
        match &mut open.chunks {
            Some(chunks) => {
                chunks.gaps_ms.push(to_ms(token.at - chunks.last) as f32);
                chunks.max_gap = chunks.max_gap.max(token.max_gap.unwrap_or(token.at - chunks.last));
                chunks.last = token.at;
            }
            none => *none = Some(Chunks { first: token.at, last: token.at, ..Chunks::default() }),
        }
        if token.number == open.job.output_tokens {
            self.completed.push(key);
        }
    }

    fn end(&mut self, key: usize, outcome: Outcome) {
        let open = self.open.remove(key);
        self.fleet(open.server).release(&open.job, (outcome != Outcome::Ok).then(|| self.now()));
        self.cuts.remove(&(open.cut_at, key));
        let tokens = open.tokens;
        let is_cut = outcome == Outcome::Ok && tokens < open.tag.request.planned.output_tokens;
        let outcome = if is_cut { Outcome::Cancelled } else { outcome };
        let mut seen = Observed {
            outcome,
            error: (outcome != Outcome::Ok).then(|| "the reply was cut off".into()),
            usage: Usage {
                input: Some(open.job.prompt_tokens),
                cached: Some(open.job.cached_tokens),
                output: Some(tokens),
                ..Usage::default()
            },
            ..Observed::default()
        };
        if let Some(chunks) = &open.chunks {
            // With running counts, the first and last chunks say all that TPOT needs.
            seen.choices.push(Default::default());
            for (at, count) in [(chunks.first, 1), (chunks.last, tokens)] {
                seen.choices[0].add_chunk(at, Default::default(), Some(count), true);
            }
            seen.server = Some(ServerTimings {
                prefill_ms: Some(to_ms(chunks.first - open.left_queue)),
                ..ServerTimings::default()
            });
        }
        seen.chunks = open.chunks;
        self.answers
            .push_back((open.tag, Answer { sent: Some(open.sent), end: self.now(), seen, ..Answer::default() }));
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl Wire for SimulatedWire<'_> {
    fn now(&self) -> Nanos {
        self.clock.load(Relaxed)
    }

    fn start(&mut self, call: Call, tag: InFlight) {
        let (now, server) = (self.now(), self.servers[call.route]);
        if server.is_down(now) {
            let seen = Observed::failure(Outcome::ConnectError, "the simulated server is down".to_owned());
            return self.answers.push_back((tag, Answer { end: now, seen, ..Answer::default() }));
        }
        let (planned, key) = (&tag.request.planned, self.open.vacant_key());
        self.jobs += 1;
        let job = Job {
            id: self.jobs << 32 | key as u64,
            prompt_tokens: planned.input_tokens,
            // A model may report only a reply's ends, so one that will be dropped is asked for no more than that.
            output_tokens: tag.cancel.map_or(u32::MAX, |point| point.tokens + 1).min(planned.output_tokens).max(1),
            ..Job::default()
        };
        let outage_starts = server.outages.iter().map(|outage| outage.start);
        let cut_at = outage_starts.filter(|&start| start > now).fold(call.deadline, Nanos::min);
        let (mut fleet, session) = (self.fleet(call.route), hash((self.salt, planned.phase as u8, planned.index)));
        self.may_recur |= !planned.shared.is_empty() || !planned.later_turns.is_empty();
        let prompt = if self.may_recur { self.blocks(planned) } else { Vec::new() };
        let job = fleet.route(job, Incoming { prompt: &prompt, session });
        fleet.submit(job, now);
        self.cuts.insert((cut_at, key));
        self.open.insert(OpenRequest {
            tag,
            job,
            server: call.route,
            sent: now,
            cut_at,
            left_queue: now,
            tokens: 0,
            chunks: None,
        });
    }

    fn next_answer(&mut self) -> Option<(InFlight, Answer)> {
        self.answers.pop_front()
    }

    fn in_flight(&self) -> usize {
        self.open.len() + self.answers.len()
    }

    /// Moves the clock on until a request ends, or to `wake_by`.
    fn turn(&mut self, wake_by: Nanos) -> io::Result<()> {
        while self.answers.is_empty() {
            let events = (0..self.servers.len()).filter_map(|server| Some((self.fleet(server).next_event()?, server)));
            let (event_at, server) = events.min().unwrap_or((Nanos::MAX, 0));
            let (cut_at, key) = self.cuts.first().copied().unwrap_or((Nanos::MAX, 0));
            let next = event_at.min(cut_at).min(wake_by);
            self.clock.fetch_max(next, Relaxed);
            if next == event_at {
                self.fleet(server).advance(&mut |token| self.take_token(token));
                for place in 0..self.completed.len() {
                    self.end(self.completed[place], Outcome::Ok);
                }
                self.completed.clear();
            } else if next == cut_at {
                let is_down = self.servers[self.open[key].server].is_down(cut_at);
                self.end(key, if is_down { Outcome::Truncated } else { Outcome::Timeout });
            } else {
                break;
            }
        }
        Ok(())
    }

    fn cancel_all(&mut self) {
        while let Some(&(_, key)) = self.cuts.first() {
            self.end(key, Outcome::Cancelled);
        }
    }

    fn longest_pause(&self) -> Nanos {
        0
    }
}
