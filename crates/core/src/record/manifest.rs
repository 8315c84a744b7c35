//! `run.json`: what was measured, how, and how the run ended.

use serde::{Deserialize, Serialize};

use crate::plan::server::Server;
use crate::record::UnmeasuredReplies;
use crate::spec::limits;
use crate::spec::settings::Settings;
use crate::spec::workload::Source;
use crate::text::count;

/// The run folder format that this version writes.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Manifest {
    pub format: u32,
    pub tool_version: String,
    /// RFC 3339. The records' instants count from here.
    pub started_at: String,
    /// Whether the build has kernel receive stamps and sub-millisecond timers.
    pub precise_timing: bool,
    pub settings: Settings,
    pub servers: Vec<Server>,
    /// Added when the run ends, so it is missing after a crash.
    pub ended: Option<Ended>,
    /// Why each `--metrics-url` that gave no reading gave none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread_metrics: Vec<String>,
    /// For `--verify`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unmeasured_replies: Option<UnmeasuredReplies>,
    /// Whether it is an arm of `ab` whose turns had unmeasured requests around them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_padded: bool,
    /// Where the records came from, if not from one run of tokenlag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Provenance {
    /// Another tool's result.
    Imported {
        tool: String,
        /// Where that tool's definitions differ from tokenlag's.
        differences: Vec<String>,
        /// The run's length, if the file has that but not when each request began.
        untimed_s: Option<f64>,
    },
    /// The records of several shards.
    Merged {
        shards: u32,
        /// What the user chose to go on in spite of.
        flaws: Vec<String>,
    },
    /// The records that a model was fitted to. They follow no one plan.
    Fit {
        /// How many saved runs they were taken from, or zero for a fit's own probes.
        runs: u32,
    },
}

impl Manifest {
    /// Of a run that has not ended.
    pub fn new(settings: Settings, servers: Vec<Server>, started_at: String, precise_timing: bool) -> Self {
        let tool_version = env!("CARGO_PKG_VERSION").to_owned();
        Self {
            format: FORMAT,
            tool_version,
            started_at,
            precise_timing,
            settings,
            servers,
            ended: None,
            unread_metrics: Vec::new(),
            unmeasured_replies: None,
            is_padded: false,
            provenance: None,
        }
    }

    pub fn validate(&self) -> Result<(), String> {
        limits::expect("the number of servers", [self.servers.len()], 1..=limits::MAX_URLS)?;
        let idle = self.unmeasured_replies.iter().flat_map(|own| [own.before, own.after]);
        let counts = idle.flat_map(|own| [own.checked, own.wrong, own.others, own.broken, own.looping]);
        limits::expect("a count of idle replies", counts, 0..=limits::MAX_IDLE_REPLIES)?;
        self.settings.validate(matches!(self.provenance, Some(Provenance::Imported { .. })))
    }

    /// How much later than `other` it started, if both times can be read.
    pub fn seconds_after(&self, other: &Manifest) -> Option<f64> {
        let [own, other] = [self, other].map(|run| run.started_at.parse::<jiff::Timestamp>().ok());
        Some((own?.as_nanosecond() - other?.as_nanosecond()) as f64 / 1e9)
    }

    /// Why a run with so many records, of so many requests or conversations, is not whole. Every verdict asks this.
    pub fn shortfall(&self, records: u64, units: u64) -> Option<String> {
        let load = &self.settings.load;
        // Older folders did not note their records, but a plan that only a count ends shows how many there were.
        let only_count_ends =
            load.duration_s.is_none() && !matches!(self.settings.workload.source, Source::Trace { .. });
        let planned = load.requests.filter(|_| only_count_ends).map(|planned| (units, load.own_share(planned)));
        let counts = self.ended.and_then(|ended| ended.requests).map(|written| (records, written)).or(planned);
        match (StopReason::shortfall(self.ended.map(|ended| ended.reason)), &self.provenance, counts) {
            (Some(why), ..) => Some(why.to_owned()),
            (_, Some(Provenance::Merged { flaws, .. }), _) if !flaws.is_empty() => {
                Some(format!("this is not one whole plan: {}", flaws.join("; ")))
            }
            (_, _, Some((found, wanted))) if found < wanted => {
                Some(format!("only {} of its {} requests are in requests.jsonl", count(found), count(wanted)))
            }
            _ => None,
        }
    }

    /// Whether the records hold all the load that was sent, each request with its instants.
    pub fn sees_all_load(&self) -> bool {
        match &self.provenance {
            Some(Provenance::Imported { untimed_s, .. }) => untimed_s.is_none(),
            Some(Provenance::Merged { flaws, .. }) => flaws.is_empty(),
            Some(Provenance::Fit { .. }) => true,
            None => self.settings.load.shard.is_none() && !self.is_padded,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Ended {
    pub reason: StopReason,
    /// The share of the run that the busiest worker thread spent working.
    pub client_busy: f64,
    pub clock_steps: u32,
    /// Warm-up requests have no records, so their failures are counted here.
    pub warmup_failures: u64,
    /// How many warm-up requests ended, in any way.
    #[serde(default)]
    pub warmup_requests: u64,
    /// The longest that tokenlag was kept from running, if that was ever long.
    #[serde(default)]
    pub longest_pause_s: f64,
    /// How many records were written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    #[default]
    Completed,
    Interrupted,
    /// Requests kept failing.
    Failing,
    /// The next request would have passed `--max-total-tokens`.
    TokenCap,
    /// A search spent its `--budget`.
    OutOfTime,
    /// This machine could not go on: a full disk, or no more sockets.
    ClientFailed,
}

impl StopReason {
    pub fn shortfall(reason: Option<Self>) -> Option<&'static str> {
        match reason {
            Some(Self::Completed) => None,
            Some(Self::Interrupted) => Some("the run was interrupted"),
            Some(Self::Failing) => Some("the run was stopped because requests kept failing"),
            Some(Self::TokenCap) => Some("the run reached --max-total-tokens"),
            Some(Self::OutOfTime) => Some("the search ran out of --budget"),
            Some(Self::ClientFailed) => Some("the run was stopped by a fault on the client machine"),
            None => Some("the run was killed or is still going, and requests then in flight are missing"),
        }
    }
}
