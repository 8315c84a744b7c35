//! Means, medians and other percentiles.

pub fn sorted(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    percentile(values, 0.5)
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.into_iter().fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    (count > 0.0).then(|| sum / count)
}

/// The ⌈share·n⌉-th smallest.
pub fn nearest_rank(sorted: &[f64], share: f64) -> Option<f64> {
    place_of(share, sorted.len()).map(|place| sorted[place])
}

/// The same of values in any order. For a few percentiles it is quicker than sorting.
pub fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    place_of(share, values.len()).map(|place| *values.select_nth_unstable_by(place, f64::total_cmp).1)
}

fn place_of(share: f64, count: usize) -> Option<usize> {
    // 0.07 × 100 is a hair over 7 in floating point, which must not round up to 8.
    let rank = (share * count as f64 * (1.0 - 1e-12)).ceil() as usize;
    Some(rank.max(1) - 1).filter(|&place| place < count)
}
