//! What to measure. Flags, a TOML file, a saved result and the library all fill in one [`RunSpec`].

mod class;
mod destinations;
mod fitted;
mod given;
mod key;
mod keys;
mod preset;
mod resolve;
mod saved;
mod settings_file;
mod shard;
pub mod values;
mod vary;
mod workload;

pub use class::ClassSpec;
pub use key::{Arity, Command, Key};
pub use keys::{HEADINGS, keys};
pub use preset::Preset;
pub(crate) use resolve::{Resolved, expect_slo_suits};
pub use workload::Files;

use std::net::SocketAddr;
use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::Value;
use tokenlag_analysis::studies::compare::RegressionLimit;
use tokenlag_analysis::studies::series::Axis;
use tokenlag_core::api::Api;
use tokenlag_core::spec::file::Replay;
use tokenlag_core::spec::hardware::HardwareAndPrices;
use tokenlag_core::spec::images::{ImageCount, ImageFormat, ImageSize};
use tokenlag_core::spec::labels::Labels;
use tokenlag_core::spec::length::Length;
use tokenlag_core::spec::settings::Warmup;
use tokenlag_core::spec::slo::{Rule, Slo};
use tokenlag_core::spec::workload::{ThinkTime, TooLong};
use tokenlag_model::combinations::SettingList;
use tokenlag_model::scheduler::Balancer;
use tokenlag_model::settings::Known;

/// What was asked, with no defaults filled in. It holds secrets, so it has no `Debug`.
///
/// Each field has a [`Key`], whose help says what it means.
#[derive(Clone, Default)]
pub struct RunSpec {
    pub target: TargetSpec,
    pub load: LoadSpec,
    pub workload: WorkloadSpec,
    pub judging: JudgingSpec,
    pub hardware: HardwareAndPrices,
    pub study: StudySpec,
    pub output: OutputSpec,
}

#[derive(Clone, Default)]
pub struct TargetSpec {
    pub urls: Vec<String>,
    pub model: Option<String>,
    pub api: Option<Api>,
    pub api_key: Option<String>,
    pub api_key_env: Option<String>,
    pub headers: Vec<String>,
    pub extra_body: Option<Value>,
    pub stream: Option<bool>,
    pub timeout_s: Option<f64>,
    pub wait_s: Option<f64>,
    pub fresh_connections: bool,
    pub session_header: Option<String>,
    pub ca_cert: Option<PathBuf>,
    pub insecure: bool,
    pub no_probe: bool,
    pub quote_errors: bool,
    pub max_total_tokens: Option<u64>,
    pub metrics_urls: Vec<String>,
    pub gpu_metrics_urls: Vec<String>,
    pub no_server_metrics: bool,
    /// The server is in this process, so no proxy is asked for it. It has no key.
    pub is_direct: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ArrivalProcess {
    Poisson,
    Constant,
    Gamma,
}

/// Only a sweep takes more than one value in a list.
#[derive(Clone, Default)]
pub struct LoadSpec {
    pub concurrency: Vec<u32>,
    pub rates: Vec<f64>,
    pub ramp_to: Option<f64>,
    pub speeds: Vec<f64>,
    pub arrival: Option<ArrivalProcess>,
    pub burstiness: Option<f64>,
    pub max_concurrency: Option<u32>,
    pub requests: Option<u64>,
    pub duration_s: Option<f64>,
    pub warmup: Option<Warmup>,
    pub seed: Option<u64>,
    pub cancel_share: Option<f64>,
    pub verifies: bool,
    pub workers: Option<usize>,
    pub shard: Option<String>,
    pub start_at: Option<Timestamp>,
}

#[derive(Clone, Default)]
pub struct WorkloadSpec {
    pub preset: Option<&'static Preset>,
    pub input_tokens: Vec<Length>,
    pub output_tokens: Vec<Length>,
    pub batch: Option<u32>,
    pub images: Option<ImageCount>,
    pub image_sizes: Vec<ImageSize>,
    pub image_format: Option<ImageFormat>,
    pub classes: Vec<ClassSpec>,
    pub dataset: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub window_s: Option<(f64, Option<f64>)>,
    pub time_unit_s: Option<f64>,
    pub block_tokens: Option<u32>,
    pub replay: Replay,
    pub too_long: Option<TooLong>,
    pub context_tokens: Option<u32>,
    pub prefix_tokens: Option<u32>,
    pub prefix_groups: Option<u32>,
    pub turns: Option<u16>,
    pub turn_tokens: Option<Length>,
    pub think_time: Option<ThinkTime>,
    pub text: Option<String>,
    pub tokenizer: Option<String>,
    pub salt: Option<u64>,
    /// A fitted model's sample of lengths, after the name of its source. It replaces a dataset.
    pub(crate) sample: Option<(String, tokenlag_model::lengths::LengthSample)>,
}

#[derive(Clone, Default)]
pub struct JudgingSpec {
    pub slo: Option<Slo>,
    pub percentile: Option<f64>,
    pub confidence: Option<f64>,
    pub rule: Option<Rule>,
    pub max_regression: Vec<RegressionLimit>,
}

/// What only a search, a fit, a prediction, a tuning, an A/B test, a watch or headroom takes.
#[derive(Clone, Default)]
pub struct StudySpec {
    pub budget_s: Option<f64>,
    pub over: Option<Axis>,
    pub target_rate: Option<f64>,
    pub no_fit: bool,
    pub max_rate: Option<f64>,
    pub known: Vec<Known>,
    pub set: Vec<SettingList>,
    pub serve_cmd: Option<String>,
    pub tries: Vec<SettingList>,
    pub replicas: Option<u32>,
    pub balancers: Vec<Balancer>,
    pub spare: Option<u32>,
    pub plan_every_s: Option<f64>,
    pub vary: Vec<String>,
    pub block: Option<u64>,
    pub every_s: Option<f64>,
    pub timezone: Option<String>,
    pub fit: Option<PathBuf>,
    pub prometheus: Option<String>,
    pub selector: Option<String>,
    pub from: Option<values::Moment>,
    pub to: Option<values::Moment>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Table,
    Json,
    Markdown,
    Csv,
}

/// What to do with the result. The engine leaves all but its labels to its caller.
#[derive(Clone, Default)]
pub struct OutputSpec {
    pub out: Option<PathBuf>,
    pub label: Option<String>,
    pub tags: Vec<(String, String)>,
    pub json: bool,
    pub format: Option<Format>,
    pub dry_run: bool,
    pub listen: Option<SocketAddr>,
}

impl OutputSpec {
    pub fn labels(&self) -> Labels {
        Labels { label: self.label.clone(), tags: self.tags.iter().cloned().collect() }
    }

    pub fn format(&self) -> Format {
        self.format.unwrap_or(if self.json { Format::Json } else { Format::Table })
    }
}
