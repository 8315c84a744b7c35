//! Starts a server with one combination of settings after another, and searches each for its capacity.

mod process;
mod serve_command;
mod start;

pub use process::{Launched, Launcher, Processes};

use anyhow::{Context, Result, bail, ensure};
use tokenlag_analysis::run::verification::Verification;
use tokenlag_analysis::studies::series::{Capacity, SeriesSummary};
use tokenlag_core::record::manifest::FORMAT;
use tokenlag_core::text::span;
use tokenlag_core::time::to_s;
use tokenlag_model::tune::{Ranking, TuneManifest, TuneSummary};
use tokenlag_report::words::{summaries, tune};

use super::Measured;
use super::capacity::resolve_search;
use crate::spec::{Command, RunSpec};
use crate::store::{Destination, Folder, MANIFEST, Saved, Store};
use crate::{ClientFault, Engine, Event, Report, Silent};
use serve_command::ServeCommand;
use start::Starter;

const DEFAULT_BUDGET_S: f64 = 3600.0;
/// Bounds on one start's search. The upper one gives a fit of a minute, and a capacity to within a tenth.
const SEARCH_S: [f64; 2] = [10.0, 300.0];
/// What a server is taken to need to start, until one has: this long, or this share of a start's time.
const GUESSED_OVERHEAD: (f64, f64) = (60.0, 0.25);

/// What `--dry-run` shows.
pub struct TunePlan {
    pub sentences: Vec<String>,
    /// The command line of each combination, the user's own first.
    pub commands: Vec<String>,
}

impl TunePlan {
    fn of(manifest: &TuneManifest, budget_s: f64) -> Result<Self> {
        let ranking = Ranking::new(manifest, &[]).map_err(anyhow::Error::msg)?;
        let times_s = next_times_s(&ranking, ranking.combinations.len(), budget_s)
            .with_context(|| format!("--budget {} is too short for one start; raise it", span(budget_s)))?;
        let command = ServeCommand(manifest.serve_cmd.clone());
        let commands = ranking.combinations.iter().map(|own| command.line(own)).collect();
        Ok(Self { sentences: tune::plan(&ranking, times_s, budget_s), commands })
    }
}

/// The seconds for the next start's search, and for all that is likely still to come. `None` if there is no time.
fn next_times_s(ranking: &Ranking, contenders: usize, left_s: f64) -> Option<[f64; 2]> {
    let (starts, [least_s, most_s]) = (&ranking.manifest.starts, SEARCH_S);
    let whole = || starts.iter().filter(|own| own.is_whole && own.failure.is_none());
    let to_come = ranking.likely_starts().saturating_sub(whole().count()).max(1).min(contenders) as f64;
    let guess_s = GUESSED_OVERHEAD.0.min(GUESSED_OVERHEAD.1 * left_s / to_come);
    let overhead_s = whole().map(|own| own.overhead_s).reduce(f64::max).unwrap_or(guess_s);
    let search_s = (left_s / to_come - overhead_s).clamp(least_s, most_s).floor();
    (search_s + overhead_s <= left_s).then(|| [search_s, (to_come * (search_s + overhead_s)).min(left_s)])
}

fn capacities(searches: &[Option<SeriesSummary>]) -> Vec<Option<Capacity>> {
    searches.iter().map(|own| own.as_ref()?.capacity.clone()).collect()
}

fn summarise(manifest: &TuneManifest, searches: &[Option<SeriesSummary>]) -> Result<TuneSummary> {
    let (command, capacities) = (ServeCommand(manifest.serve_cmd.clone()), capacities(searches));
    let ranking = Ranking::new(manifest, &capacities).map_err(anyhow::Error::msg)?;
    let (valid, simulated) =
        (searches.iter().flatten().all(|own| own.valid), searches.iter().flatten().any(|own| own.simulated));
    let verification = Verification::of_all(searches.iter().flatten().filter_map(|own| own.verification.as_ref()));
    Ok(summaries::tune(TuneSummary {
        valid,
        simulated,
        verification,
        ..TuneSummary::of(&ranking, |own| command.line(own))
    }))
}

impl<'a> Engine<'a> {
    fn prepare_tune(self, spec: &RunSpec) -> Result<(TuneManifest, Starter<'a>)> {
        spec.expect_consistent(Command::Tune)?;
        let mut search = spec.clone();
        let (text, lists) = (search.study.serve_cmd.take(), std::mem::take(&mut search.study.tries));
        let text = text.context("give the command that starts the server, as in --serve-cmd 'vllm serve MODEL --max-num-seqs {max-num-seqs}'")?;
        ensure!(!lists.is_empty(), "give the values to try, as in --try max-num-seqs=64,128,256");
        ensure!(
            spec.target.urls.len() == 1,
            "name the one URL at which the server will answer, as in `tokenlag tune localhost:8000`"
        );
        search.output = Default::default();
        let (command, tried) = ServeCommand::parse(&text, &lists)?;
        let (resolved, over, _) = resolve_search(&RunSpec { output: spec.output.clone(), ..search.clone() })?;
        let mut secrets = resolved.secrets.clone();
        command.add_secrets(&mut secrets);
        let manifest = TuneManifest {
            format: FORMAT,
            tool_version: env!("CARGO_PKG_VERSION").to_owned(),
            serve_cmd: command.redacted(&secrets),
            tried,
            over,
            settings: resolved.settings,
            starts: Vec::new(),
        };
        manifest.validate().map_err(anyhow::Error::msg)?;
        let url = resolved.targets.addresses[0].origin().clone();
        Ok((manifest, Starter { engine: self, command, search, url, secrets }))
    }

