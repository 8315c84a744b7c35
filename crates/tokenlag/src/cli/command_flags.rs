//! The flags that name saved results. All others but the simulator's are keys of the spec.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct ReportFlags {
    /// A result folder, the shards of one run, or a file from `vllm bench serve --save-detailed` or AIPerf
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// Merge shards even if some are missing, repeated or mismatched
    #[arg(long, alias = "force")]
    pub allow_incomplete: bool,
    /// The phase of an AIPerf run to import [default: the first after warm-up]
    #[arg(long, value_name = "NAME")]
    pub phase: Option<String>,
}

#[derive(Args)]
pub struct CompareFlags {
    /// The sides, of which the first is the baseline: runs, sweeps, searches, fits or other tools' files
    ///
    /// For repeats, give a side as paths joined by commas or as a folder of results, or use --vs. NAME=PATH
    /// labels a side
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// The candidate's repeats. The paths before it are then all the baseline's
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub vs: Vec<PathBuf>,
}

#[derive(Args)]
pub struct PredictFlags {
    /// What `tokenlag fit` saved, or its model.json
    #[arg(value_name = "FOLDER")]
    pub model: PathBuf,
}
