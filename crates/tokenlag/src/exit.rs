//! Exit statuses. A signal overrides them with 128 plus its number.

use tokenlag_analysis::run::summary::Summary;
use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::run::verification::Verification;
use tokenlag_analysis::studies::compare::{Arm, ComparisonSummary};
use tokenlag_analysis::studies::series::{SeriesSummary, Step};
use tokenlag_analysis::studies::watch::WatchSummary;
use tokenlag_core::record::manifest::StopReason;
use tokenlag_engine::ClientFault;
use tokenlag_model::tune::TuneSummary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// A limit was missed, or the server failed.
    Missed = 1,
    CouldNotStart = 2,
    /// The data do not decide, or the client spoiled them.
    CannotTell = 3,
}

impl Exit {
    pub fn of_verdict(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Exit::Done,
            Verdict::Fail => Exit::Missed,
            Verdict::Undecided => Exit::CannotTell,
        }
    }

    pub fn of_run(summary: &Summary) -> Self {
        match summary.stop_reason {
            _ if summary.has_wrong_replies() => Exit::Missed,
            Some(StopReason::ClientFailed) => Exit::CannotTell,
            Some(StopReason::Failing) => Exit::Missed,
            _ if summary.all.requests.ok == 0 => Exit::Missed,
            _ if !summary.valid => Exit::CannotTell,
            _ => summary.slo.as_ref().map_or(Exit::Done, |slo| Exit::of_verdict(slo.verdict)),
        }
    }

    pub fn of_series(summary: &SeriesSummary) -> Self {
        let broke = |step: &Step| {
            summary.capacity.is_none() && Exit::of_run(&Summary { slo: None, ..step.summary.clone() }) == Exit::Missed
        };
        // By length first, since step-1000 follows step-999.
        let place = |folder: &String| (folder.len(), folder.clone());
        let last_step = summary.steps.last().map(|step| place(&step.entry.folder));
        let gave_up = summary.partial && summary.outages.last().map(|outage| place(&outage.folder)) > last_step;
        match summary.verdict {
            _ if gave_up || has_fault(&summary.verification) => Exit::Missed,
            _ if summary.requests.ok == 0 || summary.steps.iter().any(broke) => Exit::Missed,
            _ if !summary.valid => Exit::CannotTell,
            verdict => verdict.map_or(Exit::Done, Exit::of_verdict),
        }
    }

    pub fn of_comparison(summary: &ComparisonSummary) -> Self {
        let broke =
            |arm: &Arm| arm.summary.all.requests.ok == 0 || arm.summary.stop_reason == Some(StopReason::Failing);
        let is_judged = summary.is_ab() || summary.gate.is_some();
        match summary.gate {
            _ if summary.arms.iter().any(broke) || is_judged && has_fault(&summary.verification) => Exit::Missed,
            _ if !summary.valid => Exit::CannotTell,
            gate => gate.max(summary.slo_verdict()).map_or(Exit::Done, Exit::of_verdict),
        }
    }

    pub fn of_watch(summary: &WatchSummary) -> Self {
        match summary.verdict {
            _ if summary.requests.ok == 0 => Exit::Missed,
            _ if !summary.valid => Exit::CannotTell,
            verdict => verdict.map_or(Exit::Done, Exit::of_verdict),
        }
    }

    pub fn of_tuning(summary: &TuneSummary) -> Self {
        if has_fault(&summary.verification) { Exit::Missed } else { Exit::of_verdict(summary.verdict()) }
    }

    pub fn of_error(error: &anyhow::Error) -> Self {
        if error.is::<ClientFault>() { Exit::CannotTell } else { Exit::CouldNotStart }
    }
}

fn has_fault(verification: &Option<Verification>) -> bool {
    verification.as_ref().is_some_and(Verification::has_fault)
}
