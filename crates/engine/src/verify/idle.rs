//! Asks an idle server, one request at a time.

use anyhow::Result;
use tokenlag_client::load::Control;
use tokenlag_core::plan::Phase;
use tokenlag_core::record::{Outcome, Record, UnmeasuredReplies};
use tokenlag_core::spec::settings::{Load, Pace, Settings};
use tokenlag_core::spec::workload::later_salt;
use tokenlag_core::time::{Nanos, SECOND, to_s};
use tokenlag_report::progress;

use super::baseline::Baseline;
use super::reservoir::Reservoir;
use super::transcript::{ReadReply, Transcript, When};
use crate::Engine;
use crate::segment::{Segment, Sink};
use crate::session::Session;

/// Before a load, this many checkable requests are asked, but only the fewest once `BEFORE` has gone.
const ASKED_BEFORE: [u64; 2] = [8, 60];
const BEFORE: Nanos = 10 * SECOND;
/// They are drawn from this many of the plan's first requests.
const MAX_PLANNED: usize = 2000;
/// With a budget, they take at most this part of what is left.
const BUDGET_DIVISOR: Nanos = 10;

impl Session<'_> {
    /// Under `--verify`, sends checkable requests one at a time, unless it has for this workload.
    pub fn ask_idle_server(&mut self, settings: &Settings, deadline: Option<Nanos>) -> Result<()> {
        let engine = self.setup.engine;
        if !settings.load.verifies || self.baselines.has(settings) {
            return Ok(());
        }
        // A search opens with a few lone requests, too few to hold checkable ones. A trace's later rows may be unlike.
        let mut long = settings.clone();
        if settings.workload.rows_to_end(settings.load.pace).is_none() {
            (long.load.requests, long.load.duration_s) = (None, None);
        }
        let mut checkable = Reservoir::default();
        let planned = self.setup.resolved.requests(Phase::Measured, &long).take(MAX_PLANNED).map_while(Result::ok);
        planned.filter(|planned| planned.is_checkable).for_each(|planned| checkable.add(&planned));

        let (began, [fewest, most]) = (engine.backend.now(), ASKED_BEFORE);
        let until = deadline.map_or(Nanos::MAX, |deadline| began + (deadline - began) / BUDGET_DIVISOR);
        let wants_more =
            |_: &Baseline, asked: u64| asked < fewest || asked < most && engine.backend.now() - began < BEFORE;
        let (replies, transcript) = (UnmeasuredReplies::default(), Transcript::new(&settings.workload));
        let mut baseline = Baseline { replies, transcript, asked: 0, seconds: 0.0 };
        engine.observer.note(progress::ASKING_IDLE_SERVER);
        baseline.ask(self, settings, &checkable, When::Before, until, &wants_more)?;
        engine.observer.note(&progress::idle_answers(baseline.replies.before));
        self.baselines.add(settings, baseline);
        Ok(())
    }
}

impl Baseline {
    /// How many more replies there is time for.
    pub fn affordable(&self, time: Nanos) -> u64 {
        if self.asked == 0 && time > 0 { u64::MAX } else { (to_s(time) * self.asked as f64 / self.seconds) as u64 }
    }

    /// Goes on while `wants_more` says so, given how many have been asked this time.
    pub(super) fn ask(
        &mut self,
        session: &mut Session,
        settings: &Settings,
        like: &Reservoir,
        when: When,
        until: Nanos,
        wants_more: &dyn Fn(&Self, u64) -> bool,
    ) -> Result<()> {
        let load = Load { verifies: true, ..Load::at(Pace::Closed { concurrency: 1 }) };
        let mut settings = Settings { load, ..settings.clone() };
        settings.workload.salt = later_salt(settings.workload.salt, (1 << 30) + self.asked);
        let mut requests = like.requests(settings.workload.salt);
        requests.truncate(if when == When::Before { ASKED_BEFORE[1] as usize } else { usize::MAX });
        let segment = Segment { salts_rows: true, ..Segment::of(settings, Box::new(requests.into_iter().map(Ok))) };
        let engine = session.setup.engine;
        let mut sink = IdleSink { asked_before: self.asked, baseline: self, engine, when, until, wants_more };
        session.send(segment, engine.backend.now(), &mut sink)?.expect_no_fault()
    }
}

struct IdleSink<'a> {
    baseline: &'a mut Baseline,
    engine: Engine<'a>,
    when: When,
    until: Nanos,
    wants_more: &'a dyn Fn(&Baseline, u64) -> bool,
    asked_before: u64,
}

impl Sink for IdleSink<'_> {
    fn read(&mut self, reply: &ReadReply) {
        self.baseline.transcript.add(self.when, reply);
    }

    fn take(&mut self, record: Record, _: &Control) {
        let Baseline { replies, asked, seconds, .. } = &mut *self.baseline;
        let counts = if self.when == When::Before { &mut replies.before } else { &mut replies.after };
        counts.count(record.outcome == Outcome::Ok, record.checkable, record.defect);
        (*asked, *seconds) = (*asked + 1, *seconds + record.end_s - record.due_s);
    }

    fn decide(&mut self, control: &Control, _: bool) {
        if self.engine.backend.now() >= self.until {
            control.cancel();
        } else if !(self.wants_more)(self.baseline, self.baseline.asked - self.asked_before) {
            control.stop_sending();
        }
    }
}
