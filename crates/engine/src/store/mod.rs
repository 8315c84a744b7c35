//! Result folders on disk.

mod destination;
mod fitting;
mod gather;
mod headroom;
mod journal;
mod lines;
mod model;
mod saved;

pub use destination::{Destination, Store};
pub use fitting::runs_to_fit;
pub use gather::{gather, import_file, results_inside};
pub use lines::LineWriter;
pub use model::read_model;
pub use saved::{Saved, SavedRun, Scoring, summarise_series};

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tokenlag_formats::read_head;
use tokenlag_report::Page;
use tokenlag_report::render::html;

use crate::atomic_write::write_atomically;

/// The folder of a search's fit, inside its own.
pub const FIT: &str = "fit";
pub const MANIFEST: &str = "run.json";
pub const MODEL: &str = "model.json";
pub const RECORDS: &str = "requests.jsonl";
pub const SUMMARY: &str = "summary.json";
pub const READINGS: &str = "server-metrics.jsonl";
pub const VERIFICATION: &str = "verification.jsonl";
pub const REPORT: &str = "report.html";
pub const SETTINGS: &str = "settings.toml";
pub const DEFAULT_PARENT: &str = "tokenlag-runs";

#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    /// A folder that holds a result, given by its own path or that of a file in it.
    pub fn open(path: &Path) -> Result<Self> {
        let names_a_part = path.is_file() && [MANIFEST, RECORDS, SUMMARY].iter().any(|name| path.ends_with(name));
        let folder = if names_a_part { path.with_file_name(".") } else { path.to_owned() };
        ensure!(folder.exists(), "there is no {}; name a folder that a command saved with --out", path.display());
        ensure!(folder.join(MANIFEST).exists(), "{} is not a tokenlag result: it has no {MANIFEST}", path.display());
        Ok(Self(folder))
    }

    /// Whether `path` is a result, or one of its files. Another tool's file may have the name of one of those.
    pub fn is_at(path: &Path) -> bool {
        Self::open(path).is_ok_and(|folder| path.is_dir() || folder.states_a_format())
    }

    /// Only the start of `run.json` is looked at, so that one which is damaged further on is still reported as that.
    fn states_a_format(&self) -> bool {
        let head = read_head(&self.0.join(MANIFEST)).unwrap_or_default().replace(char::is_whitespace, "");
        head.split("\"format\":").skip(1).any(|value| value.starts_with(|c: char| c.is_ascii_digit()))
    }

    /// Fails if `out` already holds a result. Call it before any load is sent.
    pub fn expect_unused(out: Option<&Path>) -> Result<()> {
        let Some(out) = out else { return Ok(()) };
        ensure!(!out.is_file(), "--out {} is a file; name a folder", out.display());
        let is_used = [MANIFEST, RECORDS, SUMMARY].iter().any(|name| out.join(name).exists());
        ensure!(!is_used, "{} already holds a result, which is never overwritten; choose another --out", out.display());
        Ok(())
    }

    /// Makes `out`, or else a new folder named after the time and `command`.
    pub fn create(out: Option<&Path>, command: &str) -> Result<Self> {
        let cannot = |path: &Path| format!("cannot make the folder {}; choose another with --out", path.display());
        let parent = out.unwrap_or(Path::new(DEFAULT_PARENT));
        fs::create_dir_all(parent).with_context(|| cannot(parent))?;
        if out.is_some() {
            Self::expect_unused(out)?;
            return Ok(Self(parent.to_owned()));
        }
        let name = format!("{}-{command}", jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S"));
        for attempt in 1.. {
            let path = parent.join(if attempt == 1 { name.clone() } else { format!("{name}-{attempt}") });
            match fs::create_dir(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                made => return made.with_context(|| cannot(&path)).map(|()| Self(path)),
            }
        }
        bail!(cannot(parent))
    }

    /// A step's folder. Only a plain name is taken, since it may come from a file that someone else wrote.
    pub fn step(&self, name: &str) -> Result<Self> {
        let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        ensure!(is_plain, "{} names a step folder outside its own", self.0.join(MANIFEST).display());
        Ok(Self(self.0.join(name)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn write(&self, name: &str, parts: &[impl AsRef<[u8]>]) -> Result<()> {
        let path = self.0.join(name);
        write_atomically(&path, parts).with_context(|| format!("cannot write {}", path.display()))
    }

    /// What is derived from a result's records.
    pub fn write_result(&self, summary: &impl Serialize, page: &Page) -> Result<()> {
        self.write_json(SUMMARY, summary)?;
        self.write(REPORT, &html::render(page).each_ref().map(|part| part.as_bytes()))
    }

    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, &[serde_json::to_string_pretty(value)? + "\n"])
    }
}
