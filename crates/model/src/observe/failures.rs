//! Refusals and other failures.

use tokenlag_analysis::stats::{count_up_to, percentile, sorted};
use tokenlag_core::record::{Outcome, Record};

use crate::unmodelled::UnmodelledBehaviour;

/// Fewer refusals may be stray errors, unless they came with more in flight than were ever taken.
const MIN_REFUSALS: usize = 3;
/// The model has no failures, and beyond this share they decide every percentile that is reported.
const MAX_FAILED_SHARE: f64 = 0.1;

#[derive(Clone, Default)]
pub struct Failures {
    requests: usize,
    failed: usize,
    /// The other requests in flight at each refusal, and the most at any request that was taken.
    at_refusals: Vec<f64>,
    most_taken: f64,
}

/// Whether its status is one that servers give to a request that exceeds their context.
pub fn is_too_long(record: &Record) -> bool {
    matches!(record.http_status, Some(400 | 413 | 422))
}

impl Failures {
    pub fn add(&mut self, records: &[Record]) {
        let taken = || records.iter().filter(|record| !record.is_refusal());
        let sent = sorted(taken().filter_map(|record| record.sent_s).collect());
        let ended = sorted(taken().map(|record| record.end_s).collect());
        let in_flight =
            |from_s: f64, to_s: f64| count_up_to(&sent, to_s).saturating_sub(count_up_to(&ended, from_s)) as f64;
        let refusals = records.iter().filter(|record| record.is_refusal());
        self.at_refusals.extend(refusals.filter_map(|record| Some(in_flight(record.sent_s?, record.end_s))));
        self.most_taken = sent.iter().map(|&at_s| in_flight(at_s, at_s)).fold(self.most_taken, f64::max);
        // A fit cancels a probe that overruns, and finds the context by passing it.
        let is_expected =
            |record: &Record| matches!(record.outcome, Outcome::Ok | Outcome::Cancelled) || is_too_long(record);
        self.failed += taken().filter(|record| !is_expected(record)).count();
        self.requests += records.len();
    }

    pub fn shedding(&self) -> Option<UnmodelledBehaviour> {
        let in_flight = percentile(self.at_refusals.clone(), 0.1)?;
        let (refused, is_at_top) = (self.at_refusals.len(), in_flight >= self.most_taken);
        (refused >= MIN_REFUSALS || is_at_top)
            .then_some(UnmodelledBehaviour::Shedding { refused: refused as u64, in_flight: in_flight as u32 })
    }

    pub fn excess(&self) -> Option<UnmodelledBehaviour> {
        let share = self.failed as f64 / self.requests as f64;
        (share > MAX_FAILED_SHARE).then_some(UnmodelledBehaviour::Failures { share })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::fixtures::*;

    #[test]
    fn one_refusal_counts_only_at_the_highest_load() {
        let shedding = |refused_at_s: f64| {
            let mut records: Vec<Record> = (0..8).map(|place| record(f64::from(place), [9.0, 10.0])).collect();
            let (http_status, sent_s) = (Some(429), Some(refused_at_s));
            records.push(Record {
                outcome: Outcome::HttpError,
                http_status,
                sent_s,
                end_s: refused_at_s,
                ..Record::default()
            });
            observed(&[records]).failures.shedding()
        };
        assert_eq!([2.5, 8.5].map(shedding), [None, Some(UnmodelledBehaviour::Shedding { refused: 1, in_flight: 8 })]);
    }

    #[test]
    fn requests_that_a_fit_itself_ends_are_no_failures() {
        let is_excess = |(outcome, http_status): (Outcome, Option<u16>)| {
            let other = Record { outcome, http_status, ..Record::default() };
            observed(&[vec![record(0.0, [1.0, 2.0]), other]]).failures.excess().is_some()
        };
        let ends = [(Outcome::Cancelled, None), (Outcome::HttpError, Some(400)), (Outcome::HttpError, Some(500))];
        assert_eq!(ends.map(is_excess), [false, false, true]);
    }
}
