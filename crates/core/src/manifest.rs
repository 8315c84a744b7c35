//! `run.json`: what was measured, how, and how the run ended.

use serde::{Deserialize, Serialize};

use crate::api::{Api, Dialect};
use crate::prompt::Calibration;
use crate::settings::Settings;

/// The run folder format that this version writes.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub tool_version: String,
    /// RFC 3339. The records' instants count from here.
    pub started_at: String,
    /// Whether the build has kernel receive stamps and sub-millisecond timers.
    pub precise_timing: bool,
    pub settings: Settings,
    pub servers: Vec<Server>,
    /// Added when the run ends, so it is missing after a crash.
    pub ended: Option<Ended>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub url: String,
    pub api: Api,
    pub model: String,
    /// The kind of server, where it said.
    pub software: Option<String>,
    pub system_fingerprint: Option<String>,
    /// The most tokens in a prompt and its reply, where it said.
    pub context_tokens: Option<u32>,
    pub proxy: Option<String>,
    pub dialect: Dialect,
    pub calibration: Calibration,
    /// What the probe found, in words.
    pub notes: Vec<String>,
}

impl Server {
    pub fn describe(&self) -> String {
        let proxy = self.proxy.as_ref().map(|proxy| format!(", through the proxy {proxy}")).unwrap_or_default();
        format!("{} at {}{proxy}", self.model, self.url)
    }

    /// Whether this is tokenlag's own simulator.
    pub fn is_simulated(&self) -> bool {
        self.software.as_deref() == Some("tokenlag-sim")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub reason: StopReason,
    /// The share of the run that the busiest worker thread spent working.
    pub client_busy: f64,
    pub clock_steps: u32,
    /// Warm-up requests have no records, so their failures are counted here.
    pub warmup_failures: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Completed,
    Interrupted,
    /// Requests kept failing.
    Failing,
    /// The next request would have passed `--max-total-tokens`.
    TokenCap,
    /// A search spent its `--budget`.
    OutOfTime,
    /// This machine could not go on: a full disk, or no more sockets.
    ClientFailed,
}

impl StopReason {
    /// Why the result is partial, if it is.
    pub fn shortfall(reason: Option<Self>) -> Option<&'static str> {
        match reason {
            Some(Self::Completed) => None,
            Some(Self::Interrupted) => Some("the run was interrupted"),
            Some(Self::Failing) => Some("the run was stopped because requests kept failing"),
            Some(Self::TokenCap) => Some("the run reached --max-total-tokens"),
            Some(Self::OutOfTime) => Some("the search ran out of --budget"),
            Some(Self::ClientFailed) => Some("the run was stopped by a fault on the client machine"),
            None => Some("the run was killed or is still going, and requests then in flight are missing"),
        }
    }
}
