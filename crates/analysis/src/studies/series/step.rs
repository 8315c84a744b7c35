//! One run of a series.

use serde::{Deserialize, Serialize};

use crate::run::summary::Summary;
use crate::run::verdict::Verdict;
use crate::studies::series::TrialResult;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct StepEntry {
    /// The name of a folder inside the series's own.
    pub folder: String,
    /// Its position in a sweep's `workloads`.
    #[serde(rename = "workload_index")]
    pub workload: usize,
    /// What a capacity search made of it.
    #[serde(rename = "finding")]
    pub trial_result: Option<TrialResult>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Step {
    #[serde(flatten)]
    pub entry: StepEntry,
    pub knee: bool,
    #[serde(flatten)]
    pub summary: Summary,
}

impl Step {
    /// The rate, concurrency or speed that was offered.
    pub fn load(&self) -> f64 {
        self.summary.load.offered.amount()
    }

    /// On its SLO, which a load with wrong replies can't meet.
    pub fn verdict(&self) -> Option<Verdict> {
        let verdict = self.summary.slo.as_ref()?.verdict;
        Some(if self.summary.has_wrong_replies() { Verdict::Fail } else { verdict })
    }

    /// Whether it is a trial that passed at `load`.
    pub fn proves(&self, load: Option<f64>) -> bool {
        self.entry.trial_result.is_some_and(|found| Some(found.load) == load && found.verdict == Verdict::Pass)
    }
}
