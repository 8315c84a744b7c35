//! What a run was asked to do, resolved and free of secrets.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::slo::Slo;
use crate::text::{count, counted, round_figure};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub stream: bool,
    pub timeout_s: f64,
    /// Only the names: any header's value may be a secret.
    pub header_names: Vec<String>,
    pub extra_body: Option<Value>,
    pub tokenizer: Option<String>,
    pub max_total_tokens: Option<u64>,
    pub load: Load,
    pub workload: Workload,
    pub slo: Option<Slo>,
}

/// When requests are sent, and for how long. The run ends at whichever of `requests` and `duration_s` comes first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    #[serde(flatten)]
    pub pace: Pace,
    pub requests: Option<u64>,
    pub duration_s: Option<f64>,
    pub warmup: Warmup,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
pub enum Pace {
    /// A fixed number of requests in flight, each replaced as it ends.
    Closed { concurrency: u32 },
    /// Requests on a schedule that does not wait for replies.
    Open { rate: f64, arrival: Arrival, max_concurrency: Option<u32> },
}

impl Pace {
    /// The most requests in flight at once, if there is a limit.
    pub fn slots(self) -> Option<u32> {
        match self {
            Pace::Closed { concurrency } => Some(concurrency),
            Pace::Open { max_concurrency, .. } => max_concurrency,
        }
    }

    /// The concurrency or the rate.
    pub fn amount(self) -> f64 {
        match self {
            Pace::Closed { concurrency } => concurrency.into(),
            Pace::Open { rate, .. } => rate,
        }
    }

    pub fn describe(self) -> String {
        match self {
            Pace::Closed { concurrency } => format!("{} at a time", counted(concurrency.into(), "request")),
            Pace::Open { rate, arrival, max_concurrency } => {
                let arrival = match arrival {
                    Arrival::Poisson => "Poisson".to_owned(),
                    Arrival::Constant => "evenly spaced".to_owned(),
                    Arrival::Gamma(burstiness) => format!("gamma, burstiness {burstiness}"),
                };
                let cap = max_concurrency.map(|cap| format!(", at most {cap} at a time")).unwrap_or_default();
                format!("{} requests/s ({arrival}{cap})", round_figure(rate))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrival {
    Poisson,
    Constant,
    /// Gamma-distributed gaps of this shape. One is Poisson, less is burstier and more is steadier.
    Gamma(f64),
}

/// Load that is sent before the measured requests and left out of every result.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Warmup {
    Requests(u64),
    Seconds(f64),
}

/// What the requests hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// Decides the prompts' words. It is fresh for each run, so that a rerun misses the server's prefix cache.
    pub salt: u64,
}

impl Workload {
    pub fn describe(&self) -> String {
        format!("{} prompt and {} output tokens", count(self.input_tokens.into()), count(self.output_tokens.into()))
    }
}
