//! The tables and sentences on outcomes, percentiles and SLOs that several pages share.

use itertools::Itertools;
use tokenlag_analysis::run::groups::Group;
use tokenlag_analysis::run::latencies::{Latencies, POOLED_GAPS};
use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::run::tally::ErrorGroup;
use tokenlag_analysis::run::verdict::{Judgement, LimitResult, Verdict};
use tokenlag_analysis::stats::{Distribution, PERCENTILES};
use tokenlag_core::text::{count, figure, percent, round_figure, span, whole_percent};

use crate::page::{Block, Tile};
use crate::table::{Columns, Table, cell, interval_cell};
use crate::words::slo::{assumption, observed};

const ERRORS_SHOWN: usize = 5;

pub fn errors(errors: &[ErrorGroup], all: &Latencies) -> [Block; 2] {
    let line = |group: &ErrorGroup| {
        let status =
            group.http_status.filter(|status| *status != 200).map(|status| format!(" {status}")).unwrap_or_default();
        (format!("{} × {}{status}", count(group.count), group.outcome.name()), group.message.clone())
    };
    let has_survivors = all.requests.failed > 0 && all.requests.ok > 0;
    let note = if has_survivors { "The figures below cover only the requests that succeeded." } else { "" };
    [Block::Errors(errors.iter().take(ERRORS_SHOWN).map(line).collect()), Block::Text(note.to_owned())]
}

pub fn row(metric: &Distribution) -> impl Iterator<Item = String> {
    metric.percentiles().into_iter().chain([metric.max, metric.mean]).map(cell).chain([count(metric.count)])
}

pub fn empty_table() -> Table {
    Table::new(["ms", "P50", "P90", "P95", "P99", "max", "mean", "count"])
}

pub fn percentiles(all: &Latencies, stream: bool) -> Table {
    let mut table = empty_table();
    let ttft = all.metric(Metric::Ttft);
    let differs_from_ttft = |metric: &Distribution| {
        metric.count != ttft.count
            || [(metric.p50, ttft.p50), (metric.p99, ttft.p99)]
                .iter()
                .any(|(own, base)| *own > base.map(|ms| ms * 1.02 + 1.0))
    };
    for figure in Metric::ALL.into_iter().filter(|_| all.requests.ok > 0) {
        let metric = all.metric(figure);
        let is_needless = matches!(figure, Metric::TtftFromDue | Metric::FirstAnswer)
            && (!differs_from_ttft(metric) || metric.count == 0);
        if is_needless || (!stream && figure != Metric::EndToEnd) {
            continue;
        }
        table.add(figure.label(), row(metric));
        if metric.count > 0 {
            let intervals = PERCENTILES.map(|(name, _)| interval_cell(metric.bounds(name)));
            table.add("  95% interval", intervals.into_iter().chain(std::iter::repeat_n(String::new(), 3)));
        }
    }
    if let Some(gaps) = all.metrics.get(POOLED_GAPS).filter(|gaps| gaps.count > 0) {
        table.add("Gaps, pooled", row(gaps));
    }
    table
}

/// Mean latencies, which other tools quote.
pub fn means<'a>(kind: &str, rows: impl IntoIterator<Item = (String, &'a Latencies)>) -> Table {
    Columns::new(rows, kind, |(name, _)| name.clone())
        .add_figures("TTFT ms", |(_, all)| all.metric(Metric::Ttft).mean)
        .add_figures("TPOT ms", |(_, all)| all.metric(Metric::Tpot).mean)
        .add_figures("end to end ms", |(_, all)| all.metric(Metric::EndToEnd).mean)
        .finish()
}

/// The first columns of a table of groups.
pub fn group_counts<'a>(kind: &str, groups: &'a [Group]) -> Columns<&'a Group> {
    let mut table = Columns::new(groups, kind, |group| group.name.clone());
    table.add("ok", |group| count(group.latencies.requests.ok));
    table.add("failed", |group| count(group.latencies.requests.failed));
    table
}

pub fn groups(kind: &str, groups: &[Group]) -> Table {
    let mut table = group_counts(kind, groups);
    for figure in [Metric::Ttft, Metric::Tpot, Metric::EndToEnd] {
        table.add_figures(format!("{} P50", figure.abbreviation()), |group| group.latencies.metric(figure).p50);
        table.add_figures("P99", |group| group.latencies.metric(figure).p99);
    }
    table.add_if_any("SLO", |group| Some(group.slo.as_ref()?.verdict.name().to_owned())).finish()
}

