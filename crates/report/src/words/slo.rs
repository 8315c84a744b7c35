//! A limit beside what was measured, and what a pass rests on.

use tokenlag_analysis::run::verdict::{Assumption, LimitResult};
use tokenlag_core::spec::slo::SloMetric;
use tokenlag_core::text::{percent, span};

pub fn assumption(assumption: Assumption) -> &'static str {
    match assumption {
        Assumption::Tail => {
            "The pass assumes that the server has no stall too rare for this run to have met. For a proof that assumes \
             nothing, use --verdict-rule count and more requests."
        }
        Assumption::Model => {
            "The pass assumes that the fitted model is right about queues too rare for the trial to have met. For a \
             proof that assumes nothing, use --verdict-rule count and more time."
        }
    }
}

/// As in "210 ms".
pub fn observed(result: &LimitResult) -> String {
    match result.observed_ms {
        _ if result.count == 0 => "-".to_owned(),
        _ if result.limit.metric == SloMetric::Errors => percent(result.missed_share()),
        Some(ms) => span(ms / 1e3),
        None if result.misses > 0 => "failed".to_owned(),
        None => "not measured".to_owned(),
    }
}

/// As in "P99 TTFT 210 ms (limit 450 ms)".
pub fn beside_limit(result: &LimitResult) -> String {
    format!("{} {} (limit {})", result.limit.label(), observed(result), result.limit.limit_text())
}
