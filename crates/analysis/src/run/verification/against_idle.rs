//! Whether replies under load have a defect more often than the idle server's do.
//!
//! A healthy model gets some wrong, loops and varies with batching, so only shares are compared, never texts.

use serde::Serialize;
use tokenlag_core::record::{Defect, DefectCounts, UnmeasuredReplies};

use crate::stats::{chance_of_excess, share_bounds};

/// It is small because a run has several tests, a study several runs, and the idle server is asked until one decides.
const ALPHA: f64 = 0.001;
/// The asking ends early only at this, since each look at `ALPHA` would be another chance of a false alarm.
const SURE_ALPHA: f64 = ALPHA / 100.0;
/// Most healthy servers give no broken text at all, and so no false alarm at any level. For the others, Fisher's test
/// is so cautious with a count of zero that this gives at most about 5% of false alarms.
const ALPHA_IF_NEVER_BROKEN: f64 = 0.125;
/// The chance that a fault which is larger than was said went unseen.
const MISS_ALPHA: f64 = 0.05;
/// The chance that asking is given up although it would have decided.
const HOPEFUL_ALPHA: f64 = 0.05;
const COMPARED: [Defect; 3] = [Defect::Wrong, Defect::Broken, Defect::Looping];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AgainstIdle {
    pub load: DefectCounts,
    /// The part of `load` that is no later turn of a conversation.
    pub first_turns: DefectCounts,
    pub unmeasured: UnmeasuredReplies,
}

/// The largest shares of replies that each kind of fault may have had, beyond the idle server's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CouldMiss {
    /// These two are null if the model never gave its marker back.
    pub wrong: Option<f64>,
    pub leaked: Option<f64>,
    pub broken: f64,
}

fn alpha(defect: Defect, [bad, _]: [u64; 2]) -> f64 {
    if defect == Defect::Broken && bad == 0 { ALPHA_IF_NEVER_BROKEN } else { ALPHA }
}

impl AgainstIdle {
    /// The idle replies that are like the load's. Only first turns were asked before it.
    pub fn idle(&self) -> DefectCounts {
        let UnmeasuredReplies { before, after, .. } = self.unmeasured;
        let has_later_turns = self.load.checked > self.first_turns.checked;
        if has_later_turns && after.checked > 0 { after } else { before + after }
    }

    pub fn leaks(&self) -> u64 {
        let UnmeasuredReplies { before, after, leaked_in_warmup } = self.unmeasured;
        (self.load + before + after).leaked.saturating_add(leaked_in_warmup)
    }

    pub fn can_do_task(&self) -> bool {
        let idle = self.unmeasured.before + self.unmeasured.after;
        idle.checked > idle.wrong
    }

    fn load_and_idle_counts(&self, defect: Defect) -> [[u64; 2]; 2] {
        let is_unlike = self.load.checked > self.first_turns.checked;
        [self.load, if is_unlike { self.unmeasured.after } else { self.idle() }].map(|own| own.with(defect))
    }

    /// The gravest first.
    pub fn faults(&self) -> Vec<Defect> {
        // A server that the load has left broken is no better when it is asked again.
        let [now, at_first] = [self.first_turns, self.unmeasured.before].map(|own| own.with(Defect::Wrong));
        let is_worse = |&defect: &Defect| {
            let [load, idle] = self.load_and_idle_counts(defect);
            chance_of_excess(load, idle) <= alpha(defect, idle)
                || defect == Defect::Wrong && chance_of_excess(now, at_first) <= ALPHA
        };
        (self.leaks() > 0).then_some(Defect::Leaked).into_iter().chain(COMPARED.into_iter().filter(is_worse)).collect()
    }

    /// Whether `more` idle replies, to checkable requests or to others, would likely show a fault that is not yet sure.
    pub fn would_decide(&self, are_checkable: bool, more: u64) -> bool {
        let could_show = |defect: Defect| {
            let [load, idle @ [bad, all]] = self.load_and_idle_counts(defect);
            // One early defect must not end the asking, so the rest are taken to have the least likely share.
            let share = share_bounds(bad as f64, all as f64, HOPEFUL_ALPHA).low;
            chance_of_excess(load, [bad + (share * more as f64) as u64, all + more]) <= alpha(defect, idle)
        };
        let is_sure = |[load, idle]: [[u64; 2]; 2]| chance_of_excess(load, idle) <= SURE_ALPHA;
        let is_decided =
            self.leaks() > 0 || COMPARED.into_iter().any(|defect| is_sure(self.load_and_idle_counts(defect)));
        let mut asked = COMPARED.into_iter().filter(|&defect| (defect == Defect::Wrong) == are_checkable);
        more > 0 && !is_decided && asked.any(could_show)
    }

    pub fn could_miss(&self) -> CouldMiss {
        let bounds = |[bad, all]: [u64; 2]| share_bounds(bad as f64, all as f64, MISS_ALPHA);
        // A fault shows only in a reply that would have been right.
        let excess = |defect: Defect| {
            let least = bounds(self.idle().with(defect)).low;
            ((bounds(self.load.with(defect)).high - least) / (1.0 - least)).clamp(0.0, 1.0)
        };
        let right = self.load.checked.saturating_sub(self.load.wrong);
        CouldMiss {
            wrong: self.can_do_task().then(|| excess(Defect::Wrong)),
            leaked: self.can_do_task().then(|| bounds([0, right]).high),
            broken: excess(Defect::Broken),
        }
    }
}
