//! What a run was asked to do, resolved and free of secrets.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::spec::hardware::HardwareAndPrices;
use crate::spec::labels::Labels;
use crate::spec::shard::Shard;
use crate::spec::slo::Slo;
use crate::spec::workload::{Source, Workload};
use crate::text::{counted, round_figure};

/// How long a run lasts if it is given neither a count nor a time.
pub const DEFAULT_DURATION_S: f64 = 30.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Settings {
    #[serde(flatten)]
    pub labels: Labels,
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
    #[serde(default, rename = "givens")]
    pub hardware: HardwareAndPrices,
    /// Whether the user chose the salt, so that the prompts may have been sent before.
    #[serde(default)]
    pub has_fixed_salt: bool,
    /// Whether each request had a new connection.
    #[serde(default)]
    pub fresh_connections: bool,
    /// The header that gave each session an id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_header: Option<String>,
}

/// When requests are sent, and for how long. The run ends at whichever of `requests` and `duration_s` comes first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Load {
    #[serde(flatten)]
    pub pace: Pace,
    pub requests: Option<u64>,
    pub duration_s: Option<f64>,
    pub warmup: Warmup,
    pub seed: u64,
    /// The part of all this that one host sends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// The share of requests that are dropped before they end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancel_share: Option<f64>,
    /// Whether checkable requests are mixed in, and all replies are read for defects.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub verifies: bool,
    /// Whether a file's prompts get a few new words each time that it is begun again, so that they miss the cache.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub marks_repeats: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "mode", rename_all = "snake_case")]
pub enum Pace {
    /// A fixed number of requests in flight, each replaced as it ends.
    Closed { concurrency: u32 },
    /// Requests on a schedule that does not wait for replies.
    Open {
        rate: f64,
        arrival: Arrival,
        /// The rate at the end of the run, if it changes.
        ramp_to: Option<f64>,
        max_concurrency: Option<u32>,
    },
    /// The schedule of a trace, so many times faster.
    Trace { speed: f64, max_concurrency: Option<u32> },
    /// That of another tool's result, which does not say.
    Unstated,
}

impl Load {
    /// With no end, no warm-up and the first seed.
    pub fn at(pace: Pace) -> Self {
        Self {
            pace,
            requests: None,
            duration_s: None,
            warmup: Warmup::Requests(0),
            seed: 0,
            shard: None,
            cancel_share: None,
            verifies: false,
            marks_repeats: false,
        }
    }

    /// Whether it lasts as long as one that is given neither a count nor a time.
    pub fn has_default_duration(&self) -> bool {
        self.duration_s == Some(DEFAULT_DURATION_S)
    }

    /// The most requests that this host may have in flight, if there is a limit.
    pub fn own_slots(&self) -> Option<u32> {
        self.pace.slots().map(|slots| self.own_share(slots.into()) as u32)
    }

    /// This host's part of a count.
    pub fn own_share(&self, total: u64) -> u64 {
        self.shard.map_or(total, |shard| shard.share_of(total))
    }
}

impl Pace {
    /// The most requests in flight at once, if there is a limit.
    pub fn slots(self) -> Option<u32> {
        match self {
            Pace::Closed { concurrency } => Some(concurrency),
            Pace::Open { max_concurrency, .. } | Pace::Trace { max_concurrency, .. } => max_concurrency,
            Pace::Unstated => None,
        }
    }

    /// The concurrency, the rate or the speed.
    pub fn amount(self) -> f64 {
        match self {
            Pace::Closed { concurrency } => concurrency.into(),
            Pace::Open { rate, .. } => rate,
            Pace::Trace { speed, .. } => speed,
            Pace::Unstated => 0.0,
        }
    }

    /// Whether the load is meant to be the same throughout.
    pub fn is_steady(self) -> bool {
        matches!(self, Pace::Closed { .. } | Pace::Open { ramp_to: None, .. })
    }

    /// Short enough for a table.
    pub fn label(self) -> String {
        match self {
            Pace::Closed { concurrency } => counted(concurrency.into(), "stream"),
            Pace::Open { rate, ramp_to: None, .. } => format!("{}/s", round_figure(rate)),
            Pace::Open { rate, ramp_to: Some(to), .. } => format!("{}→{}/s", round_figure(rate), round_figure(to)),
            Pace::Trace { speed, .. } => format!("{}×", round_figure(speed)),
            Pace::Unstated => "unknown".to_owned(),
        }
    }

    /// `unit` is what the load counts: a request or a conversation.
    pub fn describe(self, unit: &str) -> String {
        let cap = self.slots().map(|cap| format!(", at most {cap} at a time")).unwrap_or_default();
        match self {
            Pace::Closed { concurrency } => format!("{} at a time", counted(concurrency.into(), unit)),
            Pace::Open { rate, arrival, ramp_to, .. } => {
                let arrival = match arrival {
                    Arrival::Poisson => "Poisson".to_owned(),
                    Arrival::Constant => "evenly spaced".to_owned(),
                    Arrival::Gamma(burstiness) => format!("gamma, burstiness {burstiness}"),
                };
                let ramp = ramp_to.map(|to| format!(" to {}", round_figure(to))).unwrap_or_default();
                format!("{}{ramp} {unit}s/s ({arrival}{cap})", round_figure(rate))
            }
            Pace::Trace { speed, .. } => format!("the trace at {}× its speed{cap}", round_figure(speed)),
            Pace::Unstated => "a load that the file does not state".to_owned(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Arrival {
    Poisson,
    Constant,
    /// Gamma-distributed gaps of this shape. One is Poisson, less is burstier and more is steadier.
    Gamma(f64),
}

/// Load that is sent before the measured requests and left out of every result.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Warmup {
    Requests(u64),
    Seconds(f64),
}

impl Settings {
    /// Streamed, with nothing added to the requests and nothing to judge.
    pub fn plain(load: Load, workload: Workload) -> Self {
        let (header_names, extra_body, tokenizer, max_total_tokens, slo, hardware) = Default::default();
        Self {
            labels: Labels::default(),
            stream: true,
            timeout_s: 300.0,
            header_names,
            extra_body,
            tokenizer,
            max_total_tokens,
            load,
            workload,
            slo,
            hardware,
            has_fixed_salt: false,
            fresh_connections: false,
            session_header: None,
        }
    }

    /// Whether the run has a dataset's default limits, which stand for one pass over its rows.
    pub fn takes_each_row_once(&self) -> bool {
        let Source::Dataset { file, .. } = &self.workload.source else { return false };
        self.load.has_default_duration() && [Some(file.rows), self.workload.usable_rows()].contains(&self.load.requests)
    }

    /// The mean requests or conversations a second that an open loop offers.
    pub fn offered_rate(&self) -> Option<f64> {
        match self.load.pace {
            Pace::Closed { .. } | Pace::Unstated => None,
            Pace::Open { rate, ramp_to, .. } => Some(rate.midpoint(ramp_to.unwrap_or(rate))),
            Pace::Trace { speed, .. } => {
                self.workload.source.file().map(|file| file.rows as f64 * speed / file.span_s.max(1e-3))
            }
        }
    }
}

impl Workload {
    /// How many rows it ends after, if it is a trace. Sessions at a rate or concurrency repeat, and have no end.
    pub fn rows_to_end(&self, pace: Pace) -> Option<u64> {
        let Source::Trace { file, .. } = &self.source else { return None };
        (file.sessions.is_none() || matches!(pace, Pace::Trace { .. })).then_some(file.rows)
    }
}
