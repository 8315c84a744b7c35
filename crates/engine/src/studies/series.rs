//! Runs the steps of a sweep or search one after another, and keeps their folder up to date.

use anyhow::{Context, Result, anyhow, ensure};
use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::run::summary::Summary;
use tokenlag_analysis::studies::series::{
    Kind, SeriesManifest, SeriesSummary, Step, StepEntry, StepOutage, TrialResult,
};
use tokenlag_core::record::Outcome;
use tokenlag_core::record::manifest::{FORMAT, StopReason};
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::spec::workload::later_salt;
use tokenlag_core::text::counted;
use tokenlag_core::time::{MILLISECOND, Nanos, from_s, to_s};
use tokenlag_model::probes::ProbeBudget;

use super::Measured;
use super::probing::ProbeOutcome;
use super::resuming::expect_same_server;
use crate::recorder::StopRules;
use crate::session::Session;
use crate::store::{Destination, FIT, MANIFEST, SUMMARY, SavedRun, Scoring, Store, summarise_series};
use crate::{ClientFault, Engine, Event};

const PAUSE_BETWEEN_STEPS: Nanos = 100 * MILLISECOND;
const MAX_PAUSE_S: f64 = 60.0;
/// How long to wait for a server that went down, unless `--wait` says. A sweep can be resumed, and a search can't.
const SWEEP_WAIT_S: f64 = 2.0;
const SEARCH_WAIT_S: f64 = 60.0;
/// Fewer failed tries than this may be a server's stray errors.
const TRIES_THAT_SHOW_AN_OUTAGE: u32 = 3;
/// A step is measured at most this often while outages disturb it.
const MAX_ATTEMPTS: u32 = 3;
/// A sweep's own files are rewritten once its steps have grown by their count over this, which keeps its cost linear.
const SAVE_GROWTH_DIVISOR: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum StepEnd {
    Measured,
    /// Sending stopped early, at the most requests that it was allowed in flight.
    ReachedCeiling,
    /// The server went down in it and is back. It has been set aside, and is to be measured again.
    Disturbed,
    /// The server went down in every attempt, so the load is the likely cause. Only a search keeps such a step.
    BringsServerDown,
    /// The series can't go on.
    Stopped,
}

pub struct Series<'a> {
    engine: Engine<'a>,
    pub session: Session<'a>,
    store: Store,
    pub manifest: SeriesManifest,
    pub steps: Vec<Step>,
    /// The number of the latest step. A step that was set aside keeps its number and its folder.
    number: u64,
    /// How many steps there were when it was last saved.
    saved: usize,
    /// How many steps in a row an outage has disturbed.
    disturbed: u32,
    /// How many of a dataset's rows the fit's probes used.
    rows_probed: u64,
    fault: Option<ClientFault>,
}

impl<'a> Series<'a> {
    pub fn start(session: Session<'a>, destination: Destination, kind: Kind) -> Result<Self> {
        let study = if matches!(kind, Kind::Sweep { .. }) { "sweep" } else { "capacity" };
        let store = session.create_store(destination, study)?;
        let manifest = SeriesManifest {
            format: FORMAT,
            kind,
            tool_version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: session.setup.engine.backend.timestamp().to_string(),
            targets: session.server_names(),
            settings: session.setup.resolved.settings.clone(),
            steps: Vec::new(),
            outages: Vec::new(),
            finished: false,
        };
        store.write_json(MANIFEST, &manifest)?;
        Ok(Self::new(session, store, manifest, Vec::new()))
    }

    /// Keeps the steps that ended. One that was cut short stays on disk, and is measured again in a new folder.
    pub fn resume(mut session: Session<'a>, store: Store, mut manifest: SeriesManifest) -> Result<Self> {
        let observer = session.setup.engine.observer;
        let folder = store.folder().context("only a saved sweep can be resumed")?;
        let path = folder.path().display();
        ensure!(
            manifest.targets == session.server_names(),
            "the sweep in {path} measured {}; choose another --out",
            manifest.targets.join(", ")
        );
        let mut steps = folder.read_steps(&manifest, &Scoring::of(&manifest.settings), observer)?;
        steps.retain(|step| step.summary.is_undisturbed());
        if let Some(last) = steps.last() {
            let last = folder.read_part(&last.entry.folder, None, observer)?;
            expect_same_server(&mut session, &last).map_err(|change| {
                anyhow!("the server has changed since the sweep in {path} stopped: {change:#}. Put it back, or choose another --out")
            })?;
        }
        for outage in &mut manifest.outages {
            outage.is_over = true;
        }
        manifest.steps = steps.iter().map(|step| step.entry.clone()).collect();
        observer.note(&format!("Resuming the sweep in {path} after {}.", counted(steps.len() as u64, "step")));
        let mut series = Self::new(session, store, manifest, steps);
        series.save()?;
        Ok(series)
    }

