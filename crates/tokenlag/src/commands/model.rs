//! `tokenlag fit` and `tokenlag predict`, which learn a model of a server and ask it questions.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tokenlag_engine::store::{Folder, read_model};
use tokenlag_engine::{Engine, Measured, RunSpec};

use crate::cli::PredictFlags;
use crate::deliver::deliver;
use crate::exit::Exit;
use crate::next;

/// A mistyped folder should not be taken for a host and be sent load. So a host with no dot needs a port or a scheme.
fn names_a_folder(text: &str) -> bool {
    let host = text.split('/').next().unwrap_or_default();
    let is_domain =
        |(name, top): (&str, &str)| !name.is_empty() && top.len() > 1 && top.bytes().all(|c| c.is_ascii_alphabetic());
    let is_address = host.contains(':') || host == "localhost" || host.parse::<Ipv4Addr>().is_ok();
    let is_host = is_address || host.rsplit_once('.').is_some_and(is_domain);
    let is_result_file =
        !text.contains("://") && [".json", ".jsonl", ".gz", ".zst"].iter().any(|ending| text.ends_with(ending));
    !is_host || is_result_file || Path::new(text).is_file() || Folder::is_at(Path::new(text))
}

pub fn fit(engine: Engine, spec: &RunSpec) -> Result<Exit> {
    let (names, out) = (&spec.target.urls, spec.output.out.as_deref());
    let probes = !names.iter().any(|name| names_a_folder(name));
    let measured = if !probes {
        ensure!(names.iter().all(|name| names_a_folder(name)), "name either one server or saved results, not both");
        spec.expect_only_output("a fit of saved results sends nothing")?;
        let paths: Vec<PathBuf> = names.iter().map(PathBuf::from).collect();
        engine.fit_saved(&paths, spec, out.into())?
    } else {
        engine.fit(spec, out.into())?
    };
    deliver(measured, spec.output.format(), |own, folder| next::after_fit(own, spec, folder, probes))
}

pub fn predict(engine: Engine, flags: &PredictFlags, spec: &RunSpec) -> Result<Exit> {
    let out = spec.output.out.as_deref();
    Folder::expect_unused(out)?;
    let result = engine.predict(&read_model(&flags.model)?, spec)?;
    deliver(
        Measured { result, folder: Some(Folder::create(out, "predict")?), fault: None },
        spec.output.format(),
        |own, _| next::after_prediction(own, spec, &flags.model),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_looks_like_a_host_is_sent_load() {
        for host in ["localhost", "localhost:8000/v1", "https://gateway/v1", "api.example.com", "10.0.0.7"] {
            assert!(!names_a_folder(host), "{host}");
        }
        for folder in [
            "my-run",
            "typo.json",
            "result.json.gz",
            "qwen2.5-run",
            "runs/0.5",
            "./run.1",
            "../a",
            "/data/run",
            "tokenlag-runs/20270104-000000-run",
        ] {
            assert!(names_a_folder(folder), "{folder}");
        }
    }
}
