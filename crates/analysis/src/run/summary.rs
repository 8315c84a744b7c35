//! `summary.json` of a run: a function of its manifest and records.

use std::collections::BTreeSet;

use serde::Serialize;
use tokenlag_core::plan::server::Server;
use tokenlag_core::record::Outcome;
use tokenlag_core::record::manifest::{FORMAT, Manifest, Provenance, StopReason};
use tokenlag_core::spec::labels::Labels;
use tokenlag_core::spec::shard::Shard;
use tokenlag_core::spec::slo::{Scope, Slo};
use tokenlag_core::spec::workload::Workload;

use crate::run::cancellation::Cancellation;
use crate::run::checks::{self, Check, Evidence};
use crate::run::conversations::Conversations;
use crate::run::explain::{Explanation, ServerWait};
use crate::run::gpus::Gpus;
use crate::run::groups::{self, Group};
use crate::run::judging::Conditions;
use crate::run::latencies::Latencies;
use crate::run::lengths::Lengths;
use crate::run::load_seen::LoadSeen;
use crate::run::outage::{self, RunOutage};
use crate::run::server_side::ServerSide;
use crate::run::slowest::SlowRequest;
use crate::run::speculation::Speculation;
use crate::run::tally::{ErrorGroup, Tally};
use crate::run::throughput::Throughput;
use crate::run::verdict::Judgement;
use crate::run::verification::Verification;
use crate::run::window::Window;

const MAX_ERRORS_LISTED: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Summary {
    pub format: u32,
    #[serde(flatten)]
    pub labels: Labels,
    /// False if the client itself spoiled the measurement.
    pub valid: bool,
    pub partial: bool,
    /// Why it is partial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortfall: Option<String>,
    /// `None` if the run never recorded its end.
    pub stop_reason: Option<StopReason>,
    pub simulated: bool,
    pub stream: bool,
    pub started_at: String,
    pub servers: Vec<Server>,
    /// The `system_fingerprint`s that replies gave.
    pub fingerprints: Vec<String>,
    pub workload: Workload,
    /// Set if this is only one host's part of the load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
    #[serde(flatten)]
    pub all: Latencies,
    /// The commonest first.
    pub errors: Vec<ErrorGroup>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<RunOutage>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slowest: Vec<SlowRequest>,
    pub load: LoadSeen,
    pub window: Option<Window>,
    pub throughput: Throughput,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Gpus>,
    pub lengths: Lengths,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_url: Vec<Group>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_class: Vec<Group>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_turn: Vec<Group>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_images: Vec<Group>,
    /// These three are in powers of two, and only where the lengths or the load varied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_input_tokens: Vec<Group>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_output_tokens: Vec<Group>,
    /// By the requests that were open when each fell due, itself included.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_in_flight: Vec<Group>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversations: Option<Conversations>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speculation: Option<Speculation>,
    /// For `--verify`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    /// For `--cancel`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancellation: Option<Cancellation>,
    pub slo: Option<Judgement>,
    pub checks: Vec<Check>,
    pub explanation: Explanation,
    /// What the server said about itself.
    pub server: Option<ServerSide>,
}

impl Summary {
    /// How many requests were sent, or with `--turns` how many conversations.
    pub fn units_sent(&self) -> u64 {
        units_sent(&self.all, self.conversations.as_ref())
    }

    /// Whether it shows what the server does under its load: all of the plan, with the server up throughout.
    pub fn is_undisturbed(&self) -> bool {
        !self.partial && self.outages.is_empty() && !self.only_timed_out()
    }

    /// Whether `--verify` found a fault, so that its load counts for nothing.
    pub fn has_wrong_replies(&self) -> bool {
        self.verification.as_ref().is_some_and(Verification::has_fault)
    }

    /// Whether requests timed out and none succeeded, as when the server hangs.
    pub fn only_timed_out(&self) -> bool {
        self.all.requests.ok == 0 && self.all.requests.by_outcome.contains_key(&Outcome::Timeout)
    }

