//! Reads one run's replies, and asks the idle server again where that would decide.

use anyhow::Result;
use tokenlag_analysis::run::tally::Tally;
use tokenlag_analysis::run::verification::AgainstIdle;
use tokenlag_core::plan::Phase;
use tokenlag_core::record::{Defect, Outcome, UnmeasuredReplies};
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::time::{Nanos, SECOND};
use tokenlag_report::progress;

use super::baseline::Baseline;
use super::reservoir::Reservoir;
use super::transcript::{ReadReply, When};
use crate::session::Session;
use crate::store::{LineWriter, Store, VERIFICATION};

/// Asking again may take as long as the load did, or this long.
const MIN_RECHECK: Nanos = 10 * SECOND;

/// What one run needs to verify its replies.
pub struct Verifier {
    settings: Settings,
    baseline: Baseline,
    leaked_in_warmup: u64,
    /// The other requests and the checkable ones, to be asked again.
    sent: [Reservoir; 2],
    writer: Option<LineWriter>,
    began: Nanos,
    /// When the study's time is up.
    pub deadline: Option<Nanos>,
}

impl Verifier {
    /// `None` without `--verify`. Call [`Session::ask_idle_server`] first.
    pub fn start(session: &mut Session, settings: &Settings, store: &Store) -> Result<Option<Self>> {
        let Some(baseline) = session.baselines.take(settings) else { return Ok(None) };
        Ok(Some(Self {
            settings: settings.clone(),
            baseline,
            leaked_in_warmup: 0,
            sent: Default::default(),
            writer: store.folder().map(|folder| LineWriter::create(folder, VERIFICATION)).transpose()?,
            began: session.setup.engine.backend.now(),
            deadline: None,
        }))
    }

    pub fn unmeasured(&self) -> UnmeasuredReplies {
        UnmeasuredReplies { leaked_in_warmup: self.leaked_in_warmup, ..self.baseline.replies }
    }

    pub fn read(&mut self, reply: &ReadReply) {
        let planned = &reply.finished.planned;
        if planned.phase == Phase::Warmup {
            if reply.defect == Some(Defect::Leaked) {
                self.leaked_in_warmup += 1;
                self.baseline.transcript.add(When::Warmup, reply);
            }
            return;
        }
        self.baseline.transcript.add(When::Load, reply);
        if reply.finished.seen.outcome == Outcome::Ok && planned.generates() {
            self.sent[usize::from(planned.is_checkable)].add(planned);
        }
    }

    pub fn save(&mut self) -> Result<()> {
        let lines = self.baseline.transcript.take_lines();
        let Some(writer) = &mut self.writer else { return Ok(()) };
        lines.iter().for_each(|line| writer.add(line));
        writer.flush()
    }

    /// A few idle replies can't show that a rare defect comes from load. So where the load had more than they did,
    /// requests like its own are sent one at a time, until that is explained, shown, or out of reach.
    pub fn recheck(&mut self, session: &mut Session, tally: &Tally) -> Result<()> {
        let (engine, against) = (session.setup.engine, AgainstIdle::of(tally, self.unmeasured()));
        let now = engine.backend.now();
        let until = (now + (now - self.began).max(MIN_RECHECK)).min(self.deadline.unwrap_or(Nanos::MAX));
        // Other requests first, since broken text takes the fewest replies to show.
        for (are_checkable, sent) in [false, true].into_iter().zip(&self.sent) {
            let wants_more = |baseline: &Baseline, asked: u64| {
                let unmeasured =
                    UnmeasuredReplies { leaked_in_warmup: against.unmeasured.leaked_in_warmup, ..baseline.replies };
                let more = baseline.affordable(until - engine.backend.now()).min(sent.askable().saturating_sub(asked));
                AgainstIdle { unmeasured, ..against }.would_decide(are_checkable, more)
            };
            if wants_more(&self.baseline, 0) {
                engine.observer.note(&progress::asking_again(until - engine.backend.now()));
                self.baseline.ask(session, &self.settings, sent, When::After, until, &wants_more)?;
            }
        }
        Ok(())
    }

    /// Keeps the idle replies for later steps.
    pub fn finish(self, session: &mut Session) {
        session.baselines.put_back(&self.settings, self.baseline);
    }
}
