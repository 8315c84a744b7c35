//! What follows from facts that only the user knows: the hardware's limits and the price.

use serde::{Deserialize, Serialize};

use crate::analysis::details::Detail;
use crate::analysis::throughput::Throughput;
use crate::spec::hardware::HardwareAndPrices;
use crate::stats::median;
use crate::text::{figure, percent};

/// A decoding step must read the weights and the KV cache of every stream once.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Bandwidth {
    /// The TPOT that the memory bandwidth allowed the median request.
    pub floor_ms: f64,
    /// The median of each request's floor over its TPOT.
    pub share: f64,
    /// Whether the KV cache was counted.
    pub with_kv_cache: bool,
}

/// The whole bill, over each count of successful requests' tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Cost {
    /// `None` where nothing is generated.
    pub per_million_output_tokens: Option<f64>,
    /// Prompt and output together.
    pub per_million_tokens: Option<f64>,
    pub per_hour: f64,
}

impl HardwareAndPrices {
    pub fn bandwidth(&self, details: &[Detail]) -> Option<Bandwidth> {
        let (weights, speed) = self.weight_bytes.zip(self.memory_bytes_per_s)?;
        let held = |detail: &Detail| Some(f64::from(detail.input_tokens?) + f64::from(detail.output_tokens?) / 2.0);
        let floor_ms = |detail: &Detail| {
            let cache =
                self.kv_bytes_per_token.map_or(Some(0.0), |bytes| Some(bytes * detail.streams? * held(detail)?))?;
            Some((weights + cache) / speed * 1e3)
        };
        Some(Bandwidth {
            floor_ms: median(details.iter().filter_map(floor_ms))?,
            share: median(details.iter().filter_map(|detail| Some(floor_ms(detail)? / detail.tpot_ms?)))?,
            with_kv_cache: self.kv_bytes_per_token.is_some(),
        })
    }

    pub fn cost(&self, throughput: &Throughput) -> Option<Cost> {
        let millions_an_hour = |per_s: Option<f64>| per_s.map(|per_s| per_s * 3600.0 / 1e6);
        let input = millions_an_hour(throughput.input_tokens_per_s);
        let output = match millions_an_hour(throughput.output_tokens_per_s).filter(|&rate| rate > 0.0) {
            None if throughput.inputs_per_s.and(input).is_some() => 0.0,
            output => output?,
        };
        let for_input = match self.price_per_million_input {
            Some(price) => Some(price * input?),
            None => None,
        };
        let bills = [self.price_per_hour, for_input, self.price_per_million_output.map(|price| price * output)];
        let per_hour = bills.into_iter().flatten().reduce(|a, b| a + b)?;
        Some(Cost {
            per_million_output_tokens: (output > 0.0).then(|| per_hour / output),
            per_million_tokens: input.map(|input| per_hour / (input + output)),
            per_hour,
        })
    }
}

impl Bandwidth {
    pub fn sentence(&self) -> String {
        let what = if self.with_kv_cache { "the weights and the KV cache" } else { "the weights alone" };
        let reading = format!("reading {what} takes {} ms a token", figure(self.floor_ms));
        if self.share > 1.05 {
            format!(
                "Decoding was {} times as fast as the given memory bandwidth allows ({reading}). Not all weights are read for each token, as with experts or speculation, or a given size is wrong.",
                figure(self.share)
            )
        } else {
            format!("Decoding ran at {} of the memory bandwidth limit: {reading}.", percent(self.share))
        }
    }
}

impl Cost {
    /// Of a million output tokens or, where nothing is generated, of a million tokens.
    pub fn per_million(&self) -> Option<f64> {
        self.per_million_output_tokens.or(self.per_million_tokens)
    }

    pub fn sentence(&self) -> String {
        let (output, all) = (self.per_million_output_tokens.map(figure), self.per_million_tokens.map(figure));
        let Some(output) = output else {
            return format!("At this load a million tokens cost {}.", all.unwrap_or_default());
        };
        let all = all.map(|price| format!(", or {price} counting prompt tokens too"));
        format!("At this load a million output tokens cost {output}{}.", all.unwrap_or_default())
    }
}
