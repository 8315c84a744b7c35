//! Reads the settings and findings off a fitted profile, with ranges from the ties and the alternative costs.

use std::collections::BTreeMap;

use tokenlag_analysis::stats::{Interval, mean, nearest_rank, percentile, sorted, t_critical};
use tokenlag_core::time::to_s;

use super::alternatives::DRAWS;
use super::residuals::Figure;
use super::search_space::{Feature, SearchSpace};
use super::structure::Structure;
use crate::findings::{Findings, FittedValue, PrefillSpeed, ServerLimit};
use crate::model::Probed;
use crate::observe::Chunking;
use crate::scheduler::{Admission, Batching, Costs, Job, Mixing, Model, Profile};
use crate::settings::{Declared, ServerSettings, Setting, SettingValue, Source};
use crate::unmodelled::UnmodelledBehaviour;

/// No cost is claimed more closely than this share of itself.
const MIN_ERROR: f64 = 0.01;
/// A setting is not called measured if values that differ by more than this factor fit as well.
const MAX_MEASURED_RATIO: f64 = 1.3;
/// A token budget is not called measured if the longest gaps were this many times what it allows.
const MAX_GAP_RATIO: f64 = 2.5;
/// No engine has a smaller budget by default.
const MIN_USUAL_BUDGET: u32 = 256;
/// The cost of context is told from that of streams if it varied by this share of its most, at one number of streams.
const MIN_CONTEXT_SPREAD: f64 = 0.4;

pub fn settings(structure: &Structure, space: &SearchSpace, probed: &Probed) -> ServerSettings {
    let measured = |value: u32| SettingValue::exactly(value.into(), Source::Measured);
    let scheduler = structure.best.hypothesis.scheduler;
    let value_of = |setting| match setting {
        Setting::MaxNumSeqs => {
            // A prefill that can't keep up with replies of one length also holds the streams level.
            let rules_out_no_limit = !structure.plausible(Feature::Batch, |own| own.max_num_seqs).contains(&None);
            let plateau = space.plateau.filter(|own| scheduler.max_num_seqs == Some(own.streams));
            let confirmed = plateau.filter(|own| rules_out_no_limit && (own.is_shared || own.is_refilled));
            confirmed.map_or(SettingValue::at_least(probed.streams.into()), |own| measured(own.streams))
        }
        Setting::MaxNumBatchedTokens if !explains_long_gaps(structure) => SettingValue::at_least(1),
        Setting::MaxNumBatchedTokens => among(
            structure.plausible(Feature::TokenBudget, |own| own.max_num_batched_tokens.map(u64::from)),
            probed.prompt_tokens.high.into(),
        ),
        Setting::KvCacheTokens => among(structure.plausible(Feature::Kv, |own| own.kv_tokens), probed.context_tokens),
        Setting::BlockSize if !space.reported_block_sizes.is_empty() => {
            among(space.reported_block_sizes.iter().map(|&tokens| Some(tokens.into())).collect(), 1)
        }
        Setting::BlockSize if scheduler.block_size > 1 => {
            among(structure.plausible(Feature::Block, |own| Some(own.block_size.into())), 1)
        }
        Setting::BlockSize => SettingValue::at_least(1),
        Setting::StreamInterval if space.chunking == Chunking::Unknown => SettingValue::at_least(1),
        Setting::StreamInterval => measured(scheduler.stream_interval),
        Setting::Replicas if space.observations.replicas() > 1 || space.observations.is_one_engine() => {
            measured(space.observations.replicas())
        }
        Setting::Replicas => SettingValue::at_least(1),
    };
    let is_as_declared = |setting: Setting| match setting {
        Setting::MaxNumSeqs => space.max_num_seqs.is_some() && scheduler.max_num_seqs == space.max_num_seqs,
        Setting::KvCacheTokens => space.kv_tokens.is_some() && scheduler.kv_tokens == space.kv_tokens,
        Setting::StreamInterval | Setting::Replicas => {
            value_of(setting).value.is_none_or(|own| Some(own) == space.declared.get(setting))
        }
        _ => true,
    };
    let declared = |setting| space.declared.settings.get(&setting).copied().filter(|_| is_as_declared(setting));
    Setting::ALL.map(|setting| (setting, declared(setting).unwrap_or_else(|| value_of(setting)))).into()
}

/// A small budget can soak up other errors. But it would also cut the pauses that a prefill makes in other streams.
fn explains_long_gaps(structure: &Structure) -> bool {
    let residuals = structure.tuner.residuals;
    let timings = residuals.replay.timings(&structure.profile());
    let rows = || residuals.rows.iter().filter(|row| row.figure == Figure::MaxGap && row.is_steady);
    // Few prompts may be long. But a stall can reach as few streams, so only an unlikely budget is held to them.
    let is_unlikely =
        structure.best.hypothesis.scheduler.max_num_batched_tokens.is_some_and(|own| own < MIN_USUAL_BUDGET);
    let share = if is_unlikely { 0.99 } else { 0.9 };
    let long = |gaps_s: Vec<f64>| percentile(gaps_s, share).unwrap_or(0.0);
    let seen_s = long(rows().map(|row| residuals.observations.requests[row.subject].seen.max_gap).collect());
    seen_s <= MAX_GAP_RATIO * long(rows().map(|row| timings[row.subject].max_gap).collect())
}

/// The declared settings that the records refute.
pub fn differences(declared: &Declared, found: &ServerSettings) -> Vec<UnmodelledBehaviour> {
    let differs = |(&setting, own): (&Setting, &SettingValue)| {
        let seen = found.get(&setting).filter(|found| found.source != own.source)?;
        let seen = seen.value.or(seen.range.low)?;
        Some(UnmodelledBehaviour::SettingDiffers { setting, declared: own.value?, seen })
    };
    declared.settings.iter().filter_map(differs).collect()
}

