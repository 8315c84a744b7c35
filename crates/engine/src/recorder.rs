//! Records one run: saves each request as it ends, decides when to stop, and summarises.

use anyhow::Result;
use jiff::Timestamp;
use tokenlag_analysis::run::order::{FailureStreak, InOrder};
use tokenlag_analysis::run::sample::Sample;
use tokenlag_analysis::run::tally::Tally;
use tokenlag_client::load::{Control, Health};
use tokenlag_client::scrape::Scraper;
use tokenlag_core::record::manifest::{Ended, Manifest, StopReason};
use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::time::{Nanos, to_s};

use crate::segment::{Segment, Sink};
use crate::session::Session;
use crate::store::{LineWriter, MANIFEST, READINGS, RECORDS, SUMMARY, SavedRun, Store};
use crate::verify::transcript::ReadReply;
use crate::verify::verifier::Verifier;
use crate::{ClientFault, Engine, Event, Observer};

/// What may end a segment before its plan does.
#[derive(Default)]
pub struct StopRules<'a> {
    /// Sees each request in plan order. Once it returns true, no more are sent.
    pub has_seen_enough: Option<&'a mut dyn FnMut(&Sample) -> bool>,
    /// When to cancel whatever is still in flight.
    pub deadline: Option<Nanos>,
    /// How many measured requests there are, if unmeasured ones follow them only to keep up the load.
    pub measured: Option<usize>,
    /// See [`Segment::ceiling`].
    pub ceiling: Option<u32>,
}

pub struct Recorded {
    pub run: SavedRun,
    pub health: Health,
    /// What went wrong on this machine. The summary still covers all that was measured.
    pub fault: Option<ClientFault>,
}

pub struct Recorder {
    store: Store,
    manifest: Manifest,
    /// The instant that records count from.
    origin: Nanos,
    records: Option<LineWriter>,
    scraper: Option<Scraper>,
    /// Made with the first reading.
    readings: Option<LineWriter>,
    verifier: Option<Verifier>,
    tally: Tally,
    order: InOrder,
    streak: FailureStreak,
    warmup_failures: u64,
    warmup_requests: u64,
    health: Health,
    /// Why the run was stopped before its plan ended.
    stopped: Option<StopReason>,
    fault: Option<String>,
}

impl Session<'_> {
    /// A whole run in one segment, which starts at once unless `start_at` is given.
    pub fn measure(
        &mut self,
        title: &str,
        settings: &Settings,
        store: Store,
        start_at: Option<Timestamp>,
        rules: StopRules,
    ) -> Result<Recorded> {
        let engine = self.setup.engine;
        self.ask_idle_server(settings, rules.deadline)?;
        let mut recorder =
            Recorder::start(self, settings, store, start_at.unwrap_or_else(|| engine.backend.timestamp()))?;
        let begin = start_at.map(|_| recorder.origin);
        let segment = Segment { begin, ceiling: rules.ceiling, ..Segment::whole_run(&self.setup, settings) };
        engine.observer.observe(Event::LoadStarted { title, settings });
        let sent = recorder.send(self, segment, None, rules);
        engine.observer.observe(Event::LoadEnded);
        sent.map(|()| recorder.finish(self))
    }
}

fn disk_fault(error: anyhow::Error) -> String {
    format!("{error:#}. Free some space, or choose another disk with --out; `tokenlag report` reads what was saved")
}

impl Recorder {
    pub fn start(session: &mut Session, settings: &Settings, store: Store, started: Timestamp) -> Result<Self> {
        let engine = session.setup.engine;
        let mut manifest = session.manifest(settings, started);
        let origin = started.as_nanosecond() as Nanos - engine.backend.unix_offset();
        engine.observer.observe(Event::Recording);
        let records = store.folder().map(|folder| LineWriter::create(folder, RECORDS)).transpose()?;
        let verifier = Verifier::start(session, settings, &store)?;
        manifest.unmeasured_replies = verifier.as_ref().map(Verifier::unmeasured);
        store.write_json(MANIFEST, &manifest)?;
        // Only the first shard scrapes the server's metrics.
        let scrapes = settings.load.shard.is_none_or(|shard| shard.index == 0);
        Ok(Self {
            store,
            origin,
            records,
            scraper: if scrapes { session.link.scrape(origin) } else { None },
            readings: None,
            verifier,
            tally: Tally::of(&manifest),
            manifest,
            order: InOrder::new(settings.load.shard),
            streak: FailureStreak::default(),
            warmup_failures: 0,
            warmup_requests: 0,
            health: Health::default(),
            stopped: None,
            fault: None,
        })
    }

    /// For a turn of an arm, `resumes_at_s` is where it starts on the arm's own clock.
    pub fn send(
        &mut self,
        session: &mut Session,
        segment: Segment,
        resumes_at_s: Option<f64>,
        rules: StopRules,
    ) -> Result<()> {
        let (engine, origin) = (session.setup.engine, self.origin);
        self.verifier.iter_mut().for_each(|verifier| verifier.deadline = rules.deadline);
        let end = session.send(segment, origin, &mut RecorderSink { recorder: self, engine, resumes_at_s, rules })?;
        if end.was_cancelled {
            self.stopped = Some(StopReason::Interrupted);
        }
        self.health = self.health.and(end.health);
        self.fault = end.fault.or(self.fault.take());
        Ok(())
    }

