//! How many correlated requests are worth one independent request.
//!
//! In a queue, slow requests come in clumps. The count of requests above a threshold then varies more than a binomial
//! count would. The method of batch means measures by how much: cut the run into batches, and compare the variance
//! of their shares with the variance that independent requests would give.

use statrs::distribution::{ChiSquared, ContinuousCDF, Normal, StudentsT};

/// Few, long batches see slow swings. More would underrate them, and fewer would give a noisy estimate.
const BATCHES: usize = 16;
const SHORTEST_BATCH: usize = 3;
/// How often chance alone may look like correlation, in each test.
const FALSE_ALARMS: f64 = 0.005;

/// The factor, one or more, to divide the sample size by. `values` are in the order that the requests were due, and
/// the worst clumping above any of `thresholds` counts.
///
/// The factor is exactly one unless the data show correlation, so that independent requests get exact binomial
/// results. When they do show it, the factor also pays for being an estimate, at one-sided `risk`.
pub fn inflation(values: &[f64], thresholds: &[f64], risk: f64) -> f64 {
    let batches = BATCHES.min(values.len() / SHORTEST_BATCH);
    if batches < 3 {
        return 1.0;
    }
    let freedom = (batches - 1) as f64;
    let (Ok(chi_squared), Ok(student)) = (ChiSquared::new(freedom), StudentsT::new(0.0, 1.0, freedom)) else {
        return 1.0;
    };
    let clumps: Vec<Clumping> =
        thresholds.iter().filter_map(|&threshold| Clumping::of(values, threshold, batches)).collect();
    let shows = |clump: &Clumping| {
        clump.can_be_tested && (chi_squared.sf(clump.batch_ratio * freedom) < FALSE_ALARMS || clump.neighbours_agree)
    };
    if !clumps.iter().any(shows) {
        return 1.0;
    }
    let ratio = clumps.iter().map(|clump| clump.batch_ratio.max(clump.markov_ratio)).fold(1.0, f64::max);
    let level = 1.0 - risk.min(0.25);
    let for_estimating = (student.inverse_cdf(level) / Normal::standard().inverse_cdf(level)).powi(2);
    (ratio * for_estimating).min(values.len() as f64)
}

struct Clumping {
    /// The variance of the batches' shares, over that for independent requests.
    batch_ratio: f64,
    /// The same ratio from the lag-one correlation alone. It is the better estimate when batches are short.
    markov_ratio: f64,
    /// Whether more neighbours are both above the threshold than chance allows.
    neighbours_agree: bool,
    /// With very few values on one side, the tests would raise false alarms.
    can_be_tested: bool,
}

impl Clumping {
    fn of(values: &[f64], threshold: f64, batches: usize) -> Option<Self> {
        let above = |part: &[f64]| part.iter().filter(|&&value| value > threshold).count() as f64;
        let (count, total) = (values.len() as f64, above(values));
        let share = total / count;
        let variance = Some(share * (1.0 - share)).filter(|&variance| variance > 0.0)?;

        let batch = |number: usize| &values[number * values.len() / batches..(number + 1) * values.len() / batches];
        let excess = |part: &[f64]| (above(part) - share * part.len() as f64).powi(2) / part.len() as f64;
        let batch_ratio =
            (0..batches).map(|number| excess(batch(number))).sum::<f64>() / (batches - 1) as f64 / variance;

        let changes = values.windows(2).filter(|pair| (pair[0] > threshold) != (pair[1] > threshold)).count() as f64;
        let lag_one = 1.0 - changes / (2.0 * count * variance);
        Some(Self {
            batch_ratio,
            markov_ratio: (1.0 + lag_one) / (1.0 - lag_one),
            neighbours_agree: Normal::standard().sf(lag_one * count.sqrt()) < FALSE_ALARMS,
            can_be_tested: total.min(count - total) >= 4.0,
        })
    }
}
