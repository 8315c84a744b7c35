//! Weighted least squares with bounds on each unknown.

use std::ops::RangeInclusive;

const MAX_SWEEPS: usize = 4000;

/// The normal equations, built a row at a time.
pub struct LeastSquares {
    gram: Vec<Vec<f64>>,
    moments: Vec<f64>,
}

impl LeastSquares {
    pub fn new(unknowns: usize) -> Self {
        Self { gram: vec![vec![0.0; unknowns]; unknowns], moments: vec![0.0; unknowns] }
    }

    pub fn add(&mut self, row: &[f64], target: f64, weight: f64) {
        for (place, &value) in row.iter().enumerate().filter(|(_, value)| **value != 0.0) {
            self.moments[place] += weight * value * target;
            for (cell, other) in self.gram[place].iter_mut().zip(row) {
                *cell += weight * value * other;
            }
        }
    }

    /// Pulls each unknown towards zero.
    pub fn add_ridge(&mut self, weight: f64) {
        for (place, row) in self.gram.iter_mut().enumerate() {
            row[place] += weight;
        }
    }

    /// By coordinate descent, which meets the bounds exactly. An unknown that no row has stays at zero.
    pub fn solve(&self, bounds: impl Fn(usize) -> RangeInclusive<f64>) -> Vec<f64> {
        let mut solution = vec![0.0; self.moments.len()];
        let mut gained = 0.0;
        for _ in 0..MAX_SWEEPS {
            let mut gain = 0.0;
            for (place, row) in self.gram.iter().enumerate().filter(|(place, row)| row[*place] > 0.0) {
                let free = solution[place] + (self.moments[place] - dot(row, &solution)) / row[place];
                let (low, high) = bounds(place).into_inner();
                let bounded = free.max(low).min(high);
                gain += row[place] * (bounded - solution[place]).powi(2);
                solution[place] = bounded;
            }
            gained += gain;
            if gain <= gained * 1e-11 {
                break;
            }
        }
        solution
    }
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The weight that makes squared errors count as absolute ones, beyond about `scale`.
pub fn robust_weight(error: f64, scale: f64) -> f64 {
    scale / error.hypot(scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_holds_and_the_other_unknown_makes_up_for_it() {
        let mut falling = LeastSquares::new(2);
        for x in [0.0, 1.0, 2.0] {
            falling.add(&[1.0, x], 5.0 - 2.0 * x, 1.0);
        }
        let rounded = |solution: Vec<f64>| solution.iter().map(|x| (x * 1e3).round() / 1e3).collect::<Vec<_>>();
        assert_eq!(rounded(falling.solve(|_| -9.0..=9.0)), [5.0, -2.0]);
        assert_eq!(rounded(falling.solve(|_| 0.0..=9.0)), [3.0, 0.0]);
    }
}
