//! `tokenlag report`: rebuilds a result from its records, under the same SLO or another.

use anyhow::Result;
use serde::Serialize;
use tokenlag_core::series::{Kind, SeriesSummary};

use crate::cli::ReportFlags;
use crate::exit::Exit;
use crate::folder::{Folder, SUMMARY, Saved};
use crate::show::{self, terminal};

pub fn execute(flags: &ReportFlags) -> Result<Exit> {
    let folder = Folder::open(&flags.path)?;
    match Saved::read(&folder)? {
        Saved::Run(mut run) => {
            let slo = flags.judging.slo(run.manifest.settings.slo.as_ref())?;
            let summary = run.summary(slo.as_ref());
            save(&folder, &summary);
            show::run::present(&summary, flags.json);
            Ok(Exit::of_run(&summary))
        }
        Saved::Series(mut manifest) => {
            let slo = flags.judging.slo(manifest.settings.slo.as_ref())?;
            if let (Kind::Capacity { conclusion, .. }, true) = (&mut manifest.kind, slo != manifest.settings.slo) {
                *conclusion = None;
                terminal::warning(
                    "The search chose its trials for another SLO. Each is judged alone here; search again for a figure to rely on.",
                );
            }
            let summary = SeriesSummary::new(&manifest, folder.read_steps(&manifest, slo.as_ref())?, slo.as_ref());
            save(&folder, &summary);
            show::series::present(&summary, flags.json);
            Ok(Exit::of_series(&summary))
        }
    }
}

/// A folder that can't be written can still be read.
fn save(folder: &Folder, summary: &impl Serialize) {
    if let Err(error) = folder.write_json(SUMMARY, summary) {
        terminal::warning(&format!("{error:#}"));
    }
}
