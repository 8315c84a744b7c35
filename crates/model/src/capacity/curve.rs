//! A model's long-run latency against load, and the load at which it crosses an SLO.

use std::collections::BTreeMap;

use anyhow::Result;
use tokenlag_analysis::studies::series::Axis;
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::spec::slo::Slo;

use super::bisection::{Bisection, ROUGH_GUESS};
use crate::prediction::{Deployment, Forecaster, worst_ratio};

/// The ratio between neighbouring loads. Over so short a step the curve is straight.
const GRID: f64 = 1.03;

pub struct LatencyCurve<'a> {
    pub deployment: Deployment<'a>,
    pub settings: Settings,
    pub slo: Slo,
    pub axis: Axis,
    /// The figure of each objective, by the load's place. `None` where it is not sustained.
    points: BTreeMap<i32, Option<Vec<f64>>>,
}

fn place_of(load: f64, axis: Axis) -> i32 {
    if axis == Axis::Concurrency { load } else { load.log(GRID) }.round() as i32
}

impl<'a> LatencyCurve<'a> {
    pub fn new(deployment: Deployment<'a>, settings: &Settings, slo: &Slo, axis: Axis) -> Self {
        Self { deployment, settings: settings.clone(), slo: slo.clone(), axis, points: BTreeMap::new() }
    }

    /// The highest load that meets the SLO once each objective's figure is multiplied by its own of `factors`, if there
    /// are any. `None` if none does, and the highest that is tried if all do.
    pub fn capacity(&mut self, forecaster: &Forecaster, guess: f64, factors: &[f64]) -> Result<Option<f64>> {
        let (_, within) = forecaster.loads(&self.settings, self.axis, self.deployment)?;
        let (most, is_whole, axis) = (*within.end(), self.axis == Axis::Concurrency, self.axis);
        let place_of = |load: f64| place_of(load, axis);
        let found = Bisection { guess, stride: ROUGH_GUESS, within, is_whole }
            .find(|load| anyhow::Ok(self.limit_ratio(forecaster, place_of(load), factors)? <= 1.0))?;
        let Some(place) = found.filter(|&load| load < most && !is_whole).map(place_of) else { return Ok(found) };
        let (met, missed) =
            (self.limit_ratio(forecaster, place, factors)?, self.limit_ratio(forecaster, place + 1, factors)?);
        let share = if missed.is_finite() { (1.0 - met) / (missed - met) } else { 0.5 };
        Ok(Some(GRID.powf(f64::from(place) + share.clamp(0.0, 1.0))))
    }

    pub fn meets(&mut self, forecaster: &Forecaster, load: f64) -> Result<bool> {
        Ok(self.limit_ratio(forecaster, place_of(load, self.axis), &[])? <= 1.0)
    }

    /// The worst ratio of a figure to its limit.
    fn limit_ratio(&mut self, forecaster: &Forecaster, place: i32, factors: &[f64]) -> Result<f64> {
        if !self.points.contains_key(&place) {
            let load = if self.axis == Axis::Concurrency { place.into() } else { GRID.powi(place) };
            let long_run =
                forecaster.sustained(&forecaster.with_load(&self.settings, self.axis, load)?, self.deployment)?;
            self.points.insert(
                place,
                long_run.and_then(|own| own.figures_ms(&self.slo, &self.deployment.bounds, self.deployment.bias)),
            );
        }
        Ok(self.points[&place].as_ref().map_or(f64::INFINITY, |figures| worst_ratio(figures, factors, &self.slo)))
    }
}
