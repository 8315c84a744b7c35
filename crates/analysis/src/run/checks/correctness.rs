//! Did replies stay right under load, and was enough checked to tell?

use strum::{IntoStaticStr, VariantNames};

use crate::run::verification::{CouldMiss, Verification};

#[derive(Clone, Debug, PartialEq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum CorrectnessFinding {
    WrongReplies(Box<Verification>),
    /// Too few to be sure of, and none on the idle server.
    BrokenText {
        broken: u64,
        replies: u64,
        idle_replies: u64,
    },
    OnlyLeaksChecked {
        asked: u64,
    },
    FewChecks(CouldMiss),
}

/// A run that could miss a fault in more replies than this is said to be too short.
const MAX_MISSED_SHARE: f64 = 0.05;

/// Gravest first.
pub fn detect(found: &Verification) -> Vec<CorrectnessFinding> {
    if found.has_fault() {
        return vec![CorrectnessFinding::WrongReplies(found.clone().into())];
    }
    [broken_text(found), only_leaks_checked(found), few_checks(found)].into_iter().flatten().collect()
}

fn broken_text(&Verification { counts, idle, .. }: &Verification) -> Option<CorrectnessFinding> {
    let finding =
        CorrectnessFinding::BrokenText { broken: counts.broken, replies: counts.others, idle_replies: idle.others };
    (counts.broken > 1 && idle.broken == 0).then_some(finding)
}

fn only_leaks_checked(found: &Verification) -> Option<CorrectnessFinding> {
    (!found.can_do_task).then_some(CorrectnessFinding::OnlyLeaksChecked { asked: found.idle.checked })
}

fn few_checks(found: &Verification) -> Option<CorrectnessFinding> {
    let CouldMiss { wrong, leaked, broken } = found.could_miss;
    let most = wrong.into_iter().chain(leaked).fold(broken, f64::max);
    (most > MAX_MISSED_SHARE).then_some(CorrectnessFinding::FewChecks(found.could_miss))
}
