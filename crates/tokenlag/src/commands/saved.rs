//! `tokenlag report` and `tokenlag compare`, which read saved results.

use std::path::PathBuf;

use anyhow::Result;
use tokenlag_engine::spec::Format;
use tokenlag_engine::store::Folder;
use tokenlag_engine::{Engine, Measured, Report, ReportInputs, RunSpec};

use crate::cli::{CompareFlags, ReportFlags};
use crate::deliver::{Deliverable, announce, deliver};
use crate::exit::Exit;
use crate::next;
use crate::show::terminal;

pub fn report(engine: Engine, flags: &ReportFlags, spec: &RunSpec) -> Result<Exit> {
    let out = spec.output.out.as_deref();
    let sources =
        ReportInputs { paths: &flags.paths, allow_incomplete: flags.allow_incomplete, phase: flags.phase.as_deref() };
    let mut is_new = false;
    let source = engine.gather(sources, |kind| {
        is_new = true;
        Folder::create(out, kind)
    })?;
    // With --out, a saved result's own folder is left as it is.
    let destination = if out.is_some() && !is_new { Folder::create(out, "report")? } else { source.clone() };
    let format = spec.output.format();
    match engine.report(&source, spec)? {
        Report::Run(run) => present(&*run, &source, &destination, format),
        Report::Series(series) => present(&*series, &source, &destination, format),
        Report::Comparison(comparison) => present(&*comparison, &source, &destination, format),
        Report::Fit(fit) => present(&*fit, &source, &destination, format),
        Report::Headroom(headroom) => present(&*headroom, &source, &destination, format),
        Report::Tune(tune) => present(&*tune, &source, &destination, format),
        Report::Watch(watch) => present(&*watch, &source, &destination, format),
    }
}

/// A folder that can't be written can still be read.
fn present(result: &impl Deliverable, source: &Folder, destination: &Folder, format: Format) -> Result<Exit> {
    let page = result.page(Some(source));
    let saved = result.save(&page, destination);
    let printed = terminal::present(result.summary(), &page, format);
    match saved {
        Ok(()) => announce(destination),
        Err(error) => terminal::warning(&format!("{error:#}")),
    }
    printed?;
    terminal::next(&next::share(source.path()), format)?;
    Ok(result.exit())
}

pub fn compare(engine: Engine, flags: &CompareFlags, spec: &RunSpec) -> Result<Exit> {
    let sides: Vec<&[PathBuf]> = match flags.vs[..] {
        [] => flags.paths.chunks(1).collect(),
        _ => vec![&flags.paths, &flags.vs],
    };
    let out = spec.output.out.as_deref();
    Folder::expect_unused(out)?;
    let result = engine.compare(&sides, spec)?;
    let mut words = Vec::from_iter(flags.paths.iter().chain(&flags.vs).map(|path| path.to_string_lossy()));
    if !flags.vs.is_empty() {
        words.insert(flags.paths.len(), "--vs".into());
    }
    deliver(
        Measured { result, folder: Some(Folder::create(out, "compare")?), fault: None },
        spec.output.format(),
        |own, _| next::after_comparison(own, spec, &Vec::from_iter(words.iter().map(|word| &**word))),
    )
}
