//! A server's settings in its own flags, and what changing one would do.

use tokenlag_core::text::{count, whole_percent};
use tokenlag_model::prediction::{Advice, BySettings, Change, Estimate, Prediction};
use tokenlag_model::settings::Setting;

/// vLLM's, where the server is not known to be another. `None` if it has no such flag.
pub fn flag(software: Option<&str>, setting: Setting, value: u64) -> Option<String> {
    let name = match (software.unwrap_or_default(), setting) {
        ("sglang", Setting::MaxNumSeqs) => "max-running-requests",
        ("sglang", Setting::MaxNumBatchedTokens) => "chunked-prefill-size",
        ("sglang", Setting::KvCacheTokens) => "max-total-tokens",
        ("tensorrt_llm", Setting::MaxNumSeqs) => "max_batch_size",
        ("tensorrt_llm", Setting::MaxNumBatchedTokens) => "max_num_tokens",
        ("llamacpp", Setting::MaxNumSeqs) => "parallel",
        ("llamacpp", Setting::MaxNumBatchedTokens) => "batch-size",
        ("llamacpp", Setting::KvCacheTokens) => "ctx-size",
        ("ollama", Setting::MaxNumSeqs) => return Some(format!("OLLAMA_NUM_PARALLEL={value}")),
        ("ollama" | "llamacpp" | "tensorrt_llm", _) | (_, Setting::KvCacheTokens) => return None,
        _ => setting.name(),
    };
    Some(format!("--{name} {value}"))
}

/// A ratio as a change, such as "+12% (+5% to +20%)".
pub fn gain(Estimate { estimate, range }: Estimate) -> String {
    let signed = |times: f64| match times {
        ..0.995 => format!("-{}", whole_percent(1.0 - times)),
        ..10.0 => format!("+{}", whole_percent((times - 1.0).abs())),
        _ => format!("×{times:.0}"),
    };
    format!("{} ({} to {})", signed(estimate), signed(range.low), signed(range.high))
}

pub fn advice(advice: &Advice) -> String {
    let Some(Change { setting, from, value, flag, gain: times }) = &advice.change else {
        return "No one change of the batch limit, the tokens a step or the KV cache is predicted to add 5% of capacity."
            .to_owned();
    };
    let change = flag.as_ref().map_or(format!("{} of {}", setting.name(), count(*value)), |flag| format!("`{flag}`"));
    let from = from.map(|own| format!(" in place of {}", count(own))).unwrap_or_default();
    let effect =
        times.map_or("meet the SLO at some loads".to_owned(), |own| format!("change capacity by {}", gain(own)));
    let memory = match setting {
        Setting::KvCacheTokens => " That takes more of the GPU's memory, or a KV cache in 8 bits.",
        _ => "",
    };
    let doubt = if times.is_some_and(|own| own.range.low < 1.0) {
        " That may be no gain, so try it with `tokenlag tune`."
    } else {
        ""
    };
    format!("The one change that helps most is {change}{from}, which is predicted to {effect}.{memory}{doubt}")
}

/// The settings that a prediction with `--set` is for.
pub fn chosen(prediction: &Prediction) -> Option<String> {
    let (settings, all) = (&prediction.settings, &prediction.candidates);
    let merit = if BySettings::best(all).is_some_and(|best| all[best].at_load.is_some()) {
        "do best at this load"
    } else {
        "have the most capacity"
    };
    match all.len() {
        _ if settings.is_empty() => None,
        0 => Some(format!("That is with {settings}.")),
        many => Some(format!("Of {many} combinations, {settings} is predicted to {merit}. What follows is with that.")),
    }
}
