//! Rebuilds a result from its records, under the same SLO or another.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use tokenlag_analysis::studies::compare::ComparisonSummary;
use tokenlag_analysis::studies::series::{Kind, SeriesSummary};
use tokenlag_core::record::manifest::Provenance;
use tokenlag_core::spec::settings::Settings;
use tokenlag_model::headroom::HeadroomSummary;
use tokenlag_model::prediction::FitSummary;
use tokenlag_model::tune::TuneSummary;

use super::WatchResult;
use crate::Engine;
use crate::spec::{Command, RunSpec, expect_slo_suits};
use crate::store::{Folder, Saved, SavedRun, Scoring, gather, import_file, read_model, summarise_series};

/// A result, the shards of one run, or another tool's file.
pub struct ReportInputs<'a> {
    pub paths: &'a [PathBuf],
    /// Whether shards are merged even if some are missing, repeated or mismatched.
    pub allow_incomplete: bool,
    /// The phase of an AIPerf run to import.
    pub phase: Option<&'a str>,
}

pub enum Report {
    Run(Box<SavedRun>),
    Series(Box<SeriesSummary>),
    Comparison(Box<ComparisonSummary>),
    Watch(Box<WatchResult>),
    Fit(Box<FitSummary>),
    Headroom(Box<HeadroomSummary>),
    Tune(Box<TuneSummary>),
}

impl Engine<'_> {
    /// The folder that holds `sources`. Only if they are not one result already is `create` called for it.
    pub fn gather(self, sources: ReportInputs, create: impl FnOnce(&str) -> Result<Folder>) -> Result<Folder> {
        match (sources.phase, sources.paths) {
            (None, paths) => gather(paths, sources.allow_incomplete, self.observer, create),
            (phase, [path]) if path.is_file() => import_file(path, phase, self.observer, create),
            _ => bail!("--phase takes one file, AIPerf's profile_export.jsonl"),
        }
    }

    /// It is scored by what `spec` gives, and otherwise as it was measured. Nothing is written.
    pub fn report(self, folder: &Folder, spec: &RunSpec) -> Result<Report> {
        spec.expect_consistent(Command::Report)?;
        let observer = self.observer;
        let scoring = |saved: &Settings| {
            let slo = spec.judging.slo(saved.slo.as_ref())?.map(|slo| slo.for_classes(&saved.workload, &[]));
            expect_slo_suits(slo.as_ref(), &saved.workload)?;
            anyhow::Ok(Scoring {
                slo,
                hardware: spec.hardware.or(saved.hardware),
                labels: spec.output.labels().or(&saved.labels),
            })
        };
        let saved = Saved::read(folder)?;
        let is_search = matches!(&saved, Saved::Series(series) if matches!(series.kind, Kind::Capacity(_)));
        ensure!(is_search || spec.study.target_rate.is_none(), "--target-rate needs the folder of a capacity search");
        Ok(match saved {
            Saved::Run(manifest) if matches!(manifest.provenance, Some(Provenance::Fit { .. })) => {
                ensure!(spec.judging.slo.is_none(), "a fit has no load to judge; give --slo to `tokenlag predict`");
                let mut model = read_model(folder.path())?;
                model.labels = spec.output.labels().or(&model.labels);
                Report::Fit(Box::new(self.summarise_fit(model)?))
            }
            Saved::Run(manifest) => {
                Report::Run(Box::new(SavedRun::read(folder, Some(&scoring(&manifest.settings)?), observer)?))
            }
            Saved::Series(mut manifest) => {
                let scoring = scoring(&manifest.settings)?;
                let is_rescored = scoring.slo != manifest.settings.slo;
                manifest.settings.labels = scoring.labels.clone();
                if let Kind::Capacity(searched) = &mut manifest.kind {
                    searched.target_rate = spec.study.target_rate.or(searched.target_rate);
                    searched.validate().map_err(anyhow::Error::msg)?;
                }
                if let (Kind::Capacity(searched), true) = (&mut manifest.kind, is_rescored) {
                    (searched.conclusion, searched.modelled) = (None, None);
                    observer.warn(
                        "The search chose its trials for another SLO. Each is judged alone here; search again for a figure to rely on.",
                    );
                }
                let steps = folder.read_steps(&manifest, &scoring, observer)?;
                Report::Series(Box::new(summarise_series(&manifest, steps, scoring.slo.as_ref())))
            }
            Saved::Ab(manifest) => {
                let first = manifest.arms.first().map(|arm| folder.step(&arm.folder)?.manifest()).transpose()?;
                let scoring = first.map(|arm| scoring(&arm.settings)).transpose()?;
                Report::Comparison(Box::new(folder.read_arms(&manifest, scoring.as_ref(), observer)?))
            }
            Saved::Headroom(manifest) => Report::Headroom(Box::new(self.report_headroom(folder, *manifest, spec)?)),
            Saved::Tune(manifest) => Report::Tune(Box::new(self.report_tune(folder, *manifest, spec)?)),
            Saved::Watch(mut manifest) => {
                scoring(&manifest.run.settings)?.apply(&mut manifest.run.settings);
                manifest.timezone = spec.study.timezone.clone().unwrap_or(manifest.timezone);
                let summary = folder.read_watch(&manifest, observer)?;
                Report::Watch(Box::new(WatchResult { manifest: *manifest, summary }))
            }
        })
    }
}
