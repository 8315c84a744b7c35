//! The course of a capacity search: lone requests, a fit, and then the trials that the search asks for.

use anyhow::Result;
use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::run::sample::Sample;
use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::studies::series::{Axis, CapacityEstimate, Conclusion, Kind, SearchManifest};
use tokenlag_core::plan::{Phase, Planned};
use tokenlag_core::record::manifest::StopReason;
use tokenlag_core::spec::settings::{Load, Pace, Settings, Warmup};
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::spec::workload::later_salt;
use tokenlag_core::time::{Nanos, from_s, to_s};
use tokenlag_model::capacity::{Baseline, Ceiling, Guide, LONE_REPEATS, Search, SequentialTest};
use tokenlag_model::prediction::{Deployment, Forecaster, ModelBounds};
use tokenlag_model::probes::ProbeBudget;
use tokenlag_report::progress;
use tokenlag_report::words::unmodelled::symptom;

use super::probing::PAUSE_BETWEEN_PROBES;
use super::series::{Series, StepEnd};
use super::simulated_runs::{SimulatedRuns, for_simulated_server};
use crate::recorder::StopRules;
use crate::spec::RunSpec;
use crate::{Engine, Event, Silent};

const BASELINE_REQUESTS: u64 = 5;
/// The fit may take this share of the budget, within bounds that are multiples of a lone request's latency. If that is
/// under the lower bound or `MIN_FIT_S`, there is no fit.
const FIT_SHARE: f64 = 0.2;
const FIT_LATENCIES: [f64; 2] = [3.0, 150.0];
const MIN_FIT_S: f64 = 5.0;
/// The model replays a trace some twenty times, which for a longer one would take minutes.
const MAX_GUIDED_ROWS: u64 = 50_000;
/// The search's simulations are this many times as long as a prediction's, since their noise goes into the estimate.
const GUIDE_EFFORT: f64 = 2.0;
/// With no model, the first trial offers this share of what the probes suggest that the server can take.
const FIRST_SHARE: f64 = 0.4;
/// A load whose mean in flight is this share of a batch seldom fills it.
const PROBED_SHARE: f64 = 0.7;
/// The most tokens in and out of a request that checks the server's speed.
const LONE_TOKENS: [f64; 2] = [256.0, 8.0];
/// The share of the budget that one round of speed checks may take.
const LONE_SHARE: f64 = 0.01;

pub struct SearchDriver<'a, 'b> {
    pub engine: Engine<'a>,
    pub spec: &'a RunSpec,
    pub base: Settings,
    pub slo: Slo,
    pub searched: SearchManifest,
    pub series: &'a mut Series<'b>,
    pub started: Nanos,
    pub max_load: Option<f64>,
    pub ceiling: Ceiling,
}

impl SearchDriver<'_, '_> {
    /// `start` is the first load to try, if the user gave one.
    pub fn run(mut self, start: Option<f64>) -> Result<()> {
        let seconds = self.searched.budget_s - self.spent_s();
        self.engine.observer.observe(Event::TimeLeft { seconds, is_budget: true });
        self.searched.conclusion = self.conclude(start)?;
        let is_capped =
            self.series.steps.last().is_some_and(|step| step.summary.stop_reason == Some(StopReason::TokenCap));
        if is_capped {
            self.engine.observer.warn("The search reached --max-total-tokens; raise it, or lower --budget.");
        }
        self.series.manifest.finished = self.searched.conclusion.is_some();
        self.series.manifest.kind = Kind::Capacity(self.searched);
        Ok(())
    }

    /// `None` if the search could not go on.
    fn conclude(&mut self, start: Option<f64>) -> Result<Option<Conclusion>> {
        let Some(baseline) = self.baseline()? else { return Ok(None) };
        let SearchManifest { over: axis, budget_s, .. } = self.searched;
        let (slo, workload, max_load) = (self.slo.clone(), self.base.workload.clone(), self.max_load);
        let (probed_streams, modelled, results) = Default::default();
        let mut search =
            Search { slo, axis, baseline, workload, start, probed_streams, budget_s, max_load, modelled, results };
        if !baseline.always_misses_slo {
            self.engine.observer.note(&progress::what_a_pass_takes(&search));
        }
        let Some(budget) = self.fit_budget(baseline) else { return self.trials(search, None) };
        let settings = Settings { load: self.engine.probing_load(self.spec), ..self.base.clone() };
        self.engine.observer.note(&progress::probing(&settings, budget));
        let Some(probed) = self.series.fit(&settings, budget)? else { return Ok(None) };
        search.probed_streams = Some(probed.most_streams.max(1));
        let model = &probed.model.result;
        let safe = model.sheds_at().filter(|_| model.went_down());
        self.ceiling = Ceiling::after_probes(probed.most_streams, safe);
        if let Some(in_flight) = safe {
            self.engine.observer.warn(&format!("The server stopped answering during the probes, so no trial will have more than {in_flight} requests in flight."));
            if axis == Axis::Concurrency {
                search.max_load = Some(max_load.unwrap_or(f64::MAX).min(in_flight.into()));
            }
        }

        let Some(bounds) = ModelBounds::of(&probed.model.result) else {
            let behaviour = probed.model.result.unmodelled.iter().find(|behaviour| behaviour.invalidates_model());
            let why = behaviour.map(|own| symptom(*own)).unwrap_or_default();
            self.engine.observer.note(&format!("The search goes on without a model. {why}"));
            let first_rate = probed.full_rate.map(|rate| {
                FIRST_SHARE * (rate / search.rate(1.0)).min(search.load_for(probed.most_streams.max(1).into()))
            });
            search.start = start.or(first_rate.filter(|_| axis == Axis::Rate));
            return self.trials(search, None);
        };
        let server = Deployment::fitted(bounds);

        let resolved = for_simulated_server(self.spec).resolve_at(self.base.load.pace)?;
        let runs = SimulatedRuns::new(&resolved, &Silent);
        let mut forecaster = Forecaster::new(&runs);
        forecaster.effort = GUIDE_EFFORT;
        let mut guide = Guide::new(forecaster, server, &self.base, &self.slo, axis);
        search.modelled = self.ask_model(|| guide.estimate());
        // The server took the probes' streams, and the model sees no trouble up to there.
        let within_probes = guide.is_beyond_seen.then(|| PROBED_SHARE * search.load_for(probed.most_streams.into()));
        search.start = start.or(within_probes);
        self.engine.observer.note(&progress::expected_capacity(&search, self.spent_s()));
        self.trials(search, Some(guide))
    }

