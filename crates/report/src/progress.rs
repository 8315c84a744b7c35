//! What is said while a study runs: what was found, what is about to be sent, and how it went.

use std::path::Path;

use itertools::Itertools;
use tokenlag_analysis::run::checks::{self, Finding};
use tokenlag_analysis::studies::series::Axis;
use tokenlag_analysis::studies::watch::WatchManifest;
use tokenlag_core::plan::server::Server;
use tokenlag_core::record::{DefectCounts, Outcome, Record};
use tokenlag_core::spec::file::FileFacts;
use tokenlag_core::spec::settings::{Settings, Warmup};
use tokenlag_core::text::{count, counted, figure, round_figure, span, three_digits};
use tokenlag_core::time::{Nanos, to_s};
use tokenlag_model::capacity::Search;
use tokenlag_model::headroom::{HeadroomSummary, Traffic, Watched};
use tokenlag_model::prediction::PlannedWindow;
use tokenlag_model::probes::{MAX_STREAMS, ProbeBudget};

use crate::words;
use crate::words::fleet::clock;
use crate::words::headroom;

pub fn server(server: &Server) -> String {
    let fields = server.dialect.fields();
    let mut facts = vec![if fields.is_empty() {
        format!("the {} API", server.api.name())
    } else {
        format!("sending {}", fields.join(", "))
    }];
    if server.calibration.from_server {
        let tokens = round_figure(server.calibration.template_tokens.round());
        facts.push(format!("the prompt template takes {tokens} tokens"));
    }
    facts.extend(server.proxy.iter().map(|proxy| format!("through the proxy {proxy}")));
    facts.extend(server.notes.iter().cloned());
    format!("Found {} at {}: {}.", server.model, server.url, facts.join("; "))
}

pub fn file(facts: &FileFacts, notes: &[String]) -> String {
    let length = if facts.span_s > 0.0 { format!(" over {}", span(facts.span_s)) } else { String::new() };
    let notes: String = notes.iter().map(|note| format!("; {note}")).collect();

    let rows = facts.sessions.map_or(counted(facts.rows, "row"), |sessions| {
        format!("{} in {}", counted(sessions.requests, "request"), counted(facts.rows, "session"))
    });
    format!("Read {} ({}): {rows}{length}{notes}.", facts.path, facts.format)
}

/// Notes, and then warnings.
pub fn plan(label: &str, settings: &Settings) -> [Vec<String>; 2] {
    let (load, workload) = (&settings.load, &settings.workload);
    let scheduled = |seconds: f64| settings.offered_rate().map(|rate| (rate * seconds).ceil() as u64);
    let rows = workload.rows_to_end(load.pace);
    let measured = load.requests.into_iter().chain(load.duration_s.and_then(scheduled)).chain(rows).min();
    let warmup = match load.warmup {
        Warmup::Requests(requests) => Some(requests),
        Warmup::Seconds(seconds) => scheduled(seconds),
    };
    let amount = match (measured.map(|measured| counted(measured, workload.unit())), load.duration_s) {
        (Some(measured), None) => measured,
        (Some(measured), Some(seconds)) if load.requests.is_some() => format!("up to {measured} or {}", span(seconds)),
        (Some(measured), Some(seconds)) => format!("about {measured} in {}", span(seconds)),
        (None, seconds) => format!("as many {}s as fit in {}", workload.unit(), span(seconds.unwrap_or_default())),
    };
    let first_turn = workload.mean_request_tokens();
    let total = measured.zip(warmup).map(|(measured, warmup)| {
        (measured as f64 * workload.mean_billed_tokens() + warmup as f64 * first_turn) as u64
    });
    let spend = match (total, settings.max_total_tokens) {
        (total, Some(cap)) if total.is_none_or(|total| total > cap) => format!("stopping at {} tokens", count(cap)),
        (Some(total), _) => format!("about {} tokens in all", count(total)),
        (None, _) => "no cap on tokens (see --max-total-tokens)".to_owned(),
    };
    let pace = load.pace.describe(workload.unit());
    let mut notes = vec![format!("{label}: {amount}, {pace}, with {}; {spend}.", workload.describe())];
    if let (Some(_), Some(_), Some(seconds)) = (settings.offered_rate(), load.pace.slots(), load.duration_s) {
        notes.push(format!(
            "Requests that --max-concurrency holds back are still sent after the {} are up, for at most --timeout ({}).",
            span(seconds),
            span(settings.timeout_s)
        ));
    }
    if let Some(shard) = load.shard {
        notes.push(format!("This is shard {shard}: it sends one in {} of those.", shard.count));
    }
    // Time may be up long before the last row, so whether a later step wraps around is known only afterwards.
    let findings =
        checks::workload::detect(settings, measured.filter(|_| !settings.takes_each_row_once()).unwrap_or(0));
    [notes, findings.into_iter().map(Finding::Workload).map(words::checks::message).collect()]
}

