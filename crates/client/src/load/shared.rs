//! What the threads of a run share: prepared requests going out, and finished ones coming back.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use crossbeam_queue::SegQueue;
use tokenlag_core::plan::asked::RequestSize;
use tokenlag_core::plan::compose::LastReply;
use tokenlag_core::plan::{Phase, Planned};
use tokenlag_core::record::finished::Finished;
use tokenlag_core::spec::settings::Pace;
use tokenlag_core::time::{Nanos, from_s};

use super::RunConfig;

/// How soon to look again when the feeder is behind.
pub const FEEDER_RETRY: Nanos = 200_000;
/// The feeder and the caller are woken once per this many requests. Waking for each costs more than the work, and a
/// larger batch could keep a worker from a core that they share.
const WAKE_BATCH: usize = 16;
/// Sending a request this large wakes the feeder at once, since few of that size are kept ready.
const LARGE_BYTES: usize = 64 << 10;

/// A request that is ready to be written.
pub struct Job {
    pub planned: Planned,
    pub target: usize,
    pub request: Vec<u8>,
    pub asked: RequestSize,
}

/// A worker's later turns, each with when it is due.
pub type Inbox = SegQueue<(Nanos, Job)>;

/// A turn that has ended, from which the feeder builds a later one.
pub struct FollowUp {
    pub planned: Planned,
    /// The number of the turn to build.
    pub turn: u16,
    pub reply: LastReply,
    pub target: usize,
    pub due: Nanos,
    pub inbox: Arc<Inbox>,
}

/// The prepared requests of one phase.
#[derive(Default)]
pub struct JobQueue {
    jobs: SegQueue<Job>,
    bytes: AtomicUsize,
    exhausted: AtomicBool,
}

impl JobQueue {
    pub fn push(&self, job: Job) {
        self.bytes.fetch_add(job.request.len(), Relaxed);
        self.jobs.push(job);
    }

    /// How many requests are waiting, and their size.
    pub fn backlog(&self) -> (usize, usize) {
        (self.jobs.len(), self.bytes.load(Relaxed))
    }

    /// Whether it holds under `jobs`, and its phase has more.
    pub fn is_below(&self, jobs: usize) -> bool {
        !self.exhausted.load(Relaxed) && self.jobs.len() < jobs
    }

    pub fn mark_exhausted(&self) {
        self.exhausted.store(true, Release);
    }

    fn is_drained(&self) -> bool {
        self.exhausted.load(Acquire) && self.jobs.is_empty()
    }

    fn take(&self) -> Next {
        let exhausted = self.exhausted.load(Acquire);
        match self.jobs.pop() {
            Some(job) => {
                self.bytes.fetch_sub(job.request.len(), Relaxed);
                Next::Job(job)
            }
            None if exhausted => Next::Over,
            None => Next::NotReady,
        }
    }
}

pub enum Next {
    Job(Job),
    /// The feeder is behind.
    NotReady,
    Over,
}

#[derive(Default)]
pub struct Shared {
    pub warmup: JobQueue,
    pub measured: JobQueue,
    pub finished: SegQueue<Box<Finished>>,
    pub follow_ups: SegQueue<FollowUp>,
    pub feeder: OnceLock<Thread>,
    /// The thread that takes finished requests.
    pub caller: OnceLock<Thread>,
    started: AtomicUsize,
    /// The error that ended the plan early, if any.
    pub plan_error: OnceLock<String>,
    pub in_flight: AtomicUsize,
    pub plan_ended: AtomicBool,
    pub stopped: AtomicBool,
    pub cancelled: AtomicBool,
    /// When the first request is due.
    pub begin: AtomicI64,
    /// When the first measured request of a closed loop was taken.
    measuring_since: AtomicI64,
    pub is_closed: bool,
    warmup_span: Option<Nanos>,
    duration: Option<Nanos>,
}

impl Shared {
    pub fn new(config: &RunConfig) -> Self {
        let load = &config.settings.load;
        Self {
            measuring_since: AtomicI64::new(Nanos::MAX),
            is_closed: matches!(load.pace, Pace::Closed { .. }),
            warmup_span: config.warmup_s.map(from_s),
            duration: load.duration_s.map(from_s),
            ..Self::default()
        }
    }

    /// The next request of the plan. An open loop's plan ends itself; a closed loop's phases end by the clock.
    pub fn take(&self, now: Nanos) -> Next {
        let is_past =
            |start: Nanos, span: Option<Nanos>| self.is_closed && span.is_some_and(|span| now - start >= span);
        if !is_past(self.begin.load(Relaxed), self.warmup_span) {
            match self.warmup.take() {
                Next::Over => {}
                other => return other,
            }
        }
        let since = self.measuring_since.fetch_min(now, Relaxed).min(now);
        let next = if is_past(since, self.duration) { Next::Over } else { self.measured.take() };
        if matches!(next, Next::Over) {
            self.plan_ended.store(true, Relaxed);
        }
        next
    }

    /// Notes that a request of the plan has gone, which makes room for another.
    pub fn note_started(&self, bytes: usize) {
        if self.started.fetch_add(1, Relaxed) % WAKE_BATCH == WAKE_BATCH - 1 || bytes >= LARGE_BYTES {
            self.wake_feeder();
        }
    }

    pub fn finish(&self, request: Box<Finished>) {
        self.finished.push(request);
        if self.finished.len() >= WAKE_BATCH {
            self.wake_caller();
        }
    }

    pub fn wake_feeder(&self) {
        self.feeder.get().map(Thread::unpark);
    }

    pub fn wake_caller(&self) {
        self.caller.get().map(Thread::unpark);
    }

    /// Whether every request of the plan has been taken.
    pub fn is_plan_drained(&self) -> bool {
        self.warmup.is_drained() && self.measured.is_drained()
    }

    /// When the schedule wants `planned` sent, if there is a schedule.
    pub fn due(&self, planned: &Planned) -> Option<Nanos> {
        let offset = self.warmup_span.filter(|_| planned.phase == Phase::Measured).unwrap_or(0);
        Some(self.begin.load(Relaxed) + offset + from_s(planned.at_s?))
    }

    /// When `--duration` is up, if there is one and measuring has begun.
    pub fn time_up(&self) -> Option<Nanos> {
        self.schedule_end().or(self.measuring_since.load(Relaxed).checked_add(self.duration?))
    }

    /// When an open loop's time is up.
    pub fn schedule_end(&self) -> Option<Nanos> {
        Some(self.begin.load(Relaxed) + self.warmup_span? + self.duration?).filter(|_| !self.is_closed)
    }
}

/// A run in progress, as its caller sees it.
#[derive(Clone)]
pub struct Control(pub(super) Arc<Shared>);

impl Control {
    /// The next request to have ended, warm-up included.
    pub fn next_finished(&self) -> Option<Box<Finished>> {
        self.0.finished.pop()
    }

    /// When the first request is due.
    pub fn begin(&self) -> Nanos {
        self.0.begin.load(Relaxed)
    }

    pub fn in_flight(&self) -> usize {
        self.0.in_flight.load(Relaxed)
    }

    pub fn has_more_to_send(&self) -> bool {
        !self.0.plan_ended.load(Relaxed)
    }

    /// Sends nothing more, and waits for the requests in flight.
    pub fn stop_sending(&self) {
        self.0.stopped.store(true, Relaxed);
    }

    /// Sends nothing more, and ends the requests in flight as cancelled.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
        self.0.wake_feeder();
    }

    pub(super) fn plan_error(&self) -> io::Result<()> {
        self.0.plan_error.get().map_or(Ok(()), |fault| Err(io::Error::other(fault.clone())))
    }
}
