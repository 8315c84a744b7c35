//! Probes each server of a watch on a thread of its own, so that one that hangs delays no other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use tokenlag_analysis::studies::watch::{Schedule, WatchManifest};
use tokenlag_client::load::Control;
use tokenlag_core::plan::{Phase, Planned};
use tokenlag_core::record::finished::{Finished, Recount, Timeline};
use tokenlag_core::record::reply::Observed;
use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::spec::settings::{Load, Settings};
use tokenlag_core::spec::workload::{Source, later_salt};
use tokenlag_core::time::{MILLISECOND, Nanos, from_s, to_s};

use crate::Event;
use crate::backend::KnownServer;
use crate::segment::{Segment, Sink};
use crate::session::Session;
use crate::setup::Setup;
use crate::store::LineWriter;

const MAX_SLEEP: Nanos = 100 * MILLISECOND;

pub struct Watcher<'a, 'b> {
    pub setup: &'a Arc<Setup<'b>>,
    pub manifest: &'a WatchManifest,
    pub servers: &'a [KnownServer],
    /// This invocation's settings, with a fresh salt and its limits on probes and time.
    pub settings: &'a Settings,
    /// The watch's first start, in Unix time.
    pub started: Nanos,
    /// How many probes the folder holds already.
    pub earlier_probes: u64,
}

/// What the threads share.
struct SharedLog {
    /// The records file, and the index of the next probe.
    writer: Mutex<(LineWriter, u64)>,
    has_failed: AtomicBool,
}

/// Takes the record of a segment of one request.
struct WatchSink<'a> {
    record: Option<Record>,
    log: &'a SharedLog,
}

impl Sink for WatchSink<'_> {
    fn take(&mut self, record: Record, _: &Control) {
        self.record = Some(record).filter(|record| record.outcome != Outcome::Cancelled);
    }

    fn decide(&mut self, control: &Control, _: bool) {
        if self.log.has_failed.load(Relaxed) {
            control.cancel();
        }
    }
}

impl Watcher<'_, '_> {
    /// Saves each probe as it ends, until a limit, cancelling or an error.
    pub fn run(&self, writer: LineWriter) -> Result<()> {
        let log = &SharedLog { writer: Mutex::new((writer, self.earlier_probes)), has_failed: AtomicBool::new(false) };
        std::thread::scope(|scope| {
            let follow = |target| move || self.follow(target, log).inspect_err(|_| log.has_failed.store(true, Relaxed));
            let threads: Vec<_> = (0..self.servers.len()).map(|target| scope.spawn(follow(target))).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a thread of tokenlag crashed"))?)
        })
    }

    fn follow(&self, target: usize, log: &SharedLog) -> Result<()> {
        let engine = self.setup.engine;
        let should_stop = || log.has_failed.load(Relaxed) || engine.observer.is_cancelled();
        let mut settings = Settings { load: Load { duration_s: None, ..self.settings.load }, ..self.settings.clone() };
        settings.workload.salt = later_salt(settings.workload.salt, target as u64);
        if let Source::Dataset { first_row, .. } = &mut settings.workload.source {
            *first_row = self.earlier_probes / self.servers.len() as u64;
        }
        let began = engine.backend.unix_now();
        let mut schedule = Schedule::new(self.manifest.every_s, settings.workload.salt);
        let mut due_s = 0.0;
        for planned in self.setup.resolved.requests(Phase::Measured, &settings) {
            let planned = planned.map_err(anyhow::Error::msg)?;
            if self.settings.load.duration_s.is_some_and(|seconds| due_s >= seconds) {
                break;
            }
            let left = || began.saturating_add(from_s(due_s)) - engine.backend.unix_now();
            while !should_stop() && left() > 0 {
                engine.backend.sleep(left().clamp(0, MAX_SLEEP));
            }
            if should_stop() {
                break;
            }
            match self.probe(target, &settings, planned, log)? {
                Some(record) if !should_stop() || record.outcome == Outcome::Ok => self.save(record, target, log)?,
                _ => break,
            }
            due_s = schedule.next_after(to_s(engine.backend.unix_now() - began));
        }
        Ok(())
    }

    /// `None` if it was cancelled, or the token cap left no room for it.
    fn probe(&self, target: usize, settings: &Settings, planned: Planned, log: &SharedLog) -> Result<Option<Record>> {
        let engine = self.setup.engine;
        // The host is looked up each time, since its address may change over weeks.
        let mut session = match Session::reopen(self.setup, target, &self.servers[target]) {
            Ok(session) => session,
            Err(error) => return Ok(Some(self.unreached(planned, &error))),
        };
        let mut sink = WatchSink { record: None, log };
        let segment = Segment::of(settings.clone(), Box::new(std::iter::once(Ok(planned))));
        let end = session.send(segment, self.started - engine.backend.unix_offset(), &mut sink)?;
        end.expect_no_fault()?;
        if end.health.ran_out_of_tokens && sink.record.is_none() {
            engine.observer.warn("The watch has reached --max-total-tokens.");
        }
        Ok(sink.record)
    }

    fn unreached(&self, planned: Planned, error: &anyhow::Error) -> Record {
        let finished = Finished {
            asked_output_tokens: Some(planned.output_tokens),
            planned,
            target: 0,
            streamed: self.settings.stream,
            timeline: Timeline::default(),
            seen: Observed::failure(Outcome::ConnectError, format!("{error:#}")),
            has_next_turn: false,
            dropped: false,
        };
        let mut record = finished.into_record(Recount::default(), &self.setup.resolved.secrets, |_| Default::default());
        record.shift(to_s(self.setup.engine.backend.unix_now() - self.started));
        record
    }

    fn save(&self, record: Record, target: usize, log: &SharedLog) -> Result<()> {
        let (writer, next_index) = &mut *log.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let record = Record { index: *next_index, target: target as u16, ..record };
        *next_index += 1;
        writer.add(&record);
        writer.flush()?;
        let (server, slo) = (&self.servers[target].server, self.manifest.run.settings.slo.as_ref());
        self.setup.engine.observer.observe(Event::Probed { server, record: &record, slo });
        Ok(())
    }
}
