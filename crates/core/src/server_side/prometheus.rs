//! Picks the few series that matter out of a page in Prometheus's text format.

use super::Reading;
use crate::stats::mean;

/// Each figure's names on vLLM (which `sim` borrows), SGLang, llama.cpp and TGI, without any `_total`.
const RUNNING: [&str; 4] =
    ["vllm:num_requests_running", "sglang:num_running_reqs", "llamacpp:requests_processing", "tgi_batch_current_size"];
const WAITING: [&str; 4] =
    ["vllm:num_requests_waiting", "sglang:num_queue_reqs", "llamacpp:requests_deferred", "tgi_queue_size"];
const KV_CACHE_USE: [&str; 4] =
    ["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage", "llamacpp:kv_cache_usage_ratio"];
const PREEMPTIONS: [&str; 2] = ["vllm:num_preemptions", "sglang:num_retracted_requests"];
const CACHE_QUERIES: [&str; 2] = ["vllm:prefix_cache_queries", "sglang:prompt_tokens"];
const CACHE_HITS: [&str; 2] = ["vllm:prefix_cache_hits", "sglang:cached_tokens"];

impl Reading {
    /// `None` if the page has none of the known series. Counts are added up over labels, and shares are averaged.
    pub fn parse(page: &str) -> Option<Self> {
        let series: Vec<(&str, f64)> = page.lines().filter_map(name_and_value).collect();
        let values = |names: &[&str]| {
            let name = names.iter().find(|name| series.iter().any(|(known, _)| known == *name));
            series.iter().filter(|(known, _)| Some(known) == name).map(|(_, value)| *value).collect::<Vec<_>>()
        };
        let sum = |names: &[&str]| values(names).into_iter().reduce(|a, b| a + b);
        let reading = Self {
            running: sum(&RUNNING),
            waiting: sum(&WAITING),
            kv_cache_use: mean(values(&KV_CACHE_USE)),
            preemptions: sum(&PREEMPTIONS),
            cache_queries: sum(&CACHE_QUERIES),
            cache_hits: sum(&CACHE_HITS),
            ..Self::default()
        };
        (reading != Self::default()).then_some(reading)
    }
}

fn name_and_value(line: &str) -> Option<(&str, f64)> {
    let (name, rest) = line.split_at(line.find(['{', ' ', '\t'])?);
    // A label's text may hold anything, but the value and the optional time after it hold no brace.
    let value =
        rest.rsplit('}').next()?.split_whitespace().next()?.parse().ok().filter(|value: &f64| value.is_finite())?;
    Some((name.strip_suffix("_total").unwrap_or(name), value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn engines_are_added_up_and_lookalike_series_are_not() {
        let page = "# HELP vllm:num_requests_waiting 5\nvllm:num_requests_waiting{engine=\"0\",model_name=\"a} 9\"} 2.0 1700000000\n\
                    vllm:num_requests_waiting{engine=\"1\"} 3\nvllm:num_requests_waiting_by_reason{reason=\"x\"} 5\n\
                    vllm:kv_cache_usage_perc{engine=\"0\"} 0.25\nvllm:kv_cache_usage_perc{engine=\"1\"} 0.75\n\
                    vllm:num_preemptions_total 4\nvllm:num_preemptions_created 1.7e9\nvllm:num_requests_running NaN";
        let expected =
            Reading { waiting: Some(5.0), kv_cache_use: Some(0.5), preemptions: Some(4.0), ..Reading::default() };
        assert_eq!(Reading::parse(page), Some(expected));
        assert_eq!(Reading::parse("<html>go_goroutines 8"), None);
    }

    #[test]
    fn each_server_has_its_own_names() {
        for page in [
            "sglang:num_running_reqs{tp_rank=\"0\"} 4\r\nsglang:num_queue_reqs 7",
            "tgi_batch_current_size 4\ntgi_queue_size\t7",
            "llamacpp:requests_processing 4\nllamacpp:requests_deferred 7",
        ] {
            assert_eq!(
                Reading::parse(page).map(|reading| (reading.running, reading.waiting)),
                Some((Some(4.0), Some(7.0)))
            );
        }
    }
}
