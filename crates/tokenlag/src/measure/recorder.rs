//! Runs one load: saves each record as its request ends, decides when to stop, and summarises.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokenlag_client::load::{Health, Orders, Run};
use tokenlag_core::api::text_of;
use tokenlag_core::compose::Composer;
use tokenlag_core::manifest::{Ended, FORMAT, Manifest, StopReason};
use tokenlag_core::measure::{Finished, Recount};
use tokenlag_core::order::{FailureStreak, InOrder};
use tokenlag_core::plan::Phase;
use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::sample::Sample;
use tokenlag_core::settings::Settings;
use tokenlag_core::summary::Summary;
use tokenlag_core::tally::Tally;

use super::Session;
use crate::exit::ClientFault;
use crate::folder::{Folder, MANIFEST, RecordWriter, SUMMARY};
use crate::show::live::LiveView;
use crate::signals;

/// How often finished requests are collected and written. It bounds what a crash can lose.
const TICK: Duration = Duration::from_millis(20);

/// How a run is shown, and what may end it before its plan does.
pub struct Supervision<'a> {
    pub title: &'a str,
    /// Sees each request in plan order. Once it returns true, no more are sent.
    pub has_seen_enough: &'a mut dyn FnMut(&Sample) -> bool,
    /// When to cancel whatever is still in flight.
    pub deadline: Option<Instant>,
}

pub struct Measured {
    pub summary: Summary,
    pub ran_out_of_sockets: bool,
    /// What went wrong on this machine. The summary still covers all that was measured.
    pub fault: Option<ClientFault>,
}

struct Recording<'a> {
    session: &'a Session,
    composer: Composer,
    writer: RecordWriter,
    tally: Tally,
    live: LiveView,
    order: InOrder,
    streak: FailureStreak,
    warmup_failures: u64,
    /// Why the run was stopped before its plan ended.
    stopped: Option<StopReason>,
    fault: Option<String>,
}

impl Session {
    pub fn measure(&self, settings: &Settings, folder: &Folder, mut supervision: Supervision) -> Result<Measured> {
        let origin = tokenlag_net::now();
        let mut manifest = Manifest {
            format: FORMAT,
            tool_version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: jiff::Timestamp::from_nanosecond((origin + tokenlag_net::unix_offset()).into())?.to_string(),
            precise_timing: tokenlag_net::PRECISE,
            settings: settings.clone(),
            servers: self.targets.iter().map(|target| target.server.clone()).collect(),
            ended: None,
        };
        signals::defer();
        let writer = RecordWriter::create(folder)?;
        folder.write_json(MANIFEST, &manifest)?;

        let mut recording = Recording {
            session: self,
            composer: Composer { salt: settings.workload.salt, ..self.composer.clone() },
            writer,
            tally: manifest.tally(),
            live: LiveView::start(supervision.title, settings),
            order: InOrder::default(),
            streak: FailureStreak::default(),
            warmup_failures: 0,
            stopped: None,
            fault: None,
        };
        let run = Run::start(Orders {
            settings: settings.clone(),
            targets: self.targets.clone(),
            composer: recording.composer.clone(),
            budget: self.budget.clone(),
            workers: self.workers,
            rows: self.file.as_ref().map(|file| file.rows.clone()),
            keep_text: self.tokenizer.is_some() || settings.workload.turns() > 1,
            origin,
        })?;
        let health = recording.follow(run, &mut supervision);
        manifest.ended = Some(recording.ended(health));

        let Recording { mut tally, fault, .. } = recording;
        let summary = Summary::new(&manifest, &mut tally, settings.slo.as_ref());
        let saved = folder.write_json(MANIFEST, &manifest).and_then(|()| folder.write_json(SUMMARY, &summary));
        let fault = fault.or(saved.err().map(disk_fault)).map(ClientFault);
        Ok(Measured { summary, ran_out_of_sockets: health.ran_out_of_sockets, fault })
    }
}

