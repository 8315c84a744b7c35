//! Reads what a fit learns from, and the model that it saves.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use tokenlag_core::analysis::earliest::Earliest;
use tokenlag_core::record::manifest::{Manifest, Provenance};
use tokenlag_core::record::{Outcome, Record};
use tokenlag_model::model::ServerModel;

use super::saved::read_versioned;
use super::{FIT, Folder, MODEL, RECORDS, Saved};
use crate::Observer;

/// Between the records of one run and those of the next, so that they are replayed apart.
const BETWEEN_RUNS_S: f64 = 10.0;
const MOST_RUNS: usize = 200;

/// The runs that `paths` hold, which must all be of one model and show all of its load.
pub fn runs_to_fit(paths: &[PathBuf]) -> Result<Vec<(Folder, Manifest)>> {
    let mut runs = Vec::new();
    for path in paths {
        let folder = Folder::open(path)?;
        let parts: Vec<String> = match Saved::read(&folder)? {
            Saved::Run(manifest) => {
                runs.push((folder, *manifest));
                continue;
            }
            Saved::Series(series) => series.steps.into_iter().map(|step| step.folder).collect(),
            Saved::Ab(_) => bail!("{} is an A/B test; name the folder of one of its arms", path.display()),
            Saved::Watch(_) => bail!("{} is a watch, whose probes never share a step; fit a run", path.display()),
        };
        for part in parts.iter().filter(|part| folder.has_part(part)) {
            let part = folder.step(part)?;
            runs.push((part.clone(), part.manifest()?));
        }
    }
    ensure!(runs.len() <= MOST_RUNS, "there are more runs than the limit of {MOST_RUNS}; name fewer");
    for (folder, manifest) in &runs {
        let path = folder.path().display();
        ensure!(
            !matches!(manifest.provenance, Some(Provenance::Imported { .. })),
            "{path} was measured by another tool, whose chunk times are not exact enough to show steps; fit a URL"
        );
        ensure!(!manifest.is_padded, "{path} is an arm whose turns had load that is not on record; fit a run");
        ensure!(
            manifest.sees_all_load(),
            "{path} holds only part of its load; merge all shards with `tokenlag report`"
        );
        ensure!(manifest.settings.workload.generates(), "{path} generated no text, so it has no steps to learn from");
        ensure!(manifest.settings.stream, "{path} was not streamed, so it has no chunk times; fit a streamed run");
        ensure!(manifest.servers.len() == 1, "{path} measured several URLs; fit a run of one");
        let [own, first] = [manifest, &runs[0].1].map(|manifest| &manifest.servers[0].model);
        ensure!(own == first, "{path} measured `{own}` and another run `{first}`; fit runs of one server");
    }
    Ok(runs)
}

impl Folder {
    /// The earliest records of a run, moved to after `after_s`.
    pub fn read_to_fit(
        &self,
        manifest: &Manifest,
        most_chunks: usize,
        after_s: f64,
        observer: &dyn Observer,
    ) -> Result<Vec<Record>> {
        let mut earliest = Earliest::new(most_chunks);
        self.read_lines(RECORDS, observer, |record| {
            earliest.add(&record);
            Ok(())
        })?;
        earliest.settle();
        let mut records = earliest.records().to_vec();
        // A warm-up has no records. Its requests have ended by about when the first recorded ones do.
        let has_warmed_up = manifest.ended.is_some_and(|ended| ended.warmup_requests > 1);
        let first_end_s = records.iter().map(|record| record.end_s).fold(f64::INFINITY, f64::min);
        for record in &mut records {
            let meets_unseen = record.end_s > earliest.until_s() || has_warmed_up && record.sent_s < Some(first_end_s);
            if meets_unseen && record.outcome == Outcome::Ok {
                record.outcome = Outcome::Cancelled;
                record.error = Some("left out of the fit: it ran beside requests that are not on record".to_owned());
            }
            record.shift(if after_s > 0.0 { after_s + BETWEEN_RUNS_S } else { 0.0 });
        }
        Ok(records)
    }
}

/// From the folder of a fit or of a search that made one, or from `model.json` alone.
pub fn read_model(path: &Path) -> Result<ServerModel> {
    ensure!(path.exists(), "there is no {}; make a model with `tokenlag fit URL`", path.display());
    let folder = if path.join(FIT).join(MODEL).exists() && !path.join(MODEL).exists() {
        path.join(FIT)
    } else {
        path.to_owned()
    };
    let file = if path.is_dir() { folder.join(MODEL) } else { folder };
    ensure!(
        file.exists(),
        "{0} has no {MODEL}; if it is a saved result, learn one with `tokenlag fit {0}`",
        path.display()
    );
    let parse = |json: Value| {
        let model: ServerModel = serde_json::from_value(json)?;
        model.validate().map_err(|why| anyhow!("{why}; put back what was changed"))?;
        anyhow::Ok(model)
    };
    read_versioned(&file).and_then(parse).with_context(|| format!("cannot read the model {}", file.display()))
}
