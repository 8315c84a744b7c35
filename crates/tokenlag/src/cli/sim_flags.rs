//! The flags of `tokenlag sim`.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::Args;
use tokenlag_core::spec::limits::MAX_REPLICAS;
use tokenlag_core::time::parse_span;
use tokenlag_engine::spec::values::{self, within};
use tokenlag_model::scheduler::Balancer;
use tokenlag_sim::server::Fault;

#[derive(Args)]
pub struct SimFlags {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    pub host: IpAddr,
    /// The port, or 0 for a free one. The URL is printed once it is listening
    #[arg(long, default_value = "8000")]
    pub port: u16,
    /// The model's name [default: sim, or the fitted server's]
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    pub model: Option<String>,
    /// Also answer to these names, as a server with LoRA adapters does
    #[arg(long, value_name = "NAME", value_delimiter = ',', hide_short_help = true)]
    pub adapter: Vec<String>,
    /// Write the true arrival and send times of each request here, as JSON lines
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Give a share of requests a fault, as in error=10%. The faults are error, overload, reset, stream-error,
    /// truncate, stall, empty and buffer
    #[arg(long, value_name = "FAULT=SHARE", value_delimiter = ',', value_parser = fault)]
    pub fault: Vec<(Fault, f64)>,
    /// Stop all work for this long now and then, which stalls every stream
    #[arg(long, value_name = "TIME", value_parser = latency)]
    pub pause: Option<f64>,
    /// The working time between pauses
    #[arg(long, default_value = "2s", value_name = "TIME", requires = "pause", value_parser = values::duration, hide_short_help = true)]
    pub pause_every: f64,
    /// Grow steadily slower from the first request, as in 10%/min
    #[arg(long, value_name = "SHARE/TIME", value_parser = drift)]
    pub drift: Option<f64>,
    /// Fixes which requests get a fault, and a balancer's random choices
    #[arg(long, default_value = "0", value_name = "N", hide_short_help = true)]
    pub seed: u64,
    /// The most tokens in a prompt and its reply [default: 262144, or the fitted server's]
    #[arg(long, value_name = "N", value_parser = within(1..=20_000_000_u32), hide_short_help = true)]
    pub context_tokens: Option<u32>,
    /// The size of the prefix cache, or 0 for none [default: 8000000, or the fitted server's]
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub prefix_cache_tokens: Option<u64>,

    /// Serve the fitted model that `tokenlag fit` saved here
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["ttft", "tpot", "HardwareFlags"])]
    pub from: Option<PathBuf>,

    /// Serve so many replicas behind the one URL [default: 1, or the fitted replicas at their own speeds]
    #[arg(long, value_name = "N", value_parser = within(1..=MAX_REPLICAS))]
    pub replicas: Option<u32>,
    /// How requests are shared between them: round-robin, least-loaded, random, session or prefix [default: the fitted
    /// balancer, or round-robin]
    #[arg(long, value_name = "POLICY", value_parser = |text: &str| values::word(&Balancer::NAMED, text))]
    pub balancer: Option<Balancer>,
    /// A fixed time to first token, whatever the load [default with --tpot: 100ms]
    #[arg(long, value_name = "TIME", value_parser = latency, help_heading = "Fixed timing")]
    pub ttft: Option<f64>,
    /// A fixed time per output token [default with --ttft: 20ms]
    #[arg(long, value_name = "TIME", value_parser = latency, help_heading = "Fixed timing")]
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

/// Seconds. A bare number is milliseconds, as latencies usually are.
fn latency(text: &str) -> Result<f64, String> {
    let seconds = parse_span(text, Some(1e-3))?;
    if seconds <= 3600.0 { Ok(seconds) } else { Err("it must be an hour or less".to_owned()) }
}

/// A share of growth in some time, such as `10%/min`, as a share a second.
fn drift(text: &str) -> Result<f64, String> {
    let (amount, unit) = text.split_once("%/").ok_or("write it like 10%/min")?;
    Ok(within(0.0..=1e4)(amount)? / 100.0 / values::time_unit(unit)?.max(1e-3))
}

fn fault(text: &str) -> Result<(Fault, f64), String> {
    let (name, amount) = text.split_once('=').unwrap_or((text, "1"));
    let fault = Fault::NAMED.iter().find(|(known, _)| *known == name.trim());
    let (_, fault) =
        fault.ok_or_else(|| format!("the faults are {}", Fault::NAMED.map(|(name, _)| name).join(", ")))?;
    Ok((*fault, values::share(amount)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_takes_a_share_or_a_percentage() {
        assert_eq!(["reset=10%", "reset=0.1"].map(fault), [Ok((Fault::Reset, 0.1)), Ok((Fault::Reset, 0.1))]);
    }
}
