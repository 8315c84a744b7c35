//! Loads, lengths and the answer of a search.

use tokenlag_analysis::run::lengths::Lengths;
use tokenlag_analysis::run::throughput::Throughput;
use tokenlag_analysis::studies::series::{Axis, Capacity, Conclusion};
use tokenlag_core::spec::settings::Pace;
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::text::{percent, round_figure};

use crate::table::whole;

/// As they were seen, or else as they were asked for.
pub fn lengths(lengths: &Lengths) -> String {
    let both = [&lengths.input, &lengths.output];
    let [input, output] = both.map(|length| length.mean.or(length.asked_mean).map_or("unknown".to_owned(), whole));
    let varies = both.iter().any(|length| length.max.map(f64::from) > length.min.map(|min| f64::from(min) * 1.05));
    let mean = if varies { " on average" } else { "" };
    match lengths.inputs {
        Some(inputs) if lengths.output.mean.is_none() => {
            format!("{input} tokens in {} input{}{mean}", round_figure(inputs), if inputs == 1.0 { "" } else { "s" })
        }
        _ => format!("{input} prompt and {output} output tokens{mean}"),
    }
}

pub fn load(axis: Axis, load: f64, unit: &str) -> String {
    match axis {
        Axis::Rate => format!("{} {unit}s/s", round_figure(load)),
        Axis::Concurrency => Pace::Closed { concurrency: load as u32 }.describe(unit),
        Axis::Speed => format!("{} times the trace's traffic", round_figure(load)),
    }
}

pub fn capacity(capacity: &Capacity, slo: &Slo, unit: &str, lengths: &str) -> String {
    let (limits, confidence) = (slo.describe(), percent(slo.confidence / 100.0));
    let describe = |load: f64| self::load(capacity.over, load, unit);
    let proof = capacity.passed.map_or("no load".to_owned(), describe);
    let is_proved = capacity.passed.is_some() && capacity.assumes.is_none();
    let verb = if is_proved { "is proved to meet" } else { "passed a trial of" };
    let proof = format!("{proof} {verb} {limits} at {confidence} confidence, with {lengths}");
    match (capacity.estimate.zip(capacity.range), capacity.conclusion) {
        (_, Some(Conclusion::NoLoadPasses)) => {
            format!("With {lengths}, the server misses {limits} even when requests do not compete.")
        }
        (Some((load, range)), _) => {
            let [low, high] = range.ends().map(round_figure);
            let link = if capacity.passed.is_some() { "and" } else { "but" };
            format!("Capacity is about {} (range {low} to {high}), {link} {proof}.", describe(load))
        }
        (None, _) if capacity.passed.is_some() => format!("The capacity was not reached, and {proof}."),
        (None, _) => format!("The capacity was not found, and {proof}."),
    }
}

/// The rate of output tokens or, where nothing is generated, of inputs, and its unit.
pub fn output_rate(throughput: &Throughput) -> (Option<f64>, &'static str) {
    match (throughput.output_tokens_per_s, throughput.inputs_per_s) {
        (None, inputs @ Some(_)) => (inputs, "inputs/s"),
        (tokens, _) => (tokens, "output tokens/s"),
    }
}
