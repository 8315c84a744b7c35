//! Exact binomial tails, extended to the fractional counts that effective sample sizes give.

use statrs::distribution::{ContinuousCDF, DiscreteCDF, Hypergeometric, Normal};
use statrs::function::beta::beta_reg;

use super::Interval;

/// Above this variance the normal curve is within a fraction of one event, and the exact series converges slowly.
const NORMAL_FROM_VARIANCE: f64 = 2500.0;

/// P(X ≤ events) for X ~ Binomial(trials, chance), which is I(1 − chance; trials − events, events + 1).
pub fn chance_of_at_most(events: f64, trials: f64, chance: f64) -> f64 {
    let variance = trials * chance * (1.0 - chance);
    if events >= trials {
        1.0
    } else if variance > NORMAL_FROM_VARIANCE {
        Normal::standard().cdf((events + 0.5 - trials * chance) / variance.sqrt())
    } else {
        beta_reg(trials - events, events + 1.0, 1.0 - chance)
    }
}

/// P(X ≥ events) for X ~ Binomial(trials, chance).
pub fn chance_of_at_least(events: f64, trials: f64, chance: f64) -> f64 {
    chance_of_at_most(trials - events, trials, 1.0 - chance)
}

/// Fisher's exact test: the chance that `other` has so few events, if both have the same share. Each is its events
/// and its trials.
pub fn chance_of_excess(own: [u64; 2], other: [u64; 2]) -> f64 {
    Hypergeometric::new(own[1] + other[1], own[0] + other[0], other[1]).map_or(1.0, |events| events.cdf(other[0]))
}

/// The fewest independent trials in which seeing only `events` shows, at `alpha`, a probability below `chance`.
pub fn trials_needed(events: f64, chance: f64, alpha: f64) -> u64 {
    first_where(0, 1 << 40, |trials| chance_of_at_most(events, trials as f64, chance) <= alpha)
}

/// Clopper and Pearson's bounds on a chance, each wrong with `alpha`, to a millionth.
pub fn share_bounds(events: f64, trials: f64, alpha: f64) -> Interval<f64> {
    const STEPS: u64 = 1_000_000;
    let chance = |step: u64| step as f64 / STEPS as f64;
    let low = first_where(0, STEPS, |step| chance_of_at_least(events, trials, chance(step)) > alpha);
    let high = first_where(0, STEPS, |step| chance_of_at_most(events, trials, chance(step)) <= alpha);
    Interval { low, high }.map(chance)
}

/// The first number in `low..high` for which a condition that turns true once is true, or `high`.
pub fn first_where(mut low: u64, mut high: u64, condition: impl Fn(u64) -> bool) -> u64 {
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if condition(middle) { (low, middle) } else { (middle + 1, high) };
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sample_counts_match_mlperfs_early_stopping_rule() {
        assert_eq!(trials_needed(0.0, 0.01, 0.05), 299);
        assert_eq!([0.0, 1.0, 2.0, 10.0].map(|misses| trials_needed(misses, 0.01, 0.01)), [459, 662, 838, 2010]);
    }

    #[test]
    fn fishers_test_gives_the_tea_tasters_chances() {
        let chances =
            [([4, 4], [0, 4]), ([3, 4], [1, 4]), ([5, 9], [0, 0])].map(|(own, other)| chance_of_excess(own, other));
        assert_eq!(chances.map(|chance| (chance * 70.0).round()), [1.0, 17.0, 70.0]);
    }

    #[test]
    fn tails_agree_with_counting_and_across_the_switch_to_the_normal_curve() {
        assert!((chance_of_at_most(1.0, 4.0, 0.5) - 5.0 / 16.0).abs() < 1e-12);
        assert!((chance_of_at_least(3.0, 4.0, 0.5) - 5.0 / 16.0).abs() < 1e-12);
        assert_eq!(chance_of_at_least(0.0, 4.0, 0.5), 1.0);
        assert!((chance_of_at_most(4900.0, 9999.0, 0.5) - chance_of_at_most(4901.0, 10_001.0, 0.5)).abs() < 1e-4);
    }
}
