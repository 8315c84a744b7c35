//! The replicas that a load needs to meet an SLO, and what they cost.

use std::f64::consts::FRAC_1_SQRT_2;

use anyhow::Result;
use tokenlag_analysis::run::explain::Cost;
use tokenlag_analysis::run::throughput::Throughput;
use tokenlag_analysis::stats::z_critical;
use tokenlag_analysis::studies::replicas::Replicas;
use tokenlag_analysis::studies::series::Axis;
use tokenlag_core::spec::hardware::HardwareAndPrices;
use tokenlag_core::spec::limits::MAX_REPLICAS;
use tokenlag_core::spec::settings::{Load, Pace, Settings};
use tokenlag_core::spec::slo::Slo;

use crate::capacity::{Bisection, Calibration, Correction, ROUGH_GUESS};
use crate::parallel::both;
use crate::prediction::{Deployment, FleetSize, Simulation, is_steady};
use crate::predictor::Predictor;

/// The replicas for a trace are first sought with its opening, which is this part of it but at least so many requests.
const OPENING: (u64, u64) = (32, 1500);
/// The stride for a guess that comes from that.
const CLOSE_GUESS: f64 = 1.015;
const ANY: [u32; 2] = [1, MAX_REPLICAS];

/// What a count of replicas depends on, beside the load.
#[derive(Clone, Copy)]
pub struct Purchase {
    /// How many may be lost.
    pub spare: u32,
    /// Of all the replicas that were fitted.
    pub hardware: HardwareAndPrices,
}

/// A server that the ranges allow, and the factors on each objective's figure. With no factors they are all one.
type Candidate<'a> = (Deployment<'a>, Vec<f64>);

/// The fewest replicas that meet the SLO, and the load on them.
type Fewest = Option<(u32, Simulation)>;

#[derive(Clone, Copy)]
struct Guess {
    replicas: f64,
    stride: f64,
}

/// The opening of a long trace, and the fewest replicas that it needs.
struct Opening {
    settings: Settings,
    replicas: f64,
}

struct Search<'a> {
    settings: &'a Settings,
    slo: &'a Slo,
    opening: Option<Opening>,
}

struct Likeliest<'a> {
    fewest: Fewest,
    ends: [Candidate<'a>; 2],
    /// Whether a run has checked the model near this load.
    is_confirmed: bool,
}

impl Guess {
    fn rough(replicas: impl Into<f64>) -> Self {
        Self { replicas: replicas.into(), stride: ROUGH_GUESS }
    }
}

fn count(fewest: &Fewest) -> Option<u32> {
    fewest.as_ref().map(|(replicas, _)| *replicas)
}

impl Purchase {
    /// Ranks in lockstep all stop when one does.
    pub fn spare_replicas(&self, on: &Deployment) -> u32 {
        self.spare * on.lockstep_ranks()
    }

    /// The GPUs and the price of so many replicas.
    pub fn of(&self, replicas: u32, on: &Deployment) -> HardwareAndPrices {
        let times = f64::from(replicas) / f64::from(on.bounds.model.fleet.count());
        HardwareAndPrices {
            gpus: self.hardware.gpus.map(|gpus| (f64::from(gpus) * times - 1e-9).ceil() as u32),
            price_per_hour: self.hardware.price_per_hour.map(|price| price * times),
            ..HardwareAndPrices::default()
        }
    }
}

impl<'a> Predictor<'a> {
    fn fewest(&self, settings: &Settings, slo: &Slo, of: &Candidate, guess: Guess, within: [u32; 2]) -> Result<Fewest> {
        let ((on, factors), mut fewest) = (of, None);
        let ranks = f64::from(on.lockstep_ranks());
        let is_too_few = |lockstep_groups: f64| {
            let fleet = on.copies((lockstep_groups * ranks) as u32);
            let meets = |simulation: &Simulation| simulation.meets(slo, &fleet.bounds, fleet.bias, factors);
            let Some(simulation) = self.forecaster.sustained(settings, fleet)?.filter(meets) else { return Ok(true) };
            fewest = Some((fleet.replicas, simulation));
            anyhow::Ok(false)
        };
        let [least, most] = within.map(|replicas| (f64::from(replicas) / ranks).floor());
        if most >= 1.0 {
            let within = least.max(1.0)..=most;
            Bisection { guess: guess.replicas / ranks, stride: guess.stride, within, is_whole: true }
                .find(is_too_few)?;
        }
        Ok(fewest)
    }

    fn rough_count(&self, settings: &Settings) -> Result<f64> {
        let engine = self.fleet.copies(self.fleet.lockstep_ranks());
        let full = match settings.load.pace {
            Pace::Open { .. } if is_steady(settings) => self.forecaster.saturation(settings, engine)? * 0.8,
            Pace::Closed { .. } => self.forecaster.loads(settings, Axis::Concurrency, engine)?.0,
            _ => settings.load.pace.amount(),
        };
        Ok(settings.load.pace.amount() / full * f64::from(engine.replicas))
    }

    /// The quickest, the likeliest and the slowest server, if runs have checked the model near this load.
    fn confirmed(&self, slo: &Slo, (replicas, simulation): &(u32, Simulation)) -> Option<[Candidate<'a>; 3]> {
        let (bounds, load) = (self.fleet.bounds, simulation.stand_in()?);
        let alike = bounds.model.confirming_runs.iter().filter(|run| run.is_like(&load, *replicas));
        let runs: Vec<_> = alike.map(|run| run.replayed.clone()).collect();
        let calibration = Calibration::of(&bounds, slo, &runs).filter(|_| !runs.is_empty())?;
        // The errors in speed and in the tails are independent, so they are not both at their worst.
        let errors = z_critical(bounds.tail_alpha) * FRAC_1_SQRT_2;
        Some([-errors, 0.0, errors].map(|errors| {
            let Correction { slowness, tails } = calibration.moved([errors; 2]);
            (Deployment { slowness, ..self.fleet }, tails)
        }))
    }