    fn new(session: Session<'a>, store: Store, manifest: SeriesManifest, steps: Vec<Step>) -> Self {
        let engine = session.setup.engine;
        Self {
            engine,
            session,
            store,
            manifest,
            number: steps.len() as u64,
            saved: steps.len(),
            steps,
            disturbed: 0,
            rows_probed: 0,
            fault: None,
        }
    }

    fn next_name(&mut self) -> String {
        loop {
            self.number += 1;
            let name = format!("step-{:03}", self.number);
            if !self.store.folder().is_some_and(|folder| folder.path().join(&name).exists()) {
                return name;
            }
        }
    }

    /// Measures a step to its planned end, and says whether the series can go on. A step that other traffic disturbed
    /// is not kept, so the caller's loop comes to it again.
    pub fn measure_whole(&mut self, title: &str, settings: &Settings, workload: usize) -> Result<bool> {
        match self.measure(title, settings, workload, StopRules::default())? {
            StepEnd::Measured | StepEnd::ReachedCeiling => self.conclude_step(None)?,
            StepEnd::Disturbed => return Ok(true),
            StepEnd::BringsServerDown | StepEnd::Stopped => return Ok(false),
        }
        // A server that has stopped answering would only fail the other steps too.
        Ok(self.last().is_undisturbed())
    }

    pub fn measure(&mut self, title: &str, settings: &Settings, workload: usize, rules: StopRules) -> Result<StepEnd> {
        let deadline = rules.deadline;
        if !self.engine.sleep_unless_cancelled(self.pause()) {
            return Ok(StepEnd::Stopped);
        }
        let name = self.next_name();
        let settings = self.with_fresh_prompts(settings, self.number)?;
        self.engine.observer.observe(Event::Plan { label: &name, settings: &settings });

        let store = self.store.part(&name)?;
        let entry = StepEntry { folder: name, workload, trial_result: None };
        self.manifest.steps.push(entry.clone());
        if let Some(folder) = self.store.folder() {
            folder.journal_step(&entry)?;
        }
        let measured = self.session.measure(title, &settings, store, None, rules)?;
        // A search may ask for more than this machine has, and learns from that.
        self.fault = measured.fault.filter(|_| !(self.is_search() && measured.health.ran_out_of_sockets));
        let was_stopped =
            matches!(measured.run.summary.stop_reason, Some(StopReason::Interrupted | StopReason::TokenCap));
        let is_stopped = self.fault.is_some() || was_stopped;
        let outage = if is_stopped { None } else { self.outage_in(&entry.folder, &measured.run, deadline) };
        self.steps.push(Step { entry, knee: false, summary: measured.run.summary });
        self.disturbed = if outage.is_some() { self.disturbed + 1 } else { 0 };
        match outage {
            _ if is_stopped => Ok(StepEnd::Stopped),
            Some(outage) => self.set_aside(outage),
            None if measured.health.reached_ceiling => Ok(StepEnd::ReachedCeiling),
            None => Ok(StepEnd::Measured),
        }
    }

    fn with_fresh_prompts(&self, settings: &Settings, number: u64) -> Result<Settings> {
        let mut settings = self.session.fit_to_context(settings)?;
        // From this invocation's own salt, so that a resumed sweep repeats no prompt.
        settings.workload.salt = later_salt(self.session.setup.resolved.settings.workload.salt, number);
        // Each step goes on through a dataset, since its earlier rows are now in the server's cache.
        let summaries = || self.steps.iter().map(|step| &step.summary);
        let sent = self.rows_probed + summaries().map(Summary::units_sent).sum::<u64>();
        let of_class = |position: usize| {
            summaries()
                .map(|own| own.by_class.get(position).map_or(own.units_sent(), |class| class.latencies.requests.total))
                .sum()
        };
        settings.workload.source.skip_rows(sent, of_class);
        settings.load.marks_repeats = settings.workload.has_users_text();
        Ok(settings)
    }

    /// Probes the server, and saves the fit beside the steps. `None` if the series can't go on.
    pub(super) fn fit(&mut self, settings: &Settings, budget: ProbeBudget) -> Result<Option<ProbeOutcome>> {
        let settings = self.with_fresh_prompts(settings, u64::from(u32::MAX))?;
        let mut probed = self.engine.probe_and_learn(&mut self.session, &settings, budget, |_| self.store.part(FIT))?;
        self.rows_probed += probed.workload_sent;
        self.fault = probed.model.fault.take();
        Ok(Some(probed).filter(|_| self.fault.is_none() && !self.engine.observer.is_cancelled()))
    }

    fn is_search(&self) -> bool {
        matches!(self.manifest.kind, Kind::Capacity(_))
    }

