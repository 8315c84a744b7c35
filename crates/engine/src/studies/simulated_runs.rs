//! Sends loads through the run loop to a fitted model.

use anyhow::{Result, bail, ensure};
use tokenlag_client::load::Control;
use tokenlag_core::record::Record;
use tokenlag_core::spec::settings::{Load, Settings};
use tokenlag_core::spec::workload::Workload;
use tokenlag_core::studies::search::Axis;
use tokenlag_core::text::count;
use tokenlag_core::time::LONGEST_S;
use tokenlag_model::prediction::{RunLoop, Simulation};
use tokenlag_model::scheduler::Fleet;

use crate::backend::Simulated;
use crate::segment::Sink;
use crate::session::Session;
use crate::spec::{Resolved, RunSpec, TargetSpec};
use crate::{Engine, Observer};

const MOST_REQUESTS: u64 = 5_000_000;

pub struct SimulatedRuns<'a> {
    pub session: Session<'a>,
    backend: &'a Simulated,
}

#[derive(Default)]
struct Collecting {
    simulation: Simulation,
    requests: u64,
}

impl Sink for Collecting {
    fn take(&mut self, record: Record, control: &Control) {
        self.simulation.add(&record);
        self.requests += 1;
        if self.requests > MOST_REQUESTS {
            control.cancel();
        }
    }
}

/// The same requests, for the simulated server.
pub fn aimed_at_model(spec: &RunSpec) -> RunSpec {
    let target = TargetSpec { urls: vec!["sim".to_owned()], timeout_s: Some(LONGEST_S), ..TargetSpec::default() };
    let mut spec = RunSpec { target, ..spec.clone() };
    (spec.workload.tokenizer, spec.workload.text) = (None, None);
    spec.workload.salt = Some(0);
    spec
}

impl<'a> SimulatedRuns<'a> {
    pub fn open(backend: &'a Simulated, observer: &'a dyn Observer, resolved: Resolved) -> Result<Self> {
        Ok(Self { session: Session::open(Engine { backend, observer }, resolved, &[])?, backend })
    }
}

impl RunLoop for SimulatedRuns<'_> {
    fn load(&self, axis: Axis, amount: f64, workload: &Workload) -> Result<Load> {
        let load = &self.session.setup.resolved.spec.load;
        Ok(load.at(load.pace(axis, amount)?, workload))
    }

    fn run(&mut self, settings: &Settings, fleet: Fleet) -> Result<Simulation> {
        self.backend.restart(fleet);
        let mut collecting = Collecting::default();
        let end = self.session.send(self.session.setup.whole(settings), 0, &mut collecting)?;
        if let Some(fault) = end.fault {
            bail!(fault);
        }
        ensure!(
            collecting.requests <= MOST_REQUESTS,
            "this load takes more than the limit of {} simulated requests; shorten it, or predict one replica's share",
            count(MOST_REQUESTS)
        );
        Ok(collecting.simulation)
    }
}
