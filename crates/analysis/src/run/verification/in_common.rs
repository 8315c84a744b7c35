//! What the bad replies had in common, and the others had not.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::Serialize;
use tokenlag_core::record::manifest::Manifest;

use crate::run::server_side::by_source;
use crate::run::tally::{Inspected, Tally};
use crate::stats::{Occupancy, chance_of_excess, percentile};

const ALPHA: f64 = 0.01;
/// The least share of the bad replies that must have it. A healthy model's own mistakes are among them.
const MIN_SHARE: f64 = 0.6;
/// A limit on a count is one that this share of the bad replies fall short of.
const BELOW_LIMIT: f64 = 0.1;
/// What a cancelled request held is handed on to another within about this time.
const AFTER_CANCEL_S: f64 = 0.1;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "name", content = "value", rename_all = "snake_case")]
pub enum Circumstance {
    CacheHit,
    /// The server's count of preemptions rose while it ran.
    Preemption,
    /// Another request was cancelled while it ran, or just before.
    Cancellation,
    LaterTurn,
    /// These two are lower limits.
    InFlight(u32),
    PromptTokens(u32),
    Url(String),
    Class(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct InCommon {
    #[serde(flatten)]
    pub circumstance: Circumstance,
    pub share_of_bad: f64,
    pub share_of_others: f64,
}

/// The requests that were in flight at some time with each of `replies`, on average and itself included.
pub fn in_flight(replies: &[&Inspected]) -> impl Fn(&Inspected) -> u32 + use<> {
    let flights = || replies.iter().map(|own| own.flight_s);
    let open = Occupancy::new(flights(), flights().flatten());
    move |own| open.mean_within(own.flight_s).round().max(1.0) as u32
}

/// The clearest first.
pub fn find(
    [bad, others]: [&[&Inspected]; 2],
    in_flight: &dyn Fn(&Inspected) -> u32,
    manifest: &Manifest,
    tally: &Tally,
) -> Vec<InCommon> {
    let instants = || bad.iter().chain(others).flat_map(|own| own.flight_s);
    let cancels = Occupancy::new(tally.dropped.iter().map(|own| [own.end_s, own.end_s + AFTER_CANCEL_S]), instants());
    let readings = by_source(&tally.readings);
    let rises = readings.values().flat_map(|own| own.iter().tuple_windows());
    let rises = rises.filter(|(before, after)| before.preemptions.is_some() && after.preemptions > before.preemptions);
    let preemptions = Occupancy::new(rises.map(|(before, after)| [before.at_s, after.at_s]), instants());
    let overlaps =
        |spans: &Occupancy, own: &Inspected| spans.at(own.flight_s[0]) + spans.begun_within(own.flight_s) > 0.0;
    let url = |own: &Inspected| manifest.servers.get(usize::from(own.target)).map(|server| &server.url);
    let class =
        |own: &Inspected| manifest.settings.workload.source.classes().get(usize::from(own.class)).map(|own| &own.name);
    let holds = |circumstance: &Circumstance, own: &Inspected| match circumstance {
        Circumstance::CacheHit => own.hit_cache,
        Circumstance::Preemption => overlaps(&preemptions, own),
        Circumstance::Cancellation => overlaps(&cancels, own),
        Circumstance::LaterTurn => own.is_later_turn,
        Circumstance::InFlight(least) => in_flight(own) >= *least,
        Circumstance::PromptTokens(least) => own.input_tokens >= *least,
        Circumstance::Url(name) => url(own) == Some(name),
        Circumstance::Class(name) => class(own) == Some(name),
    };
    let limit = |count: &dyn Fn(&Inspected) -> u32| {
        percentile(bad.iter().map(|own| count(own).into()), BELOW_LIMIT).unwrap_or(0.0) as u32
    };
    let plain = [Circumstance::CacheHit, Circumstance::Preemption, Circumstance::Cancellation, Circumstance::LaterTurn];
    let limits = [Circumstance::InFlight(limit(in_flight)), Circumstance::PromptTokens(limit(&|own| own.input_tokens))];
    let urls = BTreeSet::from_iter(bad.iter().filter_map(|own| url(own))).into_iter().cloned().map(Circumstance::Url);
    let classes =
        BTreeSet::from_iter(bad.iter().filter_map(|own| class(own))).into_iter().cloned().map(Circumstance::Class);
    let shared = plain.into_iter().chain(limits).chain(urls).chain(classes).filter_map(|circumstance| {
        let count = |all: &[&Inspected]| [all.iter().filter(|own| holds(&circumstance, own)).count(), all.len()];
        let counts = [bad, others].map(|all| count(all).map(|count| count as u64));
        let [share_of_bad, share_of_others] = counts.map(|[some, all]| some as f64 / all.max(1) as f64);
        let is_marked = share_of_bad >= MIN_SHARE && share_of_bad > 1.25 * share_of_others;
        (is_marked && chance_of_excess(counts[0], counts[1]) <= ALPHA).then_some(InCommon {
            circumstance,
            share_of_bad,
            share_of_others,
        })
    });
    shared
        .sorted_by(|a, b| (a.share_of_others / a.share_of_bad).total_cmp(&(b.share_of_others / b.share_of_bad)))
        .collect()
}
