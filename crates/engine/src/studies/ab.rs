//! An A/B test: arms that take turns, in a fresh random order each round.

use anyhow::{Result, ensure};
use tokenlag_analysis::studies::ab::{AbManifest, ArmEntry, rounds, usual_block};
use tokenlag_analysis::studies::compare::ComparisonSummary;
use tokenlag_core::record::manifest::{FORMAT, StopReason};
use tokenlag_core::spec::settings::{Load, Pace, Settings, Warmup};
use tokenlag_core::text::counted;
use tokenlag_core::time::{Nanos, from_s};
use tokenlag_report::words::summaries;

use super::Measured;
use super::arm::Arm;
use crate::recorder::Recorder;
use crate::session::Session;
use crate::spec::{Command, RunSpec};
use crate::store::{Destination, MANIFEST};
use crate::{Engine, Event};

impl Engine<'_> {
    pub fn ab(self, spec: &RunSpec, destination: Destination) -> Result<Measured<ComparisonSummary>> {
        spec.expect_consistent(Command::Ab)?;
        ensure!(spec.load.ramp_to.is_none(), "the arms take turns at a steady load; leave out --ramp-to");
        let (vary, named_arms) = spec.arms()?;
        destination.expect_unused()?;
        let mut opened: Vec<(Session, Settings)> = Vec::new();
        let mut entries = Vec::new();
        for (number, (name, resolved)) in (1..).zip(named_arms) {
            let settings = resolved.settings.clone();
            let mut session = Session::open(self, resolved, std::slice::from_ref(&settings))?;
            let settings = session.fit_to_context(&settings)?;
            self.observer.observe(Event::Plan { label: &name, settings: &settings });
            session.ask_idle_server(&settings, None)?;
            entries.push(ArmEntry { name, folder: format!("arm-{number}") });
            opened.push((session, settings));
        }
        let first = opened[0].1.clone();
        let block = spec.study.block.unwrap_or_else(|| usual_block(&first));
        if let Pace::Closed { concurrency } = first.load.pace {
            ensure!(
                block >= concurrency.into(),
                "a --block of {block} can't keep {concurrency} requests in flight; raise it"
            );
        }
        self.observer.note(&format!("The arms take turns of {}.", counted(block, first.workload.unit())));

        let store = opened[0].0.create_store(destination, "ab")?;
        let started = self.backend.timestamp();
        let mut arms = Vec::new();
        for ((mut session, settings), entry) in opened.into_iter().zip(&entries) {
            let recorder = Recorder::start(&mut session, &settings, store.part(&entry.folder)?, started)?;
            arms.push(Arm::new(session, recorder, settings));
        }
        let manifest = AbManifest {
            format: FORMAT,
            tool_version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: started.to_string(),
            vary,
            arms: entries,
            block,
            max_regression: spec.judging.max_regression.clone(),
        };
        store.write_json(MANIFEST, &manifest)?;
        self.observer.observe(Event::LoadStarted { title: "Measuring", settings: &all_together(&first, arms.len()) });
        let (stop, mut fault) = match self.take_turns(&mut arms, &first.load, block) {
            Ok(stop) => (stop, None),
            Err(error) => (Some(StopReason::ClientFailed), Some(error.into())),
        };
        self.observer.observe(Event::LoadEnded);

        let mut profiles = Vec::new();
        for mut arm in arms {
            if let Some(reason) = stop {
                arm.recorder.stop(reason);
            }
            let recorded = arm.recorder.finish(&mut arm.session);
            fault = fault.or(recorded.fault);
            profiles.push(recorded.run.into_profile(manifest.arms.len() - 1));
        }
        let result = summaries::comparison(manifest.summary(profiles));
        Ok(Measured { result, folder: store.folder().cloned(), fault })
    }

    /// Returns why it stopped early, if it did.
    fn take_turns(self, arms: &mut [Arm], load: &Load, block: u64) -> Result<Option<StopReason>> {
        arms.iter_mut().try_for_each(|arm| arm.warm_up(block))?;
        // An open loop's plan ends by itself.
        let seconds_each = load.duration_s.filter(|_| matches!(load.pace, Pace::Closed { .. }));
        let span = seconds_each.map_or(Nanos::MAX, |seconds| from_s(seconds * arms.len() as f64));
        let end = self.backend.now().saturating_add(span);
        for order in rounds(arms.len(), load.seed).take_while(|_| self.backend.now() < end) {
            let mut any_sent = false;
            for place in order {
                let interrupted = self.observer.is_cancelled().then_some(StopReason::Interrupted);
                if let Some(reason) = interrupted.or(arms.iter().find_map(|arm| arm.recorder.stop_reason())) {
                    return Ok(Some(reason));
                }
                any_sent |= arms[place].take_turn(block)?;
            }
            if !any_sent {
                break;
            }
        }
        Ok(None)
    }
}

/// The settings of one run as long as all the arms, for the live view.
fn all_together(arm: &Settings, arms: usize) -> Settings {
    let mut all = arm.clone();
    all.load.requests = arm.load.requests.map(|requests| requests * arms as u64);
    all.load.duration_s = arm.load.duration_s.map(|seconds| seconds * arms as f64);
    all.load.warmup = match arm.load.warmup {
        Warmup::Requests(requests) => Warmup::Requests(requests * arms as u64),
        Warmup::Seconds(seconds) => Warmup::Seconds(seconds * arms as f64),
    };
    all
}
