//! Answers questions about a fitted server: latency at a load, a curve, and capacity.

use anyhow::Result;
use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::studies::series::Axis;
use tokenlag_core::spec::settings::{Load, Pace, Settings};
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::spec::workload::Workload;

use crate::capacity::LatencyCurve;
use crate::measured::MeasuredLoads;
use crate::parallel::{both, each};
use crate::prediction::{
    AtLoad, Bias, Bottleneck, Caution, Deployment, Forecaster, LoadExtent, OfferedLoad, PredictedCapacity,
    PredictedVerdict, Simulation, ThisRun, is_steady, metrics,
};

/// The loads of a curve, as shares of the rate at which the server saturates.
const CURVE: [f64; 7] = [0.1, 0.3, 0.5, 0.65, 0.8, 0.9, 0.95];
/// A trace's speeds.
const TRACE_CURVE: [f64; 3] = [0.5, 1.0, 2.0];
/// The share of a long run that the ends of ranges are simulated for, in a curve, a list of settings or a window
/// of headroom. Their noise is small beside a range's width.
pub const LIST_EFFORT: f64 = 0.3;
/// A few requests decide a short run's tail, and any change of speed reshuffles them. So it is simulated at all these.
const RUN_BIASES: [f64; 6] = [-1.0, -0.6, -0.3, 0.3, 0.6, 1.0];
/// Which replica gets a request turns on chance and on the least change of speed. So a short run on a fleet is also
/// simulated at each of these slownesses, and its figures are those of all together.
const DRAWS: [f64; 5] = [0.99, 0.995, 1.0, 1.005, 1.01];
/// A trace or ramp of at most this many requests is short, and takes its ranges from `RUN_BIASES`.
const SHORT_RUN: usize = 20_000;
/// This many requests give a workload's mean lengths to a few percent.
const LENGTH_SAMPLE: u64 = 1000;

#[derive(Clone)]
pub struct Predictor<'a> {
    pub forecaster: Forecaster<'a>,
    /// Whether the user gave the load a count or a duration.
    pub has_end: bool,
    /// Whether the workload is the one that the model was fitted around.
    pub is_own_workload: bool,
    pub fleet: Deployment<'a>,
}

/// The quickest and the slowest fleet that may be the real one, and why they lie far apart.
pub(crate) type Extremes<'a> = ([Deployment<'a>; 2], Vec<Caution>);

/// A load on the fitted fleet and on each of the extremes. A simulation is `None` where the load is not sustained.
struct Outcomes<'a> {
    fitted: Option<Simulation>,
    others: Vec<Option<Simulation>>,
    extremes: Extremes<'a>,
    /// Where the load ends, and those do not stand for all of it.
    whole: Option<ThisRun>,
}

impl<'a> Predictor<'a> {
    pub fn on(&self, fleet: Deployment<'a>) -> Self {
        Self { fleet, ..self.clone() }
    }

    /// For one of many answers, with less effort on the ends of its ranges.
    pub fn for_list(&self) -> Self {
        let mut own = self.clone();
        own.forecaster.range_effort = LIST_EFFORT;
        own
    }

