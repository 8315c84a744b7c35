//! A sweep or a capacity search: several runs, each in a folder of its own, and what they show together.

mod capacity;
mod explanation;
mod step;
mod sweep;
mod trial;

pub use capacity::{Axis, Capacity, CapacityEstimate, Conclusion, SearchManifest};
pub use explanation::SeriesExplanation;
pub use step::{Step, StepEntry};
pub use sweep::{could_show_knee, next_own_load};
pub use trial::{MAX_LIMIT_RATIO, TrialResult, worst_limit_ratio};

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use tokenlag_core::record::manifest::FORMAT;
use tokenlag_core::spec::labels::Labels;
use tokenlag_core::spec::limits;
use tokenlag_core::spec::settings::{Pace, Settings};
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::spec::workload::Workload;

use crate::run::checks::availability::AvailabilityFinding;
use crate::run::checks::{self, Check, Finding};
use crate::run::latencies::Counts;
use crate::run::verdict::Verdict;
use crate::run::verification::Verification;
use crate::studies::replicas::Replicas;

/// `run.json` of a series. Until the series ends, `steps-begun.jsonl` may name further steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SeriesManifest {
    pub format: u32,
    #[serde(flatten)]
    pub kind: Kind,
    pub tool_version: String,
    pub started_at: String,
    /// The model and URL of each server.
    pub targets: Vec<String>,
    /// Each step has its own load, lengths and salt in place of these.
    pub settings: Settings,
    pub steps: Vec<StepEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<StepOutage>,
    pub finished: bool,
}

impl SeriesManifest {
    /// Whether this series is unfinished, and is the one that `kind` and `settings` describe.
    pub fn is_resumed_by(&self, kind: &Kind, settings: &Settings) -> bool {
        let unsalted = |kind: &Kind| match kind {
            Kind::Sweep { loads, workloads } => {
                Kind::Sweep { loads: loads.clone(), workloads: workloads.iter().map(Workload::unsalted).collect() }
            }
            Kind::Capacity(_) => kind.clone(),
        };
        !self.finished && unsalted(&self.kind) == unsalted(kind) && self.settings.is_same_run(settings)
    }

    /// Adds the steps that it has neither listed nor set aside.
    pub fn add_unlisted(&mut self, mut entries: Vec<StepEntry>) {
        let set_aside = self.outages.iter().map(|outage| &outage.folder);
        let known: HashSet<&String> = self.steps.iter().map(|step| &step.folder).chain(set_aside).collect();
        entries.retain(|entry| !known.contains(&entry.folder));
        self.steps.extend(entries);
    }

    pub fn validate(&self) -> Result<(), String> {
        match &self.kind {
            Kind::Sweep { loads, workloads } => {
                limits::expect("the number of workloads", [workloads.len()], 1..=limits::MAX_CELLS)?;
                loads.iter().try_for_each(|pace| pace.validate())?;
            }
            Kind::Capacity(searched) => searched.validate()?,
        }
        self.settings.validate(false)
    }
}

/// The server went down in a step. That says nothing about its load, so the step stays on disk but is in no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct StepOutage {
    pub folder: String,
    /// About how long it lasted, or until it was given up on.
    pub seconds: f64,
    /// The step's failed requests.
    pub failed: u64,
    pub is_over: bool,
}

impl StepOutage {
    fn check(&self) -> Check {
        let StepOutage { folder, seconds, failed, is_over } = self.clone();
        Finding::Availability(AvailabilityFinding::StepOutage { folder, seconds, failed, is_over }).into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Kind {
    Sweep {
        /// Empty when the sweep picks its own.
        loads: Vec<Pace>,
        workloads: Vec<Workload>,
    },
    Capacity(SearchManifest),
}

/// `summary.json` of a series.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SeriesSummary {
    pub format: u32,
    pub command: String,
    #[serde(flatten)]
    pub labels: Labels,
    pub valid: bool,
    pub partial: bool,
    pub simulated: bool,
    /// Over all steps.
    pub requests: Counts,
    /// The verdict on the series as a whole.
    pub verdict: Option<Verdict>,
    pub capacity: Option<Capacity>,
    /// For a search with a target rate.
    #[serde(flatten)]
    pub needed: Option<Replicas>,
    /// Over all steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    /// The first of each kind that fired, in the steps that the result rests on.
    pub checks: Vec<Check>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<StepOutage>,
    pub explanation: SeriesExplanation,
    pub steps: Vec<Step>,
}

impl SeriesSummary {
    /// The step that best represents a search: its highest passing trial, or else its longest.
    pub fn representative_step(&self) -> Option<&Step> {
        self.steps
            .iter()
            .rfind(|step| step.proves(self.capacity.as_ref().and_then(|own| own.passed)))
            .or(self.steps.iter().max_by_key(|step| step.summary.all.requests.total))
    }

    /// The step that the explanation looks at closely.
    pub fn focus(&self) -> Option<&Step> {
        self.steps.iter().find(|step| Some(&step.entry.folder) == self.explanation.focus.as_ref())
    }

    pub fn has_one_workload(&self) -> bool {
        self.steps.iter().all(|step| step.entry.workload == 0)
    }

    /// `capacity` is the answer of a search.
    pub fn new(manifest: &SeriesManifest, mut steps: Vec<Step>, slo: Option<&Slo>, capacity: Option<Capacity>) -> Self {
        let (command, verdict) = match &manifest.kind {
            Kind::Sweep { loads, workloads } => {
                for workload in 0..workloads.len() {
                    sweep::mark_knee(&mut steps, workload);
                }
                ("sweep", slo.map(|_| sweep::verdict(&steps, workloads.len(), loads.is_empty())))
            }
            Kind::Capacity(_) => ("capacity", capacity.as_ref().map(Capacity::verdict)),
        };
        // A search overloads the server on purpose, so what its other trials warn of is no news.
        let bears_weight = |step: &&Step| match (&capacity, step.entry.trial_result) {
            (Some(Capacity { passed: passed @ Some(_), .. }), _) => step.proves(*passed),
            (Some(_), finding) => finding.is_none(),
            (None, _) => true,
        };
        let mut checks = checks::merge(
            steps.iter().filter(bears_weight).map(|step| (step.entry.folder.as_str(), &step.summary.checks[..])),
        );
        // A search sizes its own trials.
        checks.retain(|check| capacity.is_none() || !check.is_few_samples());
        checks.splice(..0, capacity.iter().filter_map(Capacity::drift_check));
        checks.splice(..0, manifest.outages.iter().map(StepOutage::check));
        let verification = Verification::of_all(steps.iter().filter_map(|step| step.summary.verification.as_ref()));
        let checks = checks::with_correctness(verification.as_ref(), checks);
        // A search ends its own trials early, and may find a load that brings the server down.
        let partial =
            !manifest.finished || capacity.is_none() && !steps.iter().all(|step| step.summary.is_undisturbed());
        Self {
            format: FORMAT,
            command: command.to_owned(),
            labels: manifest.settings.labels.clone(),
            valid: !checks.iter().any(|check| check.invalidates),
            partial,
            simulated: steps.iter().any(|step| step.summary.simulated),
            requests: steps.iter().map(|step| &step.summary.all.requests).sum(),
            verdict: verdict.map(|verdict| verdict.unless_partial(partial)),
            needed: capacity.as_ref().and_then(Capacity::replicas),
            capacity,
            verification,
            checks,
            outages: manifest.outages.clone(),
            explanation: SeriesExplanation::of(&steps),
            steps,
        }
    }
}
