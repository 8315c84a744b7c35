//! One load.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tokenlag_core::text::span;
use tokenlag_core::time::from_s;

use super::Measured;
use crate::recorder::{Recorded, StopRules};
use crate::session::Session;
use crate::spec::RunSpec;
use crate::store::{Destination, SavedRun};
use crate::{Engine, Event};

/// Time to prepare the first requests before `--start-at`.
const PREPARING_S: f64 = 1.0;

impl Engine<'_> {
    pub fn run(self, spec: &RunSpec, destination: Destination) -> Result<Measured<SavedRun>> {
        let resolved = spec.resolve_run()?;
        let settings = resolved.settings.clone();
        let shard_folder = destination.path().and_then(|out| resolved.shard_folder(out));
        let destination = shard_folder.as_deref().map_or(destination, Destination::Folder);
        destination.expect_unused()?;
        match spec.load.start_at {
            Some(start) => _ = self.seconds_until(start)?,
            None if settings.load.shard.is_some() => self.observer.warn(
                "Without --start-at, each shard starts when it is ready, and their loads may not add up to the plan.",
            ),
            None => {}
        }

        let mut session = Session::open(self, resolved, std::slice::from_ref(&settings))?;
        let settings = session.fit_to_context(&settings)?;
        self.observer.observe(Event::Plan { label: "Plan", settings: &settings });
        session.ask_idle_server(&settings, None)?;
        if let Some(start) = spec.load.start_at {
            let seconds = self.seconds_until(start)?;
            self.observer.note(&format!("Starting in {}, at {start}.", span(seconds)));
            self.sleep_unless_cancelled(from_s((seconds - PREPARING_S).max(0.0)));
            self.seconds_until(start)?;
        }
        let store = session.create_store(destination, "run")?;
        let folder = store.folder().cloned();
        let Recorded { run, fault, .. } =
            session.measure("Measuring", &settings, store, spec.load.start_at, StopRules::default())?;
        Ok(Measured { result: run, folder, fault })
    }

    /// A late start would send its first requests in a burst, on top of what other shards send.
    fn seconds_until(self, start: Timestamp) -> Result<f64> {
        let seconds = (start.as_nanosecond() - self.backend.timestamp().as_nanosecond()) as f64 / 1e9;
        ensure!(
            seconds > 0.0,
            "this host is {} late for --start-at {start}, so it sends no load; choose a later time, and check its clock",
            span(-seconds)
        );
        ensure!(
            seconds < 365.0 * 86_400.0,
            "--start-at {start} is more than a year away; give it in seconds, not milliseconds"
        );
        Ok(seconds)
    }
}
