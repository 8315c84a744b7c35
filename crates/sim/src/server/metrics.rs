//! Prometheus metrics, under vLLM's names so that its dashboards work unchanged.

use tokenlag_model::scheduler::Gauges;

#[derive(Default)]
pub struct Counters {
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub generated_tokens: u64,
    pub successes: u64,
}

pub fn page(model_name: &str, gauges: Gauges, counters: &Counters) -> String {
    let label = serde_json::Value::from(model_name);
    let series = [
        ("num_requests_running", "gauge", gauges.running as f64),
        ("num_requests_waiting", "gauge", gauges.waiting as f64),
        ("kv_cache_usage_perc", "gauge", gauges.kv_cache_use),
        ("prompt_tokens_total", "counter", counters.prompt_tokens as f64),
        ("generation_tokens_total", "counter", counters.generated_tokens as f64),
        ("prefix_cache_queries_total", "counter", counters.prompt_tokens as f64),
        ("prefix_cache_hits_total", "counter", counters.cached_tokens as f64),
        ("request_success_total", "counter", counters.successes as f64),
    ];
    series
        .map(|(name, kind, value)| format!("# TYPE vllm:{name} {kind}\nvllm:{name}{{model_name={label}}} {value}\n"))
        .concat()
}
