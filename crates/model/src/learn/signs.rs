//! Looks in the records for what one batching engine would not do.

use crate::scheduler::Curve;
use tokenlag_core::analysis::steps::Stream;
use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::stats::{count_up_to, median, nearest_rank, sorted};

use super::history::{Decode, History};
use super::unqueued::Unqueued;
use crate::unmodelled::UnmodelledBehaviour;

/// No speculative decoder accepts this many tokens a step.
const BUFFERED_TOKENS: f64 = 8.0;
/// The streams that must have been under way during prefills: in all, and where possible during each.
const MIN_WITNESSES: usize = 12;
const ENOUGH_WITNESSES: usize = 6;
/// A stream is slowed by a prefill if its gaps grow by this factor.
const SLOWED: f64 = 1.15;
/// A step is held up if it takes this many times as long as it should, and this much longer.
const HELD_UP: (f64, f64) = (3.0, 0.01);
const MIN_PAUSED_SHARE: f64 = 0.08;
const MIN_DRIFT: f64 = 0.1;
const MAX_FAILED_SHARE: f64 = 0.1;

/// Those that show without a model.
pub fn in_records(records: &[Record], history: &History) -> Vec<UnmodelledBehaviour> {
    [buffering(history), prefill_elsewhere(history), shedding(records), failures(records)]
        .into_iter()
        .flatten()
        .collect()
}

/// Those that show in how steps depart from their costs.
pub fn in_steps(history: &History, [by_streams, by_context]: &[Curve; 2]) -> Vec<UnmodelledBehaviour> {
    let expected = |decode: &Decode| by_streams.at(decode.step.streams.into()) + by_context.at(decode.step.context);
    let steps: Vec<[f64; 2]> = history.plain_decodes().map(|decode| [decode.seconds, expected(decode)]).collect();
    [pauses(&steps), drift(&steps)].into_iter().flatten().collect()
}

fn buffering(history: &History) -> Option<UnmodelledBehaviour> {
    let long_enough = history.scored().filter(|(_, stream)| f64::from(stream.output_tokens) >= BUFFERED_TOKENS);
    let tokens =
        median(long_enough.map(|(_, stream)| stream.tokens_per_step().unwrap_or(stream.output_tokens.into())))?;
    match history.tokens_per_step() {
        _ if tokens >= BUFFERED_TOKENS => Some(UnmodelledBehaviour::Buffered { tokens }),
        tokens => (tokens > 1.0).then_some(UnmodelledBehaviour::SeveralTokens { tokens }),
    }
}

/// One engine's prefill slows all of its streams. So the share that are slowed is one over the number of engines.
fn prefill_elsewhere(history: &History) -> Option<UnmodelledBehaviour> {
    let mut prefills = Vec::new();
    for episode in &history.episodes {
        let unqueued = episode.clone().filter(|&place| history.requests[place].was_next);
        prefills.extend(unqueued.map(|place| slowed_by(history, place, &history.streams[episode.start..place])));
    }
    // A balancer gives a prompt to an idle replica while there is one, so prefills with few witnesses mislead.
    let enough = prefills.iter().map(Vec::len).max()?.min(ENOUGH_WITNESSES);
    let witnesses: Vec<bool> = prefills.into_iter().filter(|slowed| slowed.len() >= enough).flatten().collect();
    match witnesses.iter().filter(|&&is_slowed| is_slowed).count() as f64 / witnesses.len() as f64 {
        _ if witnesses.len() < MIN_WITNESSES => None,
        ..0.1 => Some(UnmodelledBehaviour::SplitPrefill),
        slowed_share @ ..0.65 => Some(UnmodelledBehaviour::Replicas { slowed_share }),
        _ => None,
    }
}

