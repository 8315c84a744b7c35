//! Follows a run in plan order while its requests end in any order.
//!
//! Failures come back sooner than slow successes, so a decision taken on whatever has ended so far would be biased.

use std::collections::{BTreeMap, BTreeSet};

use tokenlag_core::record::Record;
use tokenlag_core::spec::shard::Shard;

use crate::run::sample::Sample;

/// Releases each sample once all earlier ones have been released.
pub struct InOrder {
    /// By conversation and turn.
    waiting: BTreeMap<(u64, u16), Sample>,
    /// The conversations of which no more will come.
    ended: BTreeSet<u64>,
    next: (u64, u16),
    stride: u64,
}

impl InOrder {
    /// For the requests of a shard, or else all.
    pub fn new(shard: Option<Shard>) -> Self {
        let Shard { index, count } = shard.unwrap_or(Shard { index: 0, count: 1 });
        Self { waiting: BTreeMap::new(), ended: BTreeSet::new(), next: (index.into(), 0), stride: count.into() }
    }

    pub fn push(&mut self, record: &Record) {
        let sample = Sample::of(record);
        let place = record.conversation;
        let id = place.map_or(record.index, |place| place.id);
        self.waiting.insert((id, sample.turn), sample);
        self.ended.extend(place.is_none_or(|place| place.is_last).then_some(id));
    }

    pub fn pop(&mut self) -> Option<Sample> {
        let (id, has_ended) = (self.next.0, self.ended.contains(&self.next.0));
        // A failed subagent leaves a gap in its session's turns.
        let until = if has_ended { (id, u16::MAX) } else { self.next };
        let (&key, _) = self.waiting.range(self.next..=until).next()?;
        let sample = self.waiting.remove(&key);
        self.next = (id, key.1.saturating_add(1));
        if has_ended && self.waiting.range(self.next..=until).next().is_none() {
            self.ended.remove(&id);
            self.next = (id + self.stride, 0);
        }
        sample
    }
}

/// Decides when enough requests have failed in a row that going on would only waste time and money.
#[derive(Default)]
pub struct FailureStreak {
    length: u64,
    started_s: f64,
    any_succeeded: bool,
}

impl FailureStreak {
    /// Takes samples in plan order. Returns whether to stop.
    pub fn is_hopeless_after(&mut self, sample: &Sample) -> bool {
        if sample.is_ok() {
            (self.length, self.any_succeeded) = (0, true);
            return false;
        }
        if sample.is_dropped() {
            return false;
        }
        if self.length == 0 {
            self.started_s = sample.due_s;
        }
        self.length += 1;
        let seconds = sample.end_s() - self.started_s;
        match self.any_succeeded {
            false => {
                self.length >= 100 || (self.length >= 10 && seconds >= 5.0) || (self.length >= 3 && seconds >= 60.0)
            }
            // A server that has worked is given time to come back, since the outage is part of the result.
            true => self.length >= 10 && seconds >= 30.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokenlag_core::record::Outcome;

    fn sample(outcome: Outcome, due_s: f64) -> Sample {
        Sample::of(&Record { outcome, due_s, end_s: due_s, ..Record::default() })
    }

    fn failures_until_stop(mut streak: FailureStreak, apart_s: f64) -> usize {
        1 + (0..)
            .take_while(|&index| !streak.is_hopeless_after(&sample(Outcome::HttpError, f64::from(index) * apart_s)))
            .count()
    }

    #[test]
    fn a_slow_request_holds_back_later_ones() {
        let mut order = InOrder::new(None);
        order.push(&Record { index: 1, due_s: 1.0, ..Record::default() });
        assert!(order.pop().is_none());
        order.push(&Record::default());
        assert_eq!(std::iter::from_fn(|| order.pop()).map(|sample| sample.due_s).collect::<Vec<_>>(), [0.0, 1.0]);
    }

    #[test]
    fn a_server_that_has_worked_is_given_longer() {
        assert_eq!(
            [0.001, 1.0, 300.0].map(|apart_s| failures_until_stop(FailureStreak::default(), apart_s)),
            [100, 10, 3]
        );
        let mut recovered = FailureStreak::default();
        assert!(!recovered.is_hopeless_after(&sample(Outcome::Ok, 0.0)));
        assert_eq!(failures_until_stop(recovered, 0.125), 241);
    }
}
