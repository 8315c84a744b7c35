//! Turns a spec into questions for a fitted model.

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;
use tokenlag_analysis::studies::series::Axis;
use tokenlag_core::record::manifest::FORMAT;
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::spec::slo::{Slo, SloMetric};
use tokenlag_core::spec::workload::{Source, TooLong};
use tokenlag_model::combinations::{Combination, SettingList};
use tokenlag_model::fleet_size::Purchase;
use tokenlag_model::model::ServerModel;
use tokenlag_model::other_settings::Changes;
use tokenlag_model::prediction::{BySettings, Deployment, FitSummary, Forecaster, ModelBounds, Prediction};
use tokenlag_model::predictor::{LIST_EFFORT, Predictor};
use tokenlag_model::scheduler::Balancer;
use tokenlag_model::settings::Setting;
use tokenlag_report::words::cautions::GUESSED_LENGTHS;
use tokenlag_report::words::summaries;
use tokenlag_report::words::unmodelled::warnings;

use super::capacity::axis_and_start;
use super::question::Question;
use super::simulated_runs::{SimulatedRuns, for_simulated_server};
use crate::context::fit_to_context;
use crate::input::{Tokenizer, lengths};
use crate::spec::{Command, Resolved, RunSpec};
use crate::{Engine, Event, Observer};

const MAX_STEPS: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Whole,
    NoAdvice,
    /// Each combination of `--set`, and nothing more of the best.
    OnlyCandidates,
}

impl Engine<'_> {
    /// Sends nothing.
    pub fn predict(self, model: &ServerModel, spec: &RunSpec) -> Result<Prediction> {
        spec.expect_consistent(Command::Predict)?;
        self.predict_unchecked(model, spec, Detail::Whole)
    }

    /// In about half the time, where there is an SLO.
    pub fn predict_without_advice(self, model: &ServerModel, spec: &RunSpec) -> Result<Prediction> {
        spec.expect_consistent(Command::Predict)?;
        self.predict_unchecked(model, spec, Detail::NoAdvice)
    }

    /// It passes over the keys that a prediction has no use for.
    pub(super) fn predict_unchecked(self, model: &ServerModel, spec: &RunSpec, detail: Detail) -> Result<Prediction> {
        let changed = with_each_setting(model, &spec.study.set)?;
        let (own_settings, model) =
            changed.first().map_or((Combination::default(), model), |own| (own.0.clone(), &own.1));
        let mut prediction = Prediction {
            format: FORMAT,
            predicted: true,
            labels: spec.output.labels().or(&model.labels),
            server: model.server.clone(),
            describes: model.fitted.is_some(),
            warnings: warnings(model),
            replicas: spec.study.replicas.unwrap_or(model.fleet.count()),
            balancer: spec.study.balancers.first().copied().or(model.fleet.usual_balancer()),
            settings: own_settings,
            candidates: Vec::new(),
            advice: None,
            at_load: None,
            size: None,
            plan: None,
            balancers: Vec::new(),
            steps: Vec::new(),
            capacity: None,
        };
        let Some(mut bounds) = ModelBounds::of(model) else { return Ok(prediction) };
        let (is_own_workload, (asked, lack)) = (spec.has_no_workload(), spec.with_workload_of(model));
        prediction.warnings.extend(lack);
        bounds.guesses_lengths = asked.workload.dataset.is_some() && asked.workload.tokenizer.is_none();
        if bounds.guesses_lengths {
            prediction.warnings.push(GUESSED_LENGTHS.to_owned());
        }
        let mut spec = for_simulated_server(&asked);
        // --confidence also sets the width of the ranges, so here it needs no SLO.
        let confidence = spec.judging.confidence;
        spec.judging.confidence.take_if(|_| spec.judging.slo.is_none());
        let spec = &spec;
        let has_load = spec.load.is_given() || spec.study.plan_every_s.is_some();
        let (axis, _) = axis_and_start(spec)?;
        let mut resolved =
            if has_load || axis != Axis::Rate { spec.resolve() } else { spec.resolve_at(spec.load.open(1.0)?) }?;
        super::fit::expect_modelled(&resolved.settings.workload)?;
        ensure!(
            !resolved.settings.slo.as_ref().is_some_and(Slo::is_by_class),
            "a prediction judges all classes together; give their limits with --slo"
        );
        if let Some(percent) = confidence.or(resolved.settings.slo.as_ref().map(|slo| slo.confidence)) {
            bounds.tail_alpha = (1.0 - percent / 100.0) / 2.0;
        }
        read_lengths(&mut resolved, &asked, model, self.observer)?;
        let cells = if has_load { resolved.planned_cells()? } else { resolved.cells(&[resolved.settings.load.pace]) };
        ensure!(cells.len() <= MAX_STEPS, "there are more loads and lengths than the limit of {MAX_STEPS}");

        let fleet = deployment(bounds, spec)?;
        let purchase = Purchase { spare: spec.study.spare.unwrap_or(0), hardware: asked.hardware.or(model.hardware) };
        let fit = |cell: &Settings| {
            cell.validate(false).map_err(anyhow::Error::msg)?;
            fit_to_context(cell, None, &resolved.files)
        };
        let fitted: Vec<Settings> = cells.iter().map(fit).collect::<Result<_>>()?;
        let slo = fitted[0].slo.as_ref();
        if slo.is_some_and(|slo| slo.objectives().any(|own| own.metric == SloMetric::Errors)) {
            self.observer.warn("The model has no stray failures, so a limit on errors can only be measured.");
        }
        let balancers: Vec<Balancer> = spec.study.balancers.iter().copied().unique().collect();
        if let Some(every_s) = spec.study.plan_every_s {
            let ([settings], ..=1, ..=1) = (&fitted[..], balancers.len(), changed.len()) else {
                bail!("a plan is for one speed, one balancer and one value of each setting; give one of each")
            };
            prediction.plan = Some(self.plan_windows(&resolved, settings, fleet, purchase, every_s)?);
            return Ok(summaries::prediction(prediction));
        }
        let has_end = spec.load.requests.is_some() || spec.load.duration_s.is_some();
        let changes =
            slo.filter(|_| detail == Detail::Whole && changed.len() <= 1).map(|_| Changes::of(model, bounds.fitted));
        let runs = SimulatedRuns::new(&resolved, self.observer);
        let mut predictor = Predictor { forecaster: Forecaster::new(&runs), has_end, is_own_workload, fleet };
        // A trace is a load of its own, unless its highest speed is asked for.
        let has_load = has_load || axis == Axis::Speed && slo.is_none() && spec.study.over.is_none();
        let question = Question { asked: &asked, cells: &fitted, has_load, axis, purchase, balancers };
        if changed.len() > 1 {
            predictor = predictor.for_list();
            // Only their ratios are wanted then, and the same requests give those with little noise.
            predictor.forecaster.effort = if detail == Detail::OnlyCandidates { LIST_EFFORT } else { 1.0 };
            prediction.candidates = question.by_settings(&predictor, &changed)?;
            if detail == Detail::OnlyCandidates {
                return Ok(prediction);
            }
            let (settings, model) = &changed[BySettings::best(&prediction.candidates).unwrap_or(0)];
            (prediction.settings, predictor.fleet) = (settings.clone(), fleet.with_model(model));
        }
        question.answer(predictor, changes.as_ref(), &mut prediction)?;
        Ok(summaries::prediction(prediction))
    }

    pub(super) fn summarise_fit(self, model: ServerModel) -> Result<FitSummary> {
        let mut plain = RunSpec::default();
        // A dataset's own rows can't be clipped.
        let can_clip = !(model.workload.has_dataset() && model.workload.turns() > 1);
        plain.workload.too_long = model.workload.context_tokens.filter(|_| can_clip).map(|_| TooLong::Clip);
        let curve = self.predict(&model, &plain)?.steps;
        Ok(summaries::fit(model, curve))
    }
}