    /// Starts nothing.
    pub fn plan_tune(self, spec: &RunSpec) -> Result<TunePlan> {
        TunePlan::of(&self.prepare_tune(spec)?.0, spec.study.budget_s_or(DEFAULT_BUDGET_S)?)
    }

    /// If `destination` holds an unfinished tuning of the same kind, it goes on with that.
    pub fn tune(
        self,
        spec: &RunSpec,
        launcher: &dyn Launcher,
        destination: Destination,
    ) -> Result<Measured<TuneSummary>> {
        let (mut manifest, starter) = self.prepare_tune(spec)?;
        let (budget_s, began) = (spec.study.budget_s_or(DEFAULT_BUDGET_S)?, self.backend.now());
        let plan = TunePlan::of(&manifest, budget_s)?;
        ensure!(
            !launcher.answers(&starter.url),
            "something already answers at {}; stop it, or name the port that --serve-cmd will use",
            starter.name()
        );
        let (store, mut searches) = self.open_tune(&mut manifest, destination)?;
        let folder = store.folder().context("a tuning needs a folder")?;
        plan.sentences.iter().filter(|_| searches.is_empty()).for_each(|text| self.observer.note(text));
        self.observer.observe(Event::Recording);
        let mut fault = None;
        while !self.observer.is_cancelled() && fault.is_none() {
            let capacities = capacities(&searches);
            let ranking = Ranking::new(&manifest, &capacities).map_err(anyhow::Error::msg)?;
            let (contenders, left_s) = (ranking.contenders(), budget_s - to_s(self.backend.now() - began));
            let Some(&candidate) = contenders.first() else { break };
            let Some([search_s, _]) = next_times_s(&ranking, contenders.len(), left_s) else { break };
            self.observer.note(&tune::starting(&ranking, candidate, contenders.len(), left_s));
            match starter.start(launcher, &ranking, candidate, folder, [search_s, left_s]) {
                Ok((start, search)) => {
                    self.observer.note(&tune::started(&start, search.as_ref()));
                    manifest.starts.push(start);
                    searches.push(search);
                    fault = folder.write_json(MANIFEST, &manifest).err().map(ClientFault::from);
                }
                Err(error) if searches.is_empty() => return Err(error),
                Err(error) => fault = Some(error.into()),
            }
        }
        Ok(Measured { result: summarise(&manifest, &searches)?, folder: Some(folder.clone()), fault })
    }

    /// Gives `manifest` the starts that are already saved.
    fn open_tune(
        self,
        manifest: &mut TuneManifest,
        destination: Destination,
    ) -> Result<(Store, Vec<Option<SeriesSummary>>)> {
        let saved = destination.path().and_then(|path| Folder::open(path).ok());
        let Some((Ok(Saved::Tune(earlier)), folder)) = saved.map(|folder| (Saved::read(&folder), folder)) else {
            return Ok((Store::create(destination, "tune")?, Vec::new()));
        };
        let is_same =
            (&earlier.serve_cmd, &earlier.tried, earlier.over) == (&manifest.serve_cmd, &manifest.tried, manifest.over);
        if !(is_same && earlier.settings.is_same_run(&manifest.settings)) {
            bail!("{} holds a tuning of another command, lists or load; choose another --out", folder.path().display());
        }
        let searches = self.searches_of(&folder, &earlier)?;
        manifest.starts = earlier.starts;
        self.observer.note(&tune::resuming(manifest));
        Ok((Store::lock(folder)?, searches))
    }

    fn searches_of(self, folder: &Folder, manifest: &TuneManifest) -> Result<Vec<Option<SeriesSummary>>> {
        let read = |name: &str| match (Engine { observer: &Silent, ..self })
            .report(&folder.step(name)?, &RunSpec::default())?
        {
            Report::Series(search) => Ok(*search),
            _ => bail!("{name} is not a capacity search"),
        };
        let each = manifest.starts.iter().map(|own| {
            (own.is_whole && own.failure.as_ref().is_none_or(|failure| failure.has_wrong_replies))
                .then(|| read(&own.folder))
                .transpose()
        });
        each.collect()
    }

    pub(super) fn report_tune(
        self,
        folder: &Folder,
        mut manifest: TuneManifest,
        spec: &RunSpec,
    ) -> Result<TuneSummary> {
        ensure!(
            spec.judging.slo.is_none(),
            "a tuning chose its starts for its own SLO; ask `tokenlag predict {} --set`, or tune again",
            folder.path().join("start-1").display()
        );
        let settings = &mut manifest.settings;
        (settings.labels, settings.hardware) =
            (spec.output.labels().or(&settings.labels), spec.hardware.or(settings.hardware));
        summarise(&manifest, &self.searches_of(folder, &manifest)?)
    }
}
