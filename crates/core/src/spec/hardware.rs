//! Facts that only the user knows: the hardware's limits and the price.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct HardwareAndPrices {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    pub weight_bytes: Option<f64>,
    pub kv_bytes_per_token: Option<f64>,
    pub memory_bytes_per_s: Option<f64>,
    /// Prices are in the user's own currency.
    pub price_per_hour: Option<f64>,
    pub price_per_million_input: Option<f64>,
    pub price_per_million_output: Option<f64>,
}

impl HardwareAndPrices {
    /// What is given here, and else what was `saved`.
    pub fn or(self, saved: Self) -> Self {
        Self {
            gpus: self.gpus.or(saved.gpus),
            weight_bytes: self.weight_bytes.or(saved.weight_bytes),
            kv_bytes_per_token: self.kv_bytes_per_token.or(saved.kv_bytes_per_token),
            memory_bytes_per_s: self.memory_bytes_per_s.or(saved.memory_bytes_per_s),
            price_per_hour: self.price_per_hour.or(saved.price_per_hour),
            price_per_million_input: self.price_per_million_input.or(saved.price_per_million_input),
            price_per_million_output: self.price_per_million_output.or(saved.price_per_million_output),
        }
    }
}
