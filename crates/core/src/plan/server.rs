//! What is known of a server before any load is sent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::{Api, Dialect};
use crate::plan::prompt::Calibration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
    /// Its version and some of its settings, in its own words.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
    /// What the probe found, in words.
    pub notes: Vec<String>,
}

impl Server {
    /// One of which nothing else is known.
    pub fn named(url: String, api: Api, model: String) -> Self {
        let (software, system_fingerprint, context_tokens, proxy, calibration, settings, notes) = Default::default();
        let cap_key = api.cap_keys().first().copied().unwrap_or_default().to_owned();
        let dialect = Dialect { cap_key, extras: Vec::new(), least_cap: None };
        Self {
            url,
            api,
            model,
            software,
            system_fingerprint,
            context_tokens,
            proxy,
            dialect,
            calibration,
            settings,
            notes,
        }
    }

    pub fn describe(&self) -> String {
        let proxy = self.proxy.as_ref().map(|proxy| format!(", through the proxy {proxy}")).unwrap_or_default();
        format!("{} at {}{proxy}", self.model, self.url)
    }

    /// Whether this is tokenlag's own simulator.
    pub fn is_simulated(&self) -> bool {
        self.software.as_deref() == Some("tokenlag-sim")
    }
}