    pub fn new(manifest: &Manifest, tally: &mut Tally, slo: Option<&Slo>) -> Self {
        tally.settle(manifest);
        let samples = tally.samples();
        let settings = &manifest.settings;
        let workload = &settings.workload;
        let pace = settings.load.pace;

        let all = Latencies::of_run(tally);
        let under @ Conditions { backlog, .. } = Conditions::of(pace, samples);
        let untimed_s =
            if let Some(Provenance::Imported { untimed_s, .. }) = manifest.provenance { untimed_s } else { None };
        let window = match untimed_s {
            Some(seconds) => Window::whole(seconds),
            None => Window::of(samples, &settings.load, backlog, tally.has_backed_off, &tally.turn_starts_s()),
        };
        let load = LoadSeen::of(pace, samples, window, untimed_s.is_none());
        let throughput = Throughput::of(&all, tally, window);
        let outages = outage::find(samples, &tally.unavailable);
        let conversations = tally.conversations.summary();
        let units_sent = units_sent(&all, conversations.as_ref());
        let shortfall = manifest.shortfall(all.requests.total, units_sent);
        let classes = workload.source.classes().iter().map(|class| class.name.clone());
        let mut by_class = groups::named(classes, samples, |sample| sample.class.into());
        for (group, class) in by_class.iter_mut().zip(Scope::all_of(workload)) {
            group.slo =
                slo.and_then(|slo| Judgement::of_class(slo, class, samples, under, window, shortfall.is_some()));
        }
        let slo = slo.map(|slo| Judgement::of(slo, samples, under, window, shortfall.is_some()));
        let server = ServerSide::of(tally, &all, window);
        let measured = server.as_ref().and_then(|server| ServerWait::of(&server.latencies, &all));
        let explanation = Explanation::of(tally, measured, &throughput, &settings.hardware);
        let scraped = server.iter().flat_map(|server| &server.metrics).filter_map(|own| own.acceptance_length);
        let speculation = tally.speculation.summary(scraped);
        let whole = Some(&throughput).filter(|_| settings.load.shard.is_none());
        let gpus = Gpus::of(settings.hardware.gpus, whole, &tally.readings, window);
        let cancellation = Cancellation::of(manifest, tally, &all);
        let verification = Verification::of(manifest, tally);
        let checks = checks::run(&Evidence {
            manifest,
            tally,
            all: &all,
            load: &load,
            window,
            backlog,
            outages: &outages,
            slo: slo.as_ref(),
            speculation,
            gpus,
            cancellation,
            verification: verification.as_ref(),
            units_sent,
        });

        let fingerprints: BTreeSet<&String> = tally.names.values().flat_map(|names| &names.fingerprints).collect();
        let url_count = (manifest.servers.len() / workload.destinations().len()).max(1);
        let urls = manifest.servers.iter().take(url_count).map(|server| server.url.clone());
        Self {
            format: FORMAT,
            labels: settings.labels.clone(),
            valid: !checks.iter().any(|check| check.invalidates),
            partial: shortfall.is_some(),
            shortfall,
            stop_reason: manifest.ended.map(|ended| ended.reason),
            simulated: manifest.servers.iter().any(Server::is_simulated),
            stream: settings.stream,
            started_at: manifest.started_at.clone(),
            servers: manifest.servers.clone(),
            fingerprints: fingerprints.into_iter().cloned().collect(),
            workload: workload.clone(),
            shard: settings.load.shard,
            provenance: manifest.provenance.clone(),
            all,
            errors: tally.errors().into_iter().take(MAX_ERRORS_LISTED).collect(),
            outages,
            slowest: tally.slowest.list(),
            load,
            window,
            throughput,
            gpus,
            lengths: Lengths::of(tally),
            by_url: groups::named(urls, samples, |sample| usize::from(sample.target) % url_count),
            by_class,
            by_turn: groups::by_turn(samples, workload),
            by_images: groups::by_images(tally.images.as_ref()),
            by_input_tokens: groups::by_length(samples, &tally.input, |sample| sample.input_band),
            by_output_tokens: groups::by_length(samples, &tally.output, |sample| sample.output_band),
            by_in_flight: groups::by_in_flight(samples, manifest),
            conversations,
            verification,
            cancellation,
            slo,
            checks,
            explanation,
            speculation,
            server,
        }
    }
}

fn units_sent(all: &Latencies, conversations: Option<&Conversations>) -> u64 {
    conversations.map_or(all.requests.total, |conversations| conversations.total)
}
