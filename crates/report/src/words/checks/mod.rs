//! The message of each check. The files are those of `tokenlag_analysis::run::checks`.

mod availability;
mod client;
mod correctness;
mod coverage;
mod load;
mod message;
mod replies;
mod sides;
mod workload;

use std::collections::HashSet;

use tokenlag_analysis::run::checks::{Check, Finding};

pub fn message(finding: Finding) -> String {
    match finding {
        Finding::Correctness(own) => correctness::message(own),
        Finding::Client(own) => client::message(own),
        Finding::Availability(own) => availability::message(own),
        Finding::Load(own) => load::message(own),
        Finding::Reply(own) => replies::message(own),
        Finding::Coverage(own) => coverage::message(own),
        Finding::Workload(own) => workload::message(own),
        Finding::Sides(own) => sides::message(own),
    }
}

/// Findings that differ by less than their messages show are given once.
pub fn fill_in(checks: &mut Vec<Check>) {
    let mut seen = HashSet::new();
    checks.retain_mut(|check| {
        let place = match &check.runs[..] {
            [] => String::new(),
            [only] => format!("In {only}: "),
            [first, others @ ..] => format!("In {first}, and likewise {} more: ", others.len()),
        };
        check.message = place + &message(check.finding.clone());
        seen.insert(check.message.clone())
    });
}
