//! Counts the replicas for each window of a trace. A few windows are read at a time, and worked on together.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use tokenlag_core::plan::{Phase, Planned};
use tokenlag_core::spec::settings::{Load, Settings};
use tokenlag_core::text::count;
use tokenlag_model::fleet_size::Purchase;
use tokenlag_model::parallel::each;
use tokenlag_model::prediction::{Deployment, Forecaster, PlannedWindow, WindowPlan};
use tokenlag_model::predictor::Predictor;
use tokenlag_report::progress;

use super::simulated_runs::SimulatedRuns;
use crate::spec::Resolved;
use crate::{Engine, Silent};

/// A week in windows of five minutes.
const MAX_WINDOWS: usize = 2100;
/// Their requests are all held. It is the same on any number of cores, since each batch gives the next its guess.
const WINDOWS_AT_ONCE: usize = 8;
const MAX_WINDOW_REQUESTS: usize = 2_000_000;
/// The first window, before any other has given a guess, starts from this many requests a second a replica.
const FIRST_GUESS_PER_S: f64 = 3.0;

/// Its requests are timed from its own start.
struct Window {
    planned: PlannedWindow,
    requests: Arc<[Planned]>,
}

fn rate_of(window: &PlannedWindow) -> f64 {
    window.requests as f64 / (window.to_s - window.from_s)
}

impl Engine<'_> {
    pub(super) fn plan_windows(
        self,
        resolved: &Resolved,
        settings: &Settings,
        fleet: Deployment,
        purchase: Purchase,
        every_s: f64,
    ) -> Result<WindowPlan> {
        let slo = settings.slo.as_ref().context("a plan counts the replicas that meet an SLO; give one with --slo")?;
        let file = settings.workload.source.file().context("a plan is of a trace; give one with --trace")?;
        let span_s = (file.span_s / settings.load.pace.amount()).min(settings.load.duration_s.unwrap_or(f64::MAX));
        let windows = ((span_s / every_s).ceil() as usize).max(1);
        ensure!(
            windows <= MAX_WINDOWS,
            "the trace has more windows than the limit of {MAX_WINDOWS}; raise --plan-every"
        );
        let whole = Settings { load: Load::at(settings.load.pace), ..settings.clone() };
        let spare = purchase.spare_replicas(&fleet);
        let size = |Window { planned, requests }, replica_per_s: f64| {
            let mut runs = SimulatedRuns::new(resolved, &Silent);
            runs.window = Some(requests);
            let predictor =
                Predictor { forecaster: Forecaster::new(&runs), has_end: false, is_own_workload: false, fleet };
            let [estimate, enough] = match planned.requests {
                // Nothing here says when an idle fleet could be stopped, so one engine stays.
                0 => [Some(fleet.lockstep_ranks()), None],
                _ => predictor.replicas_from(&whole, slo, rate_of(&planned) / replica_per_s)?,
            };
            let [replicas_needed, replicas_estimate] = [enough.or(estimate), estimate].map(|own| Some(own? + spare));
            Ok(PlannedWindow { replicas_needed, replicas_estimate, ..planned })
        };
        let mut unread = read_windows(resolved, settings, [every_s, span_s], windows);
        let mut planned: Vec<PlannedWindow> = Vec::new();
        while planned.len() < windows {
            let (mut batch, mut held) = (Vec::new(), 0);
            while batch.len() < WINDOWS_AT_ONCE.min(planned.len() + 1)
                && held < MAX_WINDOW_REQUESTS / WINDOWS_AT_ONCE * 2
                && let Some(window) = unread.next().transpose()?
            {
                held += window.requests.len();
                batch.push(window);
            }
            let carried =
                planned.iter().filter_map(|own| Some(rate_of(own) / f64::from(own.replicas_estimate? - spare)));
            let replica_per_s = carried.filter(|&rate| rate > 0.0).reduce(f64::max).unwrap_or(FIRST_GUESS_PER_S);
            for window in each(batch, |window| size(window, replica_per_s))? {
                self.observer.note(&progress::planned_window(&window, windows));
                planned.push(window);
            }
        }
        Ok(WindowPlan::of(every_s, slo.clone(), spare, planned, |replicas| purchase.of(replicas, &fleet)))
    }
}

fn read_windows(
    resolved: &Resolved,
    settings: &Settings,
    [every_s, span_s]: [f64; 2],
    windows: usize,
) -> impl Iterator<Item = Result<Window>> {
    let mut all = resolved.requests(Phase::Measured, settings).peekable();
    (0..windows).map(move |number| {
        let (from_s, is_last) = (number as f64 * every_s, number + 1 == windows);
        let is_inside = |next: &Result<Planned, String>| {
            is_last || !next.as_ref().is_ok_and(|planned| planned.at_s >= Some(from_s + every_s))
        };
        let shifted = |planned: Planned| Planned { at_s: planned.at_s.map(|at_s| at_s - from_s), ..planned };
        let own = all.peeking_take_while(is_inside).take(MAX_WINDOW_REQUESTS + 1).map_ok(shifted);
        let requests: Arc<[Planned]> = own.collect::<Result<_, _>>().map_err(anyhow::Error::msg)?;
        ensure!(
            requests.len() <= MAX_WINDOW_REQUESTS,
            "a window has more requests than the limit of {}; lower --plan-every",
            count(MAX_WINDOW_REQUESTS as u64)
        );
        let planned = PlannedWindow {
            from_s,
            to_s: if is_last && span_s > from_s { span_s } else { from_s + every_s },
            requests: requests.iter().map(|planned| planned.clone().turns().count() as u64).sum(),
            replicas_needed: None,
            replicas_estimate: None,
        };
        Ok(Window { planned, requests })
    })
}
