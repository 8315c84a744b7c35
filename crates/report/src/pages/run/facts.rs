//! The facts at the top of a run's page: its server, load, lengths, throughput and GPUs.

use itertools::Itertools;
use tokenlag_analysis::run::cancellation::{Cancellation, ShownBy};
use tokenlag_analysis::run::gpus::Gpus;
use tokenlag_analysis::run::lengths::Length;
use tokenlag_analysis::run::summary::Summary;
use tokenlag_analysis::run::window::{Basis, Window};
use tokenlag_core::record::manifest::Provenance;
use tokenlag_core::record::{Outcome, TokenSource};
use tokenlag_core::spec::settings::Pace;
use tokenlag_core::text::{count, counted, figure, percent, round_figure, span};

use crate::table::cell;
use crate::words;

pub fn facts(summary: &Summary) -> Vec<(&'static str, String)> {
    let mut facts: Vec<_> = summary.servers.iter().map(|server| ("Server", server.describe())).collect();
    let load = &summary.load;
    let lengths = &summary.lengths;
    let requests = &summary.all.requests;
    let throughput = &summary.throughput;
    let achieved =
        format!("achieved {}/s, with {} in flight on average", cell(load.achieved_per_s), cell(load.mean_in_flight));
    // Random arrivals come out above or below the rate asked for, which is no shortfall of the client's.
    let drawn = match (load.offered, load.scheduled_per_s) {
        (Pace::Open { .. }, Some(rate)) if (rate / load.offered.amount() - 1.0).abs() > 0.02 => {
            format!("; scheduled {}/s", figure(rate))
        }
        _ => String::new(),
    };
    facts.push(("Load", format!("offered {}{drawn}; {achieved}", load.offered.describe(summary.workload.unit()))));
    let cached =
        lengths.cached_share.map_or("cached share unknown".to_owned(), |share| format!("{} cached", percent(share)));
    let intended = lengths.intended_cached_share.filter(|&share| share > 0.0);
    let intended = intended.map(|share| format!(", {} intended", percent(share)));
    if let Some(Provenance::Merged { shards, .. }) = summary.provenance {
        facts.push(("Shards", format!("{shards}, merged request by request")));
    }
    facts.extend(summary.workload.source.file().map(|file| ("Workload", format!("{} ({})", file.path, file.format))));
    if summary.workload.generates() {
        let images =
            if summary.workload.has_images() && lengths.input.asked_mean.is_some() { " before images" } else { "" };
        facts.push(("Prompts", format!("{}{images}; {cached}{}", prompts(summary), intended.unwrap_or_default())));
        facts.push(("Replies", length(&lengths.output)));
    } else {
        let inputs = lengths.inputs.map(|inputs| format!("{} a request; together, ", round_figure(inputs)));
        facts.push(("Inputs", inputs.unwrap_or_default() + &prompts(summary)));
    }

    let failure = |(&outcome, &all): (&Outcome, &u64)| {
        let number = all - if outcome == Outcome::Cancelled { requests.dropped } else { 0 };
        (outcome != Outcome::Ok && number > 0).then(|| format!("{} {}", count(number), outcome.name()))
    };
    let failures: Vec<_> = requests.by_outcome.iter().filter_map(failure).collect();
    let kinds = if failures.is_empty() { String::new() } else { format!(" ({})", failures.join(", ")) };
    let dropped = if requests.dropped > 0 { format!(", {} cancelled", count(requests.dropped)) } else { String::new() };
    facts.push(("Requests", format!("{} ok, {} failed{kinds}{dropped}", count(requests.ok), count(requests.failed))));
    facts.extend(summary.verification.as_ref().map(|found| ("Verified", words::verification::counts(found))));
    facts.extend(summary.cancellation.map(|own| ("Cancelled", cancellation(own))));
    if let Some(all) = &summary.conversations {
        let completed = counted(all.completed, summary.workload.unit());
        let [failed, cut] = [all.failed, all.total.saturating_sub(all.completed + all.failed)].map(count);
        facts.push(("Turns", format!("{completed} completed, {failed} ended by a failed turn, {cut} cut short")));
    }
    if let Some(window) = summary.window.filter(|_| requests.ok > 0) {
        let [requests, output, input] =
            [throughput.requests_per_s, throughput.output_tokens_per_s, throughput.input_tokens_per_s].map(cell);
        let inputs = throughput.inputs_per_s.map(|rate| format!("{} inputs/s, ", figure(rate))).unwrap_or_default();
        let tokens = if summary.workload.generates() { format!("{output} output and {input} prompt") } else { input };
        let window = describe_window(window);
        facts.push(("Throughput", format!("{requests} requests/s, {inputs}{tokens} tokens/s, over {window}")));
    }
    facts.extend(
        throughput.per_user_tokens_per_s.map(|rate| ("Each user", format!("{} tokens/s at the median", figure(rate)))),
    );
    facts.extend(gpu_facts(summary));
    facts.extend(summary.speculation.map(|own| {
        let seen = own.tokens_per_step.map(|tokens| format!("{} tokens a step as seen here", figure(tokens)));
        let told = own.acceptance_length.map(|tokens| format!("the server's acceptance length is {}", figure(tokens)));
        ("Steps", seen.into_iter().chain(told).join("; "))
    }));
    facts
}

