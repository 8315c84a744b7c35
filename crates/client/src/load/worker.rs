//! The one loop that sends every shape of load. Nothing in it blocks.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokenlag_core::pacing::backoff::Backoff;
use tokenlag_core::pacing::budget::TokenBudget;
use tokenlag_core::pacing::cancelling::{CancelPoint, Canceller};
use tokenlag_core::plan::server::Server;
use tokenlag_core::record::Outcome;
use tokenlag_core::record::finished::{Finished, Timeline};
use tokenlag_core::record::reply::Observed;
use tokenlag_core::time::{Nanos, from_s};

use super::sessions::Sessions;
use super::shared::{FEEDER_RETRY, Job, Next, Shared};
use super::{Health, InFlight, RunConfig, Wire};
use crate::transport::{Answer, Call, Expect};

pub struct Worker<W> {
    shared: Arc<Shared>,
    pub wire: W,
    budget: Arc<TokenBudget>,
    servers: Vec<Server>,
    keep_text: bool,
    streamed: bool,
    timeout: Nanos,
    ceiling: usize,
    origin: Nanos,
    /// When each free slot was freed, oldest first, or `None` for an unused slot. Absent if concurrency is unlimited.
    free_slots: Option<VecDeque<Option<Nanos>>>,
    /// A worker takes a request only while it has a slot for it, so none waits while another worker is free.
    next: Option<Job>,
    sessions: Sessions,
    backoff: Backoff,
    canceller: Option<Canceller>,
    plan_ended: bool,
    stopped: bool,
    health: Health,
}

impl<W: Wire> Worker<W> {
    pub fn new(config: &RunConfig, shared: Arc<Shared>, slots: Option<usize>, wire: W) -> Self {
        Self {
            shared,
            wire,
            budget: config.budget.clone(),
            servers: config.servers.clone(),
            keep_text: config.keep_text,
            streamed: config.settings.stream,
            timeout: from_s(config.settings.timeout_s),
            ceiling: config.ceiling.map_or(usize::MAX, |requests| requests as usize),
            origin: config.origin,
            free_slots: slots.map(|slots| vec![None; slots].into()),
            next: None,
            sessions: Sessions::default(),
            backoff: Backoff::default(),
            canceller: Canceller::of(&config.settings.load),
            plan_ended: false,
            stopped: false,
            health: Health::default(),
        }
    }

    /// Does one small piece of work, or sleeps until there is some or until `latest`. Returns false once all is done.
    pub fn step(&mut self, latest: Nanos) -> io::Result<bool> {
        if self.shared.cancelled.load(Relaxed) {
            self.wire.cancel_all();
            self.stopped = true;
        }
        self.stopped |= self.shared.stopped.load(Relaxed);
        let mut has_ended_one = false;
        while let Some((InFlight { mut request, charge, cancel }, mut answer)) = self.wire.next_answer() {
            if self.servers[usize::from(request.target)].calibration.counts_characters {
                answer.seen.usage.input = None;
            }
            self.budget.settle(charge, &answer.seen, answer.sent.is_some());
            if let Some(canceller) = &mut self.canceller {
                canceller.learn(&request.planned, answer.sent, &answer.seen);
                request.dropped = cancel.is_some_and(|point| was_dropped(point, &answer.seen));
                if request.dropped {
                    (answer.seen.outcome, answer.seen.error) = (Outcome::Cancelled, None);
                }
            }
            self.complete(request, answer);
            has_ended_one = true;
        }
        let wake_by = self.send_next_turns().min(self.send_if_due());
        if (self.stopped || self.plan_ended && !self.sessions.has_waiting_turns()) && self.wire.in_flight() == 0 {
            return Ok(false);
        }
        // An inline caller sees each end, and builds any next turn, before the clock moves on.
        if !has_ended_one {
            self.wire.turn(wake_by.min(latest))?;
        }
        Ok(true)
    }

    pub fn health(&self) -> Health {
        Health { longest_pause: self.wire.longest_pause(), ..self.health }
    }

    /// Sends what is due, and returns when there will be more to send.
    fn send_if_due(&mut self) -> Nanos {
        // A bounded burst, so that replies are still read when sending has fallen behind.
        for _ in 0..16 {
            let freed = match &self.free_slots {
                _ if self.stopped || self.plan_ended => return Nanos::MAX,
                Some(slots) if slots.is_empty() => return Nanos::MAX,
                slots => slots.as_ref().and_then(|slots| slots[0]),
            };
            let (now, free_from) = (self.wire.now(), freed.unwrap_or(self.shared.begin.load(Relaxed)));
            // A stream that is backing off must not hold up the end of the run.
            let has_nothing_left = self.next.is_none() && self.shared.is_plan_drained();
            if free_from > now && !has_nothing_left {
                return free_from;
            }
            if self.next.is_none() {
                match self.shared.take(now) {
                    Next::Job(job) => self.next = Some(job),
                    Next::NotReady => {
                        self.shared.wake_feeder();
                        return now + FEEDER_RETRY;
                    }
                    Next::Over => self.plan_ended = true,
                }
            }
            let due = self.next.as_ref().and_then(|job| self.shared.due(&job.planned)).or(freed).unwrap_or(now);
            match self.next.take_if(|_| due <= now) {
                Some(job) => {
                    self.free_slots.as_mut().map(VecDeque::pop_front);
                    let bytes = job.request.len();
                    self.send(job, due, now - due.max(freed.unwrap_or(due)), now);
                    self.shared.note_started(bytes);
                }
                None => return due,
            }
        }
        0
    }

