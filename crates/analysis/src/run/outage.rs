//! Times when a server was down. Each is one event with a length, however many requests it cost.

use itertools::Itertools;
use serde::Serialize;
use tokenlag_core::record::Outcome;

use crate::run::sample::Sample;

/// Errors from a server that still takes connections are an outage only if they go on this long.
const MIN_SECONDS: f64 = 0.25;
/// They must also be less likely than this to be stray errors in a row.
const BY_CHANCE: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RunOutage {
    /// A position in `servers`.
    pub target: u16,
    /// When its first request failed.
    pub from_s: f64,
    /// Until halfway from its last failure to the next success, if there was one.
    pub seconds: f64,
    pub failed: u64,
    /// Whether a request succeeded after it.
    pub is_over: bool,
}

/// A request that found its server, or a gateway for it, not there to answer.
#[derive(Clone, Copy, Debug)]
pub struct Unavailable {
    pub target: u16,
    pub at_s: f64,
    pub could_connect: bool,
}

/// The failures between two times when successful requests were in flight.
#[derive(Clone, Default)]
struct Gap {
    ends_s: Vec<f64>,
    is_unavailable: bool,
    is_refusing: bool,
}

/// An overloaded server turns some requests away while it serves others. That is no outage.
pub fn find(samples: &[Sample], unavailable: &[Unavailable]) -> Vec<RunOutage> {
    let targets = unavailable.iter().map(|request| request.target).sorted().dedup();
    let outages = targets.flat_map(|target| of_target(target, samples, unavailable));
    outages.sorted_by(|a, b| a.from_s.total_cmp(&b.from_s)).collect()
}

fn of_target(target: u16, samples: &[Sample], unavailable: &[Unavailable]) -> Vec<RunOutage> {
    let own = || samples.iter().filter(|sample| sample.target == target);
    let flights: Vec<[f64; 2]> = own().filter(|sample| sample.is_ok()).filter_map(Sample::flight_s).collect();
    let successes = flights.len();
    let serving = union(flights);
    let gap_at = |at_s: f64| {
        let place = serving.partition_point(|[_, to_s]| *to_s <= at_s);
        serving.get(place).is_none_or(|[from_s, _]| at_s <= *from_s).then_some(place)
    };
    let mut gaps = vec![Gap::default(); serving.len() + 1];
    for sample in own().filter(|sample| !matches!(sample.outcome(), Outcome::Ok | Outcome::Cancelled)) {
        if let Some(place) = gap_at(sample.end_s()) {
            gaps[place].ends_s.push(sample.end_s());
        }
    }
    for request in unavailable.iter().filter(|request| request.target == target) {
        if let Some(place) = gap_at(request.at_s) {
            gaps[place].is_unavailable = true;
            gaps[place].is_refusing |= !request.could_connect;
        }
    }

    // How often a success is followed by a failure, which the outages themselves hardly raise.
    let lapses =
        own().zip(own().skip(1)).filter(|(before, after)| !before.is_failed() && after.is_failed()).count() as f64;
    // In a very short run the only lapse may be the outage's own.
    let stray_share = (lapses - 0.5).max(0.0) / (successes + 1) as f64;
    let outage = |(place, gap): (usize, &Gap)| {
        let from_s = gap.ends_s.iter().copied().reduce(f64::min)?;
        let last_s = gap.ends_s.iter().copied().fold(from_s, f64::max);
        let back_s = serving.get(place).map(|[from_s, _]| *from_s);
        let seconds = back_s.map_or(last_s, |back_s| last_s.midpoint(back_s)) - from_s;
        let failed = gap.ends_s.len() as u64;
        let is_beyond_chance = failed > 1 && lapses * stray_share.powf(failed as f64) < BY_CHANCE;
        let is_lasting = seconds >= MIN_SECONDS || back_s.is_none();
        let is_outage = gap.is_refusing || gap.is_unavailable && is_beyond_chance && is_lasting;
        is_outage.then_some(RunOutage { target, from_s, seconds, failed, is_over: back_s.is_some() })
    };
    gaps.iter().enumerate().filter_map(outage).collect()
}

fn union(mut spans: Vec<[f64; 2]>) -> Vec<[f64; 2]> {
    spans.sort_by(|a, b| a[0].total_cmp(&b[0]));
    spans.dedup_by(|later, earlier| {
        let overlaps = later[0] < earlier[1];
        if overlaps {
            earlier[1] = earlier[1].max(later[1]);
        }
        overlaps
    });
    spans
}
