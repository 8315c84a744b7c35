//! Was the load what was asked for, and steady?

use strum::{IntoStaticStr, VariantNames};
use tokenlag_core::record::manifest::StopReason;

use super::evidence::{Detector, Evidence};
use crate::run::backlog::Backlog;
use crate::run::cancellation::ShownBy;

#[derive(Clone, Debug, PartialEq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum LoadFinding {
    RateNotAchieved {
        scheduled: f64,
        achieved: f64,
        is_capped: bool,
    },
    BacklogGrowing {
        from_ms: f64,
        to_ms: f64,
        is_load_steady: bool,
    },
    /// Only in a search. `slower` is the share by which its slowest lone requests outlasted its quickest.
    SpeedDrifted {
        slower: f64,
    },
    CancelIgnored {
        shown_by: ShownBy,
    },
    WarmupFailed {
        failures: u64,
    },
    WarmupSpentTokens {
        warmups: u64,
        measured: u64,
    },
}

/// Gravest first.
pub const DETECTORS: &[Detector<LoadFinding>] =
    &[rate_not_achieved, backlog_growing, cancel_ignored, warmup_failed, warmup_spent_tokens];

fn rate_not_achieved(evidence: &Evidence) -> Option<LoadFinding> {
    let load = evidence.load;
    let requests = evidence.all.requests.total as f64;
    let (scheduled, achieved) = (load.scheduled_per_s?, load.achieved_per_s?);
    let behind_s = requests / achieved - requests / scheduled;
    let finding = LoadFinding::RateNotAchieved { scheduled, achieved, is_capped: load.offered.slots().is_some() };
    (achieved < 0.95 * scheduled && behind_s > 0.1).then_some(finding)
}

fn backlog_growing(evidence: &Evidence) -> Option<LoadFinding> {
    let Backlog::Growing { from_ms, to_ms } = evidence.backlog else { return None };
    Some(LoadFinding::BacklogGrowing { from_ms, to_ms, is_load_steady: evidence.load.offered.is_steady() })
}

fn cancel_ignored(evidence: &Evidence) -> Option<LoadFinding> {
    let cancellation = evidence.cancellation.filter(|own| own.server_stopped == Some(false))?;
    Some(LoadFinding::CancelIgnored { shown_by: cancellation.shown_by? })
}

fn warmup_failed(evidence: &Evidence) -> Option<LoadFinding> {
    let failures = evidence.manifest.ended?.warmup_failures;
    // Failures that went on into the measured requests are shown there.
    (failures > 0 && evidence.all.requests.failed == 0).then_some(LoadFinding::WarmupFailed { failures })
}

fn warmup_spent_tokens(evidence: &Evidence) -> Option<LoadFinding> {
    let warmups = evidence.manifest.ended.filter(|ended| ended.reason == StopReason::TokenCap)?.warmup_requests;
    let measured = evidence.all.requests.total;
    (warmups > measured).then_some(LoadFinding::WarmupSpentTokens { warmups, measured })
}
