//! Answers questions about a fitted server: latency at a load, a curve, capacity, and the replicas that a load needs.

use anyhow::{Result, anyhow, ensure};
use tokenlag_core::analysis::verdict::Verdict;
use tokenlag_core::record::manifest::FORMAT;
use tokenlag_core::spec::length::Length;
use tokenlag_core::spec::limits::MOST_REPLICAS;
use tokenlag_core::spec::settings::{Pace, Settings};
use tokenlag_core::spec::slo::{Slo, SloMetric};
use tokenlag_core::spec::workload::{TooLong, Workload};
use tokenlag_core::studies::replicas::Replicas;
use tokenlag_core::studies::search::Axis;
use tokenlag_model::capacity::Boundary;
use tokenlag_model::model::ServerModel;
use tokenlag_model::prediction::{
    AtLoad, FitSummary, Lean, Likeness, OfferedLoad, PredictedCapacity, PredictedVerdict, Prediction, Reach, ThisRun,
    metrics,
};

use super::capacity::axis_and_start;
use super::forecaster::{Deployment, Forecaster, aimed_at_likeness, is_steady, meets};
use crate::backend::Simulated;
use crate::spec::ClassSpec;
use crate::spec::{Command, RunSpec};
use crate::{Engine, Event, Observer};

/// The loads of a curve, as shares of the rate at which the server saturates.
const CURVE: [f64; 7] = [0.1, 0.3, 0.5, 0.65, 0.8, 0.9, 0.95];
/// A trace's speeds.
const TRACE_CURVE: [f64; 3] = [0.5, 1.0, 2.0];
/// The share of a long run that the ends of a curve's ranges are simulated for.
const CURVE_EFFORT: f64 = 0.3;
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
        let Some(likeness) = Likeness::of(model) else { return Ok(prediction) };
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

        let backend = Simulated::unwatched(likeness.fleet(Lean::FITTED, 1, prediction.balancer));
        let observer = Muted(self.observer);
        let forecaster = Forecaster::open(&backend, &observer, resolved, prediction.balancer)?;
        let mut fitted = Vec::new();
        for cell in &cells {
            cell.validate(false).map_err(|why| anyhow!(why))?;
            fitted.push(forecaster.session.fitted(cell)?);
        }
        let fleet = Deployment { likeness, lean: Lean::FITTED, replicas: prediction.replicas };
        let mut predictor = Predictor { forecaster, spec, fleet };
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
                predictor.forecaster.range_effort = CURVE_EFFORT;
                for cell in cells {
                    prediction.steps.extend(predictor.curve(cell, axis, prediction.capacity.as_ref())?);
                }
            }
        }
        Ok(prediction)
    }

    pub(super) fn summarise_fit(self, model: ServerModel) -> Result<FitSummary> {
        let findings = model.fitted.iter().flat_map(|fitted| fitted.findings.in_words());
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
    let mut spec = aimed_at_likeness(&spec.with_preset());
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

struct Predictor<'a> {
    forecaster: Forecaster<'a>,
    spec: &'a RunSpec,
    fleet: Deployment<'a>,
}

impl<'a> Predictor<'a> {
    fn with_load(&self, settings: &Settings, axis: Axis, amount: f64) -> Result<Settings> {
        let load = &self.spec.load;
        Ok(Settings { load: load.at(load.pace(axis, amount)?, &settings.workload), ..settings.clone() })
    }

