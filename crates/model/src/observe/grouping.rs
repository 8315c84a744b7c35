//! Groups streams by the engine that served them. One engine's streams get their chunks at the same instants.
//!
//! An engine is known only while it is busy. Which of several idle ones took a request can't be told, and does not
//! change what that request met.

use std::collections::BTreeSet;

use tokenlag_analysis::run::steps::Stream;
use tokenlag_analysis::stats::{mean, median, nearest_rank, percentile, sorted};
use tokenlag_core::time::{Nanos, from_s, to_s};

/// A stream is on an engine if this share of its chunks lie within a tolerance of that engine's.
const MATCHING_CHUNKS: f64 = 2.0 / 3.0;
/// The tolerance is this many times what is usual in the load, within these shares of a step. A looser one would join
/// engines whose steps happen to be near each other.
const TOLERANCE: (f64, [f64; 2]) = (6.0, [0.02, 0.12]);
const COMPARED_CHUNKS: usize = 48;
/// No two chunks are taken to be closer than this share of a step.
const RESOLUTION: f64 = 0.003;
/// An engine with more streams has a chunk nearer by chance, so its distance grows by this power of their number.
const CROWDING: f64 = 0.3;
/// A busy host can part a few streams from their engine's others. A group under this share of the usual one is such.
const STRAY_SHARE: f64 = 0.3;

#[derive(Default)]
struct Engine {
    /// When its streams got their tokens.
    tokens: BTreeSet<Nanos>,
    /// When each of those under way will end.
    ends_s: Vec<f64>,
    busy_until_s: f64,
}

/// How far a stream's chunks are from an engine's, in steps.
#[derive(Clone, Copy)]
struct Distance {
    most_chunks: f64,
    /// To choose between engines by.
    log_mean: f64,
}

pub struct Grouping {
    /// The engine of each stream.
    pub engines: Vec<usize>,
    /// The streams and the engines that were busy as each stream began.
    pub busy: Vec<[u32; 2]>,
    /// Those of the streams that were found to share their steps.
    distances: Vec<f64>,
}

impl Engine {
    fn add(&mut self, stream: &Stream) {
        self.tokens = self.tokens.split_off(&from_s(stream.first_s() - 1.0));
        for (times_s, tokens) in stream.times_s.windows(2).zip(stream.tokens.windows(2)) {
            // A chunk of several tokens may stand for as many steps.
            let steps = f64::from(tokens[1] - tokens[0]).round().max(1.0);
            let at_s = |back: u32| times_s[1] - (times_s[1] - times_s[0]) * f64::from(back) / steps;
            self.tokens.extend((0..steps as u32).map(|back| from_s(at_s(back))));
        }
        self.tokens.insert(from_s(stream.first_s()));
        self.ends_s.push(stream.last_s());
        self.busy_until_s = self.busy_until_s.max(stream.last_s());
    }

    /// `None` if it was idle by the time that `stream` was under way.
    fn distance(&self, stream: &Stream, step_s: f64) -> Option<Distance> {
        // Some servers send a first token between steps.
        let chunks_s = &stream.times_s[usize::from(stream.times_s.len() > 1)..];
        let shared = &chunks_s[..chunks_s.partition_point(|&at_s| at_s <= self.busy_until_s + step_s / 4.0)];
        let nearest = |&at_s: &f64| {
            let at = from_s(at_s);
            let neighbours = self.tokens.range(..at).next_back().into_iter().chain(self.tokens.range(at..).next());
            neighbours.map(|other| to_s((at - other).abs()) / step_s).fold(0.5, f64::min)
        };
        let each = sorted(shared.iter().step_by(shared.len().div_ceil(COMPARED_CHUNKS).max(1)).map(nearest).collect());
        let log_mean = mean(each.iter().map(|steps| (steps + RESOLUTION).ln()))?;
        let crowding = CROWDING * (self.ends_s.len().max(1) as f64).ln();
        Some(Distance { most_chunks: nearest_rank(&each, MATCHING_CHUNKS)?, log_mean: log_mean + crowding })
    }
}

impl Grouping {
    /// Puts the streams of one load on at most `most` engines.
    pub fn of(streams: &[&Stream], most: usize) -> Self {
        let pace_s = |stream: &&Stream| Some(median(stream.gaps_s())? / stream.tokens_per_step()?);
        let step_s = percentile(streams.iter().filter_map(pace_s), 0.1).unwrap_or(1.0);
        let (times, [tightest, loosest]) = TOLERANCE;
        let usual = median(Self::within(streams, most, step_s, loosest).distances).unwrap_or(loosest);
        Self::within(streams, most, step_s, (times * usual).clamp(tightest, loosest))
    }

