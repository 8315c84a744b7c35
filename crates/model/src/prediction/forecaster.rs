//! Chooses the simulated runs that stand for a load on a fitted server.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use tokenlag_analysis::studies::series::Axis;
use tokenlag_core::spec::settings::{Load, Pace, Settings, Warmup};
use tokenlag_core::spec::workload::{Conversation, ThinkTime, Workload};

use super::Deployment;
use super::bounds::Bias;
use super::simulation::Simulation;
use crate::scheduler::{Balancer, Fleet, Profile};

/// A long run has about this many output tokens, within these numbers of requests.
const LONG_RUN: (f64, [f64; 2]) = (1.5e6, [3000.0, 15_000.0]);
/// It also has this many times the requests that are in flight, so that its start is forgotten.
const TURNOVERS: f64 = 14.0;
const MAX_THINKING_SLOTS: u32 = 2048;
/// Beyond this many replicas, a turn that goes to another finds hardly anything cached there.
const MAX_SHARING_REPLICAS: u32 = 8;

/// The run loop on a simulated clock, so that a prediction takes every load that a run does.
pub trait RunLoop: Sync {
    /// A load of `amount` along `axis`, with the defaults that a run would have.
    fn load(&self, axis: Axis, amount: f64, workload: &Workload) -> Result<Load>;

    /// Sends `fleet` the requests that a run with `settings` would send.
    fn run(&self, settings: &Settings, fleet: Fleet) -> Result<Simulation>;
}

#[derive(Clone)]
pub struct Forecaster<'a> {
    run_loop: &'a dyn RunLoop,
    /// How many long runs' worth to simulate for the fitted server, and for the ends of a range.
    pub effort: f64,
    pub range_effort: f64,
    /// The rate at which one replica saturates.
    saturations: Arc<Mutex<Vec<(Saturated, f64)>>>,
}

/// All that a replica's saturation depends on.
#[derive(PartialEq)]
struct Saturated {
    workload: Workload,
    profile: Profile,
    concurrency: u32,
    cancel_share: Option<f64>,
    /// The replicas that were simulated together, and their balancer.
    among: (u32, Balancer),
}

/// Whether it can go on for ever, and so has a long run.
pub fn is_steady(settings: &Settings) -> bool {
    settings.load.pace.is_steady() && settings.workload.rows_to_end(settings.load.pace).is_none()
}

impl<'a> Forecaster<'a> {
    pub fn new(run_loop: &'a dyn RunLoop) -> Self {
        Self { run_loop, effort: 1.0, range_effort: 1.0, saturations: Arc::default() }
    }

    pub fn with_load(&self, settings: &Settings, axis: Axis, amount: f64) -> Result<Settings> {
        Ok(Settings { load: self.run_loop.load(axis, amount, &settings.workload)?, ..settings.clone() })
    }

    /// A load at which the server is about as busy as it can be, and those among which to seek its capacity.
    pub fn loads(&self, settings: &Settings, axis: Axis, on: Deployment) -> Result<(f64, RangeInclusive<f64>)> {
        Ok(match axis {
            Axis::Rate => self.saturation(settings, on).map(|full| (full, full / 1000.0..=full * 4.0))?,
            Axis::Concurrency => {
                let streams = on.bounds.saturating_streams(on.bias, &settings.workload);
                let full = f64::from(streams) * f64::from(on.replicas) * 0.6;
                (full, 1.0..=(full * 30.0).clamp(2000.0, 30_000.0).round())
            }
            Axis::Speed => (1.0, 0.001..=10_000.0),
        })
    }

    /// Exactly the requests that a run with `settings` would send.
    pub fn replay(&self, settings: &Settings, on: Deployment) -> Result<Simulation> {
        self.simulate(settings, on, false)
    }

    fn simulate(&self, settings: &Settings, on: Deployment, is_steady: bool) -> Result<Simulation> {
        let mut simulation = self.run_loop.run(settings, on.fleet())?;
        simulation.settle(is_steady, settings.workload.context_tokens);
        Ok(simulation)
    }

