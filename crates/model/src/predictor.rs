//! Answers questions about a fitted server: latency at a load, a curve, capacity, and the replicas that a load needs.

use anyhow::Result;
use tokenlag_core::analysis::verdict::Verdict;
use tokenlag_core::spec::limits::MOST_REPLICAS;
use tokenlag_core::spec::settings::{Pace, Settings};
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::spec::workload::Workload;
use tokenlag_core::studies::replicas::Replicas;
use tokenlag_core::studies::search::Axis;

use crate::capacity::Boundary;
use crate::prediction::{
    AtLoad, Bias, Deployment, Forecaster, OfferedLoad, PredictedCapacity, PredictedVerdict, Reach, ThisRun, is_steady,
    meets, metrics,
};

/// The loads of a curve, as shares of the rate at which the server saturates.
const CURVE: [f64; 7] = [0.1, 0.3, 0.5, 0.65, 0.8, 0.9, 0.95];
/// A trace's speeds.
const TRACE_CURVE: [f64; 3] = [0.5, 1.0, 2.0];
/// The share of a long run that the ends of a curve's ranges are simulated for.
const CURVE_EFFORT: f64 = 0.3;

pub struct Predictor<'a> {
    pub forecaster: Forecaster<'a>,
    /// Whether the user gave the load a count or a duration.
    pub has_end: bool,
    pub fleet: Deployment<'a>,
}

impl<'a> Predictor<'a> {
    /// The quickest and the slowest fleet that may be the real one under `settings`, and why they lie far apart.
    fn extremes(&mut self, settings: &Settings, on: Deployment<'a>) -> Result<([Deployment<'a>; 2], Vec<String>)> {
        let reach = self.forecaster.sustained(settings, on)?.map(|simulation| simulation.reach(on.replicas));
        Ok(extremes(on, reach, &settings.workload))
    }

    pub fn at_load(&mut self, settings: &Settings) -> Result<AtLoad> {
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
        let mut this_run = None;
        if self.has_end && is_steady(settings) && fitted.is_some() {
            // A few requests decide a short run's tail, and any change of speed reshuffles them.
            let biases = [-1.0, -0.6, -0.3, 0.3, 0.6, 1.0].map(|bias| Deployment { bias: Bias(bias), ..slow });
            let others =
                biases.into_iter().map(|on| forecaster.replay(settings, on).map(Some)).collect::<Result<Vec<_>>>()?;
            let fitted = forecaster.replay(settings, on)?;
            this_run = Some(ThisRun { metrics: metrics(&slow.bounds, Some(&fitted), &others) });
        }
        Ok(AtLoad {
            load: OfferedLoad {
                offered: settings.load.pace,
                saturates_per_s: is_rate.then(|| forecaster.saturation(settings, on)).transpose()?,
            },
            workload: settings.workload.clone(),
            sustainable: fitted.is_some(),
            metrics: metrics(&slow.bounds, fitted.as_ref(), &others),
            throughput,
            this_run,
            slo: settings.slo.as_ref().map(judge),
            cautions,
        })
    }

    pub fn curve(
        &mut self,
        settings: &Settings,
        axis: Axis,
        capacity: Option<&PredictedCapacity>,
    ) -> Result<Vec<AtLoad>> {
        self.forecaster.range_effort = CURVE_EFFORT;
        let (full, _) = self.forecaster.loads(settings, axis, self.fleet)?;
        let mut loads: Vec<f64> = match axis {
            Axis::Rate => CURVE.map(|share| two_digits(share * full)).into(),
            Axis::Concurrency => CURVE.map(|share| (share * full).ceil()).into(),
            Axis::Speed => TRACE_CURVE
                .map(|share| two_digits(share * capacity.and_then(|found| found.estimate).unwrap_or(full)))
                .into(),
        };
        loads.dedup();
        loads.into_iter().map(|amount| self.at_load(&self.forecaster.with_load(settings, axis, amount)?)).collect()
    }

    pub fn capacity(&mut self, settings: &Settings, slo: &Slo, axis: Axis) -> Result<PredictedCapacity> {
        let (full, within) = self.forecaster.loads(settings, axis, self.fleet)?;
        let highest = |predictor: &mut Self, on: Deployment<'a>, guess: f64| {
            Boundary { guess, within: within.clone(), is_whole: axis == Axis::Concurrency }.find(|amount| {
                predictor.forecaster.meets(&predictor.forecaster.with_load(settings, axis, amount)?, slo, on)
            })
        };
        let estimate = highest(self, self.fleet, full * 0.7)?;
        let near = estimate.unwrap_or(*within.start());
        let ([quick, slow], cautions) = self.extremes(&self.forecaster.with_load(settings, axis, near)?, self.fleet)?;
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

    pub fn replicas(&mut self, settings: &Settings, slo: &Slo) -> Result<Replicas> {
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
    let in_flight = f64::from(on.bounds.saturating_streams(on.bias, workload));
    let context_tokens = in_flight * (input + output / 2.0);
    let reach = reach.unwrap_or(Reach { prompt_tokens: [input; 2].into(), in_flight, context_tokens });
    let bounds = on.bounds.reaching(reach);
    let mut cautions = bounds.cautions(reach);
    cautions.extend(bounds.cache_caution(workload));
    ([Bias::QUICK, Bias::SLOW].map(|bias| Deployment { bounds, bias, ..on }), cautions)
}

fn two_digits(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap_or(value)
}
