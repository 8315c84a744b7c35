//! One arm of an A/B test, which sends its plan a turn at a time.
//!
//! A turn starts and ends with an idle server, which no moment of a long run resembles. So under load, unmeasured
//! requests fill the server before the measured ones, and keep it full until the last of those has ended.

use anyhow::Result;
use tokenlag_core::plan::{Phase, Planned, Requests};
use tokenlag_core::spec::settings::{Load, Pace, Settings, Warmup};
use tokenlag_core::text::percent;
use tokenlag_core::time::to_s;

use crate::recorder::{Recorder, StopRules};
use crate::segment::Segment;
use crate::session::Session;

/// An open loop's lead-in, which fills the server before a turn, lasts this many times a lone request's latency.
const LEAD_IN_LATENCIES: f64 = 3.0;
/// A lead-in is skipped with fewer requests in flight than this, or if it would be under this share of a turn.
const MIN_IN_FLIGHT: f64 = 0.3;
const MIN_LEAD_IN_SHARE: f64 = 0.02;
/// The lead-out, which keeps the load up after a turn, is at most this many times the lead-in.
const MAX_LEAD_OUT_RATIO: u64 = 8;
/// Each padding numbers its requests from a multiple of this, so that none repeats another's words.
const INDEXES_PER_PADDING: u64 = 1 << 22;

pub struct Arm<'a> {
    pub session: Session<'a>,
    pub recorder: Recorder,
    settings: Settings,
    /// The measured requests that are still to be sent.
    requests: Requests,
    /// How far its own clock has run.
    clock_s: f64,
    /// What fills the server before each turn, if anything.
    lead_in: Option<Warmup>,
    paddings: u64,
}

impl<'a> Arm<'a> {
    pub fn new(session: Session<'a>, recorder: Recorder, settings: Settings) -> Self {
        let requests = session.setup.resolved.requests(Phase::Measured, &settings);
        Self { session, recorder, settings, requests, clock_s: 0.0, lead_in: None, paddings: 0 }
    }

    /// Also chooses the lead-in for turns of `block` requests.
    pub fn warm_up(&mut self, block: u64) -> Result<()> {
        self.send_unmeasured(self.settings.load.clone())?;
        // A warm-up has no later turns, so it can't stand in for conversations.
        let is_refused = self.session.setup.resolved.spec.load.warmup == Some(Warmup::Requests(0));
        self.lead_in = match self.settings.load.pace {
            _ if is_refused || self.settings.workload.turns() > 1 => None,
            Pace::Closed { concurrency: concurrency @ 2.. } => Some(Warmup::Requests(concurrency.into())),
            Pace::Open { rate, .. } => {
                let (backend, alone) = (self.session.setup.engine.backend, Load::at(Pace::Closed { concurrency: 1 }));
                let began = backend.now();
                self.send_unmeasured(Load { warmup: Warmup::Requests(1), ..alone })?;
                let lone_s = to_s(backend.now() - began);
                let seconds = LEAD_IN_LATENCIES * lone_s;
                let matters = rate * lone_s >= MIN_IN_FLIGHT && rate * seconds >= MIN_LEAD_IN_SHARE * block as f64;
                matters.then_some(Warmup::Seconds(seconds))
            }
            _ => None,
        };
        if let Some(lead_in) = self.lead_in {
            self.recorder.pad();
            // The load is kept up after a turn for about one request's time.
            let extra = match lead_in {
                Warmup::Requests(requests) => 2.0 * requests as f64,
                Warmup::Seconds(seconds) => (seconds + seconds / LEAD_IN_LATENCIES) * self.settings.load.pace.amount(),
            };
            self.session.setup.engine.observer.note(&format!(
                "Unmeasured requests keep the server full around this arm's turns, and add about {} to its tokens; --warmup 0 leaves them out.",
                percent((100.0 * extra / block as f64).round() / 100.0)
            ));
        }
        Ok(())
    }

    fn send_unmeasured(&mut self, load: Load) -> Result<()> {
        let mut segment =
            Segment::whole_run(&self.session.setup, &Settings { load: load.clone(), ..self.settings.clone() });
        segment.requests = [self.padding(load, 0.0), Box::new(std::iter::empty())];
        self.recorder.send(&mut self.session, segment, None, StopRules::default())
    }

    /// The warm-up of `load`, from `from_s` on. Each is drawn afresh, but alike in all arms.
    fn padding(&mut self, load: Load, from_s: f64) -> Requests {
        let number = self.paddings;
        self.paddings += 1;
        let settings =
            Settings { load: Load { seed: load.seed.wrapping_add(number), ..load }, ..self.settings.clone() };
        let moved = move |planned: Planned| Planned {
            index: planned.index + number * INDEXES_PER_PADDING,
            at_s: planned.at_s.map(|at_s| at_s + from_s),
            ..planned
        };
        Box::new(self.session.setup.resolved.requests(Phase::Warmup, &settings).map(move |next| next.map(moved)))
    }

    /// Returns false if it had nothing left to send.
    pub fn take_turn(&mut self, block: u64) -> Result<bool> {
        let mut requests: Vec<Result<Planned, String>> = self.requests.by_ref().take(block as usize).collect();
        if requests.is_empty() {
            return Ok(false);
        }
        let count = requests.len();
        let last_due_s = requests.iter().flatten().filter_map(|planned| planned.at_s).next_back();
        for at_s in requests.iter_mut().flatten().flat_map(|planned| &mut planned.at_s) {
            *at_s -= self.clock_s;
        }
        let load = Load { duration_s: None, warmup: Warmup::Requests(0), ..self.settings.load };
        let mut segment =
            Segment::of(Settings { load: load.clone(), ..self.settings.clone() }, Box::new(requests.into_iter()));
        let mut lead_in_s = 0.0;
        if let Some(lead_in) = self.lead_in {
            let lead_out = match lead_in {
                Warmup::Requests(requests) => Warmup::Requests(requests * MAX_LEAD_OUT_RATIO),
                Warmup::Seconds(seconds) => {
                    lead_in_s = seconds;
                    Warmup::Seconds(seconds * MAX_LEAD_OUT_RATIO as f64)
                }
            };
            let until_s = lead_in_s + last_due_s.map_or(0.0, |at_s| at_s - self.clock_s);
            let before = self.padding(Load { warmup: lead_in, ..load.clone() }, 0.0);
            let after = self.padding(Load { warmup: lead_out, ..load }, until_s);
            let [_, measured] = segment.requests;
            segment.requests = [before, Box::new(measured.chain(after))];
            segment.warmup_s = last_due_s.map(|_| lead_in_s);
        }
        let rules = StopRules { measured: self.lead_in.map(|_| count), ..StopRules::default() };
        self.recorder.send(&mut self.session, segment, Some(self.clock_s - lead_in_s), rules)?;
        let most_sent = count * usize::from(self.settings.workload.turns());
        self.clock_s = last_due_s.unwrap_or_else(|| self.recorder.latest_end_s(most_sent));
        Ok(true)
    }
}