/// For each of the `earlier` streams that could show it, whether the prefill of the request at `place` slowed it.
fn slowed_by(history: &History, place: usize, earlier: &[Stream]) -> Vec<bool> {
    let Unqueued { per_token, per_pair, .. } = history.unqueued;
    let (request, prompt) = (&history.requests[place], &history.streams[place]);
    let tokens = f64::from(prompt.prompt_tokens.saturating_sub(request.intended_cached));
    let prefill_s = ((per_token + per_pair * tokens / 2.0) * tokens).min(prompt.first_s() - request.sent_s);
    let during = [prompt.first_s() - prefill_s, prompt.first_s() - prefill_s / 8.0];
    let is_slowed = |stream: &Stream| {
        let usual_s = pace_before(stream, request.sent_s).filter(|usual_s| prefill_s >= 2.0 * usual_s)?;
        Some(stream.pace_within(during)? > SLOWED * usual_s)
    };
    earlier.iter().filter_map(is_slowed).collect()
}

/// The median of a stream's last few gaps before an instant.
fn pace_before(stream: &Stream, at_s: f64) -> Option<f64> {
    let count = count_up_to(&stream.times_s, at_s);
    let recent = stream.times_s.get(count.saturating_sub(8)..count).filter(|recent| recent.len() >= 4)?;
    (count < stream.times_s.len()).then(|| median(recent.windows(2).map(|pair| pair[1] - pair[0])))?
}

fn is_refusal(record: &Record) -> bool {
    matches!(record.http_status, Some(429 | 503 | 529))
}

fn shedding(records: &[Record]) -> Option<UnmodelledBehaviour> {
    let taken = || records.iter().filter(|record| !is_refusal(record));
    let sent = sorted(taken().filter_map(|record| record.sent_s).collect());
    let ended = sorted(taken().map(|record| record.end_s).collect());
    let in_flight = |refused: &Record| {
        Some(count_up_to(&sent, refused.end_s).saturating_sub(count_up_to(&ended, refused.sent_s?)) as f64)
    };
    let at_refusals = sorted(records.iter().filter(|record| is_refusal(record)).filter_map(in_flight).collect());
    let in_flight = nearest_rank(&at_refusals, 0.1).filter(|_| at_refusals.len() >= 3)? as u32;
    Some(UnmodelledBehaviour::Shedding { refused: at_refusals.len() as u64, in_flight })
}

fn failures(records: &[Record]) -> Option<UnmodelledBehaviour> {
    // A fit cancels a probe that overruns, and finds the context by passing it.
    let is_expected = |record: &Record| is_refusal(record) || matches!(record.http_status, Some(400 | 413 | 422));
    let has_failed =
        |record: &&Record| !matches!(record.outcome, Outcome::Ok | Outcome::Cancelled) && !is_expected(record);
    let share = records.iter().filter(has_failed).count() as f64 / records.len() as f64;
    (share > MAX_FAILED_SHARE).then_some(UnmodelledBehaviour::Failures { share })
}

/// Each step is its seconds, and those that it should have taken.
fn pauses(steps: &[[f64; 2]]) -> Option<UnmodelledBehaviour> {
    let (times, excess_s) = HELD_UP;
    let held_up = steps.iter().filter(|[seen, due]| *seen > (times * due).max(due + excess_s));
    let lost_s: Vec<f64> = held_up.map(|[seen, due]| seen - due).collect();
    let share = lost_s.iter().sum::<f64>() / steps.iter().map(|[seen, _]| seen).sum::<f64>();
    (share > MIN_PAUSED_SHARE && lost_s.len() >= 5).then_some(UnmodelledBehaviour::Pauses { share })
}

fn drift(steps: &[[f64; 2]]) -> Option<UnmodelledBehaviour> {
    let third = Some(steps.len() / 3).filter(|&count| count >= 30)?;
    let pace = |steps: &[[f64; 2]]| median(steps.iter().map(|[seen, due]| seen / due));
    let change = pace(&steps[steps.len() - third..])? / pace(&steps[..third])? - 1.0;
    (change.abs() > MIN_DRIFT).then_some(UnmodelledBehaviour::Drift { change })
}
