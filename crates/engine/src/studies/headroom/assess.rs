//! From one window's counters to its headroom.

use anyhow::Result;
use tokenlag_analysis::studies::series::Axis;
use tokenlag_core::record::manifest::FORMAT;
use tokenlag_core::spec::settings::Settings;
use tokenlag_model::capacity::LatencyCurve;
use tokenlag_model::fitted_fleet::FittedFleet;
use tokenlag_model::headroom::{Assessment, HeadroomManifest, HeadroomSummary, LiveModel, NoAnswer, Watched};
use tokenlag_model::model::{self, ServerModel};
use tokenlag_model::prediction::{Deployment, Forecaster, ModelBounds};
use tokenlag_model::predictor::{LIST_EFFORT, Predictor};
use tokenlag_model::scheduler::Balancer;
use tokenlag_report::words::summaries;

use crate::Silent;
use crate::spec::{Resolved, RunSpec};
use crate::studies::simulated_runs::{SimulatedRuns, for_simulated_server};

/// The live traffic's lengths, at one request a second.
fn traffic_like(live: &LiveModel, manifest: &HeadroomManifest, burstiness: f64) -> Result<Resolved> {
    let mut spec = RunSpec::default();
    spec.workload.sample = Some(("the live traffic".to_owned(), live.lengths.clone()));
    (spec.judging.slo, spec.load.burstiness) = (Some(manifest.slo.clone()), Some(burstiness));
    for_simulated_server(&spec).resolve_at(spec.load.open(1.0)?)
}

fn ask<T>(
    fleet: Deployment,
    resolved: Resolved,
    question: impl FnOnce(Predictor, &Settings) -> Result<T>,
) -> Result<T> {
    let runs = SimulatedRuns::new(&resolved, &Silent);
    let predictor = Predictor { forecaster: Forecaster::new(&runs), has_end: false, is_own_workload: true, fleet };
    question(predictor.for_list(), &resolved.settings)
}

/// Also gives the model, if there is one.
pub fn assess(
    watched: &Watched,
    manifest: &HeadroomManifest,
    fit: Option<&ServerModel>,
) -> Result<(Assessment, Option<ServerModel>)> {
    let (slo, ranks) = (&manifest.slo, watched.ranks());
    let mut own = Assessment::of(watched, slo);
    let live =
        own.no_answer.is_none().then(|| LiveModel::of(watched, &own.traffic, &manifest.server, &manifest.known, fit));
    let Some(live) = live.flatten() else { return Ok((own, None)) };
    (own.server_settings, own.fit_change) = (live.settings.clone(), live.change.clone());
    let resolved = traffic_like(&live, manifest, own.traffic.burstiness)?;
    let lockstep = live.fitted.as_ref().map_or(1, |fitted| fitted.profile.scheduler.lockstep_ranks);
    let model = ServerModel {
        format: model::FORMAT,
        tool_version: manifest.tool_version.clone(),
        labels: manifest.labels.clone(),
        server: manifest.server.clone(),
        workload: resolved.settings.workload.clone(),
        lengths: live.lengths.clone(),
        hardware: manifest.hardware,
        server_settings: live.settings.clone(),
        fleet: FittedFleet::of(&vec![1.0; (own.replicas / lockstep).max(1) as usize], lockstep, None),
        requests: own.traffic.requests,
        fitted: live.fitted.clone(),
        measured_loads: Vec::new(),
        confirming_runs: Vec::new(),
        shortfall: None,
        unmodelled: Vec::new(),
    };
    let Some(mut bounds) = ModelBounds::of(&model) else {
        return Ok((Assessment { no_answer: Some(NoAnswer::Unexplained), ..own }, None));
    };
    bounds.tail_alpha = slo.alpha() / 2.0;
    // The arrivals at each endpoint already show what the balancer in front of them does.
    let endpoint = Deployment { balancer: Some(Balancer::LeastLoaded), ..Deployment::fitted(bounds).copies(ranks) };
    let capacity = ask(endpoint, resolved, |predictor, settings| predictor.capacity(settings, slo, Axis::Rate))?;
    let if_burstiest = ask(endpoint, traffic_like(&live, manifest, own.burstiest(slo))?, |mut predictor, settings| {
        let Some(guess) = capacity.estimate else { return Ok(None) };
        predictor.forecaster.effort = LIST_EFFORT;
        LatencyCurve::new(endpoint, settings, slo, Axis::Rate).capacity(&predictor.forecaster, 0.9 * guess, &[])
    })?;
    own.model = Some(live.source);
    own.add_capacity(&capacity, if_burstiest, ranks);
    Ok((own, Some(model)))
}

pub fn summarise(manifest: &HeadroomManifest, watched: &Watched, assessment: Assessment) -> HeadroomSummary {
    summaries::headroom(HeadroomSummary {
        format: FORMAT,
        predicted: true,
        labels: manifest.labels.clone(),
        server: manifest.server.clone(),
        slo: manifest.slo.clone(),
        is_history: manifest.is_history,
        window_s: watched.span_s(),
        assessment,
        sentences: Vec::new(),
        warnings: Vec::new(),
        timeline: manifest.timeline.clone(),
        worst: manifest.timeline.worst(),
    })
}
