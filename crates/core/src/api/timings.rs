//! A server's account of its own time.

use serde::{Deserialize, Serialize};

/// What the server said about its own time. It is never mixed with the client's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ServerTimings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_ms: Option<f64>,
    /// Waiting for the model to be ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefill_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decode_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_ms: Option<f64>,
}

impl ServerTimings {
    pub fn named(self) -> [(&'static str, Option<f64>); 5] {
        let Self { queue_ms, load_ms, prefill_ms, decode_ms, total_ms } = self;
        [
            ("queue_ms", queue_ms),
            ("load_ms", load_ms),
            ("prefill_ms", prefill_ms),
            ("decode_ms", decode_ms),
            ("total_ms", total_ms),
        ]
    }
}