    fn trials(&mut self, mut search: Search, mut guide: Option<Guide>) -> Result<Option<Conclusion>> {
        let load = &self.spec.load;
        loop {
            self.check_speed()?;
            let trial = match search.next(self.spent_s()) {
                Ok(trial) => trial,
                Err(conclusion) => return Ok(Some(conclusion)),
            };
            let pace = load.pace(search.axis, trial.load)?;
            // Each trial needs arrivals of its own, or a lucky schedule would be lucky every time.
            let seed = self.base.load.seed.wrapping_add((search.results.len() as u64) << 32);
            let (requests, duration_s) = search.extent(trial);
            let load = Load { requests, duration_s: Some(duration_s), seed, ..load.at(pace, &self.base.workload) };
            let mut test = SequentialTest::new(&search, trial, pace);
            let ceiling = self.ceiling.of_trial(&search, trial.load);
            let end = self.measure(load.clone(), ceiling, &mut |sample| test.add(sample))?;
            match end {
                StepEnd::Stopped => return Ok(None),
                StepEnd::Disturbed => continue,
                StepEnd::Measured | StepEnd::ReachedCeiling | StepEnd::BringsServerDown => {}
            }
            let reached = ceiling.filter(|_| end == StepEnd::ReachedCeiling);
            reached.into_iter().for_each(|in_flight| test.reach_ceiling(in_flight));
            let most_in_flight = test.most_in_flight();
            let summary = self.series.last();
            let invalid = !summary.valid || summary.stop_reason == Some(StopReason::ClientFailed);
            let modelled = match &mut guide {
                Some(guide) if !invalid => self.ask_model(|| {
                    guide.learn(&load, &summary.workload, test.samples()).and_then(|()| guide.estimate())
                }),
                _ => search.modelled,
            };
            let finding = test.finish(invalid, modelled);
            let is_unsafe = reached.is_some_and(|in_flight| !self.ceiling.can_rise_above(in_flight));
            let has_broken = end == StepEnd::BringsServerDown || is_unsafe || self.series.last().has_wrong_replies();
            let finding = if has_broken { finding.broke_server() } else { finding };
            // The load may only need more room than it had, so it is tried again.
            if let Some(in_flight) = reached.filter(|_| finding.verdict != Verdict::Fail) {
                self.ceiling.allow(in_flight);
                self.series.conclude_step(None)?;
                continue;
            }
            self.ceiling.allow(if finding.leans_to_fail() { 0 } else { most_in_flight });
            search.results.push(finding);
            // Once a trial refutes the model, later trials do not rely on it.
            search.modelled = modelled;
            search.modelled = modelled.filter(|_| search.estimate().is_some_and(|estimate| estimate.is_modelled));
            self.searched.modelled = search.modelled;
            self.series.manifest.kind = Kind::Capacity(self.searched.clone());
            self.series.conclude_step(Some(finding))?;
        }
    }

    /// What goes wrong in a simulation must not end the measuring.
    fn ask_model(&self, guide: impl FnOnce() -> Result<Option<CapacityEstimate>>) -> Option<CapacityEstimate> {
        guide()
            .inspect_err(|error| self.engine.observer.note(&format!("The model gives no estimate: {error}.")))
            .ok()?
    }

    fn spent_s(&self) -> f64 {
        to_s(self.engine.backend.now() - self.started)
    }

