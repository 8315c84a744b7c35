//! Whether side B differs from side A. Each side is one run or several repeats of it.

mod change;
mod gate;
mod likeness;
mod paired;
mod profile;
mod quantity;
mod shift;

pub use crate::spec::sameness::CellKey;
pub use change::{Change, Difference};
pub use gate::{Allowance, GateResult};
pub use likeness::differences;
pub use profile::Profile;
pub use shift::Needed;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::analysis::checks::{self, Check, CheckName, Problem};
use crate::analysis::summary::Summary;
use crate::analysis::verdict::Verdict;
use crate::record::manifest::FORMAT;
use crate::spec::slo::SloMetric;
use crate::stats::PERCENTILES;
use quantity::Quantity;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    /// The names of the two sides.
    pub a: String,
    pub b: String,
    /// The load and lengths, where a sweep has several.
    pub cell: Option<String>,
    /// How many runs each side had.
    pub repeats: [usize; 2],
    /// How B differs as a whole, by the strict verdicts of its changes.
    pub verdict: Difference,
    /// Whether the data show neither a difference nor that there is little. `verdict` is then `no_clear_difference`.
    pub could_not_tell: bool,
    /// Whether the sides sent the same requests at the same times, so that they could be compared stretch by stretch.
    pub is_paired: bool,
    pub changes: Vec<Change>,
    pub gate: Vec<GateResult>,
}

impl Comparison {
    pub fn new(
        [(a, runs_a), (b, runs_b)]: [(&str, &[Profile]); 2],
        cell: Option<String>,
        allowances: &[Allowance],
    ) -> Self {
        let latencies = SloMetric::LATENCIES
            .into_iter()
            .flat_map(|metric| PERCENTILES.map(|(name, _)| Quantity::Latency(metric, name)));
        // With equal batches, inputs a second would only repeat requests a second.
        let batches_differ = likeness::batches(&runs_a[0].summary, &runs_b[0].summary).is_some();
        let others = [Quantity::Throughput].into_iter().chain(batches_differ.then_some(Quantity::Inputs));
        let quantities = latencies.chain(others).chain([Quantity::Failures, Quantity::Capacity]);
        let changes: Vec<Change> = quantities.filter_map(|quantity| Change::of(quantity, runs_a, runs_b)).collect();
        let gate = allowances.iter().map(|allowance| allowance.judge(&changes)).collect();
        let is_paired = paired::share_a_schedule(runs_a, runs_b);
        Self { gate, is_paired, ..Self::of_changes([a, b], cell, [runs_a.len(), runs_b.len()], changes) }
    }

    /// The mean change of each figure over the steps of two sweeps. `None` if there are not several.
    pub fn over_all(steps: &[Comparison]) -> Option<Self> {
        let [first, _, ..] = steps else { return None };
        let averaged = |change: &Change| {
            let alike = steps.iter().flat_map(|step| &step.changes).filter(|other| other.name == change.name);
            Change::averaged(&alike.collect::<Vec<_>>())
        };
        let changes = first.changes.iter().filter_map(averaged).collect();
        let is_paired = steps.iter().all(|step| step.is_paired);
        Some(Self { is_paired, ..Self::of_changes([&first.a, &first.b], None, first.repeats, changes) })
    }

    pub fn headlines(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.is_headline())
    }

    fn of_changes([a, b]: [&str; 2], cell: Option<String>, repeats: [usize; 2], changes: Vec<Change>) -> Self {
        let has = |difference| changes.iter().any(|change| change.strict_verdict == difference);
        let verdict = match (has(Difference::Faster), has(Difference::Slower)) {
            _ if has(Difference::MoreFailures) => Difference::MoreFailures,
            (true, true) => Difference::Mixed,
            (true, false) => Difference::Faster,
            (false, true) => Difference::Slower,
            _ if has(Difference::FewerFailures) => Difference::FewerFailures,
            _ => Difference::NoClearDifference,
        };
        let mut headlines = changes.iter().filter(|change| change.is_headline()).peekable();
        let is_alike = headlines.peek().is_some()
            && headlines.all(|change| !change.could_not_tell)
            && changes.iter().all(|change| change.verdict == Difference::NoClearDifference);
        let could_not_tell = verdict == Difference::NoClearDifference && !is_alike;
        let (a, b) = (a.to_owned(), b.to_owned());
        Self { a, b, cell, repeats, verdict, could_not_tell, is_paired: false, changes, gate: Vec::new() }
    }
}

/// One run of a comparison: an arm of `ab`, or a run that `compare` read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Arm {
    pub name: String,
    #[serde(flatten)]
    pub summary: Summary,
}

/// `summary.json` of `compare` and `ab`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ComparisonSummary {
    pub format: u32,
    pub command: String,
    pub valid: bool,
    pub partial: bool,
    pub simulated: bool,
    /// The verdict on `--max-regression`, if it was given.
    pub gate: Option<Verdict>,
    /// First where the sides were unlike, and then what fired in the runs.
    pub checks: Vec<Check>,
    /// For sweeps that share several steps: the mean over them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overall: Option<Box<Comparison>>,
    pub comparisons: Vec<Comparison>,
    pub arms: Vec<Arm>,
}

impl ComparisonSummary {
    /// The worst verdict on the SLO of an A/B test's arms. `compare` judges no SLO, whatever its runs had.
    pub fn slo_verdict(&self) -> Option<Verdict> {
        self.arms
            .iter()
            .filter(|_| self.command == "ab")
            .filter_map(|arm| Some(arm.summary.slo.as_ref()?.verdict))
            .max()
    }

    /// With `lacks_steps`, a side is a series that stopped early or has no match for a step of the other.
    pub fn new(
        command: &str,
        comparisons: Vec<Comparison>,
        arms: Vec<Arm>,
        mut checks: Vec<Check>,
        allowances: &[Allowance],
        lacks_steps: bool,
    ) -> Self {
        let mut gate = comparisons.iter().flat_map(|comparison| &comparison.gate).map(|result| result.verdict).max();
        if comparisons.iter().any(|comparison| gate::hides_failures(allowances, &comparison.changes)) {
            gate = gate.map(|verdict| verdict.max(Verdict::Undecided));
            checks.push(Problem::MoreFailures.into());
        }
        if let Some((arm, why)) = arms.iter().find_map(|arm| Some((arm, arm.summary.shortfall.as_ref()?))) {
            checks.push(Problem::SidePartial { side: arm.name.clone(), shortfall: why.clone() }.into());
        }
        // The intervals here already show what too few requests can't tell.
        checks.extend(
            checks::merge(arms.iter().map(|arm| (arm.name.as_str(), &arm.summary.checks[..])))
                .into_iter()
                .filter(|check| check.name != CheckName::FewSamples),
        );
        let any = |holds: fn(&Summary) -> bool| arms.iter().any(|arm| holds(&arm.summary));
        let valid = !any(|summary| !summary.valid);
        let partial = lacks_steps || any(|summary| summary.partial);
        let simulated = any(|summary| summary.simulated);
        let gate = gate.map(|verdict| verdict.unless_partial(partial));
        let overall = Comparison::over_all(&comparisons)
            .filter(|_| comparisons.iter().all(|step| step.cell.is_some()))
            .map(Box::new);
        let command = command.to_owned();
        Self { format: FORMAT, command, valid, partial, simulated, gate, checks, overall, comparisons, arms }
    }
}
