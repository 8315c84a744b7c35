//! What a prediction is asked, and which answers that takes.

use anyhow::{Result, ensure};
use tokenlag_analysis::studies::series::Axis;
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::spec::slo::Slo;
use tokenlag_model::combinations::Combination;
use tokenlag_model::fleet_size::Purchase;
use tokenlag_model::model::ServerModel;
use tokenlag_model::other_settings::Changes;
use tokenlag_model::parallel::{both, each};
use tokenlag_model::prediction::{
    Advice, AtLoad, ByBalancer, BySettings, Deployment, PredictedCapacity, Prediction, is_steady,
};
use tokenlag_model::predictor::Predictor;
use tokenlag_model::scheduler::Balancer;

use super::replica_check::replica_check;
use crate::spec::RunSpec;

pub struct Question<'a> {
    pub asked: &'a RunSpec,
    /// One for each load and each pair of lengths.
    pub cells: &'a [Settings],
    pub has_load: bool,
    pub axis: Axis,
    pub purchase: Purchase,
    pub balancers: Vec<Balancer>,
}

impl Question<'_> {
    fn slo(&self) -> Option<&Slo> {
        self.cells[0].slo.as_ref()
    }

    /// Whether it is of one load, or of one capacity.
    fn has_one_answer(&self) -> bool {
        self.cells.len() == 1 && (self.has_load || self.slo().is_some())
    }

    fn at_load(&self, predictor: &Predictor) -> Result<Option<AtLoad>> {
        self.has_load.then(|| predictor.at_load(&self.cells[0])).transpose()
    }

    fn capacity(&self, predictor: &Predictor) -> Result<Option<PredictedCapacity>> {
        self.slo().filter(|_| !self.has_load).map(|slo| predictor.capacity(&self.cells[0], slo, self.axis)).transpose()
    }

    pub fn by_settings<'a>(
        &self,
        predictor: &Predictor<'a>,
        changed: &'a [(Combination, ServerModel)],
    ) -> Result<Vec<BySettings>> {
        ensure!(
            self.has_one_answer() && self.balancers.len() <= 1,
            "settings are compared by one capacity or at one load; give --slo or one --rate, and one balancer"
        );
        each(changed, |(settings, model)| {
            let own = predictor.on(predictor.fleet.with_model(model));
            Ok(BySettings { settings: settings.clone(), at_load: self.at_load(&own)?, capacity: self.capacity(&own)? })
        })
    }

    /// `known` is the same fleet's answer from a list of settings.
    fn for_fleet(&self, predictor: &Predictor, known: Option<&BySettings>) -> Result<ByBalancer> {
        let (settings, fleet) = (&self.cells[0], &predictor.fleet);
        let figures = || match known {
            Some(own) => Ok((own.at_load.clone(), own.capacity.clone())),
            None => Ok((self.at_load(predictor)?, self.capacity(predictor)?)),
        };
        let size = |slo| predictor.fleet_size(settings, slo, self.purchase);
        let ((at_load, capacity), mut size) =
            both(figures, || self.slo().filter(|_| self.has_load).map(size).transpose())?;
        if let Some(size) = &mut size {
            size.replicas_check = replica_check(self.asked, settings, fleet, size);
        }
        Ok(ByBalancer { balancer: fleet.policy(), is_best: true, at_load, size, capacity })
    }

    fn advice<'a>(&self, predictor: &Predictor<'a>, changes: Option<&'a Changes>) -> Result<Option<Advice>> {
        let (settings, fleet) = (&self.cells[0], predictor.fleet);
        // A trace or a ramp that is given as the load has no capacity to raise.
        let asked = changes.zip(self.slo()).filter(|_| !self.has_load || is_steady(settings));
        // One engine shows as well as many what a setting does, and far sooner.
        let on = if self.axis == Axis::Speed { fleet } else { fleet.copies(fleet.lockstep_ranks()) };
        asked.map(|(changes, slo)| predictor.advice(changes, on, settings, slo, self.axis)).transpose()
    }

    /// `changes` are those to advise among.
    pub fn answer<'a>(
        &self,
        mut predictor: Predictor<'a>,
        changes: Option<&'a Changes>,
        all: &mut Prediction,
    ) -> Result<()> {
        let sizes = self.has_load && self.slo().is_some() && self.cells.len() == 1;
        ensure!(
            sizes || self.asked.study.spare.is_none(),
            "--spare adds to the replicas that one load needs; give one --rate"
        );
        if self.balancers.len() > 1 {
            ensure!(
                self.has_one_answer(),
                "balancers are compared at one load or by one capacity; give one --rate, or --slo"
            );
            ensure!(predictor.fleet.replicas > 1 || sizes, "one replica has no balancer; give --replicas");
            let behind = |&balancer| predictor.on(Deployment { balancer: Some(balancer), ..predictor.fleet });
            all.balancers = each(self.balancers.iter().map(behind), |own| self.for_fleet(&own, None))?;
            ByBalancer::rank(&mut all.balancers);
            all.balancer = Some(all.balancers[0].balancer);
            predictor.fleet.balancer = all.balancer;
        }
        if self.cells.len() == 1 {
            let known = all.candidates.iter().find(|own| own.settings == all.settings);
            let best = || all.balancers.first().cloned().map_or_else(|| self.for_fleet(&predictor, known), Ok);
            let (best, advice) = both(best, || self.advice(&predictor, changes))?;
            (all.at_load, all.size, all.capacity, all.advice) = (best.at_load, best.size, best.capacity, advice);
        } else if self.has_load {
            all.steps = predictor.at_loads(self.cells)?;
        } else {
            ensure!(self.slo().is_none(), "a capacity is for one workload; give one length each, or list loads too");
        }
        for cell in self.cells.iter().filter(|_| !self.has_load) {
            all.steps.extend(predictor.curve(cell, self.axis, all.capacity.as_ref())?);
        }
        Ok(())
    }
}
