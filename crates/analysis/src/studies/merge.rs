//! Puts the shards of one plan together again.

use std::collections::BTreeMap;

use itertools::Itertools;
use tokenlag_core::record::manifest::{Ended, Manifest, Provenance, StopReason};
use tokenlag_core::spec::sameness::Mismatch;
use tokenlag_core::spec::shard::MAX_SHARDS;

const MAX_NAMED: usize = 10;
/// Shards that started further apart than this did not offer their load together.
const LATEST_START_S: f64 = 1.0;

/// Why these named runs are not all the shards of one plan, each once.
pub fn flaws(parts: &[(String, Manifest)]) -> Vec<String> {
    let Some(((first_name, first), others)) = parts.split_first() else { return Vec::new() };
    let mut flaws = Vec::new();
    let mut holders: BTreeMap<u32, Vec<&str>> = BTreeMap::new();
    for (name, manifest) in parts {
        match manifest.settings.load.shard {
            Some(shard) => holders.entry(shard.index).or_default().push(name),
            None => flaws.push(format!("{name} is a whole run, not a shard")),
        }
    }
    for (index, names) in holders.iter().filter(|(_, names)| names.len() > 1) {
        flaws.push(format!("shard {index} is repeated, in {}", names.join(" and ")));
    }
    let count = first.settings.load.shard.map_or(0, |shard| shard.count.min(MAX_SHARDS));
    let missing: Vec<u32> = (0..count).filter(|index| !holders.contains_key(index)).collect();
    if !missing.is_empty() {
        let named = missing.iter().take(MAX_NAMED).join(", ");
        let more = if missing.len() > MAX_NAMED { " and more" } else { "" };
        flaws.push(format!("{} of {count} shards missing: {named}{more}", missing.len()));
    }
    flaws.extend(others.iter().filter_map(|(name, other)| {
        Some(format!("{name} does not match {first_name} in its {}", mismatch(first, other)?))
    }));
    flaws.truncate(MAX_NAMED);
    flaws
}

fn mismatch(a: &Manifest, b: &Manifest) -> Option<&'static str> {
    let servers = |manifest: &Manifest| {
        manifest.servers.iter().map(|server| (server.url.clone(), server.model.clone())).collect::<Vec<_>>()
    };
    let settings = a.settings.shard_mismatch(&b.settings);
    let differences = [
        ("start time", b.seconds_after(a).is_none_or(|seconds| seconds.abs() > LATEST_START_S)),
        ("load, seed or shard count", settings == Some(Mismatch::Load)),
        ("workload or salt", settings == Some(Mismatch::Workload)),
        ("server or model", servers(a) != servers(b)),
        ("request settings", settings == Some(Mismatch::Requests)),
    ];
    differences.into_iter().find(|(_, differs)| *differs).map(|(what, _)| what)
}

/// The manifest of the whole, which ended as badly as its worst part.
pub fn merged(first: &Manifest, parts: &[(String, Manifest)]) -> Manifest {
    let ends: Option<Vec<Ended>> = parts.iter().map(|(_, part)| part.ended).collect();
    let worse = |a: Ended, b: Ended| Ended {
        reason: if a.reason == StopReason::Completed { b.reason } else { a.reason },
        client_busy: a.client_busy.max(b.client_busy),
        clock_steps: a.clock_steps.saturating_add(b.clock_steps),
        warmup_failures: a.warmup_failures.saturating_add(b.warmup_failures),
        warmup_requests: a.warmup_requests.saturating_add(b.warmup_requests),
        longest_pause_s: a.longest_pause_s.max(b.longest_pause_s),
        requests: a.requests.zip(b.requests).map(|(a, b)| a.saturating_add(b)),
    };
    let mut whole = first.clone();
    whole.settings.load.shard = None;
    whole.precise_timing = parts.iter().all(|(_, part)| part.precise_timing);
    whole.ended = ends.and_then(|ends| ends.into_iter().reduce(worse));
    whole.unmeasured_replies = parts.iter().filter_map(|(_, part)| part.unmeasured_replies).reduce(|a, b| a + b);
    whole.provenance = Some(Provenance::Merged { shards: parts.len() as u32, flaws: flaws(parts) });
    whole
}
