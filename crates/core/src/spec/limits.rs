//! The values that settings may have, whether they come from flags or from a saved `run.json`.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::spec::images::{IMAGE_SIDES, Images, MAX_IMAGES, MAX_PIXELS};
use crate::spec::length::{Length, MAX_TOKENS};
use crate::spec::settings::{Arrival, Load, Pace, Settings, Warmup};
use crate::spec::shard::Shard;
use crate::spec::slo::{Slo, SloMetric};
use crate::spec::workload::{Source, Workload};
use crate::time::MAX_SECONDS;

pub const CONCURRENCY: RangeInclusive<u32> = 1..=1_000_000;
/// Requests a second, or a trace's speed.
pub const RATE: RangeInclusive<f64> = 0.000_000_001..=1_000_000.0;
pub const RAMP_TO: RangeInclusive<f64> = 0.0..=1_000_000.0;
pub const BURSTINESS: RangeInclusive<f64> = 0.01..=10_000.0;
pub const REQUESTS: RangeInclusive<u64> = 1..=10_000_000_000;
pub const WARMUP_REQUESTS: RangeInclusive<u64> = 0..=10_000_000;
pub const SECONDS: RangeInclusive<f64> = 0.0..=MAX_SECONDS;
pub const TURNS: RangeInclusive<u16> = 1..=1000;
pub const SESSION_TURNS: RangeInclusive<u16> = 2..=20_000;
pub const LENGTH_SCALE: RangeInclusive<f64> = 0.0001..=100.0;
pub const PREFIX_TOKENS: RangeInclusive<u32> = 0..=MAX_TOKENS;
pub const PREFIX_GROUPS: RangeInclusive<u32> = 1..=u32::MAX;
pub const CONTEXT_TOKENS: RangeInclusive<u32> = 2..=u32::MAX;
pub const BATCH: RangeInclusive<u32> = 1..=10_000;
pub const WEIGHT: RangeInclusive<f64> = 0.000_001..=1e9;
/// A percentile or a confidence.
pub const PERCENTAGE: RangeInclusive<f64> = 50.0..=99.9999;
pub const GPUS: RangeInclusive<u32> = 1..=1_000_000;
pub const PRICE: RangeInclusive<f64> = 0.0..=1e12;
pub const BYTES: RangeInclusive<f64> = 1.0..=1e18;
pub const MAX_IDLE_REPLIES: u64 = 10_000_000;
pub const MAX_URLS: usize = 1000;
pub const MAX_CLASSES: usize = 200;
pub const MAX_CELLS: usize = 10_000;
pub const MAX_REPLICAS: u32 = 1024;
const MAX_LIMITS: usize = 8 * MAX_CLASSES;
const MAX_IMAGE_SIZES: usize = 100;
pub const MAX_ARMS: usize = 26;

/// Fails unless each of `values` is in `range`.
pub fn expect<T: PartialOrd + Display>(
    name: &str,
    values: impl IntoIterator<Item = T>,
    range: RangeInclusive<T>,
) -> Result<(), String> {
    match values.into_iter().find(|value| !range.contains(value)) {
        Some(value) => Err(format!("{name} is {value}; it must be from {} to {}", range.start(), range.end())),
        None => Ok(()),
    }
}

impl Settings {
    /// Another tool's load and lengths were never under these limits, so those of an import are left out.
    pub fn validate(&self, is_imported: bool) -> Result<(), String> {
        self.labels.validate()?;
        expect("timeout", [self.timeout_s], SECONDS)?;
        self.slo.as_ref().map_or(Ok(()), Slo::validate)?;
        let hardware = &self.hardware;
        expect("gpus", hardware.gpus, GPUS)?;
        let sizes = [hardware.weight_bytes, hardware.kv_bytes_per_token, hardware.memory_bytes_per_s];
        expect("a size", sizes.into_iter().flatten(), BYTES)?;
        let prices = [hardware.price_per_hour, hardware.price_per_million_input, hardware.price_per_million_output];
        expect("a price", prices.into_iter().flatten(), PRICE)?;
        self.workload.validate_shape()?;
        if is_imported {
            return Ok(());
        }
        self.load.validate()?;
        self.workload.validate_lengths()
    }
}

impl Slo {
    pub fn validate(&self) -> Result<(), String> {
        expect("percentile", [self.percentile], PERCENTAGE)?;
        expect("confidence", [self.confidence], PERCENTAGE)?;
        expect("the number of limits", [self.limits.len()], 1..=MAX_LIMITS)?;
        expect("a limit's percentile", self.limits.iter().filter_map(|limit| limit.percentile), PERCENTAGE)?;
        expect("a class's share", self.limits.iter().filter_map(|limit| Some(limit.class?.share)), 1e-20..=1.0)?;
        let latencies = self.limits.iter().filter(|limit| limit.metric != SloMetric::Errors);
        expect("a limit in ms", latencies.map(|limit| limit.limit_ms), 0.000_001..=MAX_SECONDS * 1e3)
    }
}

