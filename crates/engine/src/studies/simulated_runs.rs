//! Sends loads through the run loop to a fitted model.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tokenlag_analysis::studies::series::Axis;
use tokenlag_client::load::Control;
use tokenlag_core::plan::Planned;
use tokenlag_core::record::Record;
use tokenlag_core::spec::settings::{Load, Pace, Settings};
use tokenlag_core::spec::workload::Workload;
use tokenlag_core::text::count;
use tokenlag_core::time::MAX_SECONDS;
use tokenlag_model::prediction::{RunLoop, Simulation};
use tokenlag_model::scheduler::Fleet;

use crate::backend::Simulated;
use crate::segment::{Segment, Sink};
use crate::session::Session;
use crate::spec::{Resolved, RunSpec, TargetSpec, WorkloadSpec};
use crate::{Engine, Observer, Silent};

const MAX_REQUESTS: u64 = 5_000_000;
/// A simulation of more requests takes seconds, and a prediction makes several.
const MANY_REQUESTS: u64 = 200_000;

/// Each run has a server and a clock of its own, so any number can go on at once.
pub struct SimulatedRuns<'a> {
    pub resolved: &'a Resolved,
    /// Gets a note before each long simulation.
    progress: &'a dyn Observer,
    /// If set, each run sends these, and not the requests that its settings give.
    pub window: Option<Arc<[Planned]>>,
}

#[derive(Default)]
struct SimulationSink {
    simulation: Simulation,
    requests: u64,
}

impl Sink for SimulationSink {
    fn take(&mut self, record: Record, control: &Control) {
        self.simulation.add(&record);
        self.requests += 1;
        if self.requests > MAX_REQUESTS {
            control.cancel();
        }
    }
}

/// The same requests, for the simulated server.
pub fn for_simulated_server(spec: &RunSpec) -> RunSpec {
    let target = TargetSpec { urls: vec!["sim".to_owned()], timeout_s: Some(MAX_SECONDS), ..TargetSpec::default() };
    let mut spec = RunSpec { target, ..spec.clone() };
    spec.workload = WorkloadSpec { tokenizer: None, salt: Some(0), ..spec.workload }.with_text(None);
    spec
}

impl<'a> SimulatedRuns<'a> {
    pub fn new(resolved: &'a Resolved, progress: &'a dyn Observer) -> Self {
        Self { resolved, progress, window: None }
    }
}

impl RunLoop for SimulatedRuns<'_> {
    fn load(&self, axis: Axis, amount: f64, workload: &Workload) -> Result<Load> {
        let load = &self.resolved.spec.load;
        Ok(load.at(load.pace(axis, amount)?, workload))
    }

    fn run(&self, settings: &Settings, fleet: Fleet) -> Result<Simulation> {
        let Load { pace, requests, duration_s, .. } = settings.load;
        let by_time = duration_s.filter(|_| matches!(pace, Pace::Open { .. })).map(|seconds| seconds * pace.amount());
        let started = requests.map(|requests| requests as f64).into_iter().chain(by_time).reduce(f64::min);
        let planned = (started.unwrap_or(0.0) * settings.workload.mean_turns()) as u64;
        expect_few_enough(planned)?;
        if planned > MANY_REQUESTS {
            self.progress.note(&format!("Simulating {} requests.", count(planned)));
        }
        let backend = Simulated::for_prediction(fleet);
        let mut session = Session::open(Engine { backend: &backend, observer: &Silent }, self.resolved.clone(), &[])?;
        let mut sink = SimulationSink::default();
        let segment = match self.window.clone() {
            Some(all) => Segment::of(settings.clone(), Box::new((0..all.len()).map(move |at| Ok(all[at].clone())))),
            None => Segment::whole_run(&session.setup, settings),
        };
        let end = session.send(segment, 0, &mut sink)?;
        end.expect_no_fault()?;
        expect_few_enough(sink.requests)?;
        Ok(sink.simulation)
    }
}

fn expect_few_enough(requests: u64) -> Result<()> {
    ensure!(
        requests <= MAX_REQUESTS,
        "this load takes more than the limit of {} simulated requests; shorten it, or predict one replica's share",
        count(MAX_REQUESTS)
    );
    Ok(())
}