    /// From now on, unmeasured requests are sent around the measured ones.
    pub fn pad(&mut self) {
        self.manifest.is_padded = true;
    }

    /// Why the run can't go on, if it can't.
    pub fn stop_reason(&self) -> Option<StopReason> {
        let unprompted = self.health.ran_out_of_tokens.then_some(StopReason::TokenCap);
        self.fault.as_ref().map(|_| StopReason::ClientFailed).or(self.stopped).or(unprompted)
    }

    pub fn stop(&mut self, reason: StopReason) {
        self.stopped.get_or_insert(reason);
    }

    /// When the latest `count` requests had all ended, on the run's own clock.
    pub fn latest_end_s(&self, count: usize) -> f64 {
        self.tally.samples().iter().rev().take(count).map(Sample::end_s).fold(0.0, f64::max)
    }

    pub fn finish(mut self, session: &mut Session) -> Recorded {
        let unread = self.scraper.as_mut().map_or(Vec::new(), Scraper::stop);
        self.manifest.unread_metrics = unread.iter().map(|problem| session.secrets.clean(problem)).collect();
        if let Some(verifier) = self.verifier.as_mut().filter(|_| self.fault.is_none()) {
            self.fault = verifier.recheck(session, &self.tally).err().map(|error| format!("{error:#}"));
        }
        self.save(session.setup.engine.observer);
        if let Some(verifier) = self.verifier.take() {
            self.manifest.unmeasured_replies = Some(verifier.unmeasured());
            verifier.finish(session);
        }
        self.manifest.ended = Some(Ended {
            reason: self.stop_reason().unwrap_or(StopReason::Completed),
            client_busy: self.health.busy,
            clock_steps: self.health.clock_steps,
            warmup_failures: self.warmup_failures,
            warmup_requests: self.warmup_requests,
            longest_pause_s: to_s(self.health.longest_pause),
            requests: Some(self.tally.samples().len() as u64),
        });
        let run = SavedRun::new(self.manifest, self.tally);
        let saved =
            self.store.write_json(MANIFEST, &run.manifest).and_then(|()| self.store.write_json(SUMMARY, &run.summary));
        let fault = self.fault.or(saved.err().map(disk_fault)).map(ClientFault);
        Recorded { run, health: self.health, fault }
    }

    fn save(&mut self, observer: &dyn Observer) {
        while let Some(reading) = self.scraper.as_ref().and_then(Scraper::next_reading) {
            observer.observe(Event::ServerRead(&reading));
            self.tally.readings.push(reading);
            if self.readings.is_none() {
                self.readings = self.store.folder().and_then(|folder| LineWriter::create(folder, READINGS).ok());
            }
            if let Some(writer) = &mut self.readings {
                writer.add(&reading);
            }
        }
        // After a failed write a file ends in a torn line, and must stay that way to be readable.
        if self.fault.is_none() {
            let mut writers = self.records.iter_mut().chain(&mut self.readings);
            let saved = writers
                .try_for_each(LineWriter::flush)
                .and_then(|()| self.verifier.iter_mut().try_for_each(Verifier::save));
            self.fault = saved.err().map(disk_fault);
        }
    }
}

/// A recorder during one segment.
struct RecorderSink<'a, 'b> {
    recorder: &'a mut Recorder,
    engine: Engine<'a>,
    resumes_at_s: Option<f64>,
    rules: StopRules<'b>,
}

impl Sink for RecorderSink<'_, '_> {
    fn take(&mut self, mut record: Record, control: &Control) {
        let recorder = &mut *self.recorder;
        record.paused_s = self.resumes_at_s.map_or(0.0, |own_s| to_s(control.begin() - recorder.origin) - own_s);
        if let Some(writer) = &mut recorder.records {
            writer.add(&record);
        }
        recorder.tally.add(&record);
        recorder.order.push(&record);
        self.rules.measured = self.rules.measured.map(|left| left.saturating_sub(1));
        if self.rules.measured == Some(0) {
            control.stop_sending();
        }
    }

    fn read(&mut self, reply: &ReadReply) {
        self.recorder.verifier.iter_mut().for_each(|verifier| verifier.read(reply));
    }

    fn take_warmup(&mut self, outcome: Outcome) {
        self.recorder.warmup_requests += 1;
        self.recorder.warmup_failures += u64::from(!matches!(outcome, Outcome::Ok | Outcome::Cancelled));
    }

    fn decide(&mut self, control: &Control, is_running: bool) {
        let recorder = &mut *self.recorder;
        recorder.save(self.engine.observer);
        let is_late = self.rules.deadline.is_some_and(|deadline| self.engine.backend.now() >= deadline);
        if is_running && is_late {
            recorder.stop(StopReason::OutOfTime);
        }
        if is_late || recorder.fault.is_some() {
            control.cancel();
        }
        while let Some(sample) = recorder.order.pop() {
            let more_will_follow = self.resumes_at_s.is_some() || control.has_more_to_send();
            let is_hopeless = recorder.streak.is_hopeless_after(&sample) && more_will_follow;
            let has_seen_enough = self.rules.has_seen_enough.as_mut().is_some_and(|decide| decide(&sample));
            if is_hopeless || has_seen_enough {
                recorder.stop(if is_hopeless { StopReason::Failing } else { StopReason::Completed });
                control.stop_sending();
            }
        }
    }
}