    /// `None` unless the load is a trace that is long enough for this to save time.
    fn opening(&self, settings: &Settings, slo: &Slo) -> Result<Option<Opening>> {
        let (load, (part, least)) = (&settings.load, OPENING);
        let rows = settings.workload.rows_to_end(load.pace).map(|rows| rows.min(load.requests.unwrap_or(rows)));
        let Some(rows) = rows.filter(|&rows| rows >= 4 * least && load.duration_s.is_none()) else { return Ok(None) };
        let settings =
            Settings { load: Load { requests: Some(least.max(rows / part)), ..load.clone() }, ..settings.clone() };
        let fewest =
            self.fewest(&settings, slo, &(self.fleet, Vec::new()), Guess { replicas: 4.0, stride: 2.0 }, ANY)?;
        Ok(count(&fewest).map(|replicas| Opening { settings, replicas: replicas.into() }))
    }

    /// The count for another server than the likeliest, which needs `near`.
    fn fewest_near(&self, search: &Search, of: &Candidate, near: u32, within: [u32; 2]) -> Result<Option<u32>> {
        let (Search { settings, slo, opening }, mut guess) = (search, Guess::rough(near));
        if let Some(Opening { settings, replicas }) = opening
            && let Some(own) = count(&self.fewest(settings, slo, of, Guess::rough(*replicas), ANY)?)
        {
            guess = Guess { replicas: f64::from(near) * f64::from(own) / replicas, stride: CLOSE_GUESS };
        }
        self.fewest(settings, slo, of, guess, within).map(|fewest| count(&fewest))
    }

    /// The likeliest count, and the quickest and the slowest server.
    fn likeliest(&self, Search { settings, slo, .. }: &Search, guess: Guess) -> Result<Likeliest<'a>> {
        let fewest = self.fewest(settings, slo, &(self.fleet, Vec::new()), guess, ANY)?;
        let near = count(&fewest).unwrap_or(MAX_REPLICAS);
        if let Some([quick, corrected, slow]) = fewest.as_ref().and_then(|own| self.confirmed(slo, own)) {
            let fewest = self.fewest(settings, slo, &corrected, Guess::rough(near), ANY)?;
            return Ok(Likeliest { fewest, ends: [quick, slow], is_confirmed: true });
        }
        let load = fewest.as_ref().map(|(_, simulation)| simulation);
        let ends = self.extremes(self.fleet.copies(near), load, &settings.workload).0.map(|on| (on, Vec::new()));
        Ok(Likeliest { fewest, ends, is_confirmed: false })
    }

    /// The count that is enough at the slow end of the ranges.
    fn enough(&self, search: &Search, Likeliest { fewest, ends: [_, slow], .. }: &Likeliest) -> Result<Option<u32>> {
        count(fewest).map_or(Ok(None), |least| self.fewest_near(search, slow, least, [least, MAX_REPLICAS]))
    }

    /// The likeliest count, which `guess` is near, and the one that is enough. They have no spares, and each is `None`
    /// if no number is enough.
    pub fn replicas_from(&self, settings: &Settings, slo: &Slo, guess: f64) -> Result<[Option<u32>; 2]> {
        let search = Search { settings, slo, opening: None };
        let likeliest = self.likeliest(&search, Guess::rough(guess))?;
        Ok([count(&likeliest.fewest), self.enough(&search, &likeliest)?])
    }

    pub fn fleet_size(&self, settings: &Settings, slo: &Slo, purchase: Purchase) -> Result<FleetSize> {
        let search = Search { settings, slo, opening: self.opening(settings, slo)? };
        let guess = match &search.opening {
            Some(opening) => Guess { replicas: opening.replicas, stride: CLOSE_GUESS },
            None => Guess::rough(self.rough_count(settings)?),
        };
        let likeliest = self.likeliest(&search, guess)?;
        let estimate = count(&likeliest.fewest);
        let below = estimate.map_or(MAX_REPLICAS, |replicas| replicas - 1);
        let (fewest, enough) = both(
            || self.fewest_near(&search, &likeliest.ends[0], estimate.unwrap_or(below), [1, below]),
            || self.enough(&search, &likeliest),
        )?;
        let load = likeliest.fewest.map(|(_, load)| load);
        let spare = purchase.spare_replicas(&self.fleet);
        let [fewest, estimate, enough] = [fewest.or(estimate), estimate, enough].map(|own| Some(own? + spare));
        let hardware = enough.or(estimate).map(|replicas| purchase.of(replicas, &self.fleet)).unwrap_or_default();
        let throughput = load.as_ref().and_then(|load| {
            let (rate, [input, output, _]) = (load.throughput(&settings.load)?.requests_per_s, load.mean_tokens());
            let [requests_per_s, input_tokens_per_s, output_tokens_per_s] =
                [1.0, input, output].map(|own| Some(own * rate));
            Some(Throughput { requests_per_s, input_tokens_per_s, output_tokens_per_s, ..Throughput::default() })
        });
        Ok(FleetSize {
            needed: Replicas {
                replicas_needed: enough.or(estimate),
                replicas_estimate: estimate,
                replicas_range: [fewest, enough].into(),
            },
            spare_replicas: spare,
            gpus_needed: hardware.gpus,
            cost: throughput.and_then(|throughput| Cost::of(&hardware, &throughput)),
            is_confirmed: likeliest.is_confirmed,
            replicas_check: None,
            stand_in: load.as_ref().and_then(Simulation::stand_in),
        })
    }
}