impl Pace {
    pub fn validate(self) -> Result<(), String> {
        expect("concurrency", self.slots(), CONCURRENCY)?;
        match self {
            Pace::Open { rate, arrival, ramp_to, .. } => {
                expect("rate", [rate], RATE)?;
                expect("ramp-to", ramp_to, RAMP_TO)?;
                let shape = if let Arrival::Gamma(shape) = arrival { Some(shape) } else { None };
                expect("burstiness", shape, BURSTINESS)
            }
            Pace::Trace { speed, .. } => expect("speed", [speed], RATE),
            Pace::Closed { .. } | Pace::Unstated => Ok(()),
        }
    }
}

impl Load {
    fn validate(&self) -> Result<(), String> {
        self.pace.validate()?;
        expect("requests", self.requests, REQUESTS)?;
        expect("duration", self.duration_s, SECONDS)?;
        expect("the share to cancel", self.cancel_share, 0.0..=1.0)?;
        if let Some(Shard { index, count }) = self.shard {
            Shard::new(index, count)?;
        }
        match self.warmup {
            Warmup::Requests(requests) => expect("warmup", [requests], WARMUP_REQUESTS),
            Warmup::Seconds(seconds) => expect("warmup", [seconds], SECONDS),
        }
    }
}

impl Workload {
    pub fn validate(&self) -> Result<(), String> {
        self.validate_shape().and_then(|()| self.validate_lengths())
    }

    fn validate_shape(&self) -> Result<(), String> {
        expect("turns", self.conversation.map(|conversation| conversation.turns), TURNS)?;
        expect("the turns of a session", self.sessions().map(|sessions| sessions.most_turns), SESSION_TURNS)?;
        expect("length-scale", self.source.file().and_then(|file| file.replay.length_scale), LENGTH_SCALE)?;
        let think_time = self.conversation.map(|conversation| conversation.think_time).unwrap_or_default();
        let long_pause_s = think_time.long_pause.map(|long| long.seconds);
        expect("think-time", long_pause_s.into_iter().chain(think_time.think_s), SECONDS)?;
        expect("prefix-tokens", self.prefix.map(|prefix| prefix.tokens), PREFIX_TOKENS)?;
        expect("prefix-groups", self.prefix.map(|prefix| prefix.groups), PREFIX_GROUPS)?;
        expect("batch", self.source.classes().iter().filter_map(|class| class.batch).chain(self.batch), BATCH)?;
        self.images.as_ref().map_or(Ok(()), |images| self.validate_images(images))?;
        expect("context-tokens", self.context_tokens, CONTEXT_TOKENS)?;
        let Source::Synthetic { classes } = &self.source else { return Ok(()) };
        expect("the number of classes", [classes.len()], 1..=MAX_CLASSES)?;
        expect("a class's weight", classes.iter().map(|class| class.weight), WEIGHT)
    }

    fn validate_images(&self, images: &Images) -> Result<(), String> {
        expect("the number of image sizes", [images.sizes.len()], 1..=MAX_IMAGE_SIZES)?;
        expect("an image's side", images.sizes.iter().flat_map(|size| [size.width, size.height]), IMAGE_SIDES)?;
        let counts: Vec<_> =
            self.source.classes().iter().filter_map(|class| class.images).chain(images.count).collect();
        counts.iter().try_for_each(|count| expect("the fewest images", [count.min], 0..=count.max))?;
        let of_file = self.source.file().and_then(|file| file.most_images).filter(|_| images.count.is_none());
        let most = counts.iter().map(|count| count.max).chain(of_file).max().unwrap_or(0);
        expect("the number of images", [most], 0..=MAX_IMAGES)?;
        let pixels = images.sizes.iter().map(|size| size.pixels() * u64::from(most));
        expect("the pixels of a request's images", pixels, 0..=MAX_PIXELS)
    }

    fn validate_lengths(&self) -> Result<(), String> {
        let of_classes = self.source.classes().iter().flat_map(|class| [class.input_tokens, class.output_tokens]);
        let of_turns = self.conversation.and_then(|conversation| conversation.turn_tokens);
        of_classes.chain(self.source.replaced_output()).chain(of_turns).try_for_each(Length::validate)
    }
}

impl Length {
    /// With a default length after the longest shared prefix, a prompt can be a little over the limit of one.
    fn validate(self) -> Result<(), String> {
        let lengths = 1..=2 * MAX_TOKENS;
        match self {
            Length::Fixed(tokens) => expect("a length", [tokens], lengths),
            Length::Range { min, max } => {
                expect("a length", [max], lengths).and(expect("the start of a range", [min], 1..=max))
            }
            Length::Normal { mean, deviation } | Length::Lognormal { mean, deviation } => {
                expect("a length", [mean], lengths).and(expect("a deviation", [deviation], 0..=MAX_TOKENS))
            }
        }
    }
}
