//! Whole conversations, put together from the records of their turns.

use std::collections::HashMap;

use serde::Serialize;
use tokenlag_core::record::{Outcome, Record};

use crate::stats::Distribution;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Conversations {
    pub total: u64,
    pub completed: u64,
    /// Ended by a failed turn. The rest were cut short by the end of the run.
    pub failed: u64,
    /// For completed conversations: from the first turn being due to the last token of the last turn.
    pub duration_ms: Distribution,
    /// The time that their turns took, added up.
    pub waiting_ms: Distribution,
}

/// Takes turns in any order, since those of subagents run beside each other.
#[derive(Default)]
pub struct ConversationTally {
    unfinished: HashMap<u64, SoFar>,
    /// When each completed one began, its duration and its wait.
    completed: Vec<[f64; 3]>,
}

struct SoFar {
    from_s: f64,
    to_s: f64,
    waited_s: f64,
    successes: u16,
    has_failed: bool,
}

impl ConversationTally {
    pub fn add(&mut self, record: &Record) {
        let Some(place) = record.conversation else { return };
        let (due_s, last_s) = (record.due_s, record.last_s.unwrap_or(record.end_s));
        let start = SoFar { from_s: due_s, to_s: last_s, waited_s: 0.0, successes: 0, has_failed: false };
        let own = self.unfinished.entry(place.id).or_insert(start);
        (own.from_s, own.to_s) = (own.from_s.min(due_s), own.to_s.max(last_s));
        own.waited_s = own.waited_s + last_s - due_s;
        own.successes = own.successes.saturating_add((record.outcome == Outcome::Ok || record.dropped).into());
        own.has_failed |= !matches!(record.outcome, Outcome::Ok | Outcome::Cancelled);
        if own.successes == place.of {
            self.completed.push([own.from_s, (own.to_s - own.from_s) * 1e3, own.waited_s * 1e3]);
            self.unfinished.remove(&place.id);
        }
    }

    pub fn summary(&self) -> Option<Conversations> {
        let mut completed = self.completed.clone();
        completed.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let [duration_ms, waiting_ms] =
            [1, 2].map(|column| Distribution::of(&completed.iter().map(|row| row[column]).collect::<Vec<_>>()));
        let total = (completed.len() + self.unfinished.len()) as u64;
        (total > 0).then_some(Conversations {
            total,
            completed: completed.len() as u64,
            failed: self.unfinished.values().filter(|own| own.has_failed).count() as u64,
            duration_ms,
            waiting_ms,
        })
    }
}
