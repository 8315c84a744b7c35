//! Replays one load through a finished model, at the speed at which it takes as long as the server did.

use tokenlag_analysis::stats::mean;

use super::replay::Replay;
use super::speeds::Speeds;
use crate::capacity::{Bisection, Latencies, ROUGH_GUESS, Replayed};
use crate::confirming_run::{ConfirmingRun, MAX_PAIRS};
use crate::observe::{Observations, Request, Timing};
use crate::scheduler::Profile;

/// Fewer say less than the probes did.
const MIN_REQUESTS: usize = 100;

fn latencies(timing: Timing, request: &Request, slowness: f64) -> Latencies {
    let Timing { ttft, streaming, max_gap } = timing;
    let seconds = [ttft, streaming / f64::from(request.output_tokens.max(2) - 1), ttft + streaming, max_gap];
    Latencies(seconds.map(|own| ((own / slowness * 1e5).round() / 1e2).max(0.0) as f32))
}

/// `None` if the load is too short.
pub fn confirming_run(observations: &Observations, profile: &Profile, load: usize) -> Option<ConfirmingRun> {
    let observations = &Speeds::of(observations).applied_to(observations);
    let requests = &observations.requests;
    let mut own: Vec<usize> =
        (0..requests.len()).filter(|&at| requests[at].load == load && requests[at].is_scored).collect();
    own.sort_by(|&a, &b| requests[a].sent_s.total_cmp(&requests[b].sent_s));
    let seconds = requests[*own.get(MIN_REQUESTS - 1..)?.last()?].sent_s - requests[own[0]].sent_s;
    let replay = Replay::new(observations);
    let timings = |slowness: f64| replay.timings(&Profile { costs: profile.costs.times(slowness), ..*profile });
    let total_s =
        |timing: &dyn Fn(usize) -> Timing| own.iter().map(|&at| timing(at).ttft + timing(at).streaming).sum::<f64>();
    let is_quicker = |slowness: f64| {
        let replayed = timings(slowness);
        anyhow::Ok(total_s(&|at| replayed[at]) < total_s(&|at| requests[at].seen))
    };
    // The search ends just under the speed that it seeks.
    let slowness = 1.003
        * Bisection { guess: 1.0, stride: ROUGH_GUESS, within: 0.25..=4.0, is_whole: false }
            .find(is_quicker)
            .ok()??;
    let replayed = timings(slowness);
    let pair = |&at: &usize| {
        [(requests[at].seen, 1.0), (replayed[at], slowness)].map(|own| latencies(own.0, &requests[at], own.1))
    };
    let mean_of = |part: fn(&Request) -> u32| mean(own.iter().map(|&at| part(&requests[at]).into()));
    // It may have gone through the balancer, or straight to one engine.
    let episodes = observations.episodes.iter().map(|episode| &requests[episode.requests.clone()]);
    let busy_s = |all: &[Request]| all.iter().map(Request::last_s).fold(0.0, f64::max) - all[0].sent_s;
    let engines = episodes.filter(|all| all[0].load == load).map(busy_s).sum::<f64>() / seconds;
    let replicas = if engines > 1.3 { observations.engines } else { 1 } * profile.scheduler.lockstep_ranks;
    Some(ConfirmingRun {
        requests_per_s: own.len() as f64 / seconds / f64::from(replicas),
        mean_tokens: [
            mean_of(|own| own.prompt_tokens)?,
            mean_of(|own| own.output_tokens)?,
            mean_of(|own| own.intended_cached)?,
        ],
        replayed: Replayed { slowness, seconds, pairs: own.iter().take(MAX_PAIRS).map(pair).collect() },
    })
    .filter(|run| run.validate().is_ok())
}
