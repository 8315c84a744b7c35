//! Capacity: runs the trials that the search asks for.

use anyhow::{Context, Result, anyhow, ensure};
use tokenlag_core::analysis::sample::{Metric, Sample};
use tokenlag_core::record::manifest::StopReason;
use tokenlag_core::spec::limits;
use tokenlag_core::spec::settings::{Load, Pace, Settings, Warmup};
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::studies::search::{Axis, Baseline, Conclusion, Search, SequentialTest};
use tokenlag_core::studies::series::{Kind, SeriesSummary};
use tokenlag_core::text::{count, span};
use tokenlag_core::time::{Nanos, from_s, to_s};

use super::Measured;
use super::series::{Series, StepEnd};
use crate::Engine;
use crate::recorder::StopRules;
use crate::session::Session;
use crate::spec::{Command, LoadSpec, RunSpec};
use crate::store::Destination;

const DEFAULT_BUDGET_S: f64 = 900.0;
const BASELINE_REQUESTS: u64 = 5;

impl Engine<'_> {
    pub fn capacity(self, spec: &RunSpec, destination: Destination) -> Result<Measured<SeriesSummary>> {
        let load = &spec.load;
        spec.expect_consistent(Command::Capacity)?;
        spec.expect_single_values()?;
        ensure!(
            load.requests.is_none() && load.duration_s.is_none(),
            "the search sizes its own trials; limit it with --budget in place of --requests or --duration"
        );
        ensure!(!spec.output.dry_run, "a search has no plan beforehand; try --dry-run with `tokenlag run`");
        ensure!(load.ramp_to.is_none(), "a search holds each load steady; leave out --ramp-to");
        let (axis, start) = axis_and_start(spec)?;
        limits::expect("the first load", start, limits::RATE).map_err(|why| anyhow!(why))?;
        let resolved = if axis == Axis::Rate { spec.resolve_at(load.open(1.0)?) } else { spec.resolve() }?;
        let base = resolved.settings.clone();
        let slo = base.slo.clone().context("a search needs a target; add one like --slo ttft=450ms,tpot=40ms")?;
        destination.expect_unused()?;

        let budget_s = spec.study.budget_s.unwrap_or(DEFAULT_BUDGET_S);
        limits::expect("--budget", [budget_s], 1e-6..=*limits::SECONDS.end()).map_err(|why| anyhow!(why))?;

        let before_probe = self.backend.now();
        let session = Session::open(self, resolved, std::slice::from_ref(&base))?;
        // Waiting for a server to start is no part of the search.
        let started = if spec.target.wait_s.is_some() { self.backend.now() } else { before_probe };
        let base = session.fitted(&base)?;
        let kind = |conclusion| Kind::Capacity { over: axis, budget_s, conclusion };
        let mut series = Series::start(session, destination, kind(None))?;
        let mut searcher = Searcher { engine: self, load, base, budget_s, series: &mut series, started };
        let conclusion = searcher.run(slo, axis, start)?;
        series.manifest.kind = kind(conclusion);
        series.manifest.finished = conclusion.is_some();
        Ok(series.finish())
    }
}

/// What to vary, and the first load to try if one was given.
pub(super) fn axis_and_start(spec: &RunSpec) -> Result<(Axis, Option<f64>)> {
    let starts = [
        (Axis::Rate, spec.load.rates.first().copied()),
        (Axis::Concurrency, spec.load.concurrency.first().map(|&streams| streams.into())),
        (Axis::Speed, spec.load.speeds.first().copied()),
    ];
    let (named, start) = starts.into_iter().find_map(|(axis, start)| Some((axis, start?))).unzip();
    let has_trace = spec.workload.trace.is_some();
    let axis = spec.study.over.or(named).unwrap_or(if has_trace { Axis::Speed } else { Axis::Rate });
    ensure!(
        named.is_none_or(|named| named == axis),
        "--over names one kind of load and the first load another; leave one out"
    );
    ensure!(axis != Axis::Speed || has_trace, "--over speed needs --trace");
    Ok((axis, start))
}

struct Searcher<'a, 'b> {
    engine: Engine<'a>,
    load: &'a LoadSpec,
    base: Settings,
    budget_s: f64,
    series: &'a mut Series<'b>,
    started: Nanos,
}