    /// As [`Self::send_if_due`], for the later turns of conversations.
    fn send_next_turns(&mut self) -> Nanos {
        while self.sessions.has_waiting_turns() && !self.stopped {
            let now = self.wire.now();
            match self.sessions.next_due(now, &self.shared) {
                Ok((due, job)) => self.send(job, due, now - due, now),
                Err(later) => return later,
            }
        }
        Nanos::MAX
    }

    fn send(&mut self, job: Job, due: Nanos, send_lag: Nanos, now: Nanos) {
        let Job { planned, target, request, asked } = job;
        let deadline = now.min(self.shared.schedule_end().unwrap_or(now)) + self.timeout;
        let timeline = Timeline { origin: self.origin, due, send_lag, end: now, ..Timeline::default() };
        let mut finished = Box::new(Finished {
            planned,
            asked_output_tokens: asked.output_tokens(),
            target: target as u16,
            streamed: self.streamed,
            timeline,
            seen: Observed::default(),
            has_next_turn: false,
            dropped: false,
        });
        if deadline <= now {
            let outcome =
                if now - deadline < self.wire.longest_pause() { Outcome::Cancelled } else { Outcome::Timeout };
            finished.seen = Observed::failure(outcome, "still waiting to be sent when time was up".to_owned());
            return self.end(finished, now);
        }
        let has_room = self.shared.in_flight.load(Relaxed) < self.ceiling;
        let Some(charge) = has_room.then(|| self.budget.charge(asked)).flatten() else {
            *if has_room { &mut self.health.ran_out_of_tokens } else { &mut self.health.reached_ceiling } = true;
            self.stopped = true;
            return self.shared.stopped.store(true, Relaxed);
        };
        self.shared.in_flight.fetch_add(1, Relaxed);
        let cancel = self.canceller.as_ref().and_then(|own| own.point(&finished.planned, self.streamed));
        let cancel = cancel.map(|point| CancelPoint { wait: point.wait.filter(|wait| now + wait < deadline), ..point });
        let deadline = cancel.and_then(|point| point.wait).map_or(deadline, |wait| now + wait);
        let expect = Expect::Reply {
            api: self.servers[target].api,
            keep_text: self.keep_text,
            max_tokens: cancel.map(|point| point.tokens),
            results: asked.results,
        };
        self.wire
            .start(Call { route: target, request, expect, deadline }, InFlight { request: finished, charge, cancel });
    }

    fn free_slot(&mut self, at: Nanos) {
        if let Some(slots) = &mut self.free_slots {
            slots.insert(slots.partition_point(|freed| *freed <= Some(at)), Some(at));
        }
    }

    fn complete(&mut self, mut request: Box<Finished>, answer: Answer) {
        let Answer { connect, sent, end, seen, out_of_sockets, .. } = answer;
        if out_of_sockets {
            self.health.ran_out_of_sockets = true;
            self.shared.stopped.store(true, Relaxed);
        }
        // An open loop keeps its schedule, as its users would.
        let backoff = if self.shared.is_closed { self.backoff.after(&seen, end) } else { 0 };
        self.shared.in_flight.fetch_sub(1, Relaxed);
        request.timeline = Timeline { connect, sent, end, backoff, ..request.timeline };
        request.seen = seen;
        let free_at = (end + backoff).min(self.shared.time_up().unwrap_or(Nanos::MAX));
        self.end(request, free_at);
    }

    /// Hands over a finished request, and frees its slot at `free_at` or later unless its session goes on.
    fn end(&mut self, mut request: Box<Finished>, free_at: Nanos) {
        let over_at = self.sessions.end_turn(&request, self.shared.time_up(), self.stopped);
        if let Some(over_at) = over_at {
            self.free_slot(over_at.max(free_at));
        }
        request.has_next_turn = over_at.is_none();
        self.shared.finish(request);
    }
}

/// A wait that ran out was the call's deadline, and so looks like a timeout.
fn was_dropped(point: CancelPoint, seen: &Observed) -> bool {
    match seen.outcome {
        Outcome::Timeout => point.wait.is_some(),
        Outcome::Cancelled => seen.least_tokens() > point.tokens,
        _ => false,
    }
}
