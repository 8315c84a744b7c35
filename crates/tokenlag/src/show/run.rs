//! The result of one run, in words and tables.

use tokenlag_core::manifest::StopReason;
use tokenlag_core::record::TokenSource;
use tokenlag_core::sample::Figure;
use tokenlag_core::slo::{Judgement, Verdict};
use tokenlag_core::stats::{Distribution, PERCENTILES};
use tokenlag_core::summary::{Group, Length, POOLED_GAPS, Summary};
use tokenlag_core::text::{count, figure, percent, printable, round_figure, span};
use tokenlag_core::window::{Basis, Window};

use super::table::{Table, cell, interval_cell};
use super::terminal::{self, Tone, tint, wrapped};

const ERRORS_SHOWN: usize = 5;
pub const SIMULATED: &str = "SIMULATED: these figures come from tokenlag's simulator, not a real server.";

pub fn present(summary: &Summary, as_json: bool) {
    if as_json {
        terminal::json(summary)
    } else {
        print(summary)
    }
    terminal::checks(&summary.checks);
}

fn print(summary: &Summary) {
    let fact = |(label, text): (&str, String)| wrapped(&format!("{label:<11} {}", printable(&text)), &" ".repeat(12));
    let mut blocks = vec![
        caveats(summary).iter().map(|line| tint(&wrapped(line, ""), Tone::Doubtful)).collect::<Vec<_>>().join("\n"),
    ];
    blocks.push(facts(summary).into_iter().map(fact).collect::<Vec<_>>().join("\n"));
    blocks.push(errors(summary).join("\n"));
    if summary.all.requests.ok > 0 {
        blocks.push(latencies(summary).to_terminal());
        let splits = [("URL", &summary.by_url), ("Class", &summary.by_class), ("Turn", &summary.by_turn)];
        blocks.extend(
            splits
                .into_iter()
                .filter(|(_, split)| !split.is_empty())
                .map(|(kind, split)| groups(kind, split).to_terminal()),
        );
    }
    blocks.extend(summary.slo.as_ref().map(|slo| format!("{}\n{}", verdict(slo), limits(slo).to_terminal())));
    blocks.retain(|block| !block.is_empty());
    terminal::result(&format!("\n{}\n", blocks.join("\n\n")));
}

/// What must be known before any figure is read.
fn caveats(summary: &Summary) -> Vec<String> {
    let lines = [
        (!summary.valid).then(|| "INVALID: the client spoiled this measurement; see the warnings.".to_owned()),
        StopReason::shortfall(summary.stop_reason).map(|why| format!("PARTIAL: {why}.")),
        summary
            .simulated
            .then(|| "SIMULATED: these figures come from tokenlag's simulator, not a real server.".to_owned()),
        (!summary.stream)
            .then(|| "NOT STREAMED: the user waited for the whole reply, so there is no TTFT or TPOT.".to_owned()),
    ];
    lines.into_iter().flatten().collect()
}

fn facts(summary: &Summary) -> Vec<(&'static str, String)> {
    let mut facts: Vec<_> = summary.servers.iter().map(|server| ("Server", server.describe())).collect();
    let (load, lengths, requests, throughput) =
        (&summary.load, &summary.lengths, &summary.all.requests, &summary.throughput);
    let achieved =
        format!("achieved {}/s, with {} in flight on average", cell(load.achieved_per_s), cell(load.mean_in_flight));
    facts.push(("Load", format!("offered {}; {achieved}", load.offered.describe(summary.workload.unit()))));
    let cached =
        lengths.cached_share.map_or("cached share unknown".to_owned(), |share| format!("{} cached", percent(share)));
    let intended = lengths
        .intended_cached_share
        .filter(|&share| share > 0.0)
        .map(|share| format!(", {} intended", percent(share)));
    facts.extend(summary.workload.source.file().map(|file| ("Workload", format!("{} ({})", file.path, file.format))));
    facts.push(("Prompts", format!("{}; {cached}{}", length(&lengths.input), intended.unwrap_or_default())));
    facts.push(("Replies", length(&lengths.output)));

    let failures = requests.by_outcome.iter().filter(|(outcome, _)| outcome.name() != "ok");
    let failures: Vec<_> = failures.map(|(outcome, number)| format!("{} {}", count(*number), outcome.name())).collect();
    let kinds = if failures.is_empty() { String::new() } else { format!(" ({})", failures.join(", ")) };
    facts.push(("Requests", format!("{} ok, {} failed{kinds}", count(requests.ok), count(requests.failed))));
    facts.extend(summary.conversations.as_ref().map(|all| {
        let cut = all.total.saturating_sub(all.completed + all.failed);
        (
            "Turns",
            format!(
                "{} conversations completed, {} ended by a failed turn, {} cut short",
                count(all.completed),
                count(all.failed),
                count(cut)
            ),
        )
    }));
    if let Some(window) = summary.window.filter(|_| requests.ok > 0) {
        let [requests, output, input] =
            [throughput.requests_per_s, throughput.output_tokens_per_s, throughput.input_tokens_per_s].map(cell);
        facts.push((
            "Throughput",
            format!(
                "{requests} requests/s, {output} output and {input} prompt tokens/s, over {}",
                describe_window(window)
            ),
        ));
    }
    facts.extend(
        throughput.per_user_tokens_per_s.map(|rate| ("Each user", format!("{} tokens/s at the median", figure(rate)))),
    );
    facts
}