impl Searcher<'_, '_> {
    /// `None` if the search could not go on.
    fn run(&mut self, slo: Slo, axis: Axis, start: Option<f64>) -> Result<Option<Conclusion>> {
        let Some(baseline) = self.baseline(&slo)? else { return Ok(None) };
        let mut search = Search {
            slo,
            axis,
            baseline,
            workload: self.base.workload.clone(),
            start,
            budget_s: self.budget_s,
            results: Vec::new(),
        };
        if let Some(warning) = short_budget(&search) {
            self.engine.observer.note(&warning);
        }
        loop {
            let trial = match search.next(to_s(self.engine.backend.now() - self.started)) {
                Ok(trial) => trial,
                Err(conclusion) => return Ok(Some(conclusion)),
            };
            let pace = match axis {
                Axis::Rate => self.load.open(trial.load)?,
                Axis::Concurrency => Pace::Closed { concurrency: trial.load as u32 },
                Axis::Speed => self.load.replay(trial.load),
            };
            // Each trial needs arrivals of its own, or a lucky schedule would be lucky every time.
            let seed = self.base.load.seed.wrapping_add((search.results.len() as u64) << 32);
            let requests = Some(trial.requests.div_ceil(self.base.workload.turns().into()));
            let load =
                Load { requests, duration_s: Some(trial.seconds), seed, ..self.load.at(pace, &self.base.workload) };
            let mut test = SequentialTest::new(&search, trial);
            let end = self.measure(load, &mut |sample| test.add(sample))?;
            match end {
                StepEnd::Stopped => return Ok(None),
                StepEnd::Disturbed => continue,
                StepEnd::Measured | StepEnd::BringsServerDown => {}
            }
            let summary = self.series.last();
            let finding = test.finish(!summary.valid || summary.stop_reason == Some(StopReason::ClientFailed));
            let finding = if end == StepEnd::BringsServerDown { finding.crashed() } else { finding };
            search.results.push(finding);
            self.series.conclude_step(Some(finding))?;
        }
    }

    fn baseline(&mut self, slo: &Slo) -> Result<Option<Baseline>> {
        let (pace, duration_s) = (Pace::Closed { concurrency: 1 }, Some(self.budget_s / 20.0));
        let load =
            Load { pace, requests: Some(BASELINE_REQUESTS), duration_s, warmup: Warmup::Requests(0), ..self.base.load };
        let mut is_hopeless = true;
        let end = self.measure(load, &mut |sample| {
            is_hopeless &= slo.is_surely_missed_by(sample);
            false
        })?;
        match end {
            StepEnd::Disturbed => return self.baseline(slo),
            StepEnd::BringsServerDown | StepEnd::Stopped => return Ok(None),
            StepEnd::Measured => {}
        }
        let latency_ms = self.series.last().all.metric(Metric::E2e).p50;
        self.series.conclude_step(None)?;
        Ok(latency_ms.map(|ms| Baseline { latency_s: (ms / 1e3).max(1e-3), is_hopeless }))
    }

    fn measure(&mut self, load: Load, has_seen_enough: &mut dyn FnMut(&Sample) -> bool) -> Result<StepEnd> {
        let deadline = self.started + from_s(self.budget_s);
        let left = span(to_s(deadline - self.engine.backend.now()).max(0.0).round());
        let title = format!("Step {} ({left} of budget left)", self.series.steps.len() + 1);
        let rules = StopRules { has_seen_enough: Some(has_seen_enough), deadline: Some(deadline) };
        self.series.measure(&title, &Settings { load, ..self.base.clone() }, 0, rules)
    }
}

fn short_budget(search: &Search) -> Option<String> {
    let requests = search.requests_to_pass();
    let seconds = requests as f64 * search.baseline.latency_s;
    (seconds > search.budget_s && !search.baseline.is_hopeless).then(|| {
        format!(
            "A pass at P{} takes at least {} requests, or {} one at a time. Unless the server batches well, raise --budget or lower --percentile.",
            search.slo.percentile,
            count(requests),
            span(seconds)
        )
    })
}