    /// An open load is given as many requests as one of `least_rate`. Loads that differ in their rate alone then meet
    /// the same chance bursts, so chance hardly ever gives the higher one the lower latency.
    fn long_run(&self, settings: &Settings, on: Deployment, effort: f64, least_rate: f64) -> Result<Simulation> {
        let (workload, (tokens, [fewest, most])) = (&settings.workload, LONG_RUN);
        let ([input, output], turns) = (workload.mean_tokens(), workload.mean_turns());
        let think_s =
            workload.mean_think_s().max(workload.conversation.map_or(0.0, |turns| turns.think_time.think_s[1]));
        let in_flight = match settings.load.pace {
            Pace::Closed { concurrency } => concurrency.into(),
            // Allows for streams being slower in a batch.
            pace => {
                let reply_s = 3.0 * output * on.bounds.fitted.profile.costs.decode(1.0, input);
                pace.amount().max(least_rate) * (turns * reply_s + (turns - 1.0) * think_s)
            }
        };
        let count = (effort * (tokens / output).clamp(fewest, most) / turns).max(TURNOVERS * in_flight).max(50.0);
        let load = Load {
            requests: Some(count as u64),
            duration_s: None,
            warmup: Warmup::Requests(0),
            ..settings.load.clone()
        };
        self.simulate(&Settings { load, ..settings.clone() }, on, true)
    }

    /// The most requests or conversations a second that are finished when there is always another waiting.
    pub fn saturation(&self, settings: &Settings, on: Deployment) -> Result<f64> {
        let mut workload = settings.workload.clone();
        let enough = on.bounds.saturating_streams(on.bias, &workload);
        let slots = settings.load.pace.slots().map(|slots| f64::from(slots) / f64::from(on.replicas));
        let thinks = workload.conversation.is_some() && workload.mean_think_s() > 0.0;
        let concurrency = match slots.map(|slots| slots.ceil() as u32) {
            // A conversation keeps its slot while it thinks, so few slots may be the limit.
            Some(slots) if thinks && slots <= MAX_THINKING_SLOTS => slots,
            // Recorded pauses stay, so it takes as many more sessions as are pausing at any time.
            slots if workload.sessions().is_some() => {
                let [input, output] = workload.mean_tokens();
                let reply_s = output * on.bounds.fitted.profile.costs.decode(1.0, input);
                let sessions = f64::from(enough) * (1.0 + workload.mean_think_s() / reply_s);
                slots.unwrap_or(u32::MAX).min(sessions as u32).min(MAX_THINKING_SLOTS)
            }
            slots => {
                workload.conversation =
                    workload.conversation.map(|turns| Conversation { think_time: ThinkTime::default(), ..turns });
                slots.unwrap_or(enough).min(enough)
            }
        };
        // What a replica has cached depends on the others only if requests have more than one opening in common.
        let has_blocks = workload.source.file().is_some_and(|file| file.block_tokens.is_some());
        let has_affinity = has_blocks || workload.turns() > 1 || workload.prefix.is_some_and(|own| own.groups > 1);
        let among = match on.replicas.min(MAX_SHARING_REPLICAS.next_multiple_of(on.lockstep_ranks())) {
            replicas if has_affinity && replicas > 1 => (replicas, on.policy()),
            _ => (on.lockstep_ranks(), Balancer::LeastLoaded),
        };
        let key =
            Saturated { workload, profile: on.profile(), concurrency, cancel_share: settings.load.cancel_share, among };
        let saturations = || self.saturations.lock().unwrap_or_else(PoisonError::into_inner);
        let known = saturations().iter().find(|(known, _)| *known == key).map(|&(_, rate)| rate);
        let rate = match known {
            Some(rate) => rate,
            None => {
                let load = Load { pace: Pace::Closed { concurrency: concurrency * among.0 }, ..settings.load.clone() };
                let (busy, mut some) =
                    (Settings { load, workload: key.workload.clone(), ..settings.clone() }, on.copies(among.0));
                some.balancer = Some(among.1);
                let throughput = self.long_run(&busy, some, 0.4, 0.0)?.throughput(&busy.load);
                let rate = throughput.map_or(0.0, |throughput| throughput.first_turns_per_s) / f64::from(among.0);
                saturations().push((key, rate));
                rate
            }
        };
        Ok(rate * on.full_speed_replicas() * slots.map_or(1.0, |slots| (slots / f64::from(concurrency)).min(1.0)))
    }

    /// The long run of a steady load, or all of another. `None` if the server can't sustain it.
    pub fn sustained(&self, settings: &Settings, on: Deployment) -> Result<Option<Simulation>> {
        let is_open = !matches!(settings.load.pace, Pace::Closed { .. });
        let simulation = if is_steady(settings) {
            let full_rate = if is_open { self.saturation(settings, on)? } else { f64::INFINITY };
            if settings.load.pace.amount() >= full_rate {
                return Ok(None);
            }
            let effort = if on.bias == Bias::FITTED { self.effort } else { self.range_effort };
            self.long_run(settings, on, effort, full_rate / f64::from(on.replicas))?
        } else {
            self.replay(settings, on)?
        };
        Ok(Some(simulation).filter(|simulation| on.sustains(simulation, settings)))
    }
}