/// The verdict first, and then what qualifies it. `seconds` is how long the load lasted, if it was one.
pub fn verdict(slo: &Judgement, seconds: Option<f64>) -> Vec<String> {
    let (word, attainment) = (slo.verdict.name().to_uppercase(), slo.attainment.map_or("-".to_owned(), percent));
    let goodput = seconds.map(|_| format!(", goodput {} requests/s", cell(slo.goodput_per_s))).unwrap_or_default();
    let target = format!("{}, at {}% confidence", slo.description, slo.confidence);
    let lead = match slo.verdict {
        Verdict::Undecided => slo.limits.iter().map(with_headroom).join("; "),
        _ => target,
    };
    let queue = slo.limits.iter().find_map(|limit| limit.may_queue_past).filter(|_| slo.verdict == Verdict::Undecided);
    let queue = queue.map(|size| {
        format!("The server was seen to take only {size} requests at once. If that is its limit, queues too rare for this run would miss the SLO.")
    });
    let needed = slo.requests_needed().map(|needed| {
        let sent = slo.limits[0].count.max(1) as f64 / slo.limits[0].limit.traffic();
        let longer = seconds
            .map(|seconds| format!(", or {} more at this load", span((seconds * (needed as f64 / sent - 1.0)).ceil())));
        let (needed, longer) = (count(needed), longer.unwrap_or_default());
        format!("Deciding at {}% confidence takes about {needed} requests{longer}.", slo.confidence)
    });
    let assumed = slo.assumes().map(|own| assumption(own).to_owned());
    let lead = format!("SLO {word}: {lead}. Attainment {attainment}{goodput}.");
    let preset = slo.preset.as_deref().map(unofficial);
    [Some(lead), open_guess(slo), queue, needed, assumed, preset].into_iter().flatten().collect()
}

/// As in "P99 TTFT was 210 ms, 53% under its limit of 450 ms".
fn with_headroom(result: &LimitResult) -> String {
    let (name, observed, limit) = (result.limit.label(), observed(result), result.limit.limit_text());
    match result.margin() {
        Some(share) => {
            let side = if share < 0.0 { "over" } else { "under" };
            format!("{name} measured {observed}, {} {side} the limit of {limit}", whole_percent(share))
        }
        None if result.misses > 0 => format!("{name} fell among the failed requests, against a limit of {limit}"),
        None => format!("{name} was not measured, against a limit of {limit}"),
    }
}

pub fn median_tile(all: &Latencies, metric: Metric) -> Option<Tile> {
    let Distribution { p50, p99, .. } = *all.metric(metric);
    Some(Tile::new(format!("{} P50", metric.label()), figure(p50?), "ms", format!("P99 {} ms", cell(p99))))
}

pub fn limit_tiles(slo: &Judgement) -> impl Iterator<Item = Tile> {
    slo.limits.iter().map(|result| {
        let note = format!("limit {}: {}", result.limit.limit_text(), result.verdict.name());
        Tile::new(result.limit.label(), observed(result), "", note)
    })
}

/// Says what a question mark in the table of percentiles means, if it has one.
pub fn missing_bounds(all: &Latencies) -> Block {
    let has_one = Metric::ALL.iter().any(|&figure| !all.metric(figure).requests_needed.is_empty());
    Block::Text(if has_one { "A ? is a bound that it would take more requests to give." } else { "" }.to_owned())
}

/// Says so if a guess at TPOT is what leaves the SLO undecided.
pub fn open_guess(slo: &Judgement) -> Option<String> {
    let range = slo.limits.iter().find_map(|limit| limit.guessed_range_ms)?;
    let [low, high] = range.ends().map(round_figure);
    (slo.verdict == Verdict::Undecided).then(|| {
        format!("TPOT is a guess that may be anywhere from {low} to {high} ms, which more requests would not narrow.")
    })
}

pub fn unofficial(preset: &str) -> String {
    format!("The limits are MLPerf's for {preset}, but this is no official MLPerf result.")
}

pub fn limits(slo: &Judgement) -> Table {
    let mut table = Table::new(["", "limit", "measured", "margin", "misses", "of", "verdict"]);
    for result in &slo.limits {
        let cells = [
            result.limit.limit_text(),
            observed(result),
            result.margin().map_or(cell(None), |share| format!("{:.0}%", share * 100.0)),
            count(result.misses),
            count(result.count),
            result.verdict.name().to_owned(),
        ];
        table.add(result.limit.label(), cells);
    }
    table
}
