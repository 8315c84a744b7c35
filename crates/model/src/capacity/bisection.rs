//! Finds the highest value at which something holds, given that it holds below that and not above.

use std::ops::RangeInclusive;

/// Unless it is for a whole number, the search ends once the two sides are within this ratio.
const PRECISION: f64 = 1.01;

/// The stride for a guess that comes from no search.
pub const ROUGH_GUESS: f64 = 1.15;

pub struct Bisection {
    pub guess: f64,
    /// The ratio by which the guess may be off. Steps away from it start at that, and grow.
    pub stride: f64,
    pub within: RangeInclusive<f64>,
    pub is_whole: bool,
}

impl Bisection {
    /// `None` if it holds nowhere, and the end of the range if it holds everywhere.
    pub fn find<E>(&self, mut holds: impl FnMut(f64) -> Result<bool, E>) -> Result<Option<f64>, E> {
        let (least, most) = (*self.within.start(), *self.within.end());
        let (mut below, mut above): (Option<f64>, Option<f64>) = (None, None);
        let (mut next, mut stride) = (self.guess, self.stride);
        loop {
            next = if self.is_whole { next.round() } else { next }.max(least).min(most);
            if [below, above].contains(&Some(next)) {
                return Ok(below);
            }
            *if holds(next)? { &mut below } else { &mut above } = Some(next);
            let least_step = if self.is_whole { 1.0 } else { 0.0 };
            next = match (below, above) {
                (Some(low), Some(high)) if high <= low * PRECISION && !self.is_whole => return Ok(below),
                (Some(low), Some(high)) => (low * high).sqrt().max(low + least_step),
                (Some(low), None) => (low * stride).max(low + least_step),
                (None, _) => (next / stride).min(next - least_step),
            };
            stride = (stride * stride).min(4.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(guess: f64, is_whole: bool, edge: f64) -> Option<f64> {
        Bisection { guess, stride: ROUGH_GUESS, within: 1.0..=1000.0, is_whole }
            .find(|value| Ok::<_, ()>(value <= edge))
            .unwrap()
    }

    #[test]
    fn it_is_found_from_either_side_and_at_either_end() {
        for guess in [1.0, 7.0, 900.0] {
            assert_eq!(
                [0.5, 1.0, 7.5, 63.0, 5000.0].map(|edge| found(guess, true, edge)),
                [None, Some(1.0), Some(7.0), Some(63.0), Some(1000.0)]
            );
            assert!((7.42..=7.5).contains(&found(guess, false, 7.5).unwrap()));
        }
    }
}
