//! `tokenlag demo`: fits a simulated server, sizes a fleet of it, and checks the model with a sweep.
//!
//! The clock is simulated too, so minutes of load take seconds, and a busy machine changes no figure.

use anyhow::{Context, Result};
use tokenlag_core::spec::length::Length;
use tokenlag_core::spec::slo::{Slo, SloMetric};
use tokenlag_engine::backend::{Backend, Network, Simulated};
use tokenlag_engine::spec::{Format, OutputSpec};
use tokenlag_engine::store::Folder;
use tokenlag_engine::{Engine, RunSpec};
use tokenlag_model::scheduler::{Hardware, Speed};
use tokenlag_report::pages::demo::{Demo, page};

use crate::deliver::{Deliverable, announce, deliver};
use crate::exit::Exit;
use crate::next;
use crate::observer::QuietObserver;
use crate::show::terminal;

const FLEET_RATE: f64 = 30.0;
/// They lie on both sides of the server's capacity.
const RATES: [f64; 5] = [1.0, 3.0, 5.0, 7.0, 9.0];
const REQUESTS: u64 = 2000;

pub fn execute(output: &OutputSpec) -> Result<Exit> {
    let (out, format) = (output.out.as_deref(), output.format());
    Folder::expect_unused(out)?;
    let mut backend = Simulated::at(Speed::Batching(Hardware::default()));
    backend.start = Network.unix_now();
    let engine = Engine { backend: &backend, observer: &QuietObserver };
    terminal::note("Learning a simulated server with a model of 8 billion weights on one GPU.");

    let mut question = RunSpec::default();
    question.workload.input_tokens = vec![Length::Range { min: 100, max: 2500 }];
    question.workload.output_tokens = vec![Length::Range { min: 20, max: 200 }];
    let fitted = engine.fit(&on_server(&question), out.map(|out| out.join("fit")).as_deref().into())?;
    fitted.folder.iter().try_for_each(|folder| fitted.result.save(&fitted.result.page(None), folder))?;
    if engine.observer.is_cancelled() {
        return Ok(Exit::Done);
    }
    let slo = question.judging.slo.insert(Slo::unlimited());
    slo.set(SloMetric::Ttft, 450.0);
    slo.set(SloMetric::Tpot, 40.0);
    let capacity = engine.predict_without_advice(&fitted.result.model, &question)?;
    question.load.rates = vec![FLEET_RATE];
    let fleet = engine.predict_without_advice(&fitted.result.model, &question)?;
    (question.load.rates, question.load.requests) = (RATES.into(), Some(REQUESTS));
    let predicted = engine.predict(&fitted.result.model, &question)?;
    let sweep = engine.sweep(&on_server(&question), out.into())?;

    // The demo overloads its server on purpose, so a missed SLO is no failure of the command.
    let Some(folder) =
        sweep.folder.as_ref().filter(|_| format == Format::Table && sweep.fault.is_none() && !sweep.result.partial)
    else {
        return deliver(sweep, format, |_, _| next::measure_server()).map(|_| Exit::Done);
    };
    sweep.result.save(&sweep.result.page(Some(folder)), folder)?;
    let demo = Demo {
        fit: &fitted.result,
        capacity: &capacity,
        fleet: &fleet,
        predicted: &predicted,
        measured: &sweep.result,
    };
    terminal::present(&sweep.result, &page(&demo).context("the demo's own server gave no answer")?, format)?;
    announce(folder);
    terminal::next(&next::measure_server(), format)?;
    Ok(Exit::Done)
}

fn on_server(question: &RunSpec) -> RunSpec {
    let mut spec = question.clone();
    spec.target.urls = vec!["sim".to_owned()];
    spec
}
