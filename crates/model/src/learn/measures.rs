//! Reads the findings off a fitted profile, with ranges from the ties and the folds.

use crate::scheduler::{Admission, Batching, Costs, Job, Mixing, Model, Profile};
use tokenlag_core::stats::{Interval, mean, nearest_rank, sorted, student};
use tokenlag_core::time::to_s;

use super::history::History;
use super::holdout::Holdout;
use super::structure::{Choice, Structure};
use crate::findings::{Estimate, Findings, PrefillSpeed, ServerLimit};
use crate::model::Probed;

/// No cost is claimed more closely than this share of itself.
const MIN_ERROR: f64 = 0.01;

pub fn findings(
    history: &History,
    structure: &Structure,
    best: &Profile,
    holdout: &Holdout,
    probed: &Probed,
) -> Findings {
    let estimate = |measure: &dyn Fn(&Profile) -> f64| jackknife(measure(best), measure(best), holdout, measure);
    let Interval { low: shortest, high: longest } = probed.prompt_tokens;
    let mut lengths = vec![(longest / 16).max(shortest), (longest / 4).max(shortest), longest];
    lengths.dedup_by(|later, earlier| *later < 2 * *earlier);
    let speed = |prompt_tokens: u32| PrefillSpeed {
        prompt_tokens,
        ttft_ms: estimate(&|profile| lone_ttft_s(profile, prompt_tokens) * 1e3),
        tokens_per_s: estimate(&|profile| {
            let engine = Profile { costs: Costs { intake_per_token: 0.0, ..profile.costs.clone() }, ..*profile };
            f64::from(prompt_tokens) / (lone_ttft_s(&engine, prompt_tokens) - lone_ttft_s(&engine, 1)).max(1e-6)
        }),
    };

    let seen = |of: fn(f64, f64) -> f64| {
        let values =
            sorted(history.plain_decodes().map(|decode| of(decode.step.streams.into(), decode.step.context)).collect());
        [0.02, 1.0].map(|share| nearest_rank(&values, share).unwrap_or(1.0))
    };
    let ([fewest, most], [least, fullest]) = (seen(|streams, _| streams), seen(|_, context| context));
    let [shortest_each, longest_each] = seen(|streams, context| context / streams);
    // With one length, context is a multiple of streams, and their costs can't be told apart.
    let are_apart = longest_each > 2.0 * shortest_each;
    let slope = |ends: [[f64; 2]; 2], units: f64| {
        let ms_at =
            |profile: &Profile| ends.map(|[streams, context]| profile.costs.decode(streams, context) * 1e3 / units);
        let measure = |profile: &Profile| ms_at(profile)[1] - ms_at(profile)[0];
        // It is the difference of two steps, and no surer than they are.
        jackknife(measure(best), ms_at(best)[1], holdout, &measure)
    };
    let added_context = if are_apart { least } else { fullest };
    let has_tried_cache = history.scored().any(|(request, _)| request.intended_cached > 0);
    let kv_tokens = limit(structure.plausible(Choice::Kv, |s| s.kv_tokens), probed.context_tokens);
    Findings {
        max_batch: limit(structure.plausible(Choice::Batch, |s| s.max_batch.map(u64::from)), probed.streams.into()),
        step_tokens: limit(structure.plausible(Choice::Budget, |s| s.step_tokens.map(u64::from)), longest.into()),
        chunks_prefill: agreed(structure.plausible(Choice::Budget, |s| s.chunks_prefill)),
        pauses_decoding: agreed(structure.plausible(Choice::Mixing, |s| s.mixing == Mixing::Paused)),
        least_ttft_ms: (lengths.len() > 1).then(|| estimate(&|profile| lone_ttft_s(profile, 1) * 1e3)),
        prefill: lengths.into_iter().map(speed).collect(),
        lightest_streams: fewest as u32,
        decode_ms: estimate(&|profile| profile.costs.decode(fewest, least) * 1e3),
        decode_ms_per_stream: (most > fewest).then(|| slope([[fewest, least], [most, added_context]], most - fewest)),
        decode_ms_per_1k_context: are_apart
            .then(|| slope([[fewest, least], [fewest, fullest]], (fullest - least).max(1.0) / 1e3)),
        preempts: kv_tokens
            .value
            .and(agreed(structure.plausible(Choice::Kv, |s| s.admission != Admission::WholeReply))),
        kv_tokens,
        caches_prefixes: agreed(structure.plausible(Choice::Cache, |s| s.caches_prefixes)).filter(|_| has_tried_cache),
    }
}

fn lone_ttft_s(profile: &Profile, prompt_tokens: u32) -> f64 {
    let mut model = Batching::new(profile.clone());
    model.submit(Job { prompt_tokens, output_tokens: 1, ..Job::default() }, 0);
    let mut first = 0;
    while model.next_event().is_some() {
        model.advance(&mut |token| first = token.at);
    }
    to_s(first)
}

/// With a 95% range from how it moves when each fold is left out. `size` is that of what was measured for it.
fn jackknife(value: f64, size: f64, holdout: &Holdout, measure: &dyn Fn(&Profile) -> f64) -> Estimate {
    let values: Vec<f64> = holdout.profiles.iter().map(measure).collect();
    let (folds, centre) = (values.len(), mean(values.iter().copied()).unwrap_or(value));
    let variance = mean(values.iter().map(|each| (each - centre).powi(2))).unwrap_or(0.0) * (folds - 1) as f64;
    let reach = (student(folds - 1, 0.025) * variance.sqrt()).max(MIN_ERROR * size);
    Estimate { value, range: [(value - reach).max(0.0), value + reach].into() }
}

/// `plausible` opens with the chosen value. `reached` is how far the records went.
fn limit(plausible: Vec<Option<u64>>, reached: u64) -> ServerLimit {
    let bounded = || plausible.iter().flatten().copied();
    let high = bounded().max().filter(|_| !plausible.contains(&None));
    ServerLimit {
        value: plausible[0].filter(|_| high.is_some()),
        at_least: bounded().min().unwrap_or(reached),
        at_most: high,
    }
}

fn agreed(plausible: Vec<bool>) -> Option<bool> {
    plausible.iter().all(|&each| each == plausible[0]).then_some(plausible[0])
}