    /// `fitted` is the load on the fitted fleet. One that is not sustained has all the streams that the server takes.
    pub(crate) fn extremes(
        &self,
        on: Deployment<'a>,
        fitted: Option<&Simulation>,
        workload: &Workload,
    ) -> Extremes<'a> {
        let extent = fitted.map(|simulation| simulation.extent(on.replicas)).unwrap_or_else(|| {
            let [input, output] = workload.mean_tokens();
            let in_flight = f64::from(on.bounds.saturating_streams(on.bias, workload));
            LoadExtent {
                prompt_tokens: [input; 2].into(),
                in_flight,
                context_tokens: in_flight * (input + output / 2.0),
            }
        });
        let bounds = on.bounds.widened_for(extent);
        let mut cautions = bounds.cautions(extent, self.is_own_workload);
        cautions.extend(bounds.cache_caution(workload));
        ([Bias::QUICK, Bias::SLOW].map(|bias| Deployment { bounds, bias, ..on }), cautions)
    }

    /// The saved runs behind the model that differ from `settings` in their load's amount alone.
    fn measured_like(&self, settings: &Settings) -> Result<MeasuredLoads<'a>> {
        let all = &self.fleet.bounds.model.measured_loads;
        let is_plain = settings.workload.turns() == 1 && settings.load.cancel_share.is_none() && is_steady(settings);
        if all.is_empty() || !self.fleet.is_as_fitted() || !is_plain {
            return Ok(MeasuredLoads(Vec::new()));
        }
        let load = Load { requests: Some(LENGTH_SAMPLE), ..Load::at(Pace::Closed { concurrency: 1 }) };
        let mean_tokens = self.forecaster.replay(&Settings { load, ..settings.clone() }, self.fleet)?.mean_tokens();
        Ok(MeasuredLoads(all.iter().filter(|own| own.is_like(settings.load.pace, mean_tokens)).collect()))
    }

    pub fn at_load(&self, settings: &Settings) -> Result<AtLoad> {
        let (on, amount, measured) = (self.fleet, settings.load.pace.amount(), self.measured_like(settings)?);
        let (Outcomes { fitted, others, extremes: ([quick, slow], mut cautions), whole }, load) =
            both(|| self.outcomes(settings), || self.offered(settings))?;
        cautions.extend(fitted.iter().flat_map(|own| [own.length_caution(), own.cliff_caution()]).flatten());
        if fitted.is_none() && measured.heaviest() >= Some(amount) {
            cautions.push(Caution::SustainedInRun);
        } else if fitted.is_none() && others[0].is_some() {
            cautions.push(Caution::SustainedAtBest);
        }
        let throughput = fitted.as_ref().and_then(|simulation| simulation.throughput(&settings.load));
        let judge = |slo: &Slo| {
            let meets = |simulation: &Option<Simulation>, on: Deployment| {
                simulation.as_ref().is_some_and(|own| own.meets(slo, &on.bounds, on.bias, &[]))
            };
            let verdict = match [meets(&others[0], quick), meets(&fitted, on), meets(&others[1], slow)] {
                [_, true, true] => Verdict::Pass,
                [false, false, _] => Verdict::Fail,
                _ => Verdict::Undecided,
            };
            let attainment = fitted.as_ref().and_then(|simulation| simulation.attainment(slo));
            let goodput_per_s = attainment.zip(throughput).map(|(share, all)| share * all.requests_per_s);
            let verdict = measured.verdict(verdict, amount, slo);
            PredictedVerdict { slo: slo.clone(), verdict, attainment, goodput_per_s }
        };
        let mut metrics = metrics(&slow.bounds, fitted.as_ref(), &Vec::from_iter(others.iter().map(Option::as_ref)));
        measured.widen(&mut metrics, amount);
        if let Some(whole) = whole.as_ref().filter(|_| !is_steady(settings)) {
            metrics = whole.metrics.clone();
        }
        let this_run = whole.filter(|_| is_steady(settings) || fitted.is_none());
        Ok(AtLoad {
            load,
            workload: settings.workload.clone(),
            sustainable: fitted.is_some(),
            metrics,
            throughput,
            this_run,
            slo: settings.slo.as_ref().map(judge),
            cautions,
            warnings: Vec::new(),
        })
    }

    fn outcomes(&self, settings: &Settings) -> Result<Outcomes<'a>> {
        let (on, forecaster) = (self.fleet, &self.forecaster);
        if is_steady(settings) {
            let long_run = || {
                let fitted = forecaster.sustained(settings, on)?;
                let extremes = self.extremes(on, fitted.as_ref(), &settings.workload);
                let others = each(extremes.0, |on| forecaster.sustained(settings, on))?;
                Ok(Outcomes { fitted, others, extremes, whole: None })
            };
            let this_run = || match self.has_end {
                true => self.this_run(settings, &forecaster.replay(settings, on)?, &[]),
                false => Ok(None),
            };
            return both(long_run, this_run).map(|(outcomes, whole)| Outcomes { whole, ..outcomes });
        }
        let replay = forecaster.replay(settings, on)?;
        let is_sustained = on.sustains(&replay, settings);
        let extremes = self.extremes(on, Some(&replay).filter(|_| is_sustained), &settings.workload);
        let ends =
            each(extremes.0, |on| forecaster.replay(settings, on).map(|own| (on.sustains(&own, settings), own)))?;
        let (are_sustained, ends): (Vec<_>, Vec<_>) = ends.into_iter().unzip();
        let is_long = replay.samples().count() > SHORT_RUN;
        let whole = match is_long && is_sustained && are_sustained == [true; 2] {
            true => None,
            false => self.this_run(settings, &replay, if is_long { &ends } else { &[] })?,
        };
        let others =
            are_sustained.into_iter().zip(ends).map(|(is_sustained, own)| is_sustained.then_some(own)).collect();
        Ok(Outcomes { fitted: is_sustained.then_some(replay), others, extremes, whole })
    }

    fn offered(&self, settings: &Settings) -> Result<OfferedLoad> {
        let offered = settings.load.pace;
        if !(is_steady(settings) && matches!(offered, Pace::Open { .. })) {
            return Ok(OfferedLoad { offered, saturates_per_s: None, saturates_range: None });
        }
        let ([quick, slow], _) = self.extremes(self.fleet, None, &settings.workload);
        let rates = each([slow, self.fleet, quick], |on| self.forecaster.saturation(settings, on))?;
        let [low, rate, high] = [0, 1, 2].map(|place| rates[place]);
        let saturates_range = Some([low.min(rate), high.max(rate)].into());
        Ok(OfferedLoad { offered, saturates_per_s: Some(rate), saturates_range })
    }

    /// A run that ends has percentiles at any load, unless the server would refuse its requests. `ends` are its
    /// simulations on the extremes, if it has them.
    fn this_run(&self, settings: &Settings, fitted: &Simulation, ends: &[Simulation]) -> Result<Option<ThisRun>> {
        if self.fleet.sheds(fitted) {
            return Ok(None);
        }
        let ([_, slow], _) = self.extremes(self.fleet, Some(fitted), &settings.workload);
        let is_short = fitted.samples().count() <= SHORT_RUN;
        let biases =
            RUN_BIASES.into_iter().zip(1..).filter(|(bias, _)| ends.is_empty() && (is_short || bias.abs() == 1.0));
        let biased = biases.map(|(bias, seed)| Deployment { bias: Bias(bias), seed, ..slow });
        let draws = DRAWS.into_iter().zip(1..).filter(|_| self.fleet.replicas > 1 && is_short);
        let drawn = draws.map(|(slowness, seed)| Deployment { slowness, seed, ..self.fleet });
        let replay = |on| self.forecaster.replay(settings, on);
        let (biased, drawn) = both(|| each(biased, replay), || each(drawn, replay))?;
        let pooled = (!drawn.is_empty()).then(|| Simulation::pooled(drawn.iter().chain([fitted])));
        let others = ends.iter().chain(&biased).chain(&drawn).chain(pooled.as_ref().map(|_| fitted));
        let mut metrics = metrics(&slow.bounds, pooled.as_ref().or(Some(fitted)), &Vec::from_iter(others.map(Some)));
        metrics.values_mut().for_each(|own| own.count /= drawn.len() as u64 + 1);
        Ok(Some(ThisRun { metrics, throughput: fitted.throughput(&settings.load) }))
    }

    /// No figure is lower than at a lighter load of the same workload.
    pub fn at_loads(&self, loads: &[Settings]) -> Result<Vec<AtLoad>> {
        let mut steps = each(loads, |settings| self.at_load(settings))?;
        for lighter in steps.clone() {
            let is_heavier = |own: &&mut AtLoad| {
                own.workload == lighter.workload && own.load.offered.amount() > lighter.load.offered.amount()
            };
            steps.iter_mut().filter(is_heavier).for_each(|own| own.raise_to(&lighter));
        }
        Ok(steps)
    }

    pub fn curve(&self, settings: &Settings, axis: Axis, capacity: Option<&PredictedCapacity>) -> Result<Vec<AtLoad>> {
        let (full, _) = self.forecaster.loads(settings, axis, self.fleet)?;
        let mut loads: Vec<f64> = match axis {
            Axis::Rate => CURVE.map(|share| two_digits(share * full)).into(),
            Axis::Concurrency => CURVE.map(|share| (share * full).ceil()).into(),
            Axis::Speed => TRACE_CURVE
                .map(|share| two_digits(share * capacity.and_then(|found| found.estimate).unwrap_or(full)))
                .into(),
        };
        loads.dedup();
        let loads = loads.into_iter().map(|amount| self.forecaster.with_load(settings, axis, amount));
        self.for_list().at_loads(&loads.collect::<Result<Vec<_>>>()?)
    }

    pub fn capacity(&self, settings: &Settings, slo: &Slo, axis: Axis) -> Result<PredictedCapacity> {
        let (full, within) = self.forecaster.loads(settings, axis, self.fleet)?;
        let highest = |on, guess| LatencyCurve::new(on, settings, slo, axis).capacity(&self.forecaster, guess, &[]);
        let modelled = highest(self.fleet, full * 0.7)?;
        let near = self.forecaster.with_load(settings, axis, modelled.unwrap_or(*within.start()))?;
        let at_capacity = self.forecaster.sustained(&near, self.fleet)?;
        let ([quick, slow], mut cautions) = self.extremes(self.fleet, at_capacity.as_ref(), &near.workload);
        let (guess, measured) = (near.load.pace.amount(), self.measured_like(&near)?);
        let estimate = measured.capacity(modelled, slo, axis == Axis::Concurrency);
        if estimate != modelled {
            cautions.push(Caution::MovedToRun);
        }
        let (low, high) = both(|| highest(slow, guess), || highest(quick, guess))?;
        let (low, high) = (low.unwrap_or(0.0).min(estimate.unwrap_or(0.0)), high.unwrap_or(0.0));
        Ok(PredictedCapacity {
            over: axis,
            slo: slo.clone(),
            estimate,
            is_unbounded: estimate == Some(*within.end()),
            range: [low, high.max(estimate.unwrap_or(0.0))].into(),
            bottleneck: at_capacity.and_then(|load| Bottleneck::of(&load, slo, &self.fleet)),
            cautions,
            warnings: Vec::new(),
        })
    }
}

fn two_digits(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap_or(value)
}