    fn within(streams: &[&Stream], most: usize, step_s: f64, tolerance: f64) -> Self {
        let mut by_age: Vec<usize> = (0..streams.len()).collect();
        by_age.sort_by(|&a, &b| streams[a].first_s().total_cmp(&streams[b].first_s()));
        let mut engines: Vec<Engine> = Vec::new();
        let mut own = Self { engines: vec![0; streams.len()], busy: Vec::new(), distances: Vec::new() };
        for place in by_age {
            let stream = streams[place];
            engines.iter_mut().for_each(|engine| engine.ends_s.retain(|&end_s| end_s > stream.first_s()));
            let distances: Vec<_> = engines.iter().map(|engine| engine.distance(stream, step_s)).collect();
            let nearest = |within: f64| {
                let busy = distances.iter().enumerate().filter_map(|(engine, own)| Some((engine, (*own)?)));
                busy.filter(|(_, own)| own.most_chunks <= within).min_by(|a, b| a.1.log_mean.total_cmp(&b.1.log_mean))
            };
            let idle = (0..engines.len()).filter(|&engine| distances[engine].is_none());
            let longest_idle = idle.min_by(|&a, &b| engines[a].busy_until_s.total_cmp(&engines[b].busy_until_s));
            let was_idle = |engine: &usize| engines[*engine].busy_until_s < stream.first_s() - 1.0;
            let unused = (engines.len() < most).then_some(engines.len());
            let matched = nearest(tolerance).inspect(|(_, distance)| own.distances.push(distance.most_chunks));
            let free = longest_idle.filter(was_idle).or(unused).or(longest_idle);
            let engine = matched.map(|own| own.0).or(free).or(nearest(1.0).map(|own| own.0)).unwrap_or(0);
            engines.resize_with(engines.len().max(engine + 1), Engine::default);
            engines[engine].add(stream);
            own.engines[place] = engine;
            let sizes = || engines.iter().map(|engine| engine.ends_s.len() as f64).filter(|&streams| streams > 0.0);
            let least = median(sizes()).unwrap_or(0.0) * STRAY_SHARE;
            own.busy.push([sizes().sum::<f64>() as u32, sizes().filter(|&streams| streams >= least).count() as u32]);
        }
        own
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{record, ticks};
    use super::*;

    /// Each stream has its first step, and how far its engine's steps are from the others'.
    fn grouped(streams: &[(u32, f64)], most: usize) -> Vec<usize> {
        let stream = |(place, &(from, phase_s)): (usize, &(u32, f64))| {
            let chunks_s = ticks(from..from + 20).map(|at_s| at_s + phase_s + 2e-5 * place as f64);
            Stream::of(&record(0.0, chunks_s)).unwrap()
        };
        let streams: Vec<Stream> = streams.iter().enumerate().map(stream).collect();
        Grouping::of(&Vec::from_iter(&streams), most).engines
    }

    #[test]
    fn streams_that_keep_time_are_on_one_engine_even_where_two_engines_nearly_do() {
        let streams = [(1, 0.0), (2, 0.004), (3, 0.005), (4, 0.004), (5, 0.0), (6, 0.005), (7, 0.0)];
        assert_eq!(grouped(&streams, 9), [0, 1, 2, 1, 0, 2, 0]);
        assert_eq!(grouped(&streams, 2), [0, 1, 1, 1, 0, 1, 0]);
    }

    #[test]
    fn one_stray_stream_among_many_is_no_engine() {
        let stream = |place: u32| {
            let phase_s = if place == 0 { 0.002 } else { 0.005 * f64::from(place % 2) };
            Stream::of(&record(0.0, ticks(1 + place..40).map(|at_s| at_s + phase_s))).unwrap()
        };
        let streams = Vec::from_iter((0..12).map(stream));
        assert_eq!(Grouping::of(&Vec::from_iter(&streams), 9).busy.last(), Some(&[12, 2]));
    }

    #[test]
    fn a_stream_that_keeps_no_busy_engines_time_is_on_an_idle_one() {
        assert_eq!(grouped(&[(1, 0.0), (15, 0.004), (25, 0.007)], 2), [0, 1, 0]);
    }
}