fn describe_window(window: Window) -> String {
    let basis = match window.basis {
        Basis::WholeRun => "",
        Basis::EachStream => " on each stream",
        Basis::Arrivals => " of arrivals",
    };
    format!("{}{basis}", span(window.seconds))
}

fn length(length: &Length) -> String {
    let seen = match (length.mean, length.min, length.max) {
        (Some(mean), Some(min), Some(max)) if min < max => {
            format!("{} tokens on average ({} to {})", round_figure(mean), count(min.into()), count(max.into()))
        }
        (Some(mean), ..) => format!("{} tokens", round_figure(mean)),
        _ => "length unknown".to_owned(),
    };
    let source = match length.sources.keys().max() {
        Some(TokenSource::ChunkEstimate) => ", an estimate from counting chunks",
        Some(TokenSource::Tokenizer) => " by the tokenizer",
        _ => "",
    };
    format!(
        "{seen}{source}{}",
        length.asked_mean.map(|asked| format!(", asked {}", round_figure(asked))).unwrap_or_default()
    )
}

pub fn errors(summary: &Summary) -> Vec<String> {
    let lines = summary.errors.iter().take(ERRORS_SHOWN).map(|group| {
        let status =
            group.http_status.filter(|status| *status != 200).map(|status| format!(" {status}")).unwrap_or_default();
        let label = tint(&format!("{} × {}{status}", count(group.count), group.outcome.name()), Tone::Bad);
        wrapped(&format!("{label}: {}", printable(&group.message)), "    ")
    });
    let survivors = summary.all.requests.failed > 0 && summary.all.requests.ok > 0;
    lines.chain(survivors.then(|| "The figures below cover only the requests that succeeded.".to_owned())).collect()
}

fn latencies(summary: &Summary) -> Table {
    let mut table = Table::new(["ms", "P50", "P90", "P95", "P99", "max", "count"]);
    let row = |metric: &Distribution| {
        metric.percentiles().into_iter().chain([metric.max]).map(cell).chain([count(metric.count)])
    };
    let ttft = summary.all.metric(Figure::Ttft);
    let differs_from_ttft = |metric: &Distribution| {
        metric.count != ttft.count
            || [(metric.p50, ttft.p50), (metric.p99, ttft.p99)]
                .iter()
                .any(|(own, base)| *own > base.map(|ms| ms * 1.02 + 1.0))
    };
    for figure in Figure::ALL {
        let metric = summary.all.metric(figure);
        let repeats_ttft = matches!(figure, Figure::TtftFromDue | Figure::FirstAnswer) && !differs_from_ttft(metric);
        if repeats_ttft || (!summary.stream && figure != Figure::E2e) {
            continue;
        }
        table.add(figure.label(), row(metric));
        if metric.count > 0 {
            table.add("  95% interval", PERCENTILES.map(|(name, _)| interval_cell(metric.bounds(name))));
        }
    }
    if let Some(gaps) = summary.all.metrics.get(POOLED_GAPS).filter(|gaps| gaps.count > 0) {
        table.add("Gaps, pooled", row(gaps));
    }
    if let Some(conversations) = &summary.conversations {
        table.add("Conversation", row(&conversations.duration_ms));
        table.add("  waiting only", row(&conversations.waiting_ms));
    }
    table
}

fn groups(kind: &str, groups: &[Group]) -> Table {
    let mut table = Table::new([kind, "ok", "failed", "TTFT P50", "P99", "TPOT P50", "P99", "E2E P50", "P99"]);
    for Group { name, latencies } in groups {
        let figures = [Figure::Ttft, Figure::Tpot, Figure::E2e].map(|figure| latencies.metric(figure));
        let counts = [latencies.requests.ok, latencies.requests.failed].map(count);
        table.add(
            name,
            counts.into_iter().chain(figures.into_iter().flat_map(|metric| [metric.p50, metric.p99].map(cell))),
        );
    }
    table
}

pub fn tone_of(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Pass => Tone::Good,
        Verdict::Undecided => Tone::Doubtful,
        Verdict::Fail => Tone::Bad,
    }
}

fn verdict(slo: &Judgement) -> String {
    let word = tint(&format!("SLO {}", slo.verdict.name().to_uppercase()), tone_of(slo.verdict));
    let attainment = slo.attainment.map_or("-".to_owned(), percent);
    let preset = slo
        .preset
        .as_ref()
        .map(|name| format!(" The limits are MLPerf's for {name}, but this is no official MLPerf result."));
    let (limits, confidence, goodput, preset) =
        (&slo.description, slo.confidence, cell(slo.goodput_per_s), preset.unwrap_or_default());
    wrapped(
        &format!(
            "{word}: {limits}, at {confidence}% confidence. Attainment {attainment}, goodput {goodput} requests/s.{preset}"
        ),
        "  ",
    )
}

fn limits(slo: &Judgement) -> Table {
    let mut table = Table::new(["ms", "limit", &format!("P{}", slo.percentile), "misses", "of", "verdict"]);
    for result in &slo.limits {
        let observed = if result.observed_ms.is_none() && result.count > 0 {
            "failed".to_owned()
        } else {
            cell(result.observed_ms)
        };
        let cells = [
            round_figure(result.limit.limit_ms),
            observed,
            count(result.misses),
            count(result.count),
            result.verdict.name().to_owned(),
        ];
        table.add(result.limit.metric.label(), cells);
    }
    table
}
