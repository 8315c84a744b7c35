//! Says what is about to be sent, before it is.

use tokenlag_core::manifest::Server;
use tokenlag_core::settings::{Pace, Settings, Warmup};
use tokenlag_core::text::{count, counted, round_figure, span};

use crate::show::terminal;

pub fn server(server: &Server) {
    let fields =
        [server.dialect.cap_key.as_str()].into_iter().chain(server.dialect.extras.iter().map(|extra| extra.key()));
    let mut facts = vec![format!("sending {}", fields.collect::<Vec<_>>().join(", "))];
    if server.calibration.from_server {
        facts.push(format!(
            "the prompt template takes {} tokens",
            round_figure(server.calibration.template_tokens.round())
        ));
    }
    facts.extend(server.proxy.iter().map(|proxy| format!("through the proxy {proxy}")));
    facts.extend(server.notes.iter().cloned());
    terminal::note(&format!("Found {} at {}: {}.", server.model, server.url, facts.join("; ")));
}

pub fn plan(label: &str, settings: &Settings) {
    let (load, workload) = (&settings.load, &settings.workload);
    let scheduled = |seconds: f64| match load.pace {
        Pace::Open { rate, .. } => Some((rate * seconds).ceil() as u64),
        Pace::Closed { .. } => None,
    };
    let measured = load.requests.into_iter().chain(load.duration_s.and_then(scheduled)).min();
    let warmup = match load.warmup {
        Warmup::Requests(requests) => Some(requests),
        Warmup::Seconds(seconds) => scheduled(seconds),
    };
    let amount = match (measured, load.duration_s, load.pace) {
        (Some(requests), None, _) => counted(requests, "request"),
        (Some(requests), Some(seconds), Pace::Closed { .. }) => {
            format!("up to {} in {}", counted(requests, "request"), span(seconds))
        }
        (Some(requests), Some(seconds), _) => format!("about {} in {}", counted(requests, "request"), span(seconds)),
        (None, seconds, _) => format!("as many requests as fit in {}", span(seconds.unwrap_or_default())),
    };
    let each = u64::from(workload.input_tokens) + u64::from(workload.output_tokens);
    let total = measured.zip(warmup).map(|(measured, warmup)| (measured + warmup).saturating_mul(each));
    let spend = match (total, settings.max_total_tokens) {
        (total, Some(cap)) if total.is_none_or(|total| total > cap) => format!("stopping at {} tokens", count(cap)),
        (Some(total), _) => format!("up to {} tokens with warm-up", count(total)),
        (None, _) => "with no cap on tokens (see --max-total-tokens)".to_owned(),
    };
    terminal::note(&format!("{label}: {amount}, {}, with {}; {spend}.", load.pace.describe(), workload.describe()));
}
