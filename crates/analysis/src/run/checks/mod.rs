//! Checks on the measurement itself. Each file has a group of them: what each finds, its name, its gravity and its
//! detector. A check's name is that of its variant, unless that gives another.

pub mod availability;
pub mod client;
pub mod correctness;
pub mod coverage;
mod evidence;
pub mod load;
pub mod replies;
pub mod sides;
pub mod workload;

pub use evidence::Evidence;

use serde::Serialize;

use crate::run::verification::Verification;
use availability::AvailabilityFinding;
use client::ClientFinding;
use correctness::CorrectnessFinding;
use coverage::CoverageFinding;
use load::LoadFinding;
use replies::ReplyFinding;
use sides::SidesFinding;
use workload::WorkloadFinding;

/// A check that fired.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Check {
    #[cfg_attr(feature = "schema", schemars(extend("enum" = names())))]
    pub name: &'static str,
    /// The symptom, its likely cause and what to try.
    pub message: String,
    /// Whether the client spoiled the result enough to make it invalid.
    pub invalidates: bool,
    #[serde(skip)]
    pub finding: Finding,
    /// In a result of several runs, those in which it fired.
    #[serde(skip)]
    pub runs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Correctness(CorrectnessFinding),
    Client(ClientFinding),
    Availability(AvailabilityFinding),
    Load(LoadFinding),
    Reply(ReplyFinding),
    Coverage(CoverageFinding),
    Workload(WorkloadFinding),
    Sides(SidesFinding),
}

impl From<Finding> for Check {
    fn from(finding: Finding) -> Self {
        let name = match &finding {
            Finding::Correctness(own) => own.into(),
            Finding::Client(own) => own.into(),
            Finding::Availability(own) => own.into(),
            Finding::Load(own) => own.into(),
            Finding::Reply(own) => own.into(),
            Finding::Coverage(own) => own.into(),
            Finding::Workload(own) => own.into(),
            Finding::Sides(own) => own.into(),
        };
        let invalidates = matches!(&finding, Finding::Client(own) if own.invalidates());
        Self { name, message: String::new(), invalidates, finding, runs: Vec::new() }
    }
}

impl From<SidesFinding> for Check {
    fn from(finding: SidesFinding) -> Self {
        Finding::Sides(finding).into()
    }
}

impl Check {
    pub fn is_few_samples(&self) -> bool {
        matches!(self.finding, Finding::Coverage(CoverageFinding::FewSamples { .. }))
    }
}

#[cfg(feature = "schema")]
fn names() -> std::collections::BTreeSet<&'static str> {
    use strum::VariantNames;
    let groups = [
        CorrectnessFinding::VARIANTS,
        ClientFinding::VARIANTS,
        AvailabilityFinding::VARIANTS,
        LoadFinding::VARIANTS,
        ReplyFinding::VARIANTS,
        CoverageFinding::VARIANTS,
        WorkloadFinding::VARIANTS,
        SidesFinding::VARIANTS,
    ];
    groups.concat().into_iter().collect()
}

/// The checks that fire, gravest first.
pub fn run(evidence: &Evidence) -> Vec<Check> {
    let of_workload = workload::detect(&evidence.manifest.settings, evidence.units_sent);
    let findings = evidence
        .detect(client::DETECTORS)
        .map(Finding::Client)
        .chain(evidence.detect(availability::DETECTORS).map(Finding::Availability))
        .chain(evidence.detect(load::DETECTORS).map(Finding::Load))
        .chain(evidence.detect(replies::DETECTORS).map(Finding::Reply))
        .chain(evidence.detect(coverage::DETECTORS).map(Finding::Coverage))
        .chain(of_workload.into_iter().map(Finding::Workload));
    with_correctness(evidence.verification, findings.map(Check::from).collect())
}

/// Puts the checks of `verification` first, in place of any that its parts gave.
pub fn with_correctness(verification: Option<&Verification>, mut others: Vec<Check>) -> Vec<Check> {
    others.retain(|check| !matches!(check.finding, Finding::Correctness(_)));
    let own = verification.into_iter().flat_map(correctness::detect).map(Finding::Correctness);
    own.map(Check::from).chain(others).collect()
}

/// The first check of each name that fired in some named runs, with all the runs in which it did.
pub fn merge<'a>(runs: impl IntoIterator<Item = (&'a str, &'a [Check])>) -> Vec<Check> {
    let mut merged: Vec<Check> = Vec::new();
    for (run, checks) in runs {
        for check in checks {
            match merged.iter_mut().find(|first| first.name == check.name && first.invalidates == check.invalidates) {
                Some(first) => first.runs.push(run.to_owned()),
                None => merged.push(Check { runs: vec![run.to_owned()], ..check.clone() }),
            }
        }
    }
    merged
}