fn disk_fault(error: anyhow::Error) -> String {
    format!("{error:#}. Free some space, or choose another disk with --out; `tokenlag report` reads what was saved")
}

impl Recording<'_> {
    fn follow(&mut self, run: Run, supervision: &mut Supervision) -> Health {
        loop {
            let was_over = run.is_over();
            // A bounded batch, so that signals are still seen when requests end faster than they can be saved.
            let taken =
                std::iter::from_fn(|| run.next_finished()).take(5000).map(|finished| self.take(finished)).count();
            self.decide(&run, supervision);
            if was_over && taken == 0 {
                break;
            }
            self.live.update(run.in_flight());
            if taken < 5000 && !was_over {
                std::thread::sleep(TICK);
            }
        }
        self.live.clear();
        let health = run.join().unwrap_or_else(|error| {
            self.fault = Some(format!("the run broke off: {error}"));
            Health::default()
        });
        if health.ran_out_of_sockets {
            self.fault = Some("this machine ran out of files or ports for new connections; raise `ulimit -n`, or set --max-concurrency".to_owned());
        }
        health
    }

    fn ended(&self, health: Health) -> Ended {
        let unprompted = if health.ran_out_of_tokens { StopReason::TokenCap } else { StopReason::Completed };
        let reason = self.fault.as_ref().map(|_| StopReason::ClientFailed).or(self.stopped).unwrap_or(unprompted);
        Ended {
            reason,
            client_busy: health.busy,
            clock_steps: health.clock_steps,
            warmup_failures: self.warmup_failures,
        }
    }

    fn take(&mut self, finished: Finished) {
        if finished.planned.phase == Phase::Warmup {
            self.warmup_failures += u64::from(!matches!(finished.seen.outcome, Outcome::Ok | Outcome::Cancelled));
            return self.live.add_warmup();
        }
        let record = self.record(finished);
        self.writer.add(&record);
        self.tally.add(&record);
        self.live.add(&record);
        self.order.push(&record);
    }

    fn record(&self, finished: Finished) -> Record {
        let (seen, mut recount) = (&finished.seen, Recount::default());
        if let Some(tokenizer) = self.session.tokenizer.as_ref().filter(|_| seen.chunks.is_some()) {
            if seen.input_tokens().is_none() {
                let server = &self.session.targets[usize::from(finished.target)].server;
                let content = self.composer.content(&finished.planned, server);
                recount.input =
                    content.messages.iter().map(|message| tokenizer.count(&text_of(&message["content"]))).sum();
            }
            if let Some(text) = seen.text.as_ref().filter(|_| seen.output_tokens().is_none()) {
                recount.output = tokenizer.count(&format!("{}{}", text.other, text.answer)).filter(|&count| count > 0);
            }
        }
        finished.into_record(recount, &self.session.secrets)
    }

    fn decide(&mut self, run: &Run, supervision: &mut Supervision) {
        // After a failed write the file ends in a torn line, and must stay that way to be readable.
        if let Some(Err(error)) = self.fault.is_none().then(|| self.writer.flush()) {
            self.fault = Some(disk_fault(error));
            run.cancel();
        }
        if signals::received().is_some() && !run.is_over() {
            self.stopped = Some(StopReason::Interrupted);
            run.cancel();
        }
        if supervision.deadline.is_some_and(|deadline| Instant::now() >= deadline) && !run.is_over() {
            self.stopped.get_or_insert(StopReason::OutOfTime);
            run.cancel();
        }
        while let Some(sample) = self.order.pop() {
            let is_hopeless = self.streak.is_hopeless_after(&sample) && run.has_more_to_send();
            if (supervision.has_seen_enough)(&sample) || is_hopeless {
                self.stopped.get_or_insert(if is_hopeless { StopReason::Failing } else { StopReason::Completed });
                run.stop_sending();
            }
        }
    }
}
