//! Fits the cost of a decode step to the steps that did nothing else.

use std::collections::BTreeMap;

use crate::scheduler::Curve;
use tokenlag_core::stats::{mean, median};

use super::history::Decode;
use super::least_squares::{LeastSquares, dot, robust_weight};

/// Steps are pooled if they have the same streams, and contexts within this ratio.
const CONTEXT_BAND: f64 = 1.08;
/// A step that took this many times as long as its like was held up by something else.
const HELD_UP: f64 = 2.5;
/// More like steps than this tell no more, since they come in runs that share their noise.
const MAX_WEIGHT: f64 = 6.0;
const CONTEXT_KNOTS: [f64; 8] = [0.0, 0.06, 0.125, 0.25, 0.4, 0.6, 0.8, 1.0];
/// How hard neighbouring slopes are pulled together.
const SMOOTHING: f64 = 0.02;

/// Steps that are alike.
struct Pool {
    streams: f64,
    context: f64,
    seconds: f64,
    weight: f64,
}

fn pools(decodes: &[Decode]) -> Vec<Pool> {
    let mut alike: BTreeMap<(u32, i64), Vec<&Decode>> = BTreeMap::new();
    for decode in decodes {
        alike.entry((decode.step.streams, decode.step.context.log(CONTEXT_BAND) as i64)).or_default().push(decode);
    }
    let pool = |decodes: &Vec<&Decode>| {
        let usual_s = median(decodes.iter().map(|decode| decode.seconds))?;
        let seconds = mean(decodes.iter().map(|decode| decode.seconds).filter(|&s| s <= HELD_UP * usual_s))?;
        let context = mean(decodes.iter().map(|decode| decode.step.context))?;
        let weight = (decodes.len() as f64).sqrt().min(MAX_WEIGHT);
        (seconds > 0.0).then_some(Pool { streams: decodes[0].step.streams.into(), context, seconds, weight })
    };
    alike.values().filter_map(pool).collect()
}

/// Closer together where streams are few, since kernels change there.
fn stream_knots(most: f64) -> Vec<f64> {
    let mut knots = vec![1.0];
    while let Some(last) = knots.last().filter(|&&last| last < most) {
        let next = f64::ceil(last * 1.5);
        knots.push(if next * 1.2 > most { most } else { next });
    }
    knots
}

/// How much of each span between knots lies below `x`.
fn ramps(knots: &[f64], x: f64) -> impl Iterator<Item = f64> {
    knots.windows(2).map(move |span| x.clamp(span[0], span[1]) - span[0])
}

fn curve(knots: &[f64], start: f64, slopes: &[f64]) -> Curve {
    Curve(knots.iter().map(|&x| [x, start + dot(&ramps(knots, x).collect::<Vec<_>>(), slopes)]).collect())
}

/// Seconds by streams and by context. Neither ever falls. `None` if there is no step.
pub fn fit(decodes: &[Decode]) -> Option<[Curve; 2]> {
    let pools = pools(decodes);
    let usual_s = median(pools.iter().map(|pool| pool.seconds))?;
    let most = |of: fn(&Pool) -> f64| pools.iter().map(of).fold(1.0, f64::max);
    let (most_streams, most_context) = (most(|pool| pool.streams), most(|pool| pool.context));
    let knots = [stream_knots(most_streams), CONTEXT_KNOTS.map(|share| share * most_context).into()];
    let row = |pool: &Pool| -> Vec<f64> {
        let features = [1.0].into_iter().chain(ramps(&knots[0], pool.streams)).chain(ramps(&knots[1], pool.context));
        features.map(|feature| feature / pool.seconds).collect()
    };
    let rows: Vec<Vec<f64>> = pools.iter().map(row).collect();
    let (split, unknowns) = (knots[0].len(), rows[0].len());
    let mut solution: Option<Vec<f64>> = None;
    for _ in 0..6 {
        let mut equations = LeastSquares::new(unknowns);
        for (row, pool) in rows.iter().zip(&pools) {
            let error = solution.as_ref().map_or(0.0, |solution| dot(row, solution) - 1.0);
            equations.add(row, 1.0, pool.weight * robust_weight(error, 0.05));
        }
        for (first, knots) in [(1, &knots[0]), (split, &knots[1])] {
            for (place, knot) in knots.iter().enumerate().take(knots.len() - 1).skip(1) {
                let mut bend = vec![0.0; unknowns];
                (bend[first + place - 1], bend[first + place]) = (knot / usual_s, -knot / usual_s);
                equations.add(&bend, 0.0, SMOOTHING * (pools.len() as f64).sqrt());
            }
        }
        solution = Some(equations.solve(|_| 0.0..=f64::INFINITY));
    }
    let solution = solution?;
    Some([curve(&knots[0], solution[0], &solution[1..split]), curve(&knots[1], 0.0, &solution[split..])])
}
