//! The run loop. Every study sends its load through it, a segment at a time.

use anyhow::Result;
use tokenlag_client::load::{Control, Health, RunConfig};
use tokenlag_core::plan::compose::Composer;
use tokenlag_core::plan::{Phase, Plan, Requests};
use tokenlag_core::record::finished::Recount;
use tokenlag_core::record::{Defect, Outcome, Record};
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::time::Nanos;

use crate::Event;
use crate::session::Session;
use crate::setup::Setup;
use crate::verify::transcript::ReadReply;

/// A bounded batch, so that cancelling is still seen when requests end faster than they can be saved.
const MAX_AT_ONCE: usize = 5000;

/// Requests that are sent without a break: a whole run, one turn of an arm, or one probe of a watch.
pub struct Segment {
    pub settings: Settings,
    /// The warm-up requests, then the measured ones.
    pub requests: [Requests; 2],
    /// When the measured ones start, in seconds after the first, if that is known beforehand.
    pub warmup_s: Option<f64>,
    /// When the first is due, or `None` for at once.
    pub begin: Option<Nanos>,
    /// Sending stops for good when a request is due with this many in flight.
    pub ceiling: Option<u32>,
    /// See [`Composer::salts_rows`].
    pub salts_rows: bool,
}

/// Where a segment's records go.
pub trait Sink {
    fn take(&mut self, record: Record, control: &Control);

    /// Under `--verify`, called for each request before its record or its warm-up's outcome.
    fn read(&mut self, _reply: &ReadReply) {}

    fn take_warmup(&mut self, _outcome: Outcome) {}

    /// Called after each batch of records. It may stop or cancel the segment.
    fn decide(&mut self, _control: &Control, _is_running: bool) {}
}

#[derive(Default)]
pub struct SegmentEnd {
    pub health: Health,
    pub was_cancelled: bool,
    /// What failed on this machine, if anything.
    pub fault: Option<String>,
}

impl SegmentEnd {
    pub fn expect_no_fault(&self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), |fault| Err(anyhow::Error::msg(fault)))
    }
}

impl Segment {
    /// All of a run, warm-up included.
    pub fn whole_run(setup: &Setup, settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            requests: [Phase::Warmup, Phase::Measured].map(|phase| setup.resolved.requests(phase, settings)),
            warmup_s: Plan::warmup_s(&settings.load, &settings.workload, setup.resolved.files.rows()),
            begin: None,
            ceiling: None,
            salts_rows: false,
        }
    }

    /// With no warm-up, and at once.
    pub fn of(settings: Settings, requests: Requests) -> Self {
        Self {
            settings,
            requests: [Box::new(std::iter::empty()), requests],
            warmup_s: Some(0.0),
            begin: None,
            ceiling: None,
            salts_rows: false,
        }
    }
}

impl Session<'_> {
    /// Returns once every request has ended. The records' instants count from `origin`.
    pub fn send(&mut self, segment: Segment, origin: Nanos, sink: &mut dyn Sink) -> Result<SegmentEnd> {
        let (setup, observer) = (&self.setup, self.setup.engine.observer);
        if observer.is_cancelled() {
            return Ok(SegmentEnd { was_cancelled: true, ..SegmentEnd::default() });
        }
        let composer = Composer {
            salt: segment.settings.workload.salt,
            salts_rows: segment.salts_rows || setup.composer.salts_rows,
            ..setup.composer.clone()
        };
        let (workload, verifies) = (&segment.settings.workload, segment.settings.load.verifies);
        let is_english = !workload.has_users_text();
        let control = self.link.start(RunConfig {
            keep_text: verifies || setup.tokenizer.is_some() || workload.turns() > 1 || !workload.is_random_words(),
            settings: segment.settings,
            servers: self.servers.iter().map(|known| known.server.clone()).collect(),
            composer: composer.clone(),
            requests: segment.requests,
            warmup_s: segment.warmup_s,
            begin: segment.begin,
            budget: setup.resolved.budget.clone(),
            ceiling: segment.ceiling,
            workers: setup.resolved.spec.load.workers,
            origin,
        })?;
        let mut end = SegmentEnd::default();
        loop {
            let (was_over, mut taken) = (self.link.is_over(), 0);
            for finished in std::iter::from_fn(|| control.next_finished()).take(MAX_AT_ONCE) {
                taken += 1;
                let (planned, seen) = (&finished.planned, &finished.seen);
                let server = &self.servers[usize::from(finished.target)].server;
                let defect = seen
                    .text
                    .as_ref()
                    .and_then(|text| Defect::of(planned, text, seen.outcome == Outcome::Ok, is_english));
                if verifies {
                    let messages = &|| composer.text(planned, server).into_owned().messages;
                    sink.read(&ReadReply { finished: &finished, defect, messages, secrets: &self.secrets });
                }
                if finished.planned.phase == Phase::Warmup {
                    sink.take_warmup(finished.seen.outcome);
                    observer.observe(Event::WarmupEnded);
                    continue;
                }
                let recount = Recount { defect, ..setup.recount(&finished, &composer, server) };
                let record = finished.into_record(recount, &self.secrets, |sent| composer.text(sent, server).to_json());
                observer.observe(Event::RequestEnded(&record));
                sink.take(record, &control);
            }
            let is_running = !self.link.is_over();
            if observer.is_cancelled() {
                end.was_cancelled |= is_running;
                control.cancel();
            }
            sink.decide(&control, is_running);
            if was_over && taken == 0 {
                break;
            }
            observer.observe(Event::Tick { in_flight: control.in_flight() });
            if taken < MAX_AT_ONCE && !was_over {
                self.link.wait()?;
            }
        }
        match self.link.join() {
            Ok(health) => end.health = health,
            Err(error) => end.fault = Some(format!("the run broke off: {error}")),
        }
        if end.health.ran_out_of_sockets {
            let advice = "raise `ulimit -n`, or set --max-concurrency";
            end.fault = Some(format!("this machine ran out of files or ports for new connections; {advice}"));
        }
        Ok(end)
    }
}
