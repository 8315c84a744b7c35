//! What `--verify` finds in a reply's text, and how many replies had each defect.

use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::broken_text::is_broken;
use super::reply_text::ReplyText;
use crate::plan::{Marker, Planned};

/// A reply has only the first that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Defect {
    /// It holds another request's marker.
    Leaked,
    /// A checkable request's reply lacks its own.
    Wrong,
    /// Any other reply turns to noise, or to one token.
    Broken,
    /// It ends by saying one thing over and over.
    Looping,
}

impl Defect {
    /// A reply that did not end well can only have leaked. `is_english` is whether its prompt is known to be.
    pub fn of(planned: &Planned, reply: &ReplyText, is_whole: bool, is_english: bool) -> Option<Self> {
        let own = planned.marker?;
        let text = reply.all();
        let mut has_own = false;
        if Marker::all_in(&text).inspect(|_| has_own = true).any(|found| found != own) {
            return Some(Self::Leaked);
        }
        match () {
            () if !is_whole => None,
            () if planned.is_checkable => (!has_own).then_some(Self::Wrong),
            // A later turn may quote its conversation's marker, which is no word.
            () if is_broken(&if has_own { text.replace(&own.to_string(), "") } else { text }, is_english) => {
                Some(Self::Broken)
            }
            () => reply.loops().then_some(Self::Looping),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct DefectCounts {
    /// The whole replies to checkable requests, and those of them without their marker.
    pub checked: u64,
    pub wrong: u64,
    /// Of all replies, whole or not.
    pub leaked: u64,
    /// The other whole replies, and those of them that were broken or looped.
    pub others: u64,
    pub broken: u64,
    pub looping: u64,
}

impl DefectCounts {
    pub fn count(&mut self, is_whole: bool, is_checkable: bool, defect: Option<Defect>) {
        let has = |own: Defect| u64::from(defect == Some(own));
        let [checked, others] = [true, false].map(|own| u64::from(is_whole && is_checkable == own));
        let [leaked, wrong, broken, looping] =
            [Defect::Leaked, Defect::Wrong, Defect::Broken, Defect::Looping].map(has);
        *self = *self + Self { checked, wrong, leaked, others, broken, looping };
    }

    /// The replies that had `defect`, and those that could have.
    pub fn with(self, defect: Defect) -> [u64; 2] {
        let [bad, all] = match defect {
            Defect::Leaked => [self.leaked, self.checked.saturating_add(self.others)],
            Defect::Wrong => [self.wrong, self.checked],
            Defect::Broken => [self.broken, self.others],
            Defect::Looping => [self.looping, self.others],
        };
        [bad, all.max(bad)]
    }
}

impl Add for DefectCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let sum = |field: fn(Self) -> u64| field(self).saturating_add(field(other));
        Self {
            checked: sum(|own| own.checked),
            wrong: sum(|own| own.wrong),
            leaked: sum(|own| own.leaked),
            others: sum(|own| own.others),
            broken: sum(|own| own.broken),
            looping: sum(|own| own.looping),
        }
    }
}

/// The replies that `--verify` read and that have no records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct UnmeasuredReplies {
    /// Asked one at a time, before the load and after it. Earlier steps' count too, but for their leaks.
    pub before: DefectCounts,
    pub after: DefectCounts,
    pub leaked_in_warmup: u64,
}

impl Add for UnmeasuredReplies {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let leaked_in_warmup = self.leaked_in_warmup.saturating_add(other.leaked_in_warmup);
        Self { before: self.before + other.before, after: self.after + other.after, leaked_in_warmup }
    }
}
