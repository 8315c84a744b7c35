//! Turns a spec into questions for a fitted model.

use anyhow::{Result, anyhow, ensure};
use tokenlag_core::record::manifest::FORMAT;
use tokenlag_core::spec::length::Length;
use tokenlag_core::spec::slo::{Slo, SloMetric};
use tokenlag_core::spec::workload::TooLong;
use tokenlag_core::studies::search::Axis;
use tokenlag_model::model::ServerModel;
use tokenlag_model::prediction::{Bias, Deployment, FitSummary, Forecaster, ModelBounds, Prediction};
use tokenlag_model::predictor::Predictor;

use super::capacity::axis_and_start;
use super::simulated_runs::{SimulatedRuns, aimed_at_model};
use crate::backend::Simulated;
use crate::spec::ClassSpec;
use crate::spec::{Command, RunSpec};
use crate::{Engine, Event, Observer};

const MOST_STEPS: usize = 200;

/// Passes on what was read, and nothing of the simulated server and its loads.
struct Muted<'a>(&'a dyn Observer);

impl Observer for Muted<'_> {
    fn observe(&self, event: Event) {
        if let Event::FileRead(_) = event {
            self.0.observe(event);
        }
    }
}

impl Engine<'_> {
    /// Sends nothing.
    pub fn predict(self, model: &ServerModel, spec: &RunSpec) -> Result<Prediction> {
        spec.expect_consistent(Command::Predict)?;
        let mut prediction = Prediction {
            format: FORMAT,
            predicted: true,
            labels: spec.output.labels().or(&model.labels),
            server: model.server.clone(),
            describes: model.fitted.is_some(),
            warnings: model.warnings(),
            replicas: spec.study.replicas.unwrap_or(1),
            balancer: spec.study.balancer.unwrap_or_default(),
            at_load: None,
            needed: None,
            steps: Vec::new(),
            capacity: None,
        };
        let Some(bounds) = ModelBounds::of(model) else { return Ok(prediction) };
        let spec = &with_defaults(spec, model);
        let has_load = !(spec.load.rates.is_empty() && spec.load.concurrency.is_empty() && spec.load.speeds.is_empty());
        let (axis, _) = axis_and_start(spec)?;
        let resolved =
            if has_load || axis != Axis::Rate { spec.resolve() } else { spec.resolve_at(spec.load.open(1.0)?) }?;
        super::fit::expect_modelled(&resolved.settings.workload)?;
        ensure!(
            !resolved.settings.slo.as_ref().is_some_and(Slo::is_by_class),
            "a prediction judges all classes together; give their limits with --slo"
        );
        let cells = if has_load { resolved.known_cells()? } else { resolved.cells(&[resolved.settings.load.pace]) };
        ensure!(cells.len() <= MOST_STEPS, "there are more loads and lengths than the limit of {MOST_STEPS}");

        let backend = Simulated::unwatched(bounds.fleet(Bias::FITTED, 1, prediction.balancer));
        let observer = Muted(self.observer);
        let mut runs = SimulatedRuns::open(&backend, &observer, resolved)?;
        let mut fitted = Vec::new();
        for cell in &cells {
            cell.validate(false).map_err(|why| anyhow!(why))?;
            fitted.push(runs.session.fitted(cell)?);
        }
        let fleet = Deployment { bounds, bias: Bias::FITTED, replicas: prediction.replicas };
        let has_end = spec.load.requests.is_some() || spec.load.duration_s.is_some();
        let mut predictor = Predictor { forecaster: Forecaster::new(&mut runs, prediction.balancer), has_end, fleet };
        let slo = fitted[0].slo.as_ref();
        if slo.is_some_and(|slo| slo.objectives().any(|own| own.metric == SloMetric::Errors)) {
            self.observer.warn("The model has no stray failures, so a limit on errors can only be measured.");
        }
        // A trace is a load of its own, unless its highest speed is asked for.
        let has_load = has_load || axis == Axis::Speed && slo.is_none() && spec.study.over.is_none();
        match (&fitted[..], has_load, slo) {
            ([settings], true, _) => {
                prediction.at_load = Some(predictor.at_load(settings)?);
                prediction.needed = slo.map(|slo| predictor.replicas(settings, slo)).transpose()?;
            }
            (cells, true, _) => {
                prediction.steps = cells.iter().map(|cell| predictor.at_load(cell)).collect::<Result<_>>()?
            }
            (cells, false, _) => {
                if let Some(slo) = slo {
                    ensure!(
                        cells.len() == 1,
                        "a capacity is for one workload; give one length each, or list loads too"
                    );
                    prediction.capacity = Some(predictor.capacity(&cells[0], slo, axis)?);
                }
                for cell in cells {
                    prediction.steps.extend(predictor.curve(cell, axis, prediction.capacity.as_ref())?);
                }
            }
        }
        Ok(prediction)
    }

    pub(super) fn summarise_fit(self, model: ServerModel) -> Result<FitSummary> {
        let findings = model.fitted.iter().flat_map(|fitted| fitted.findings.in_words(&model.server_settings));
        let mut plain = RunSpec::default();
        plain.workload.too_long = model.workload.context_tokens.map(|_| TooLong::Clip);
        Ok(FitSummary {
            describes: model.fitted.is_some(),
            sentences: findings.map(|(subject, words)| format!("{subject}: {words}")).collect(),
            warnings: model.warnings(),
            curve: self.predict(&model, &plain)?.steps,
            model,
        })
    }
}

/// Aimed at the simulated server, and with the fit's lengths where `spec` gives none.
fn with_defaults(spec: &RunSpec, model: &ServerModel) -> RunSpec {
    let mut spec = aimed_at_model(&spec.with_preset());
    let workload = &mut spec.workload;
    workload.context_tokens = workload.context_tokens.or(model.workload.context_tokens);
    if workload.dataset.is_some() || workload.trace.is_some() || !workload.classes.is_empty() {
        return spec;
    }
    let [input, output] = match model.workload.source.classes() {
        [class] => [class.input_tokens, class.output_tokens],
        [_, ..] if workload.input_tokens.is_empty() && workload.output_tokens.is_empty() => {
            workload.classes = ClassSpec::all_of(&model.workload, None);
            return spec;
        }
        _ => model.workload.mean_tokens().map(|tokens| Length::Fixed((tokens as u32).max(1))),
    };
    if workload.input_tokens.is_empty() && workload.prefix_tokens < Some(input.mean()) {
        workload.input_tokens.push(input);
    }
    if workload.output_tokens.is_empty() {
        workload.output_tokens.push(output);
    }
    spec
}