fn cancellation(own: Cancellation) -> String {
    let source = if own.shown_by == Some(ShownBy::Metrics) { "metrics" } else { "steps" };
    let server = match own.server_stopped {
        Some(true) => format!("the server stopped working on them, by its {source}"),
        Some(false) => format!("the server went on with them, by its {source}"),
        None => "neither the server's metrics nor its steps show whether it stopped working on them".to_owned(),
    };
    format!("{} while waiting and {} while streaming; {server}", count(own.while_waiting), count(own.while_streaming))
}

fn describe_window(window: Window) -> String {
    let basis = match window.basis {
        Basis::WholeRun => "",
        Basis::EachStream => " on each stream",
        Basis::Arrivals => " of arrivals",
    };
    format!("{}{basis}", span(window.seconds))
}

/// What was asked of all requests says nothing about the length of some of them.
fn prompts(summary: &Summary) -> String {
    let input = &summary.lengths.input;
    match input.sources.values().sum::<u64>() {
        known if (1..summary.all.requests.ok).contains(&known) => {
            let seen = length(&Length { asked_mean: None, ..input.clone() });
            format!("{seen} in the {} that the server counted", counted(known, "request"))
        }
        _ => length(input),
    }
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
    let asked = length.asked_mean.map(|asked| format!(", asked {}", round_figure(asked))).unwrap_or_default();
    format!("{seen}{source}{asked}")
}

fn gpu_facts(summary: &Summary) -> Vec<(&'static str, String)> {
    let Some(gpus) = summary.gpus else { return Vec::new() };
    let each = [
        gpus.output_tokens_per_s_per_gpu.map(|rate| format!("{} output tokens/s", figure(rate))),
        gpus.tokens_per_s_per_gpu.map(|rate| format!("{} tokens/s in all", figure(rate))),
    ];
    let price = summary.explanation.cost.and_then(|cost| cost.per_million_tokens);
    let energy = [
        gpus.joules_per_output_token.map(|joules| format!("{} J an output token", figure(joules))),
        gpus.joules_per_token.map(|joules| format!("{} J a token in all", figure(joules))),
        gpus.joules_per_token.and(price).map(|price| format!("a million of those cost {}", figure(price))),
    ];
    let facts = [("Each GPU", listed(each)), ("GPUs", telemetry(gpus).unwrap_or_default()), ("Energy", listed(energy))];
    facts.into_iter().filter(|(_, text)| !text.is_empty()).collect()
}

fn telemetry(gpus: Gpus) -> Option<String> {
    let own = gpus.telemetry?;
    Some(listed([
        Some(counted(own.listed.into(), "GPU")),
        own.power_w.map(|watts| format!("{} W together", figure(watts))),
        own.busy.map(|share| format!("{} busy", percent(share))),
        own.most_memory_bytes.map(|bytes| format!("up to {} GB in use", figure(bytes / 1e9))),
    ]))
}

fn listed(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().join(", ")
}
