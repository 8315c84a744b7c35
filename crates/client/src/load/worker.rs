//! The one loop that sends every shape of load. Nothing in it blocks.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokenlag_core::measure::{Finished, Timeline};
use tokenlag_core::record::Outcome;
use tokenlag_core::reply::Observed;
use tokenlag_core::time::{Nanos, from_s};
use tokenlag_net::now;

use super::supply::{Job, Next, Shared};
use super::{Health, Orders};
use crate::transport::{Answer, Call, Driver, Expect};

/// How soon to look again when the feeder is behind.
const RETRY: Nanos = 200_000;

pub struct Worker {
    shared: Arc<Shared>,
    /// Each call carries its record so far.
    driver: Driver<Finished>,
    expects: Vec<Expect>,
    streamed: bool,
    timeout: Nanos,
    origin: Nanos,
    /// When each free slot came free, oldest first, or `None` for one not yet used. Absent if there is no limit.
    free_slots: Option<VecDeque<Option<Nanos>>>,
    /// A worker takes a request only while it has a slot for it, so none waits while another worker is free.
    next: Option<Job>,
    done_sending: bool,
    health: Health,
}

impl Worker {
    pub fn new(orders: &Orders, shared: Arc<Shared>, slots: Option<usize>) -> io::Result<Self> {
        let expect = |api| Expect::Reply { api, keep_text: orders.keep_text, most_chunks: u32::MAX };
        Ok(Self {
            shared,
            driver: Driver::new(orders.targets.iter().map(|target| target.endpoint.route.clone()).collect())?,
            expects: orders.targets.iter().map(|target| expect(target.server.api)).collect(),
            streamed: orders.settings.stream,
            timeout: from_s(orders.settings.timeout_s),
            origin: orders.origin,
            free_slots: slots.map(|slots| vec![None; slots].into()),
            next: None,
            done_sending: false,
            health: Health::default(),
        })
    }

    pub fn run(mut self) -> io::Result<Health> {
        let started = now();
        loop {
            if self.shared.cancelled.load(Relaxed) {
                self.driver.cancel_all();
                self.done_sending = true;
            }
            self.done_sending |= self.shared.stopped.load(Relaxed);
            while let Some((request, answer)) = self.driver.next_answer() {
                self.complete(request, answer);
            }
            let wake_by = self.send_if_due();
            if self.done_sending && self.driver.in_flight() == 0 {
                break;
            }
            self.driver.turn(wake_by)?;
        }
        let busy = 1.0 - self.driver.slept() as f64 / (now() - started).max(1) as f64;
        Ok(Health { busy, clock_steps: self.driver.clock_steps(), ..self.health })
    }

    /// Sends what is due, and returns when there will be more to send.
    fn send_if_due(&mut self) -> Nanos {
        // A bounded burst, so that replies are still read when sending has fallen behind.
        for _ in 0..16 {
            let freed = match &self.free_slots {
                _ if self.done_sending => return Nanos::MAX,
                Some(slots) if slots.is_empty() => return Nanos::MAX,
                slots => slots.as_ref().and_then(|slots| slots[0]),
            };
            let now = now();
            if self.next.is_none() {
                match self.shared.take(now) {
                    Next::Job(job) => self.next = Some(job),
                    Next::NotReady => return now + RETRY,
                    Next::Over => self.done_sending = true,
                }
            }
            let due = self.next.as_ref().and_then(|job| self.shared.due(&job.planned)).or(freed).unwrap_or(now);
            match self.next.take_if(|_| due <= now) {
                Some(job) => self.send(job, due, now - due.max(freed.unwrap_or(due)), now),
                None => return due,
            }
        }
        0
    }

    fn send(&mut self, job: Job, due: Nanos, send_lag: Nanos, now: Nanos) {
        let Job { planned, target, request } = job;
        let deadline = now.min(self.shared.schedule_end().unwrap_or(now)) + self.timeout;
        if deadline > now && !self.shared.budget.spend(planned.tokens()) {
            (self.health.ran_out_of_tokens, self.done_sending) = (true, true);
            return self.shared.stopped.store(true, Relaxed);
        }
        let timeline = Timeline { origin: self.origin, due, send_lag, connect: None, sent: None, end: now };
        let mut finished =
            Finished { planned, target: target as u16, streamed: self.streamed, timeline, seen: Observed::default() };
        if deadline <= now {
            finished.seen = Observed::failure(Outcome::Timeout, "still waiting to be sent when time was up".to_owned());
            return self.shared.finished.push(finished);
        }
        self.free_slots.as_mut().map(VecDeque::pop_front);
        self.shared.in_flight.fetch_add(1, Relaxed);
        self.driver.start(Call { route: target, request, expect: self.expects[target], deadline }, finished);
    }

    fn complete(&mut self, request: Finished, answer: Answer) {
        let Answer { connect, sent, end, seen, out_of_sockets, .. } = answer;
        if out_of_sockets {
            self.health.ran_out_of_sockets = true;
            self.shared.stopped.store(true, Relaxed);
        }
        if let Some(slots) = &mut self.free_slots {
            slots.push_back(Some(end));
        }
        self.shared.in_flight.fetch_sub(1, Relaxed);
        self.shared.finished.push(Finished {
            timeline: Timeline { connect, sent, end, ..request.timeline },
            seen,
            ..request
        });
    }
}
