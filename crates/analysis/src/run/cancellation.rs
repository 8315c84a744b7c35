//! Whether a server stopped working on the requests that `--cancel` dropped.
//!
//! One that goes on has orphans: requests that nobody waits for. Each would last as long as the rest of its reply.

use serde::Serialize;
use tokenlag_core::record::manifest::Manifest;
use tokenlag_core::record::reading::Reading;

use crate::run::latencies::Latencies;
use crate::run::metric::Metric;
use crate::run::sample::Sample;
use crate::run::server_side::by_source;
use crate::run::tally::{Dropped, Tally};
use crate::stats::{Occupancy, Slope, mean, t_critical, variance};

/// The chance that noise decides it wrongly.
const ALPHA: f64 = 0.01;
const MIN_READINGS: usize = 5;
/// A page that counts a smaller share of the requests in flight is that of only some replicas.
const MIN_COUNTED_SHARE: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Cancellation {
    pub while_waiting: u64,
    pub while_streaming: u64,
    /// Null if neither its metrics nor its steps could tell.
    pub server_stopped: Option<bool>,
    pub shown_by: Option<ShownBy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ShownBy {
    /// Its count of running and waiting requests.
    Metrics,
    /// How much its steps slow down with each stream.
    Steps,
}

impl Cancellation {
    /// `None` if no request was dropped.
    pub fn of(manifest: &Manifest, tally: &Tally, all: &Latencies) -> Option<Self> {
        tally.dropped.first()?;
        let while_streaming = tally.dropped.iter().filter(|own| own.had_output).count() as u64;
        // The turns of an arm have a clock of their own.
        let is_seen_whole = manifest.sees_all_load() && tally.turn_starts_s().is_empty();
        let found = all.metric(Metric::Tpot).p50.filter(|_| is_seen_whole).and_then(|tpot_ms| {
            let urls = (manifest.servers.len() / manifest.settings.workload.destinations().len()).max(1);
            let orphan = |own: &Dropped| [own.end_s, own.end_s + f64::from(own.tokens_left) * tpot_ms / 1e3];
            let by_metrics = by_metrics(tally, urls, orphan).map(|stopped| (stopped, ShownBy::Metrics));
            by_metrics.or_else(|| Some((by_steps(tally, orphan)?, ShownBy::Steps)))
        });
        let (server_stopped, shown_by) = found.unzip();
        Some(Self {
            while_waiting: tally.dropped.len() as u64 - while_streaming,
            while_streaming,
            server_stopped,
            shown_by,
        })
    }
}

/// Whether the requests that the server counts beyond those in flight are nearer to none than to all orphans.
fn by_metrics(tally: &Tally, urls: usize, orphan: impl Fn(&Dropped) -> [f64; 2]) -> Option<bool> {
    let counted = |reading: &Reading| Some([reading.at_s, reading.running? + reading.waiting.unwrap_or(0.0)]);
    let pages = by_source(&tally.readings).into_values().map(|own| Vec::from_iter(own.iter().filter_map(counted)));
    let pages: Vec<_> = pages.filter(|page| !page.is_empty()).collect();
    let ends_s = || tally.samples().iter().map(Sample::end_s);
    // A warm-up has no records, and has ended by about when the first measured request does.
    let measured_s = ends_s().fold(f64::INFINITY, f64::min)..ends_s().fold(0.0, f64::max);
    let (mut in_flight, mut orphans, mut excess) = (Vec::new(), Vec::new(), Vec::new());
    for (url, page) in pages.iter().enumerate().filter(|_| pages.len() == urls) {
        let (is_own, instants) = (|target: u16| usize::from(target) % urls == url, || page.iter().map(|own| own[0]));
        let flights = tally.samples().iter().filter(|own| is_own(own.target)).filter_map(Sample::flight_s);
        let flights = Occupancy::new(flights, instants());
        let left = Occupancy::new(tally.dropped.iter().filter(|own| is_own(own.target)).map(&orphan), instants());
        for &[at_s, requests] in page.iter().filter(|[at_s, _]| measured_s.contains(at_s)) {
            in_flight.push(flights.at(at_s));
            orphans.push(left.at(at_s));
            excess.push(requests - flights.at(at_s));
        }
    }
    let (readings, usual) = (excess.len(), |values: &[f64]| mean(values.iter().copied()));
    if readings < MIN_READINGS || usual(&orphans)? == 0.0 {
        return None;
    }
    let above_half = Vec::from_iter(excess.iter().zip(&orphans).map(|(excess, orphans)| excess - orphans / 2.0));
    let critical_t = t_critical(readings - 1, ALPHA);
    let margin = critical_t * (variance(&above_half)? / readings as f64).sqrt();
    if usual(&above_half)? < -margin {
        return (usual(&excess)? >= (MIN_COUNTED_SHARE - 1.0) * usual(&in_flight)?).then_some(true);
    }
    // Other clients' requests are an excess too, but were there before, and don't rise and fall with the orphans.
    let was_idle = pages.iter().all(|page| page[0][1] == 0.0);
    let follows =
        Slope::of(&excess, &orphans, &[], readings as f64).is_some_and(|own| own.value > critical_t * own.error);
    (usual(&above_half)? > margin && (was_idle || follows)).then_some(false)
}

/// Whether an orphan adds less than half as much to a step as a stream that is still read.
fn by_steps(tally: &Tally, orphan: impl Fn(&Dropped) -> [f64; 2]) -> Option<bool> {
    let replies = tally.details.sampled.iter().filter_map(|own| Some((own.tpot_ms?, own.streams?, own.instants_s())));
    let (tpots_ms, streams, instants): (Vec<f64>, Vec<f64>, Vec<[f64; 3]>) = itertools::multiunzip(replies);
    let [orphans, flights] = [
        Occupancy::new(tally.dropped.iter().map(orphan), instants.concat()),
        Occupancy::new(tally.samples().iter().filter_map(Sample::flight_s), instants.concat()),
    ];
    let column = |value: &dyn Fn([f64; 2]) -> f64| Vec::from_iter(instants.iter().map(|own| value([own[1], own[2]])));
    let (orphans, lengths_s) = (column(&|span| orphans.mean_within(span)), column(&|[from, to]| to - from));
    // Prefills slow a stream too, and come more often where there are more of either.
    let prefills = column(&|span| flights.begun_within(span));
    // Replies that overlap share their steps.
    let independent = (instants.last()?[2] - instants[0][1]) / mean(lengths_s)?;
    let of_stream = Slope::of(&tpots_ms, &streams, &[&orphans, &prefills], independent)?;
    let of_orphan = Slope::of(&tpots_ms, &orphans, &[&streams, &prefills], independent)?;
    let critical_t = t_critical(independent.min(tpots_ms.len() as f64) as usize - 4, ALPHA);
    let above_half = of_orphan.value - of_stream.value / 2.0;
    let is_clear = above_half.abs() > critical_t * of_orphan.error.hypot(of_stream.error / 2.0);
    (is_clear && of_stream.value > critical_t * of_stream.error).then_some(above_half < 0.0)
}
