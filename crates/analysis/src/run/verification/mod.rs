//! What `--verify` found: whether replies stayed right under load.

mod against_idle;
mod in_common;

pub use against_idle::{AgainstIdle, CouldMiss};
pub use in_common::{Circumstance, InCommon};

use serde::Serialize;
use tokenlag_core::record::manifest::Manifest;
use tokenlag_core::record::{Defect, DefectCounts, UnmeasuredReplies};
use tokenlag_core::spec::settings::Pace;

use crate::run::tally::{Inspected, Tally};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Verification {
    /// Under load. `leaked` also counts replies that were not measured.
    #[serde(flatten)]
    pub counts: DefectCounts,
    /// The same for requests that were sent one at a time.
    pub idle: DefectCounts,
    /// If not, wrong answers were not checked.
    pub can_do_task: bool,
    /// Any leak, and each defect that load made significantly commoner. Empty if the replies stayed right.
    pub faults: Vec<Defect>,
    pub could_miss: CouldMiss,
    /// Null if there was no fault, or only outside the measured requests.
    pub began: Option<Onset>,
    pub in_common: Vec<InCommon>,
    #[serde(skip)]
    against_idle: AgainstIdle,
}

/// The first reply with a fault's defect, at the lowest load that had one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Onset {
    pub load: Pace,
    /// When it was sent, from the start of its run.
    pub at_s: f64,
    pub in_flight: u32,
}

impl AgainstIdle {
    pub fn of(tally: &Tally, unmeasured: UnmeasuredReplies) -> Self {
        let mut all = Self { unmeasured, ..Self::default() };
        for own in tally.inspected.iter().flatten() {
            all.load.count(own.is_whole, own.is_checkable, own.defect);
            if !own.is_later_turn {
                all.first_turns.count(own.is_whole, own.is_checkable, own.defect);
            }
        }
        all
    }
}

impl Verification {
    /// `None` without `--verify`.
    pub fn of(manifest: &Manifest, tally: &Tally) -> Option<Self> {
        let replies = Vec::from_iter(tally.inspected.as_ref()?);
        let mut found = Self::new(AgainstIdle::of(tally, manifest.unmeasured_replies.unwrap_or_default()));
        let Some(&gravest) = found.faults.first() else { return Some(found) };
        let in_flight = in_common::in_flight(&replies);
        let could_have = |own: &&Inspected| {
            gravest == Defect::Leaked || own.is_whole && own.is_checkable == (gravest == Defect::Wrong)
        };
        let (bad, others): (Vec<&Inspected>, Vec<_>) =
            replies.into_iter().filter(could_have).partition(|own| own.defect == Some(gravest));
        let first = bad.iter().min_by(|a, b| a.flight_s[0].total_cmp(&b.flight_s[0]));
        let load = manifest.settings.load.pace;
        found.began = first.map(|own| Onset { load, at_s: own.flight_s[0], in_flight: in_flight(own) });
        found.in_common = in_common::find([&bad, &others], &in_flight, manifest, tally);
        Some(found)
    }

    fn new(against_idle: AgainstIdle) -> Self {
        Self {
            counts: DefectCounts { leaked: against_idle.leaks(), ..against_idle.load },
            idle: against_idle.idle(),
            can_do_task: against_idle.can_do_task(),
            faults: against_idle.faults(),
            could_miss: against_idle.could_miss(),
            began: None,
            in_common: Vec::new(),
            against_idle,
        }
    }

    /// Of several runs, each of which was judged by itself. The idle replies are those of the run that is described.
    pub fn of_all<'a>(runs: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let runs = Vec::from_iter(runs);
        let load_of = |own: &Self| own.began.map_or(0.0, |began| began.load.amount());
        let first_faulty = runs.iter().filter(|own| own.has_fault()).min_by(|a, b| load_of(a).total_cmp(&load_of(b)));
        let described = *first_faulty.or(runs.last())?;
        let sum = |counts: fn(&Self) -> DefectCounts| {
            runs.iter().map(|own| counts(own)).fold(DefectCounts::default(), |a, b| a + b)
        };
        let [load, first_turns] = [sum(|own| own.against_idle.load), sum(|own| own.against_idle.first_turns)];
        let against_idle = AgainstIdle { load, first_turns, ..described.against_idle };
        Some(Self {
            counts: sum(|own| own.counts),
            could_miss: against_idle.could_miss(),
            against_idle,
            ..described.clone()
        })
    }

    pub fn has_fault(&self) -> bool {
        !self.faults.is_empty()
    }
}