pub fn probe(server: &Server, record: &Record, at: &jiff::ZonedDateTime) -> String {
    let figures = [("TTFT", record.ttft_ms), ("TPOT", record.tpot_ms), ("end to end", record.e2e_ms)];
    let mut figures = figures.into_iter().filter_map(|(name, ms)| Some(format!("{name} {} ms", figure(ms?))));
    let outcome = match record.outcome {
        Outcome::Ok => figures.join(", "),
        failure => format!("{}: {}", failure.name(), record.error.as_deref().unwrap_or_default()),
    };
    format!("{} {}: {outcome}", at.strftime("%F %T"), server.describe())
}

pub const ASKING_IDLE_SERVER: &str = "Asking the idle server to copy some markers, one at a time.";

pub fn idle_answers(DefectCounts { checked, wrong, .. }: DefectCounts) -> String {
    format!("It got {} of {} right.", count(checked - wrong), count(checked))
}

pub fn asking_again(time: Nanos) -> String {
    let most = span(to_s(time).round());
    format!("Some replies look wrong. Asking the idle server for up to {most}, to see whether load is the cause.")
}

pub fn probing(settings: &Settings, budget: ProbeBudget) -> String {
    let cap = match budget.tokens.is_finite() {
        true => format!("within {} tokens", count(budget.tokens as u64)),
        false => "with no cap on tokens".to_owned(),
    };
    let most = count(settings.load.pace.slots().unwrap_or(MAX_STREAMS).into());
    let reach = match settings.slo {
        Some(_) => "This loads the server until it would miss the SLO".to_owned(),
        None => format!("This briefly overloads the server, with up to {most} requests at once"),
    };
    format!(
        "Probing for up to {}, {cap}. {reach}; --max-concurrency and --max-total-tokens limit it.",
        span(budget.seconds)
    )
}

pub fn what_a_pass_takes(search: &Search) -> String {
    let requests = search.requests_to_pass();
    // About half of the budget goes to placing the capacity.
    let rate = three_digits(requests as f64 / (search.budget_s / 2.0));
    let advice = " That is more than one at a time gives, so unless the server batches well, raise --budget or lower --percentile.";
    format!(
        "A pass takes at least {} requests, so {} can pass a load of about {} or more.{}",
        count(requests),
        span(search.budget_s),
        words::load::load(Axis::Rate, rate, "request"),
        if rate * search.baseline.latency_s > 1.0 { advice } else { "" }
    )
}

pub fn expected_capacity(search: &Search, spent_s: f64) -> String {
    let Some(estimate) = search.estimate() else {
        return "The model finds no capacity for this SLO within what was probed, so the trials will look for one."
            .to_owned();
    };
    let describe = |load: f64| words::load::load(search.axis, three_digits(load), search.workload.unit());
    let proof = match search.provable(estimate, search.left_s(spent_s)) {
        Some(load) => format!("and the time left should be enough to pass about {}", describe(load)),
        None => "but the time left is too short for a pass, so expect only an estimate".to_owned(),
    };
    format!("The model expects about {}, {proof}.", describe(estimate.load))
}

pub fn watching(manifest: &WatchManifest, folder: &Path, earlier_probes: u64) -> String {
    let (path, servers) = (folder.display(), manifest.run.servers.len() as f64);
    let tokens_a_day = manifest.run.settings.workload.mean_billed_tokens() * servers * 86_400.0 / manifest.every_s;
    let history =
        if earlier_probes > 0 { format!(", after its {}", counted(earlier_probes, "probe")) } else { String::new() };
    format!(
        "Probing about every {}, which spends some {} tokens a day. Saving in {path}{history}; `tokenlag report {path}` works at any time.",
        span(manifest.every_s),
        figure(tokens_a_day.round())
    )
}

/// One of so many `windows`.
pub fn planned_window(window: &PlannedWindow, windows: usize) -> String {
    let replicas =
        window.replicas_needed.map_or("no number of replicas".to_owned(), |own| counted(own.into(), "replica"));
    format!(
        "The window from {}, of {windows} in all: {} need {replicas}.",
        clock(window.from_s),
        counted(window.requests, "request")
    )
}

pub fn reading_metrics(server: &Server, window_s: f64, every_s: f64, goes_on: bool) -> String {
    let until = if goes_on { "until Ctrl-C, over the last" } else { "for" };
    format!(
        "Reading the metrics of {} every {}, {until} {}. No request is sent.",
        server.model,
        span(every_s),
        span(window_s)
    )
}

pub fn watched_so_far(watched: &Watched, spent_s: f64, window_s: f64) -> String {
    let (rate, replicas) = (figure(Traffic::of(watched).rate_per_s), counted(watched.replicas().into(), "replica"));
    format!("{} of {}: {rate} requests/s on {replicas}.", span(spent_s), span(window_s))
}

/// One line for a window among many.
pub fn assessed(summary: &HeadroomSummary) -> String {
    let own = &summary.assessment;
    let found = own.headroom.map_or("unknown".to_owned(), |found| {
        format!("{} ({})", headroom::multiple(found.estimate), headroom::range(found))
    });
    let until = summary.window_s.map(|[_, to_s]| format!("{}: ", headroom::instant(to_s))).unwrap_or_default();
    format!(
        "{until}{} requests/s on {}; headroom {found}.",
        figure(own.traffic.rate_per_s),
        counted(own.replicas.into(), "replica")
    )
}
