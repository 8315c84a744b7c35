//! From records to a model.
//!
//! Decode costs come from the steps that did nothing else. The scheduler and the other costs are those with which
//! the simulator, given the same requests at the same times, best repeats what the server did.

mod decode;
mod history;
mod holdout;
mod least_squares;
mod measures;
mod replay;
mod signs;
mod structure;
mod tuning;
mod unqueued;

use crate::scheduler::Curve;
use tokenlag_core::record::Record;

use crate::model::{Fitted, Probed};
use crate::unmodelled::UnmodelledBehaviour;
use history::History;
use holdout::{Holdout, decode_curves};
use replay::Replay;
use structure::Structure;
use tuning::Tuner;

/// The most that a fit learns from, since it replays them a thousand times.
pub const MOST_CHUNKS: usize = 400_000;
const MIN_REQUESTS: usize = 12;
const MIN_DECODES: usize = 40;
/// The most that the model may typically miss a held-out request by.
const MAX_ERROR: f64 = 0.25;

/// `records` are in the order that they were sent. There is no model if any quirk defeats it.
pub fn learn(records: &[Record]) -> (Option<Fitted>, Vec<UnmodelledBehaviour>) {
    let history = History::of(records);
    let mut quirks = signs::in_records(records, &history);
    if quirks.iter().any(|quirk| quirk.defeats_model()) {
        return (None, quirks);
    }
    let curves = decode_curves(&history, |_| true);
    let Some(((mut fitted, start_error), curves)) =
        curves.and_then(|curves| Some((fit(&history, curves.clone())?, curves)))
    else {
        quirks.insert(0, UnmodelledBehaviour::TooFewRecords);
        return (None, quirks);
    };
    quirks.extend(signs::in_steps(&history, &curves));
    // The costs are the mean over the records, and the server that will be met is the one at their end.
    if let Some(UnmodelledBehaviour::Drift { change }) =
        quirks.iter().find(|quirk| matches!(quirk, UnmodelledBehaviour::Drift { .. }))
    {
        fitted.profile.costs = fitted.profile.costs.times((1.0 + change).sqrt());
    }
    let (ttft_error, tpot_error) = (fitted.held_out.ttft_error, fitted.held_out.tpot_error);
    if start_error.max(tpot_error) > MAX_ERROR {
        quirks.push(UnmodelledBehaviour::PoorFit { ttft_error, tpot_error });
    }
    (Some(fitted).filter(|_| !quirks.iter().any(|quirk| quirk.defeats_model())), quirks)
}

/// With the holdout's `start_error`.
fn fit(history: &History, curves: [Curve; 2]) -> Option<(Fitted, f64)> {
    if history.scored().count() < MIN_REQUESTS || history.decodes.len() < MIN_DECODES {
        return None;
    }
    let replay = Replay::new(history);
    let tuner = Tuner::new(&replay, replay.weights(|_| true), curves);
    let structure = Structure::search(&tuner, history);
    let profile = tuner.profile(structure.best.scheduler, &structure.best.knobs);
    let holdout = Holdout::of(&replay, &structure)?;
    let lengths = || history.scored().map(|(_, stream)| stream.prompt_tokens.max(1));
    let decodes = history.plain_decodes();
    let probed = Probed {
        prompt_tokens: [lengths().min()?, lengths().max()?].into(),
        streams: history.most_streams,
        context_tokens: decodes.map(|decode| decode.step.context).fold(history.most_context, f64::max) as u64,
        steps: history.decodes.len() as u64,
    };
    let findings = measures::findings(history, &structure, &profile, &holdout, &probed);
    Some((Fitted { profile, findings, probed, held_out: holdout.errors }, holdout.start_error))
}
