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
/// The crossing is estimated from the loads so far this often, before it is sought from the last estimate.
const ESTIMATES: usize = 4;
/// An estimate lies at most this many times beyond those loads.
const MAX_LEAP: f64 = 2.0;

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
    pub fn capacity(&mut self, forecaster: &Forecaster, mut guess: f64, factors: &[f64]) -> Result<Option<f64>> {
        let (_, within) = forecaster.loads(&self.settings, self.axis, self.deployment)?;
        let (most, is_whole, axis) = (*within.end(), self.axis == Axis::Concurrency, self.axis);
        let place_of = |load: f64| place_of(load, axis);
        for _ in 0..ESTIMATES {
            guess = self.crossing(factors).unwrap_or(guess).clamp(*within.start(), most);
            self.limit_ratio(forecaster, place_of(guess), factors)?;
        }
        let is_close = self.crossing(factors).is_some_and(|next| (next / guess).ln().abs() < ROUGH_GUESS.ln());
        let stride = if is_close { GRID } else { ROUGH_GUESS };
        let found = Bisection { guess: self.load_at(place_of(guess)), stride, within, is_whole }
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

    fn load_at(&self, place: i32) -> f64 {
        if self.axis == Axis::Concurrency { place.into() } else { GRID.powi(place) }
    }

    /// Where the loads that have been simulated put the limit, if there are any.
    fn crossing(&self, factors: &[f64]) -> Option<f64> {
        // The limit over the figure falls to zero at saturation, and is about straight in the load.
        let room = |figures: &Option<Vec<f64>>| {
            figures.as_ref().map_or(0.0, |own| worst_ratio(own, factors, &self.slo).recip())
        };
        let points = Vec::from_iter(self.points.iter().map(|(&place, figures)| [self.load_at(place), room(figures)]));
        let met = points.iter().take_while(|[_, room]| *room >= 1.0).count();
        let (from, to, bounds) = match points[..] {
            [] => return None,
            [[load, _]] => return Some(if met == 1 { load * ROUGH_GUESS } else { load / ROUGH_GUESS }),
            [first, second, ..] if met == 0 => (first, second, [first[0] / MAX_LEAP, first[0] / GRID]),
            [.., before, last] if met == points.len() => (last, before, [last[0] * GRID, last[0] * MAX_LEAP]),
            _ => (points[met - 1], points[met], [points[met - 1][0], points[met][0]]),
        };
        let slope = ((to[1] - from[1]) / (to[0] - from[0])).min(-f64::MIN_POSITIVE);
        Some((from[0] + (1.0 - from[1]) / slope).max(bounds[0]).min(bounds[1]))
    }

    /// The worst ratio of a figure to its limit.
    fn limit_ratio(&mut self, forecaster: &Forecaster, place: i32, factors: &[f64]) -> Result<f64> {
        if !self.points.contains_key(&place) {
            let load = self.load_at(place);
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
