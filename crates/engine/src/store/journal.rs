//! The steps that a series has begun since its `run.json` was last written.
//!
//! Rewriting that for each step would make a sweep's cost grow with the square of its size.

use std::fs::{self, File};
use std::io::Write;

use anyhow::{Context, Result};
use tokenlag_core::studies::series::StepEntry;

use super::Folder;
use crate::input::read_json_lines;

const JOURNAL: &str = "steps.jsonl";

impl Folder {
    pub fn journal_step(&self, entry: &StepEntry) -> Result<()> {
        let path = self.path().join(JOURNAL);
        let line = serde_json::to_string(entry)? + "\n";
        let written =
            File::options().create(true).append(true).open(&path).and_then(|mut file| file.write_all(line.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Call it once `run.json` lists them. One that is left does no harm, since readers skip what is listed.
    pub fn clear_journal(&self) {
        let _ = fs::remove_file(self.path().join(JOURNAL));
    }

    pub(super) fn journalled_steps(&self) -> Result<Vec<StepEntry>> {
        let (path, mut entries) = (self.path().join(JOURNAL), Vec::new());
        let read = read_json_lines(&path, |entry| {
            entries.push(entry);
            Ok(())
        });
        if path.exists() { read.map(|_| entries) } else { Ok(entries) }
    }
}