    /// The quickest and the slowest fleet that may be the real one under `settings`, and why they lie far apart.
    fn extremes(&mut self, settings: &Settings, on: Deployment<'a>) -> Result<([Deployment<'a>; 2], Vec<String>)> {
        let reach = self.forecaster.sustained(settings, on)?.map(|simulation| simulation.reach(on.replicas));
        Ok(extremes(on, reach, &settings.workload))
    }

    fn at_load(&mut self, settings: &Settings) -> Result<AtLoad> {
        let (forecaster, on) = (&mut self.forecaster, self.fleet);
        let fitted = forecaster.sustained(settings, on)?;
        let reach = fitted.as_ref().map(|simulation| simulation.reach(on.replicas));
        let ([quick, slow], mut cautions) = extremes(on, reach, &settings.workload);
        let others = [forecaster.sustained(settings, quick)?, forecaster.sustained(settings, slow)?];
        cautions.extend(fitted.as_ref().and_then(|simulation| simulation.length_caution()));
        if fitted.is_none() && others[0].is_some() {
            cautions.push(
                "The quickest server that the ranges allow does sustain a load that is predicted not to be.".to_owned(),
            );
        }
        let throughput = fitted.as_ref().and_then(|simulation| simulation.throughput());
        let judge = |slo: &Slo| {
            let verdict = match [
                meets(others[0].as_ref(), slo, quick),
                meets(fitted.as_ref(), slo, on),
                meets(others[1].as_ref(), slo, slow),
            ] {
                [_, true, true] => Verdict::Pass,
                [false, false, _] => Verdict::Fail,
                _ => Verdict::Undecided,
            };
            let attainment = fitted.as_ref().and_then(|simulation| simulation.attainment(slo));
            let goodput_per_s = attainment.zip(throughput).map(|(share, all)| share * all.requests_per_s);
            PredictedVerdict { slo: slo.clone(), verdict, attainment, goodput_per_s }
        };
        let is_rate = is_steady(settings) && matches!(settings.load.pace, Pace::Open { .. });
        let has_end = self.spec.load.requests.is_some() || self.spec.load.duration_s.is_some();
        let mut this_run = None;
        if has_end && is_steady(settings) && fitted.is_some() {
            // A few requests decide a short run's tail, and any change of speed reshuffles them.
            let leans = [-1.0, -0.6, -0.3, 0.3, 0.6, 1.0].map(|lean| Deployment { lean: Lean(lean), ..slow });
            let others =
                leans.into_iter().map(|on| forecaster.replay(settings, on).map(Some)).collect::<Result<Vec<_>>>()?;
            let fitted = forecaster.replay(settings, on)?;
            this_run = Some(ThisRun { metrics: metrics(&slow.likeness, Some(&fitted), &others) });
        }
        Ok(AtLoad {
            load: OfferedLoad {
                offered: settings.load.pace,
                saturates_per_s: is_rate.then(|| forecaster.saturation(settings, on)).transpose()?,
            },
            workload: settings.workload.clone(),
            sustainable: fitted.is_some(),
            metrics: metrics(&slow.likeness, fitted.as_ref(), &others),
            throughput,
            this_run,
            slo: settings.slo.as_ref().map(judge),
            cautions,
        })
    }

    fn curve(&mut self, settings: &Settings, axis: Axis, capacity: Option<&PredictedCapacity>) -> Result<Vec<AtLoad>> {
        let (full, _) = self.forecaster.loads(settings, axis, self.fleet)?;
        let mut loads: Vec<f64> = match axis {
            Axis::Rate => CURVE.map(|share| two_digits(share * full)).into(),
            Axis::Concurrency => CURVE.map(|share| (share * full).ceil()).into(),
            Axis::Speed => TRACE_CURVE
                .map(|share| two_digits(share * capacity.and_then(|found| found.estimate).unwrap_or(full)))
                .into(),
        };
        loads.dedup();
        loads.into_iter().map(|amount| self.at_load(&self.with_load(settings, axis, amount)?)).collect()
    }

    fn capacity(&mut self, settings: &Settings, slo: &Slo, axis: Axis) -> Result<PredictedCapacity> {
        let (full, within) = self.forecaster.loads(settings, axis, self.fleet)?;
        let highest = |predictor: &mut Self, on: Deployment<'a>, guess: f64| {
            Boundary { guess, within: within.clone(), is_whole: axis == Axis::Concurrency }
                .find(|amount| predictor.forecaster.meets(&predictor.with_load(settings, axis, amount)?, slo, on))
        };
        let estimate = highest(self, self.fleet, full * 0.7)?;
        let near = estimate.unwrap_or(*within.start());
        let ([quick, slow], cautions) = self.extremes(&self.with_load(settings, axis, near)?, self.fleet)?;
        let (low, high) = (
            highest(self, slow, near)?.unwrap_or(0.0).min(estimate.unwrap_or(0.0)),
            highest(self, quick, near)?.unwrap_or(0.0),
        );
        Ok(PredictedCapacity {
            over: axis,
            slo: slo.clone(),
            estimate,
            is_unbounded: estimate == Some(*within.end()),
            range: [low, high.max(estimate.unwrap_or(0.0))].into(),
            cautions,
        })
    }

    fn replicas(&mut self, settings: &Settings, slo: &Slo) -> Result<Replicas> {
        let one = Deployment { replicas: 1, ..self.fleet };
        let full = match settings.load.pace {
            Pace::Open { .. } if is_steady(settings) => self.forecaster.saturation(settings, one)? * 0.8,
            Pace::Closed { .. } => self.forecaster.loads(settings, Axis::Concurrency, one)?.0,
            _ => settings.load.pace.amount(),
        };
        let fewest = |predictor: &mut Self, on: Deployment<'a>, guess: f64| {
            let most = f64::from(MOST_REPLICAS);
            let too_few = Boundary { guess, within: 1.0..=most, is_whole: true }.find(|replicas| {
                anyhow::Ok(!predictor.forecaster.meets(
                    settings,
                    slo,
                    Deployment { replicas: replicas as u32, ..on },
                )?)
            });
            too_few.map(|too_few| Some(too_few.unwrap_or(0.0) as u32 + 1).filter(|&enough| enough <= MOST_REPLICAS))
        };
        let needed = fewest(self, one, settings.load.pace.amount() / full)?;
        let replicas = needed.unwrap_or(MOST_REPLICAS);
        let ([quick, slow], _) = self.extremes(settings, Deployment { replicas, ..one })?;
        let (low, high) = (fewest(self, quick, replicas.into())?, fewest(self, slow, replicas.into())?);
        let range = [low.into_iter().chain(needed).min(), high.zip(needed).map(|(high, needed)| high.max(needed))];
        Ok(Replicas { replicas_needed: needed, replicas_range: range.into() })
    }
}

fn extremes<'a>(on: Deployment<'a>, reach: Option<Reach>, workload: &Workload) -> ([Deployment<'a>; 2], Vec<String>) {
    // A load that is not sustained has all the streams that the server will take.
    let [input, output] = workload.mean_tokens();
    let in_flight = f64::from(on.likeness.saturating_streams(on.lean, workload));
    let context_tokens = in_flight * (input + output / 2.0);
    let reach = reach.unwrap_or(Reach { prompt_tokens: [input; 2].into(), in_flight, context_tokens });
    let likeness = on.likeness.reaching(reach);
    let mut cautions = likeness.cautions(reach);
    cautions.extend(likeness.cache_caution(workload));
    ([Lean::QUICK, Lean::SLOW].map(|lean| Deployment { likeness, lean, ..on }), cautions)
}

fn two_digits(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap_or(value)
}
