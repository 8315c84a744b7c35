//! The commands. Those that measure call the engine and deliver its result.

mod demo;
mod dry_run;
mod manual;
mod model;
mod saved;
mod selftest;
mod sim;

use std::path::Path;

use anyhow::Result;
use tokenlag_engine::backend::Network;
use tokenlag_engine::spec::Format;
use tokenlag_engine::{DryRunPlan, Engine, Measured, Processes, RunSpec};
use tokenlag_report::words::next::Next;

use crate::cli::Command;
use crate::deliver::{Deliverable, deliver};
use crate::exit::Exit;
use crate::exporter::{Exporter, HeadroomGauges, ProbeMetrics};
use crate::next;
use crate::observer::TerminalObserver;
use crate::show::terminal;

pub fn dispatch(command: Command, spec: &RunSpec) -> Result<Exit> {
    let register = |registry: &mut _| match command {
        Command::Headroom => Exporter::Headroom(HeadroomGauges::registered_in(registry)),
        _ => Exporter::Probes(Box::new(ProbeMetrics::registered_in(registry, spec.output.label.clone()))),
    };
    let exporter = spec.output.listen.map(|address| Exporter::listen(address, register));
    let observer = TerminalObserver::new(exporter.transpose()?);
    let engine = Engine { backend: &Network, observer: &observer };
    let out = spec.output.out.as_deref();
    let format = spec.output.format();
    let after_series = |own: &_, folder: &_| next::after_series(own, spec, folder);
    match command {
        Command::Run if spec.output.dry_run => dry_run::print(&DryRunPlan::of_run(spec)?),
        Command::Sweep if spec.output.dry_run => dry_run::print(&DryRunPlan::of_sweep(spec)?),
        Command::Run => {
            deliver(engine.run(spec, out.into())?, format, |own, folder| next::after_run(own, spec, folder))
        }
        Command::Sweep => deliver_resumable(engine.sweep(spec, out.into())?, |own| own.partial, format, after_series),
        Command::Capacity => deliver(engine.capacity(spec, out.into())?, format, after_series),
        Command::Fit => model::fit(engine, spec),
        Command::Predict(flags) => model::predict(engine, &flags, spec),
        Command::Headroom => {
            deliver(engine.headroom(spec, out.into())?, format, |own, folder| next::after_headroom(own, spec, folder))
        }
        Command::Tune => tune(engine, spec),
        Command::Ab => deliver(engine.ab(spec, out.into())?, format, |_, folder| next::share(folder)),
        Command::Watch => deliver(engine.watch(spec, out)?, format, |_, folder| next::share(folder)),
        Command::Report(flags) => saved::report(engine, &flags, spec),
        Command::Compare(flags) => saved::compare(engine, &flags, spec),
        Command::Demo => demo::execute(&spec.output),
        Command::Sim(flags) => sim::execute(*flags),
        Command::Selftest => selftest::execute(&spec.output),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man_page(),
    }
}

fn tune(engine: Engine, spec: &RunSpec) -> Result<Exit> {
    if spec.output.dry_run {
        let plan = engine.plan_tune(spec)?;
        terminal::result(&[plan.sentences.join("\n"), plan.commands.join("\n")].join("\n\n"))?;
        return Ok(Exit::Done);
    }
    deliver_resumable(
        engine.tune(spec, &Processes, spec.output.out.as_deref().into())?,
        |own| own.partial,
        spec.output.format(),
        next::after_tuning,
    )
}

fn deliver_resumable<T: Deliverable>(
    measured: Measured<T>,
    is_partial: fn(&T) -> bool,
    format: Format,
    next: impl FnOnce(&T, &Path) -> Next,
) -> Result<Exit> {
    let unfinished = measured.folder.clone().filter(|_| is_partial(&measured.result));
    let exit = deliver(measured, format, next)?;
    if let Some(folder) = unfinished {
        terminal::note(&format!("To resume, repeat the command with --out {}", folder.path().display()));
    }
    Ok(exit)
}
