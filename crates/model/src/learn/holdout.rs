//! Fits the costs again without a quarter of the records, and predicts that quarter. Each is left out in turn.

use crate::scheduler::{Curve, Profile};
use tokenlag_core::stats::{median, nearest_rank, sorted};

use super::decode;
use super::history::History;
use super::replay::{Replay, Timing, log_ratio};
use super::structure::Structure;
use super::tuning::Tuner;
use crate::model::{HeldOut, Pair};

const FOLDS: usize = 4;
const MAX_PAIRS: usize = 400;

pub struct Holdout {
    /// One for each fold.
    pub profiles: Vec<Profile>,
    pub errors: HeldOut,
    /// The typical error in the time to the second token. Where prefill is cheap, TTFT is mostly the wait for the step
    /// under way, which no model can foresee.
    pub start_error: f64,
}

/// `None` if no decode step is left.
pub fn decode_curves(history: &History, is_used: impl Fn(usize) -> bool) -> Option<[Curve; 2]> {
    decode::fit(&history.plain_decodes().filter(|decode| is_used(decode.block)).copied().collect::<Vec<_>>())
}

impl Holdout {
    pub fn of(replay: &Replay, structure: &Structure) -> Option<Self> {
        let history = replay.history;
        let mut predicted = vec![Timing::default(); history.requests.len()];
        let mut profiles = Vec::new();
        for fold in 0..FOLDS {
            let is_used = |block: usize| block % FOLDS != fold;
            let tuner = Tuner::new(replay, replay.weights(is_used), decode_curves(history, is_used)?);
            let refitted = tuner.step(&tuner.judge(structure.best.scheduler, structure.best.knobs), &structure.slopes);
            let profile = tuner.profile(structure.best.scheduler, &tuner.descend(refitted, &structure.slopes, 2).knobs);
            for ((slot, timing), request) in predicted.iter_mut().zip(replay.timings(&profile)).zip(&history.requests) {
                if !is_used(request.block) {
                    *slot = timing;
                }
            }
            profiles.push(profile);
        }
        Some(Self { profiles, errors: errors(replay, &predicted)?, start_error: start_error(replay, &predicted)? })
    }
}

fn start_error(replay: &Replay, predicted: &[Timing]) -> Option<f64> {
    let history = replay.history;
    let error = |place: usize| {
        let seen = replay.seen[place];
        let step = seen.streaming / f64::from(history.streams[place].output_tokens.max(2) - 1);
        log_ratio(predicted[place].ttft + step, seen.ttft + step).abs()
    };
    median((0..predicted.len()).filter(|&place| history.requests[place].is_scored).map(error)).map(f64::exp_m1)
}

fn errors(replay: &Replay, predicted: &[Timing]) -> Option<HeldOut> {
    let history = replay.history;
    let scored: Vec<usize> = (0..predicted.len()).filter(|&place| history.requests[place].is_scored).collect();
    let has_tpot = |place: &usize| history.streams[*place].times_s.len() > 1;
    let streamed: Vec<usize> = scored.iter().copied().filter(has_tpot).collect();
    let typical = |places: &[usize], figure: fn(&Timing) -> f64| {
        let error = |&place: &usize| log_ratio(figure(&predicted[place]), figure(&replay.seen[place])).abs();
        median(places.iter().map(error)).map(f64::exp_m1)
    };
    // Errors that a block's requests share do not average out, so these are what a prediction may be off by.
    let shared = |places: &[usize], share: f64, figure: fn(&Timing) -> f64| {
        let same_block = |a: &usize, b: &usize| history.requests[*a].block == history.requests[*b].block;
        let error = |block: &[usize]| {
            median(block.iter().map(|&place| log_ratio(figure(&predicted[place]), figure(&replay.seen[place]))))
        };
        let errors = places.chunk_by(same_block).filter_map(error).map(f64::abs);
        nearest_rank(&sorted(errors.collect()), share).map(f64::exp_m1)
    };
    let pair = |&place: &usize| {
        let gaps = f64::from(history.streams[place].output_tokens - 1);
        let [seen, got] = [replay.seen[place], predicted[place]];
        Pair {
            ttft_ms: [seen.ttft, got.ttft].map(|seconds| (seconds * 1e3) as f32),
            tpot_ms: [seen.streaming, got.streaming].map(|seconds| (seconds * 1e3 / gaps) as f32),
        }
    };
    Some(HeldOut {
        ttft_error: typical(&scored, |timing| timing.ttft)?,
        tpot_error: typical(&streamed, |timing| timing.streaming)?,
        speed_error: shared(&scored, 0.8, |timing| timing.ttft + timing.streaming)?,
        ttft_bias: shared(&scored, 0.8, |timing| timing.ttft)?,
        tpot_bias: shared(&streamed, 0.8, |timing| timing.streaming)?,
        pairs: streamed.iter().step_by(streamed.len().div_ceil(MAX_PAIRS)).map(pair).collect(),
    })
}
