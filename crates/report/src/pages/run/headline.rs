//! What a reader of a run's page sees first: its verdict, tiles and caveats.

use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::run::summary::Summary;
use tokenlag_analysis::run::verdict::{Judgement, Verdict};
use tokenlag_core::record::manifest::Provenance;
use tokenlag_core::spec::workload::Source;
use tokenlag_core::text::{count, counted, figure, percent, span};

use crate::page::{Caveat, Tile};
use crate::pages::{SIMULATED, latencies, tone_of};
use crate::style::Tone;
use crate::words::load::output_rate;

pub fn verdict(summary: &Summary) -> (Tone, Vec<String>) {
    let seconds = Some(summary.window.map_or(0.0, |window| window.seconds));
    let requests = &summary.all.requests;
    // In a mix, only requests that are not streamed may have succeeded.
    let has_streams = summary.all.metric(Metric::Ttft).count > 0;
    let what = if has_streams { "first token" } else { "reply" };
    let wait = Metric::first_seen(has_streams);
    let Some((p50, p99)) = summary.all.metric(wait).p50.zip(summary.all.metric(wait).p99) else {
        let slo = summary.slo.iter().flat_map(|slo| latencies::verdict(slo, seconds));
        let why = if requests.total == 0 { ", as none was measured" } else { "" };
        return (Tone::Bad, [format!("No request succeeded{why}.")].into_iter().chain(slo).collect());
    };
    let (tone, mut sentences) = match &summary.slo {
        Some(slo) => (
            tone_of(slo.verdict),
            replay_met(summary, slo).into_iter().chain(latencies::verdict(slo, seconds)).collect(),
        ),
        None => {
            let waited = summary.all.metric(wait).count;
            let which = if waited < requests.ok { " that were streamed" } else { "" };
            let failed = percent(requests.failed as f64 / requests.total as f64);
            let (tone, lead) = match requests.failed {
                0 => (Tone::Strong, format!("Half of the requests{which}")),
                _ => (Tone::Doubtful, format!("{failed} of requests failed. Half of the others{which}")),
            };
            let tail = if waited >= 100 { "99%" } else { "all" };
            let pace = |rate| format!(" The median reply then came at {} tokens/s.", figure(rate));
            let pace = summary.throughput.per_user_tokens_per_s.map(pace).unwrap_or_default();
            let [p50, p99] = [p50, p99].map(|ms| span(ms / 1e3));
            (tone, vec![format!("{lead} had their {what} within {p50}, and {tail} within {p99}.{pace}")])
        }
    };
    if !summary.valid {
        sentences[0].insert_str(0, "Not to be trusted, as the client spoiled the run: ");
    }
    (if summary.valid { tone } else { Tone::Doubtful }, sentences)
}

/// A replay sends the very requests that were asked about, so what they met is a fact, whatever more of them might do.
fn replay_met(summary: &Summary, slo: &Judgement) -> Option<String> {
    let is_replay = matches!(summary.workload.source, Source::Trace { .. }) && !summary.partial;
    let is_met = slo.limits.iter().all(|limit| limit.margin() >= Some(0.0) && limit.guessed_range_ms.is_none());
    (is_replay && is_met && slo.verdict == Verdict::Undecided).then(|| {
        let total = summary.all.requests.total;
        let misses = total - (slo.attainment.unwrap_or(0.0) * total as f64).round() as u64;
        let misses = if misses == 0 { "none".to_owned() } else { count(misses) };
        format!(
            "This traffic met the SLO: {misses} of its {} missed a limit. Whether more like it would is still open.",
            counted(total, "request")
        )
    })
}

pub fn tiles(summary: &Summary) -> Vec<Tile> {
    let throughput = &summary.throughput;
    let requests = &summary.all.requests;
    let (output, unit) = output_rate(throughput);
    let output = output.map_or(String::new(), |rate| format!("{} {unit}", figure(rate)));
    let others = [
        throughput.requests_per_s.map(|rate| Tile::new("Throughput", figure(rate), "requests/s", output)),
        Some(Tile::new("Failed", count(requests.failed), "", format!("of {} requests", count(requests.total)))),
    ];
    let limits: Vec<Tile> = summary.slo.iter().flat_map(latencies::limit_tiles).collect();
    // The limits take the places of the medians.
    let medians =
        [Metric::Ttft, Metric::Tpot, Metric::EndToEnd].map(|metric| latencies::median_tile(&summary.all, metric));
    let medians = medians.into_iter().flatten().take(3_usize.saturating_sub(limits.len()));
    limits.into_iter().chain(medians).chain(others.into_iter().flatten()).collect()
}

pub fn caveats(summary: &Summary) -> Vec<Caveat> {
    let provenance = match &summary.provenance {
        Some(Provenance::Imported { tool, .. }) => {
            Some(format!("IMPORTED: {tool} measured these requests, and tokenlag only summarised them."))
        }
        _ => None,
    };
    let spoiling = [
        (!summary.valid).then(|| "INVALID: the client spoiled this measurement; see the warnings.".to_owned()),
        summary.shortfall.as_ref().map(|why| format!("PARTIAL: {why}.")),
    ];
    let kinds = [
        provenance,
        summary.shard.map(|shard| {
            format!("SHARD {shard}: this is one host's part of the load. Merge all parts with `tokenlag report`.")
        }),
        summary.workload.disclaimer(),
        summary.simulated.then(|| SIMULATED.to_owned()),
        (!summary.stream && summary.workload.generates())
            .then(|| "NOT STREAMED: the user waited for the whole reply, so there is no TTFT or TPOT.".to_owned()),
    ];
    spoiling.into_iter().flatten().map(Caveat::Spoiling).chain(kinds.into_iter().flatten().map(Caveat::Kind)).collect()
}
