//! Tells a server that keeps up with an open loop from one whose queue is still growing.

use std::collections::BTreeMap;

use crate::run::sample::{Sample, column};
use crate::stats::percentile;

const MIN_REQUESTS: usize = 12;
/// A rise of less than this is noise on a busy machine.
const MIN_RISE_MS: f64 = 20.0;
/// `of_slowest` cuts a run into this many blocks of at least `MIN_BLOCK`, and takes the slowest request of each.
const SLOWEST_BLOCKS: usize = 24;
const MIN_BLOCK: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backlog {
    /// Late in the run, some requests still got through as fast as the fastest ones.
    Clearing,
    /// Waits rose through the run, from a typical `from_ms` in its first quarter to `to_ms` in its last.
    Growing {
        from_ms: f64,
        to_ms: f64,
    },
    Unclear,
}

impl Backlog {
    /// `samples` are in the order that they were due.
    pub fn of(samples: &[Sample]) -> Self {
        let targets = by_target(samples);
        let of_each = targets.iter().map(|own| Self::of_one_queue(own));
        let whole = Self::of_one_queue(samples);
        let mut all = [whole].into_iter().chain(of_each).chain(Self::of_slowest(samples));
        all.find(|backlog| backlog.is_growing()).unwrap_or(whole)
    }

    /// Behind one URL, a queue can grow on one replica while the others answer at once. Only the slowest show it.
    fn of_slowest(samples: &[Sample]) -> Option<Self> {
        let waits = column(first_turns(samples), Sample::first_output_from_due_ms);
        let size = Some(waits.len() / SLOWEST_BLOCKS).filter(|&size| size >= MIN_BLOCK)?;
        let slowest: Vec<f64> =
            waits.chunks_exact(size).map(|block| block.iter().copied().fold(0.0, f64::max)).collect();
        // Block maxima are few and noisy, so only a steep and even climb counts.
        let is_steep = |backlog: &Self| matches!(*backlog, Self::Growing { from_ms, to_ms } if to_ms > 2.0 * from_ms);
        Some(Self::of_waits(&slowest)).filter(|backlog| is_steep(backlog) && climbs_evenly(&slowest, 4, 0.4))
    }

    fn of_one_queue(samples: &[Sample]) -> Self {
        // A queue shows before the first token. A batch that grows without limit shows only in the total time.
        let [to_first, to_last] = [Sample::first_output_from_due_ms, Sample::e2e_from_due_ms]
            .map(|wait| Self::of_waits(&column(first_turns(samples), wait)));
        match (to_first, to_last) {
            (growing @ Self::Growing { .. }, _) | (_, growing @ Self::Growing { .. }) => growing,
            _ => to_first,
        }
    }

    /// Whether the queue grew by more than chance allows even for a server that is exactly at its limit.
    ///
    /// There the queue wanders like a random walk. After n random arrivals it holds about √n requests, and its steps
    /// go down as well as up.
    pub fn proves_overload(samples: &[Sample]) -> bool {
        Self::overloads_one_queue(samples) || by_target(samples).iter().any(|own| Self::overloads_one_queue(own))
    }

    fn overloads_one_queue(samples: &[Sample]) -> bool {
        let waits = column(first_turns(samples), Sample::first_output_from_due_ms);
        let (Self::Growing { from_ms, to_ms }, [first, .., last]) = (Self::of_waits(&waits), samples) else {
            return false;
        };
        let count = samples.len() as f64;
        let queued = (to_ms - from_ms) / 1e3 * count / (last.due_s - first.due_s);
        queued > 3.0 * count.sqrt() || climbs_evenly(&waits, 8, 0.5) && queued > 3.0
    }

    pub fn is_growing(self) -> bool {
        matches!(self, Self::Growing { .. })
    }

    fn of_waits(waits: &[f64]) -> Self {
        if waits.len() < MIN_REQUESTS {
            return Self::Unclear;
        }
        let at = |waits: &[f64], share: f64| percentile(waits.to_vec(), share).unwrap_or(0.0);
        let quarters = [0, 1, 2, 3].map(|number| &waits[number * waits.len() / 4..(number + 1) * waits.len() / 4]);
        let (fast, fastest_late) = (at(waits, 0.1), at(quarters[3], 0.0));
        if fastest_late <= fast * 1.05 + 1.0 {
            return Self::Clearing;
        }
        // The first quarter is left out of the size of the rise, because an empty server takes a while to fill.
        let [first, second, third, last] = quarters.map(|quarter| at(quarter, 0.5));
        let rises = first.max(second) < third && third < last && last > second * 1.2 + MIN_RISE_MS;
        if rises && fastest_late > second { Self::Growing { from_ms: first, to_ms: last } } else { Self::Unclear }
    }
}

/// Whether, cut into `parts`, each part's mean exceeds the one before by at least `share` of the largest rise.
fn climbs_evenly(waits: &[f64], parts: usize, share: f64) -> bool {
    let means: Vec<f64> =
        waits.chunks_exact(waits.len() / parts).map(|part| part.iter().sum::<f64>() / part.len() as f64).collect();
    let steps = || means.windows(2).map(|pair| pair[1] - pair[0]);
    steps().fold(f64::INFINITY, f64::min) > share * steps().fold(0.0, f64::max)
}

/// Each URL's own requests, if there are several URLs.
fn by_target(samples: &[Sample]) -> Vec<Vec<Sample>> {
    let mut targets: BTreeMap<u16, Vec<Sample>> = BTreeMap::new();
    if samples.iter().any(|sample| sample.target != samples[0].target) {
        for sample in samples {
            targets.entry(sample.target).or_default().push(*sample);
        }
    }
    targets.into_values().collect()
}

/// Later turns have longer prompts, which would look like a growing wait.
fn first_turns(samples: &[Sample]) -> impl Iterator<Item = &Sample> {
    samples.iter().filter(|sample| sample.turn == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(wait: impl Fn(f64) -> f64) -> Backlog {
        Backlog::of_waits(&(0..100).map(|index| wait(index.into())).collect::<Vec<_>>())
    }

    #[test]
    fn a_steady_rise_is_told_from_a_plateau_and_from_bursts() {
        assert_eq!(of(|index| 100.0 + 10.0 * index), Backlog::Growing { from_ms: 220.0, to_ms: 970.0 });
        assert_eq!(of(|index| 100.0 + 10.0 * index.min(20.0)), Backlog::Unclear);
        assert_eq!(of(|index| 100.0 + 50.0 * (index % 20.0)), Backlog::Clearing);
        assert_eq!(of(|index| 100.0 + 0.01 * index), Backlog::Clearing);
    }
}
