//! The fleet that a prediction is for: the fitted one, or so many copies of its quickest replica.

use tokenlag_core::spec::settings::{Pace, Settings};

use super::{Bias, ModelBounds, Simulation};
use crate::fitted_fleet::FittedReplica;
use crate::model::ServerModel;
use crate::scheduler::{Balancer, Batching, Fleet, Profile, Reporting};

#[derive(Clone, Copy)]
pub struct Deployment<'a> {
    /// The model, with its quick and slow versions. `bias` chooses among them.
    pub bounds: ModelBounds<'a>,
    pub bias: Bias,
    /// How many times as long as the model says everything takes, by a run that checked it.
    pub slowness: f64,
    /// A multiple of the ranks that step in lockstep.
    pub replicas: u32,
    /// `None` if the fit could not tell. The ranges then span the best and the worst of those that ignore the prompt.
    pub balancer: Option<Balancer>,
    /// Fixes what the balancer leaves to chance.
    pub seed: u64,
    /// Empty if all are at full speed.
    pub speeds: &'a [FittedReplica],
}

impl<'a> Deployment<'a> {
    pub fn fitted(bounds: ModelBounds<'a>) -> Self {
        let fleet = &bounds.model.fleet;
        let (replicas, balancer, speeds) = (fleet.count(), fleet.usual_balancer(), &fleet.replicas);
        Self { bounds, bias: Bias::FITTED, slowness: 1.0, replicas, balancer, seed: 0, speeds }
    }

    pub fn copies(self, replicas: u32) -> Self {
        Self { replicas, speeds: &[], ..self }
    }

    pub fn with_model(self, model: &'a ServerModel) -> Self {
        Self { bounds: self.bounds.with_model(model), ..self }
    }

    pub fn is_as_fitted(&self) -> bool {
        let fitted = Self::fitted(self.bounds);
        (self.replicas, self.speeds) == (fitted.replicas, fitted.speeds)
            && (self.replicas == 1 || self.balancer == fitted.balancer)
    }

    pub fn lockstep_ranks(&self) -> u32 {
        self.bounds.fitted.profile.scheduler.lockstep_ranks
    }

    pub fn policy(&self) -> Balancer {
        self.balancer.unwrap_or(match self.bias {
            Bias::QUICK => Balancer::LeastLoaded,
            Bias::SLOW => Balancer::Random,
            _ => Balancer::RoundRobin,
        })
    }

    /// Of a replica at full speed.
    pub fn profile(&self) -> Profile {
        let Profile { scheduler, costs } = self.bounds.profile(self.bias);
        Profile { scheduler, costs: costs.times(self.slowness) }
    }

    pub fn fleet(&self) -> Fleet {
        let profile = self.profile();
        let engine = |replica: u32| {
            let speed = self.speeds.get(replica as usize).map_or(1.0, |own| own.speed);
            Box::new(Batching::reporting(profile.at_speed(speed), Reporting::FirstAndLast)) as _
        };
        let engines = (0..self.replicas).step_by(self.lockstep_ranks() as usize).map(engine).collect();
        Fleet::new(engines, self.lockstep_ranks(), &profile.prefix_cache(), self.policy().policy(self.seed))
    }

    /// How many replicas at full speed saturate at the same load. Given even shares, the slowest fills first.
    pub fn full_speed_replicas(&self) -> f64 {
        let speeds = || self.speeds.iter().map(|replica| replica.speed);
        match speeds().reduce(f64::min) {
            Some(_) if self.policy().follows_load() => speeds().sum(),
            slowest => slowest.unwrap_or(1.0) * f64::from(self.replicas),
        }
    }

    pub fn sustains(&self, simulation: &Simulation, settings: &Settings) -> bool {
        !self.sheds(simulation) && (matches!(settings.load.pace, Pace::Closed { .. }) || !simulation.is_overloaded())
    }

    /// Whether a replica would have more in flight than one was seen to take.
    pub fn sheds(&self, simulation: &Simulation) -> bool {
        let in_flight = || simulation.in_flight_at(0.99) / f64::from(self.replicas);
        self.bounds.replica_sheds_at().is_some_and(|limit| in_flight() > limit.into())
    }
}
