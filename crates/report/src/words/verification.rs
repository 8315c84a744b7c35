//! What `--verify` found.

use itertools::Itertools;
use tokenlag_analysis::run::verification::{Circumstance, CouldMiss, InCommon, Verification};
use tokenlag_core::record::Defect;
use tokenlag_core::text::{count, counted, percent, whole_percent};

/// The answer, if there was a fault. It goes before all others.
pub fn fault(found: Option<&Verification>) -> Option<String> {
    let found = found.filter(|found| found.has_fault())?;
    let place = found.began.map(|began| format!(" at {}", began.load.label())).unwrap_or_default();
    Some(format!("Replies went wrong{place}, so that load does not count: {}.", defects(found)))
}

/// Each fault, beside the idle server's count.
pub fn defects(found: &Verification) -> String {
    let clause = |&defect: &Defect| {
        let [[bad, all], [idle_bad, idle]] = [found.counts, found.idle].map(|own| own.with(defect).map(count));
        let what = match defect {
            Defect::Leaked => return format!("{bad} held another request's marker"),
            Defect::Wrong => "checkable replies were wrong",
            Defect::Broken => "replies were broken text",
            Defect::Looping => "replies ended in a loop",
        };
        format!("{bad} of {all} {what}, against {idle_bad} of {idle} when idle")
    };
    found.faults.iter().map(clause).join("; ")
}

pub fn counts(found: &Verification) -> String {
    let (own, idle) = (found.counts, found.idle);
    let right = |checked: u64, wrong: u64| format!("{} of {}", count(checked.saturating_sub(wrong)), count(checked));
    let answers = match found.can_do_task {
        true => format!(
            "{} checkable replies right ({} when idle)",
            right(own.checked, own.wrong),
            right(idle.checked, idle.wrong)
        ),
        false => "answers not checked, as the model can't copy a marker".to_owned(),
    };
    let [leaked, others, broken, looping] = [own.leaked, own.others, own.broken, own.looping].map(count);
    format!("{answers}; {leaked} leaked; of {others} other replies, {broken} broken and {looping} looping")
}

/// For a result of several runs in which no fault was found.
pub fn all_clear(found: Option<&Verification>) -> Option<String> {
    found.filter(|found| !found.has_fault()).map(|found| format!("No fault showed under load ({}).", counts(found)))
}

pub fn could_miss(CouldMiss { wrong, leaked, broken }: CouldMiss) -> String {
    let kinds = [("wrong answers", wrong), ("swaps", leaked), ("broken text", Some(broken))];
    kinds.into_iter().filter_map(|(kind, share)| Some(format!("{kind} in up to {}", percent(share?)))).join(", ")
}

pub fn in_common(InCommon { circumstance, share_of_bad, share_of_others }: &InCommon) -> String {
    let what = match circumstance {
        Circumstance::CacheHit => "hit the prefix cache".to_owned(),
        Circumstance::Preemption => "ran while the server preempted".to_owned(),
        Circumstance::Cancellation => "ran as another request was cancelled".to_owned(),
        Circumstance::LaterTurn => "were later turns".to_owned(),
        Circumstance::InFlight(least) => format!("ran with {least} or more in flight"),
        Circumstance::PromptTokens(least) => format!("had prompts of {} or more", counted((*least).into(), "token")),
        Circumstance::Url(url) => format!("went to {url}"),
        Circumstance::Class(name) => format!("were of the class {name}"),
    };
    format!("{} {what}, against {} of the others", whole_percent(*share_of_bad), whole_percent(*share_of_others))
}
