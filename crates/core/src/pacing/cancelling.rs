//! Which requests `--cancel` drops, and when.
//!
//! The points follow the latest replies, so that they fall before a reply's end on a server of any speed.

use crate::plan::Planned;
use crate::record::Outcome;
use crate::record::reply::Observed;
use crate::spec::settings::Load;
use crate::time::Nanos;

/// The share of dropped streams that are dropped before their first token.
const WHILE_WAITING: f64 = 0.25;
/// The others are dropped within this share of their reply, since its last chunks may come together.
const LATEST_SHARE: f64 = 0.9;
/// The weight of the latest reply in the running means.
const WEIGHT: f64 = 0.125;

/// A request is dropped at whichever of these comes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CancelPoint {
    /// Once more than this many tokens have come.
    pub tokens: u32,
    /// This long after it was started.
    pub wait: Option<Nanos>,
}

pub struct Canceller {
    share: f64,
    seed: u64,
    /// The usual wait for the first output.
    usual_wait: Option<f64>,
    /// The usual share of its cap that a whole reply is seen to reach.
    usual_length: f64,
}

impl Canceller {
    /// `None` if `load` drops nothing.
    pub fn of(load: &Load) -> Option<Self> {
        Some(Self { share: load.cancel_share?, seed: load.seed, usual_wait: None, usual_length: 1.0 })
    }

    /// `None` if `planned` is left to end.
    pub fn point(&self, planned: &Planned, is_streamed: bool) -> Option<CancelPoint> {
        // Multiples of the golden ratio give the share closely in a short run, and fall in step with no balancer.
        let turn = planned.request_index().wrapping_add(self.seed).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let place = Some(turn as f64 / u64::MAX as f64 / self.share).filter(|&place| place < 1.0)?;
        let waiting = if is_streamed && planned.generates() { WHILE_WAITING } else { 1.0 };
        if place < waiting {
            let wait = self.usual_wait.map(|usual| (usual * LATEST_SHARE * place / waiting) as Nanos);
            return Some(CancelPoint { tokens: 0, wait });
        }
        let length = self.usual_length * f64::from(planned.output_tokens) - 1.0;
        Some(CancelPoint { tokens: (LATEST_SHARE * length * (place - waiting) / (1.0 - waiting)) as u32, wait: None })
    }

    pub fn learn(&mut self, planned: &Planned, sent: Option<Nanos>, seen: &Observed) {
        let Some((chunks, sent)) = seen.chunks.as_ref().zip(sent) else { return };
        let wait = (chunks.first - sent) as f64;
        self.usual_wait = Some(self.usual_wait.map_or(wait, |usual| usual + WEIGHT * (wait - usual)));
        if seen.outcome == Outcome::Ok && planned.generates() {
            let length = f64::from(seen.least_tokens()) / f64::from(planned.output_tokens.max(1));
            self.usual_length += WEIGHT * (length.min(1.0) - self.usual_length);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::reply::Chunks;
    use crate::spec::settings::Pace;

    #[test]
    fn the_share_is_dropped_before_the_end_of_the_replies_that_were_seen() {
        let load = Load { cancel_share: Some(0.3), ..Load::at(Pace::Closed { concurrency: 1 }) };
        let (mut canceller, planned) =
            (Canceller::of(&load).unwrap(), |index| Planned { index, output_tokens: 1000, ..Planned::default() });
        let chunks = Chunks { first: 5000, gaps_ms: vec![1.0; 49], ..Chunks::default() };
        let short = Observed { chunks: Some(chunks), ..Observed::default() };
        (0..99).for_each(|_| canceller.learn(&planned(0), Some(0), &short));
        let points = |streamed| Vec::from_iter((0..200).filter_map(|index| canceller.point(&planned(index), streamed)));
        let (streamed, whole) = (points(true), points(false));
        assert_eq!([streamed.len(), streamed.iter().filter(|point| point.wait.is_some()).count()], [60, 16]);
        assert_eq!(streamed.iter().map(|point| point.tokens).max(), Some(43));
        assert!(whole.iter().all(|point| point.wait.is_some_and(|wait| wait < 4500)));
    }
}
