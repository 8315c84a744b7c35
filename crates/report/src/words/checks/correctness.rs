//! The messages of the checks on what replies said.

use itertools::Itertools;
use tokenlag_analysis::run::checks::correctness::CorrectnessFinding;
use tokenlag_core::text::{count, counted, span};

use super::message::say;
use crate::words::verification::{could_miss, defects, in_common};

const TRANSCRIPT: &str = "verification.jsonl in that run's folder has the requests and replies for a bug report";

pub fn message(finding: CorrectnessFinding) -> String {
    match finding {
        CorrectnessFinding::WrongReplies(found) => {
            let began = found.began.map_or("It was outside the measured requests".to_owned(), |own| {
                format!("It began at {}, after {}, with {} in flight", own.load.label(), span(own.at_s), own.in_flight)
            });
            let shared = match found.in_common.is_empty() {
                true => "Nothing that was measured sets the bad ones apart".to_owned(),
                false => format!("Of the bad ones, {}", found.in_common.iter().take(3).map(in_common).join("; ")),
            };
            say(&format!("Replies went wrong: {}. {began}", defects(&found)), &shared, TRANSCRIPT)
        }
        CorrectnessFinding::BrokenText { broken, replies, idle_replies } => say(
            &format!(
                "{} of {} replies were broken text{}",
                count(broken),
                count(replies),
                if idle_replies > 0 {
                    format!(", against none of {} when idle", count(idle_replies))
                } else {
                    String::new()
                }
            ),
            "That is too few to tell whether load caused it",
            "Run for longer, or read them in verification.jsonl",
        ),
        CorrectnessFinding::OnlyLeaksChecked { asked } => say(
            &format!(
                "The idle server did the task in none of {}, so only leaks, broken text and loops were checked",
                counted(asked, "request")
            ),
            "The model may not follow instructions, or its replies are too short for the marker",
            "Use an instruction model, with --output-tokens 32 or more, and more if it reasons first",
        ),
        CorrectnessFinding::FewChecks(shares) => say(
            "Too few replies were checked to rule out a rare fault",
            &format!("Among all replies, this could have missed {}", could_miss(shares)),
            "Run for longer, or with shorter requests",
        ),
    }
}
