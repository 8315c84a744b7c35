//! How sides differ from the first, and which is the best. Each side is one run or several repeats of it.

mod change;
mod compared_run;
mod comparison;
mod gate;
mod paired;
mod quantity;
pub mod ranking;
mod setups;
mod shift;
mod side;

pub use change::{Change, Difference};
pub use compared_run::ComparedRun;
pub use comparison::Comparison;
pub use gate::{GateResult, RegressionLimit};
pub use quantity::Quantity;
pub use setups::differences;
pub use shift::{Needed, Sides};
pub use side::SideFacts;

use serde::Serialize;
use tokenlag_core::record::manifest::FORMAT;

use crate::run::checks::sides::SidesFinding;
use crate::run::checks::{self, Check};
use crate::run::summary::Summary;
use crate::run::verdict::Verdict;
use crate::run::verification::Verification;
use ranking::Ranking;

/// One run of a comparison: an arm of `ab`, or a run that `compare` read.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Arm {
    pub name: String,
    #[serde(flatten)]
    pub summary: Summary,
}

/// `summary.json` of `compare` and `ab`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ComparisonSummary {
    pub format: u32,
    pub command: String,
    pub valid: bool,
    pub partial: bool,
    pub simulated: bool,
    /// The verdict on `--max-regression`, if it was given.
    pub gate: Option<Verdict>,
    /// Over all runs that had `--verify`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    /// First where the sides were unlike, and then what fired in the runs.
    pub checks: Vec<Check>,
    /// For sweeps that share several steps: the mean over them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overall: Option<Box<Comparison>>,
    /// Only from `compare`, in the order given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sides: Vec<SideFacts>,
    /// One for each workload that all sides have. Two runs have none unless `--slo` asks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rankings: Vec<Ranking>,
    pub comparisons: Vec<Comparison>,
    pub arms: Vec<Arm>,
}

impl ComparisonSummary {
    pub fn is_ab(&self) -> bool {
        self.command == "ab"
    }

    /// The worst verdict on the SLO of an A/B test's arms. `compare` judges no SLO, whatever its runs had.
    pub fn slo_verdict(&self) -> Option<Verdict> {
        self.arms.iter().filter(|_| self.is_ab()).filter_map(|arm| Some(arm.summary.slo.as_ref()?.verdict)).max()
    }

    /// With `lacks_steps`, a side is a series that stopped early or has no match for a step of the other.
    pub fn new(
        command: &str,
        comparisons: Vec<Comparison>,
        arms: Vec<Arm>,
        mut checks: Vec<Check>,
        allowances: &[RegressionLimit],
        lacks_steps: bool,
    ) -> Self {
        let mut gate = comparisons.iter().flat_map(|comparison| &comparison.gate).map(|result| result.verdict).max();
        if comparisons.iter().any(|comparison| gate::hides_failures(allowances, &comparison.changes)) {
            gate = gate.map(|verdict| verdict.max(Verdict::Undecided));
            checks.push(SidesFinding::MoreFailures.into());
        }
        if let Some((arm, why)) = arms.iter().find_map(|arm| Some((arm, arm.summary.shortfall.as_ref()?))) {
            checks.push(SidesFinding::SidePartial { side: arm.name.clone(), shortfall: why.clone() }.into());
        }
        // The intervals here already show what too few requests can't tell.
        let of_arms = checks::merge(arms.iter().map(|arm| (arm.name.as_str(), &arm.summary.checks[..])));
        checks.extend(of_arms.into_iter().filter(|check| !check.is_few_samples()));
        let any = |holds: fn(&Summary) -> bool| arms.iter().any(|arm| holds(&arm.summary));
        let valid = !any(|summary| !summary.valid);
        let partial = lacks_steps || any(|summary| summary.partial);
        let simulated = any(|summary| summary.simulated);
        let gate =
            gate.map(
                |verdict| if any(Summary::has_wrong_replies) { Verdict::Fail } else { verdict.unless_partial(partial) },
            );
        let overall = Comparison::over_all(&comparisons)
            .filter(|_| comparisons.iter().all(|step| step.cell.is_some() && step.b == comparisons[0].b))
            .map(Box::new);
        let command = command.to_owned();
        let (sides, rankings) = Default::default();
        Self {
            format: FORMAT,
            command,
            valid,
            partial,
            simulated,
            gate,
            verification: Verification::of_all(arms.iter().filter_map(|arm| arm.summary.verification.as_ref())),
            checks,
            overall,
            sides,
            rankings,
            comparisons,
            arms,
        }
    }
}
