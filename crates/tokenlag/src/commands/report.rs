//! `tokenlag report`: rebuilds a result from its records, under the same SLO or another.

use anyhow::Result;
use tokenlag_core::manifest::Manifest;
use tokenlag_core::summary::Summary;

use crate::cli::ReportFlags;
use crate::exit::Exit;
use crate::folder::{Folder, SUMMARY, read_records};
use crate::show::terminal;

pub fn execute(flags: &ReportFlags) -> Result<Exit> {
    let folder = Folder::open(&flags.path)?;
    let mut manifest: Manifest = folder.manifest()?;
    let slo = flags.judging.slo(manifest.settings.slo.as_ref())?;
    let mut tally = manifest.tally();
    if !read_records(&folder, |record| Ok(tally.add(&record)))? {
        manifest.ended = None;
    }
    let summary = Summary::new(&manifest, &mut tally, slo.as_ref());
    if let Err(error) = folder.write_json(SUMMARY, &summary) {
        terminal::warning(&format!("{error:#}"));
    }
    super::run::present(&summary, flags.json);
    Ok(Exit::of_run(&summary))
}
