//! `requests.jsonl`: appended to as requests end, and read back even if its last line is torn.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use tokenlag_core::record::Record;

use super::{Folder, RECORDS};
use crate::input::as_utf8;
use crate::show::terminal;

/// Room for a reply with the most chunks allowed.
const LONGEST_LINE: u64 = 64 << 20;

pub struct RecordWriter {
    path: PathBuf,
    file: File,
    unwritten: Vec<u8>,
}

impl RecordWriter {
    /// Fails if the file exists, which also keeps two runs from sharing a folder.
    pub fn create(folder: &Folder) -> Result<Self> {
        let path = folder.path().join(RECORDS);
        let file = File::create_new(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { path, file, unwritten: Vec::new() })
    }

    pub fn add(&mut self, record: &Record) {
        serde_json::to_writer(&mut self.unwritten, record).expect("a record is plain data");
        self.unwritten.push(b'\n');
    }

    /// Hands what was added to the kernel, after which killing the process can't lose it.
    pub fn flush(&mut self) -> Result<()> {
        let written = self.file.write_all(&self.unwritten);
        self.unwritten.clear();
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Passes on each record. Returns false if the last line was torn, and so left out.
pub fn read_records(folder: &Folder, mut take: impl FnMut(Record)) -> Result<bool> {
    let path = folder.path().join(RECORDS);
    let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let (mut reader, mut line) = (BufReader::with_capacity(1 << 16, as_utf8(file)), Vec::new());
    for number in 1_u64.. {
        let place = || format!("{} line {number}", path.display());
        line.clear();
        let length = reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).with_context(place)?;
        ensure!((length as u64) < LONGEST_LINE, "{} is longer than the limit of 64 MiB", place());
        match serde_json::from_slice(&line) {
            Ok(record) => take(record),
            Err(_) if length == 0 => break,
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(_) if !line.ends_with(b"\n") => {
                terminal::warning(&format!("{} was cut short, and is left out.", place()));
                return Ok(false);
            }
            Err(error) => bail!("{} is not a record ({error}); repair or remove that line", place()),
        }
    }
    Ok(true)
}
