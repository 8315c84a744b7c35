//! A sweep's own choice of loads, its knee and its verdict.

use itertools::Itertools;
use tokenlag_core::spec::settings::Pace;

use super::Step;
use crate::run::latencies::Latencies;
use crate::run::metric::Metric;
use crate::run::summary::Summary;
use crate::run::verdict::Verdict;

/// A doubling of the load that gains less throughput than this shows that the server is saturated.
const SATURATED_GAIN: f64 = 1.1;
/// The most streams, or times a trace's speed.
const MAX_TIMES: u32 = 1024;

/// Loads that the user listed must all pass. A sweep that picks its own goes on to saturation, so one pass is enough.
pub fn verdict(steps: &[Step], workloads: usize, picks_loads: bool) -> Verdict {
    let of_workload = |workload: usize| {
        let verdicts = steps
            .iter()
            .filter(|step| step.entry.workload == workload && step.summary.outages.is_empty())
            .filter_map(Step::verdict);
        if picks_loads { verdicts.min() } else { verdicts.max() }.unwrap_or(Verdict::Undecided)
    };
    (0..workloads).map(of_workload).max().unwrap_or(Verdict::Undecided)
}

/// The knee is the load with the most throughput for its latency. If that is the highest tried, none was reached.
pub fn mark_knee(steps: &mut [Step], workload: usize) {
    let mut own: Vec<&mut Step> =
        steps.iter_mut().filter(|step| step.entry.workload == workload && step.summary.is_undisturbed()).collect();
    own.retain(|step| !step.summary.has_wrong_replies());
    own.sort_by(|a, b| a.load().total_cmp(&b.load()));
    let power = |step: &Step| Some(step.summary.throughput.requests_per_s? / mean_wait_ms(&step.summary.all)?);
    let best = (0..own.len()).filter_map(|place| Some((place, power(own[place])?))).max_by(|a, b| a.1.total_cmp(&b.1));
    if let Some((place, _)) = best.filter(|(place, _)| place + 1 < own.len()) {
        own[place].knee = true;
    }
}

/// Whether some workload was measured whole at two loads, without which nothing can be said of a knee.
pub fn could_show_knee(steps: &[Step]) -> bool {
    let is_whole = |step: &&Step| step.summary.is_undisturbed() && step.summary.all.requests.ok > 0;
    !steps.iter().filter(is_whole).map(|step| step.entry.workload).all_unique()
}

/// From due to the last token.
fn mean_wait_ms(all: &Latencies) -> Option<f64> {
    let [from_due, from_sent, e2e] =
        [Metric::TtftFromDue, Metric::Ttft, Metric::EndToEnd].map(|own| all.metric(own).mean);
    Some(e2e? + from_due.zip(from_sent).map_or(0.0, |(from_due, from_sent)| from_due - from_sent))
}

/// The next load of a sweep that picks its own: twice the last, until that stops paying.
pub fn next_own_load(first: Pace, done: &[&Summary]) -> Option<Pace> {
    let Some((last, earlier)) = done.split_last() else { return Some(first) };
    let throughput = |summary: &Summary| summary.throughput.requests_per_s.unwrap_or(0.0);
    let is_saturated =
        earlier.len() >= 2 && earlier.iter().any(|summary| throughput(summary) * SATURATED_GAIN > throughput(last));
    let is_breaking =
        !last.valid || last.has_wrong_replies() || last.all.requests.failed * 10 > last.all.requests.total;
    let times = Some(1 << done.len().min(20)).filter(|&times| !is_saturated && !is_breaking && times <= MAX_TIMES)?;
    Some(match first {
        Pace::Trace { speed, max_concurrency } => Pace::Trace { speed: speed * f64::from(times), max_concurrency },
        _ => Pace::Closed { concurrency: times },
    })
}