    /// Waits for the server if it went down in `run`. That may have been too late for the run itself to show it.
    fn outage_in(&self, folder: &str, run: &SavedRun, deadline: Option<Nanos>) -> Option<StepOutage> {
        let last = run.tally.samples().iter().max_by(|a, b| a.end_s().total_cmp(&b.end_s()))?;
        let outages = &run.summary.outages;
        // Overload ends in timeouts too, but its first requests succeed.
        let looks_up = matches!(last.outcome(), Outcome::Ok | Outcome::Cancelled | Outcome::Timeout);
        if outages.is_empty() && looks_up && !run.summary.only_timed_out() {
            return None;
        }
        let usual_s = if self.is_search() { SEARCH_WAIT_S } else { SWEEP_WAIT_S };
        let backend = self.engine.backend;
        let started = backend.now();
        let left_s = deadline.map_or(f64::INFINITY, |deadline| to_s(deadline - started).max(0.0));
        let wait_s = self.session.setup.resolved.spec.target.wait_s.unwrap_or(usual_s);
        let (failed_tries, is_over) = self.session.wait_until_serving(wait_s.min(left_s));
        let waited_s = if failed_tries > 0 { to_s(backend.now() - started) } else { 0.0 };
        (!outages.is_empty() || !is_over || failed_tries >= TRIES_THAT_SHOW_AN_OUTAGE).then(|| StepOutage {
            folder: folder.to_owned(),
            seconds: outages.iter().map(|outage| outage.seconds).sum::<f64>() + waited_s,
            failed: run.summary.all.requests.failed,
            is_over,
        })
    }

    fn set_aside(&mut self, outage: StepOutage) -> Result<StepEnd> {
        let has_attempts_left = self.disturbed < MAX_ATTEMPTS;
        if outage.is_over && !has_attempts_left && self.is_search() {
            self.disturbed = 0;
            return Ok(StepEnd::BringsServerDown);
        }
        let goes_on = outage.is_over && has_attempts_left;
        if goes_on {
            self.engine
                .observer
                .note(&format!("The server was down in {}, so that load is measured again.", outage.folder));
        }
        self.steps.pop();
        self.manifest.steps.pop();
        self.manifest.outages.push(outage);
        self.save()?;
        Ok(if goes_on { StepEnd::Disturbed } else { StepEnd::Stopped })
    }

    pub fn last(&self) -> &Summary {
        &self.steps[self.steps.len() - 1].summary
    }

    /// Reports the step that has just ended, with what a search made of it. Its own folder is saved already.
    pub fn conclude_step(&mut self, finding: Option<TrialResult>) -> Result<()> {
        if let (Some(step), Some(entry)) = (self.steps.last_mut(), self.manifest.steps.last_mut()) {
            step.entry.trial_result = finding;
            entry.trial_result = finding;
            self.engine.observer.observe(Event::StepEnded(step));
        }
        if self.is_search() || self.steps.len() >= self.saved + self.saved / SAVE_GROWTH_DIVISOR {
            self.save()?;
        }
        Ok(())
    }

    /// An error loses none of the steps that had ended.
    pub fn finish(mut self, ran: Result<()>) -> Result<Measured<SeriesSummary>> {
        let failed = match ran {
            Err(error) if self.steps.is_empty() => return Err(error),
            ran => ran.err().map(ClientFault::from),
        };
        self.manifest.steps.truncate(self.steps.len());
        let saved = self.save();
        let (result, folder) = (self.summary(), self.store.folder().cloned());
        Ok(Measured { result, folder, fault: self.fault.or(failed).or(saved.err()) })
    }

    fn summary(&self) -> SeriesSummary {
        summarise_series(&self.manifest, self.steps.clone(), self.manifest.settings.slo.as_ref())
    }

    fn save(&mut self) -> Result<(), ClientFault> {
        self.store.write_json(MANIFEST, &self.manifest)?;
        if let Some(folder) = self.store.folder() {
            folder.clear_journal()?;
        }
        self.saved = self.steps.len();
        let summary = self.summary();
        self.engine.observer.observe(Event::SeriesSaved(&summary));
        Ok(self.store.write_json(SUMMARY, &summary)?)
    }

    /// A step ends only when its requests have, which drains the server. But it may still be working on any that
    /// timed out, so after those it is given as long as its slowest reply took.
    fn pause(&self) -> Nanos {
        match self.steps.last().map(|step| &step.summary.all) {
            Some(all) if all.requests.by_outcome.contains_key(&Outcome::Timeout) => {
                let slowest_s =
                    all.metric(Metric::EndToEnd).max.map_or(self.manifest.settings.timeout_s, |ms| ms / 1e3);
                from_s(slowest_s.min(MAX_PAUSE_S))
            }
            _ => PAUSE_BETWEEN_STEPS,
        }
    }
}