/// The model under each combination of `--set`. Empty if there is none.
fn with_each_setting(model: &ServerModel, lists: &[SettingList]) -> Result<Vec<(Combination, ServerModel)>> {
    for list @ SettingList { name, .. } in lists {
        match Setting::named(name) {
            Some(Setting::Replicas) => bail!("give the count of replicas with --replicas"),
            Some(setting) => _ = list.known(setting).map_err(|why| anyhow!("invalid value for --set: {why}"))?,
            None => bail!(
                "the model can't speak for {name}. Measure it with `tokenlag tune --serve-cmd COMMAND --try {name}=A,B`, or \
                fit a server that has it. --set takes {}",
                Setting::ALL.iter().filter(|&&own| own != Setting::Replicas).map(|own| own.name()).join(", ")
            ),
        }
    }
    let all = Combination::all_of(lists).map_err(anyhow::Error::msg)?.into_iter().filter(|own| !own.is_empty());
    Ok(all.map(|own| (own.clone(), model.with_settings(&own.known()))).collect())
}

fn deployment<'a>(bounds: ModelBounds<'a>, spec: &RunSpec) -> Result<Deployment<'a>> {
    let fitted = Deployment::fitted(bounds);
    let fleet = spec.study.replicas.map_or(fitted, |replicas| fitted.copies(replicas));
    let ranks = fleet.lockstep_ranks();
    ensure!(
        fleet.replicas.is_multiple_of(ranks),
        "the fitted server has {ranks} ranks in lockstep, and each counts as a replica; give a multiple of {ranks} in --replicas"
    );
    Ok(Deployment { balancer: spec.study.balancers.first().copied().or(fleet.balancer), ..fleet })
}

/// Reports what was read, and leaves only the lengths of a dataset, as the server would count them.
fn read_lengths(resolved: &mut Resolved, spec: &RunSpec, model: &ServerModel, observer: &dyn Observer) -> Result<()> {
    if spec.workload.sample.is_none() {
        resolved.files.all().for_each(|file| observer.observe(Event::FileRead(file)));
    }
    if spec.workload.trace.is_some() && spec.study.plan_every_s.is_none() {
        resolved.files.own.iter_mut().for_each(lengths::of_trace);
    }
    if let Some(file) = resolved.files.own.take_if(|_| spec.workload.dataset.is_some()) {
        let tokenizer = spec.workload.tokenizer.as_deref().map(Tokenizer::load).transpose()?;
        let file = lengths::of_dataset(file, tokenizer, model.server.calibration.template_tokens.round() as u32);
        for workload in resolved.workloads.iter_mut().chain([&mut resolved.settings.workload]) {
            if let Source::Dataset { file: facts, .. } = &mut workload.source {
                facts.mean_input_tokens = file.facts.mean_input_tokens;
            }
        }
        resolved.files.own = Some(file);
    }
    Ok(())
}
