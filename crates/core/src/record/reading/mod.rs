//! A server's own metrics at one moment.

mod prometheus;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One look at a server's Prometheus metrics: a line of `server-metrics.jsonl`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    /// Seconds from the start of the run.
    pub at_s: f64,
    /// Which of the metrics URLs, which by default are those of `servers`.
    pub source: u16,
    pub running: Option<f64>,
    pub waiting: Option<f64>,
    /// From zero to one.
    pub kv_cache_use: Option<f64>,
    /// These three count from the server's own start.
    pub preemptions: Option<f64>,
    pub cache_queries: Option<f64>,
    pub cache_hits: Option<f64>,
    /// So do these two, of speculative decoding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drafts: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_draft_tokens: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acceptance_length: Option<f64>,
}