    /// `None` if there is to be no fit.
    fn fit_budget(&self, baseline: Baseline) -> Option<ProbeBudget> {
        let target = &self.spec.target;
        let replayed = self.base.workload.usable_requests().filter(|_| self.searched.over == Axis::Speed);
        let is_of_use = target.urls.len() == 1
            && self.base.stream
            && self.base.workload.is_plain_generation()
            && !self.slo.is_by_class()
            && !baseline.always_misses_slo
            && replayed.is_none_or(|requests| requests <= MAX_GUIDED_ROWS);
        let [least_s, most_s] = FIT_LATENCIES.map(|latencies| latencies * baseline.latency_s);
        let seconds = (FIT_SHARE * self.searched.budget_s).min(most_s.max(MIN_FIT_S)).floor();
        let resolved = &self.series.session.setup.resolved;
        let tokens = resolved.vendor_cap().map_or(FIT_SHARE * resolved.budget.left(), |tokens| tokens as f64);
        let is_wanted = !self.spec.study.no_fit && !target.no_probe;
        (is_wanted && is_of_use && seconds >= least_s.max(MIN_FIT_S)).then_some(ProbeBudget { seconds, tokens })
    }

    fn baseline(&mut self) -> Result<Option<Baseline>> {
        let (pace, duration_s) = (Pace::Closed { concurrency: 1 }, Some(self.searched.budget_s / 50.0));
        let load = Load {
            pace,
            requests: Some(BASELINE_REQUESTS),
            duration_s,
            warmup: Warmup::Requests(0),
            cancel_share: None,
            ..self.base.load
        };
        let (slo, mut misses, mut requests) = (self.slo.clone(), 0, 0);
        let end = self.measure(load, None, &mut |sample| {
            (misses, requests) = (misses + u32::from(sample.surely_misses(&slo)), requests + 1);
            false
        })?;
        match end {
            StepEnd::Disturbed => return self.baseline(),
            StepEnd::BringsServerDown | StepEnd::Stopped => return Ok(None),
            StepEnd::Measured | StepEnd::ReachedCeiling => {}
        }
        let latency_ms = self.series.last().all.metric(Metric::EndToEnd).p50;
        self.series.conclude_step(None)?;
        // One request alone may have met a server that was still cold.
        let always_misses_slo = misses == requests && requests > 1;
        Ok(latency_ms.map(|ms| Baseline { latency_s: (ms / 1e3).max(1e-3), always_misses_slo }))
    }

    /// Times a few short lone requests, which are the same each time but for their words.
    fn check_speed(&mut self) -> Result<()> {
        let budget_s = self.searched.budget_s;
        let latest_s = self.searched.lone_ms.last().map_or(0.0, |round| round.iter().sum::<f64>() / 1e3);
        if self.spec.target.no_probe || self.spec.target.urls.len() > 1 || self.spent_s() + 2.0 * latest_s >= budget_s {
            return Ok(());
        }
        // On a slow server, checks are skipped to keep their total time to a small share of the search.
        let all_s = self.searched.lone_ms.iter().flatten().sum::<f64>() / 1e3;
        if all_s > LONE_SHARE * (budget_s + 3.0 * self.spent_s()) {
            return Ok(());
        }
        let mean_tokens = self.base.workload.mean_tokens();
        let [input_tokens, output_tokens] = [0, 1].map(|end| mean_tokens[end].min(LONE_TOKENS[end]).max(1.0) as u32);
        let generates = self.series.session.servers[0].server.api.work().is_generation();
        let input_lengths = if generates { Vec::new() } else { vec![input_tokens] };
        let first =
            Planned { phase: Phase::Measured, input_tokens, output_tokens, input_lengths, ..Planned::default() };
        let lone = |index| Planned { index, ..first.clone() };
        let mut settings = Settings { load: Load::at(Pace::Closed { concurrency: 1 }), ..self.base.clone() };
        settings.workload.conversation = None;
        settings.workload.salt = later_salt(settings.workload.salt, (1 << 31) + self.series.steps.len() as u64);
        self.engine.sleep_unless_cancelled(PAUSE_BETWEEN_PROBES);
        let (requests, left_s) = ((0..LONE_REPEATS as u64).map(lone).collect(), budget_s - self.spent_s());
        let (records, _) =
            self.series.session.send_probe(&settings, requests, self.started, (left_s.min(budget_s / 20.0), None))?;
        // A reply of another length took another time.
        let whole =
            records.iter().filter(|record| record.inputs.is_some() || record.output_tokens == Some(output_tokens));
        let round: Vec<f64> =
            whole.filter_map(|record| Sample::of(record).get(Metric::EndToEnd)).filter(|&ms| ms > 0.0).collect();
        self.searched.lone_ms.extend((round.len() == LONE_REPEATS).then_some(round));
        Ok(())
    }

    fn measure(
        &mut self,
        load: Load,
        ceiling: Option<u32>,
        has_seen_enough: &mut dyn FnMut(&Sample) -> bool,
    ) -> Result<StepEnd> {
        let deadline = self.started + from_s(self.searched.budget_s);
        let title = format!("Step {}", self.series.steps.len() + 1);
        let rules =
            StopRules { has_seen_enough: Some(has_seen_enough), deadline: Some(deadline), measured: None, ceiling };
        self.series.measure(&title, &Settings { load, ..self.base.clone() }, 0, rules)
    }
}
