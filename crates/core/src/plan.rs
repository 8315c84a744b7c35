//! The requests of a run, as a pure and lazy function of its settings.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Gamma};

use crate::settings::{Arrival, Load, Pace, Warmup, Workload};
use crate::time::LONGEST_S;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Measured,
    Warmup,
    Probe,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Planned {
    pub phase: Phase,
    /// Its position within its phase.
    pub index: u64,
    /// Seconds from the start of its phase. `None` in a closed loop, where it is due when a slot comes free.
    pub at_s: Option<f64>,
    pub input_tokens: u32,
    pub output_tokens: u32,
}

impl Planned {
    /// The most tokens that it can be billed for.
    pub fn tokens(&self) -> u64 {
        u64::from(self.input_tokens) + u64::from(self.output_tokens)
    }
}

/// The requests of one phase. Each phase has its own random stream, so a warm-up never changes what is measured.
///
/// A closed loop that is limited only by time has no end here: its workers stop taking requests.
pub struct Plan {
    phase: Phase,
    workload: Workload,
    schedule: Option<Schedule>,
    next_index: u64,
    count: u64,
    until_s: f64,
}

impl Plan {
    pub fn measured(load: &Load, workload: &Workload) -> Self {
        Self::new(Phase::Measured, load, workload, load.requests, load.duration_s)
    }

    pub fn warmup(load: &Load, workload: &Workload) -> Self {
        match load.warmup {
            Warmup::Requests(count) => Self::new(Phase::Warmup, load, workload, Some(count), None),
            Warmup::Seconds(seconds) => Self::new(Phase::Warmup, load, workload, None, Some(seconds)),
        }
    }

    /// When the measured phase starts, in seconds from the start of the run, if that is known beforehand.
    pub fn warmup_s(load: &Load, workload: &Workload) -> Option<f64> {
        match load.warmup {
            Warmup::Seconds(seconds) => Some(seconds),
            Warmup::Requests(count) => Self::warmup(load, workload).schedule?.nth(count as usize),
        }
    }

    fn new(phase: Phase, load: &Load, workload: &Workload, count: Option<u64>, until_s: Option<f64>) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(load.seed);
        random.set_stream(phase as u64);
        let schedule = match load.pace {
            Pace::Closed { .. } => None,
            Pace::Open { rate, arrival, .. } => Some(Schedule::new(rate, arrival, random)),
        };
        let (count, until_s) = (count.unwrap_or(u64::MAX), until_s.unwrap_or(LONGEST_S));
        Self { phase, workload: workload.clone(), schedule, next_index: 0, count, until_s }
    }
}

impl Iterator for Plan {
    type Item = Planned;

    fn next(&mut self) -> Option<Planned> {
        let at_s = self.schedule.as_mut().and_then(Schedule::next);
        if self.next_index >= self.count || at_s.is_some_and(|at_s| at_s >= self.until_s) {
            return None;
        }
        let index = self.next_index;
        self.next_index += 1;
        let Workload { input_tokens, output_tokens, .. } = self.workload;
        Some(Planned { phase: self.phase, index, at_s, input_tokens, output_tokens })
    }
}

/// Arrival times from zero. They are drawn at a rate of one and then scaled, so even spacing gathers no rounding error.
struct Schedule {
    rate: f64,
    gaps: Option<Gamma<f64>>,
    random: ChaCha8Rng,
    position: f64,
}

impl Schedule {
    fn new(rate: f64, arrival: Arrival, random: ChaCha8Rng) -> Self {
        let shape = match arrival {
            Arrival::Constant => None,
            Arrival::Poisson => Some(1.0),
            Arrival::Gamma(shape) => Some(shape),
        };
        Self { rate, gaps: shape.and_then(|shape| Gamma::new(shape, 1.0 / shape).ok()), random, position: 0.0 }
    }
}

impl Iterator for Schedule {
    type Item = f64;

    fn next(&mut self) -> Option<f64> {
        let at_s = self.position / self.rate;
        self.position += self.gaps.map_or(1.0, |gaps| gaps.sample(&mut self.random));
        Some(at_s)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKLOAD: Workload = Workload { input_tokens: 10, output_tokens: 5, salt: 0 };

    fn open(arrival: Arrival, seed: u64) -> Load {
        let pace = Pace::Open { rate: 10.0, arrival, max_concurrency: None };
        Load { pace, requests: Some(20_000), duration_s: None, warmup: Warmup::Requests(0), seed }
    }

    fn times(load: &Load) -> Vec<f64> {
        Plan::measured(load, &WORKLOAD).map(|planned| planned.at_s.unwrap()).collect()
    }

    #[test]
    fn each_arrival_law_has_its_mean_and_spread() {
        for (arrival, spread) in [(Arrival::Constant, 0.0), (Arrival::Poisson, 1.0), (Arrival::Gamma(0.25), 2.0)] {
            let gaps: Vec<f64> = times(&open(arrival, 1)).windows(2).map(|pair| pair[1] - pair[0]).collect();
            let mean = gaps.iter().sum::<f64>() / gaps.len() as f64;
            let deviation = (gaps.iter().map(|gap| (gap - mean).powi(2)).sum::<f64>() / gaps.len() as f64).sqrt();
            assert!(
                (mean - 0.1).abs() < 0.004 && (deviation / mean - spread).abs() < 0.1,
                "{arrival:?}: {mean} {deviation}"
            );
        }
    }

    #[test]
    fn the_seed_alone_fixes_the_schedule() {
        let load = open(Arrival::Poisson, 1);
        assert_eq!(times(&load), times(&Load { warmup: Warmup::Requests(9), ..load.clone() }));
        assert_ne!(times(&load), times(&open(Arrival::Poisson, 2)));
    }

    #[test]
    fn a_duration_ends_the_schedule_and_warmup_comes_before_it() {
        let load = Load { duration_s: Some(3.0), warmup: Warmup::Requests(5), ..open(Arrival::Constant, 0) };
        assert_eq!((times(&load).len(), times(&load)[29]), (30, 2.9));
        assert_eq!(Plan::warmup(&load, &WORKLOAD).count(), 5);
        assert_eq!(Plan::warmup_s(&load, &WORKLOAD), Some(0.5));
    }
}
