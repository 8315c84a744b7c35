//! The flags, as typed. Values that may be secret stay plain strings here, because clap quotes what it rejects.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use tokenlag_core::api::Api;
use tokenlag_core::search::Axis;
use tokenlag_core::settings::Warmup;
use tokenlag_core::slo::Slo;
use tokenlag_sim::server::Fault;

use super::values::{self, within};

#[derive(Args, Clone)]
pub struct MeasureFlags {
    /// The server, such as localhost:8000 or https://host/v1. Several share the load
    #[arg(value_name = "URL", required_unless_present = "dry_run")]
    pub urls: Vec<String>,
    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub load: LoadFlags,
    #[command(flatten)]
    pub workload: WorkloadFlags,
    #[command(flatten)]
    pub judging: JudgingFlags,
    #[command(flatten)]
    pub output: OutputFlags,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Target")]
pub struct TargetFlags {
    /// The model [default: the one that the server lists]
    #[arg(long, short, value_name = "NAME")]
    pub model: Option<String>,
    /// The API to speak [default: from the URL, else chat]
    #[arg(long, value_parser = values::api(), hide_short_help = true)]
    pub api: Option<Api>,
    /// The key [default: TOKENLAG_API_KEY, or a vendor's own variable for that vendor's host]
    #[arg(long, value_name = "KEY", allow_hyphen_values = true, hide_short_help = true)]
    pub api_key: Option<String>,
    /// Take the key from this variable, whatever the host
    #[arg(long, value_name = "VARIABLE", conflicts_with = "api_key", hide_short_help = true)]
    pub api_key_env: Option<String>,
    /// Add or replace a header. Repeatable
    #[arg(long, short = 'H', value_name = "'NAME: VALUE'", hide_short_help = true)]
    pub header: Vec<String>,
    /// Merge this JSON into every body. A null removes a field
    #[arg(long, value_name = "JSON", hide_short_help = true)]
    pub extra_body: Option<String>,
    /// With off, measure whole replies, which have no TTFT or TPOT
    #[arg(long, default_value = "on", value_parser = values::on_or_off(), action = clap::ArgAction::Set, hide_short_help = true)]
    pub stream: bool,
    /// Give up on a request after this long
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = values::duration, hide_short_help = true)]
    pub timeout: f64,
    /// Also trust the certificate authorities in this file
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub ca_cert: Option<PathBuf>,
    /// Accept any TLS certificate
    #[arg(long, conflicts_with = "ca_cert", hide_short_help = true)]
    pub insecure: bool,
    /// Send no generation request but the planned ones
    #[arg(long, hide_short_help = true)]
    pub no_probe: bool,
    /// Stop before prompts and output caps add up to more than this, probe and warm-up included
    #[arg(long, value_name = "N", value_parser = within(1..=u64::MAX), hide_short_help = true)]
    pub max_total_tokens: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ArrivalLaw {
    Poisson,
    Constant,
    Gamma,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Load")]
pub struct LoadFlags {
    /// Keep this many requests in flight
    #[arg(long, short, value_name = "N", value_delimiter = ',', value_parser = within(1..=1_000_000_u32))]
    pub concurrency: Vec<u32>,
    /// Send this many requests a second, without waiting for replies
    #[arg(long, short, alias = "request-rate", value_name = "PER_S", value_delimiter = ',', conflicts_with = "concurrency",
          value_parser = within(0.000_001..=1_000_000.0))]
    pub rate: Vec<f64>,
    /// How requests are spaced under --rate [default: poisson]
    #[arg(long, value_name = "LAW", hide_short_help = true)]
    pub arrival: Option<ArrivalLaw>,
    /// The shape of gamma arrivals: 1 is Poisson, less is burstier, more is steadier
    #[arg(long, value_name = "SHAPE", value_parser = within(0.01..=10_000.0), hide_short_help = true)]
    pub burstiness: Option<f64>,
    /// Under --rate, hold requests back beyond this many in flight. The wait counts towards SLOs
    #[arg(long, value_name = "N", value_parser = within(1..=1_000_000_u32), hide_short_help = true)]
    pub max_concurrency: Option<u32>,
    /// Stop after this many requests
    #[arg(long, short = 'n', alias = "num-prompts", value_name = "N", value_parser = within(1..=10_000_000_000_u64))]
    pub requests: Option<u64>,
    /// Stop sending after this long [default: 30s]
    #[arg(long, short, value_name = "TIME", value_parser = values::duration)]
    pub duration: Option<f64>,
    /// Unmeasured load sent first: a count, or a time such as 10s [default: one request a stream, none under --rate]
    #[arg(long, value_name = "N|TIME", value_parser = values::warmup, hide_short_help = true)]
    pub warmup: Option<Warmup>,
    /// Fixes the schedule and the lengths
    #[arg(long, default_value = "0", value_name = "N", hide_short_help = true)]
    pub seed: u64,
    /// Threads that send and time requests [default: by load and cores]
    #[arg(long, value_name = "N", value_parser = within(1..=256_usize), hide_short_help = true)]
    pub workers: Option<usize>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Workload")]
