//! `tokenlag demo`: fits a simulator in the same process, predicts a sweep, and then sends that sweep.

use anyhow::{Context, Result};
use tokenlag_analysis::studies::series::SeriesSummary;
use tokenlag_core::spec::length::Length;
use tokenlag_core::spec::slo::{Slo, SloMetric};
use tokenlag_engine::spec::{Format, OutputSpec};
use tokenlag_engine::store::Folder;
use tokenlag_engine::{Engine, RunSpec};
use tokenlag_model::scheduler::{Hardware, Speed};
use tokenlag_report::pages;
use tokenlag_sim::server::{Config, Sim};

use crate::deliver::{Deliverable, deliver};
use crate::exit::Exit;
use crate::show::terminal;

const FIT_BUDGET_S: f64 = 10.0;

pub fn execute(engine: Engine, output: &OutputSpec) -> Result<Exit> {
    // A small model on a fast GPU, so that a few seconds hold enough requests to judge.
    let hardware = Hardware {
        weight_bytes: 4e9,
        kv_bytes_per_token: 32_768.0,
        prefill_tokens_per_s: 80_000.0,
        ..Hardware::default()
    };
    let (out, format) = (output.out.as_deref(), output.format());
    Folder::expect_unused(out)?;
    let sim = Sim::start(Config::new(Speed::Batching(hardware))).context("cannot start the simulator")?;
    let mut fit = RunSpec::default();
    fit.target.urls = vec![sim.address().to_string()];
    fit.target.is_direct = true;
    fit.workload.output_tokens = vec![Length::Fixed(24)];
    let sweep = sweep_of(&fit);
    let question = RunSpec { target: Default::default(), ..sweep.clone() };
    fit.study.budget_s = Some(FIT_BUDGET_S);

    terminal::note(&format!("Against a simulated server, running: tokenlag fit {}", fit.display_flags()));
    let fitted = engine.fit(&fit, out.map(|out| out.join("fit")).as_deref().into())?;
    let prediction = engine.predict(&fitted.result.model, &question)?;
    // A script that reads the demo's output gets one result, which is the sweep's.
    if format == Format::Table {
        deliver(fitted, format, |_, _| crate::next::measure_server())?;
    } else if let Some(folder) = &fitted.folder {
        fitted.result.save(&fitted.result.page(None), folder)?;
    }
    if engine.observer.is_cancelled() {
        return Ok(Exit::Done);
    }
    terminal::note(&format!(
        "The model has predicted these loads. To check it, running: tokenlag sweep {}",
        sweep.display_flags()
    ));
    let measured = engine.sweep(&sweep, out.into())?;
    let check = pages::prediction_check::page(&prediction, &measured.result);
    // The demo overloads its server on purpose, so a missed SLO is no failure of the command.
    let exit = Exit::of_series(&SeriesSummary { verdict: None, ..measured.result.clone() });
    deliver(measured, format, |_, _| crate::next::measure_server())?;
    if format == Format::Table {
        terminal::present(&prediction, &check, format)?;
    }
    Ok(exit)
}

fn sweep_of(server: &RunSpec) -> RunSpec {
    let mut spec = server.clone();
    spec.load.rates = vec![30.0, 60.0, 90.0, 120.0, 150.0, 180.0];
    spec.load.duration_s = Some(3.0);
    let slo = spec.judging.slo.insert(Slo::unlimited());
    slo.set(SloMetric::Ttft, 150.0);
    slo.set(SloMetric::Tpot, 12.0);
    spec.judging.percentile = Some(90.0);
    spec
}
