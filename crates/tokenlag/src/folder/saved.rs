//! Rebuilds results from what a folder holds. `summary.json` is never read, since it is only derived.

use anyhow::{Context, Result};
use serde_json::Value;
use tokenlag_core::manifest::Manifest;
use tokenlag_core::series::{SeriesManifest, Step, StepEntry};
use tokenlag_core::slo::Slo;
use tokenlag_core::summary::Summary;
use tokenlag_core::tally::Tally;

use super::records::read_records;
use super::{Folder, MANIFEST};

pub enum Saved {
    Run(Box<SavedRun>),
    Series(Box<SeriesManifest>),
}

pub struct SavedRun {
    pub manifest: Manifest,
    pub tally: Tally,
}

impl Saved {
    pub fn read(folder: &Folder) -> Result<Self> {
        if folder.manifest::<Value>()?.get("steps").is_some() {
            Ok(Saved::Series(folder.manifest()?))
        } else {
            Ok(Saved::Run(Box::new(SavedRun::read(folder)?)))
        }
    }
}

impl SavedRun {
    pub fn read(folder: &Folder) -> Result<Self> {
        let mut manifest: Manifest = folder.manifest()?;
        let mut tally = manifest.tally();
        if !read_records(folder, |record| tally.add(&record))? {
            manifest.ended = None;
        }
        Ok(Self { manifest, tally })
    }

    pub fn summary(&mut self, slo: Option<&Slo>) -> Summary {
        Summary::new(&self.manifest, &mut self.tally, slo)
    }
}

impl Folder {
    /// The steps of a series. One that was killed before it saved anything is left out.
    pub fn read_steps(&self, manifest: &SeriesManifest, slo: Option<&Slo>) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for (number, entry) in (1..).zip(&manifest.steps) {
            let folder = self.step(&entry.folder)?;
            if manifest.finished || number < manifest.steps.len() || folder.path().join(MANIFEST).exists() {
                let summary =
                    SavedRun::read(&folder).with_context(|| format!("{} is damaged", entry.folder))?.summary(slo);
                let is_rescored = slo != manifest.settings.slo.as_ref();
                let finding = entry.finding.map(|found| if is_rescored { found.rejudged(&summary) } else { found });
                steps.push(Step { entry: StepEntry { finding, ..entry.clone() }, knee: false, summary });
            }
        }
        Ok(steps)
    }
}