pub struct WorkloadFlags {
    /// Prompt length as the server counts it, chat template included [default: 256]
    #[arg(long, short, alias = "isl", value_name = "N", value_delimiter = ',', value_parser = within(1..=10_000_000_u32))]
    pub input_tokens: Vec<u32>,
    /// Reply length [default: 64]
    #[arg(long, short, alias = "osl", value_name = "N", value_delimiter = ',', value_parser = within(1..=4_000_000_u32))]
    pub output_tokens: Vec<u32>,
    /// Counts tokens where the server does not: a Hugging Face name, a folder or a tokenizer.json
    #[arg(long, value_name = "NAME|PATH", hide_short_help = true)]
    pub tokenizer: Option<String>,
    /// Fixes the prompts' words. A repeated salt hits the server's prefix cache [default: fresh each run]
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub salt: Option<u64>,
    /// Print the plan as JSON lines, and contact no server
    #[arg(long, hide_short_help = true)]
    pub dry_run: bool,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Judging")]
pub struct JudgingFlags {
    /// Limits on ttft, tpot, e2e or max-gap, as in ttft=450ms,tpot=40ms, or mlperf:PRESET
    #[arg(long, value_name = "LIMITS", value_parser = Slo::parse)]
    pub slo: Option<Slo>,
    /// The percentile that must meet the limits [default: 99]
    #[arg(long, value_name = "P", value_parser = values::percentage)]
    pub percentile: Option<f64>,
    /// How sure a pass or fail must be, in percent [default: 95, or 99 with an MLPerf preset]
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage, hide_short_help = true)]
    pub confidence: Option<f64>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// The folder to save in [default: a new one under tokenlag-runs]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Print the summary as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct CapacityFlags {
    #[command(flatten)]
    pub measure: MeasureFlags,
    /// The most time to spend on the search
    #[arg(long, default_value = "15m", value_name = "TIME", value_parser = values::duration, help_heading = "Judging")]
    pub budget: f64,
    /// What to vary. --rate or --concurrency also chooses it, and gives the first load to try [default: rate]
    #[arg(long, value_name = "WHAT", value_parser = values::axis(), help_heading = "Load")]
    pub over: Option<Axis>,
}

#[derive(Args)]
pub struct ReportFlags {
    /// A run folder
    #[arg(value_name = "PATH")]
    pub path: PathBuf,
    /// Print the summary as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub judging: JudgingFlags,
}

#[derive(Args)]
pub struct SimFlags {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    pub host: IpAddr,
    /// The port, or 0 for a free one. The URL is printed once it is listening
    #[arg(long, default_value = "8000")]
    pub port: u16,
    /// The model's name
    #[arg(long, default_value = "sim", value_name = "NAME", hide_short_help = true)]
    pub model: String,
    /// Write the true arrival and send times of each request here, as JSON lines
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Give a share of requests a fault, as in error=10%. The faults are error, overload, reset, stream-error,
    /// truncate, stall, empty and buffer
    #[arg(long, value_name = "FAULT=SHARE", value_delimiter = ',', value_parser = values::fault)]
    pub fault: Vec<(Fault, f64)>,
    /// Fixes which requests get a fault
    #[arg(long, default_value = "0", value_name = "N", hide_short_help = true)]
    pub seed: u64,
    /// The most tokens in a prompt and its reply
    #[arg(long, default_value = "262144", value_name = "N", value_parser = within(1..=20_000_000_u32), hide_short_help = true)]
    pub context_tokens: u32,
    /// The size of the prefix cache, or 0 for none
    #[arg(long, default_value = "8000000", value_name = "N", hide_short_help = true)]
    pub prefix_cache_tokens: u64,

    /// A fixed time to first token, whatever the load [default with --tpot: 100ms]
    #[arg(long, value_name = "TIME", value_parser = values::latency, help_heading = "Fixed timing")]
    pub ttft: Option<f64>,
    /// A fixed time per output token [default with --ttft: 20ms]
    #[arg(long, value_name = "TIME", value_parser = values::latency, help_heading = "Fixed timing")]
    pub tpot: Option<f64>,
    #[command(flatten)]
    pub hardware: HardwareFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Batching model, used unless timing is fixed")]
#[group(conflicts_with_all = ["ttft", "tpot"])]
pub struct HardwareFlags {
    /// The most requests decoded together. Others queue [default: 32]
    #[arg(long, value_name = "N", value_parser = within(1..=1_000_000_usize))]
    pub max_batch: Option<usize>,
    /// Prompt tokens prefilled a second [default: 20000]
    #[arg(long, value_name = "PER_S", value_parser = within(1.0..=1e12))]
    pub prefill_rate: Option<f64>,
    /// The size of the weights [default: 16GB]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    pub weight_size: Option<f64>,
    /// KV cache bytes a token [default: 128KiB]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    pub kv_bytes_per_token: Option<f64>,
    /// Tokens that the KV cache holds [default: 400000]
    #[arg(long, value_name = "N", value_parser = within(1..=u64::MAX))]
    pub kv_tokens: Option<u64>,
    /// Memory bandwidth [default: 2TB/s]
    #[arg(long, value_name = "SIZE/s", value_parser = values::bytes)]
    pub memory_bandwidth: Option<f64>,
}