/// A setting from the values that fit. The chosen one is first in `plausible`. `reached` is how far the records went.
fn among(plausible: Vec<Option<u64>>, reached: u64) -> SettingValue {
    let bounded = || plausible.iter().flatten().copied();
    let (low, high) = (bounded().min().unwrap_or(reached), bounded().max().filter(|_| !plausible.contains(&None)));
    let value = plausible[0].filter(|_| high.is_some_and(|high| high as f64 <= MAX_MEASURED_RATIO * low as f64));
    let source = if value.is_some() { Source::Measured } else { Source::NotReached };
    SettingValue { value, range: [Some(low), high].into(), source }
}

pub fn findings(
    structure: &Structure,
    space: &SearchSpace,
    settings: &ServerSettings,
    alternatives: &[Costs],
    probed: &Probed,
) -> Findings {
    let (observations, best) = (space.observations, &structure.profile());
    let estimate = |measure: &dyn Fn(&Profile) -> f64| with_range(best, alternatives, measure, measure(best));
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
        let values = sorted(observations.plain_decodes().map(|step| of(step.streams.into(), step.context)).collect());
        [0.02, 1.0].map(|share| nearest_rank(&values, share).unwrap_or(1.0))
    };
    let ([fewest, most], [least, fullest]) = (seen(|streams, _| streams), seen(|_, context| context));
    // With one mix of lengths, context rises with the streams, and their costs can't be told apart.
    let mut contexts: BTreeMap<u32, [f64; 2]> = BTreeMap::new();
    for step in observations.plain_decodes() {
        let [low, high] = contexts.entry(step.streams).or_insert([step.context; 2]);
        (*low, *high) = (low.min(step.context), high.max(step.context));
    }
    let are_apart = contexts.values().any(|[low, high]| high - low >= MIN_CONTEXT_SPREAD * fullest);
    let slope = |ends: [[f64; 2]; 2], units: f64| {
        let ms_at =
            |profile: &Profile| ends.map(|[streams, context]| profile.costs.decode(streams, context) * 1e3 / units);
        let measure = |profile: &Profile| ms_at(profile)[1] - ms_at(profile)[0];
        // It is the difference of two steps, and no surer than they are.
        with_range(best, alternatives, &measure, ms_at(best)[1])
    };
    let added_context = if are_apart { least } else { fullest };
    let has_tried_cache = observations.scored().any(|request| request.intended_cached > 0);
    let kv_tokens = ServerLimit::from(settings[&Setting::KvCacheTokens]);
    Findings {
        max_num_seqs: settings[&Setting::MaxNumSeqs].into(),
        max_num_batched_tokens: settings[&Setting::MaxNumBatchedTokens].into(),
        chunks_prefill: agreed(structure.plausible(Feature::TokenBudget, |s| s.chunks_prefill)),
        pauses_decoding: agreed(structure.plausible(Feature::Mixing, |s| s.mixing == Mixing::Paused)),
        least_ttft_ms: (lengths.len() > 1).then(|| estimate(&|profile| lone_ttft_s(profile, 1) * 1e3)),
        // A prompt that is short enough adds next to nothing to a step, and so has no speed.
        prefill: lengths
            .into_iter()
            .map(speed)
            .filter(|own| own.tokens_per_s.range.low > 0.0 || own.prompt_tokens * 2 > longest)
            .collect(),
        lightest_streams: fewest as u32,
        decode_ms: estimate(&|profile| profile.costs.decode(fewest, least) * 1e3),
        decode_ms_per_stream: (most > fewest).then(|| slope([[fewest, least], [most, added_context]], most - fewest)),
        decode_ms_per_1k_context: are_apart
            .then(|| slope([[fewest, least], [fewest, fullest]], (fullest - least).max(1.0) / 1e3)),
        preempts: kv_tokens
            .value
            .filter(|&tokens| 2 * probed.context_tokens > tokens)
            .and(agreed(structure.plausible(Feature::Kv, |s| s.admission != Admission::WholeReply))),
        kv_tokens,
        caches_prefixes: agreed(structure.plausible(Feature::PrefixCache, |s| s.caches_prefixes))
            .filter(|_| has_tried_cache || space.declared.caches_prefixes.is_some()),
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

/// `measure` of the best profile, with a 95% range from the alternative costs. `size` scales the least error.
fn with_range(best: &Profile, alternatives: &[Costs], measure: &dyn Fn(&Profile) -> f64, size: f64) -> FittedValue {
    let value = measure(best);
    let others = alternatives.iter().map(|costs| measure(&Profile { costs: costs.clone(), ..*best }));
    let variance = mean(others.map(|other| (other - value).powi(2))).unwrap_or(0.0);
    let reach = (t_critical(DRAWS, 0.025) * variance.sqrt()).max(MIN_ERROR * size);
    FittedValue { value, range: [(value - reach).max(0.0), value + reach].into() }
}

fn agreed(plausible: Vec<bool>) -> Option<bool> {
    plausible.iter().all(|&each| each == plausible[0]).then_some(plausible[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_measured_only_where_no_far_value_fits_as_well() {
        let found = |plausible: &[Option<u64>]| {
            let own = among(plausible.into(), 900);
            (own.value, own.range.ends())
        };
        assert_eq!(found(&[Some(2048), Some(1920)]), (Some(2048), [Some(1920), Some(2048)]));
        assert_eq!(found(&[Some(2048), Some(8192)]), (None, [Some(2048), Some(8192)]));
        assert_eq!(found(&[Some(2048), None]), (None, [Some(2048), None]));
        assert_eq!(found(&[None]), (None, [Some(900), None]));
    }
}
