//! What tokenlag reads from this machine, other than its own run folders.

mod hub;
mod rows;
mod tokenizer;

pub use rows::{RowFile, TraceOptions};
pub use tokenizer::Tokenizer;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// An environment variable that is set and not empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Passes UTF-8 through, without any byte-order mark, and converts UTF-16 to it.
pub fn as_utf8(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Reads a whole text file of at most `limit_mib`.
pub fn read_text(path: &Path, limit_mib: u64) -> Result<String> {
    let mut bytes = Vec::new();
    as_utf8(File::open(path)?).take((limit_mib << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit_mib << 20, "it is larger than the limit of {limit_mib} MiB");
    String::from_utf8(bytes).map_err(|_| anyhow::anyhow!("it is not text; save it as UTF-8"))
}
