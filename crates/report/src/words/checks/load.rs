//! The messages of the checks on the load.

use tokenlag_analysis::run::cancellation::ShownBy;
use tokenlag_analysis::run::checks::load::LoadFinding;
use tokenlag_core::text::{count, counted, figure, span, whole_percent};

use super::message::say;

pub fn message(finding: LoadFinding) -> String {
    match finding {
        LoadFinding::RateNotAchieved { scheduled, achieved, is_capped } => {
            let symptom =
                format!("Requests were sent at {}/s, not the {}/s scheduled", figure(achieved), figure(scheduled));
            let (cause, remedy) = match is_capped {
                true => ("They waited for a slot under --max-concurrency", "Read TTFT from due, or raise the cap"),
                false => ("Connections failed or were slow to open, or the client fell behind", "Lower the rate"),
            };
            say(&symptom, cause, remedy)
        }
        LoadFinding::BacklogGrowing { from_ms, to_ms, is_load_steady } => {
            let [early, late] = [from_ms, to_ms].map(|ms| span(ms / 1e3));
            let symptom = format!("Waits were still growing, from {early} early in the run to {late} late in it");
            let cause = match is_load_steady {
                true => "The server is not keeping up, so a longer run would give worse figures",
                false => "The load rose, or the server is not keeping up",
            };
            say(&symptom, cause, "Lower the load")
        }
        LoadFinding::SpeedDrifted { slower } => say(
            &format!(
                "The server's speed drifted: the same lone request took {} longer at one time than at another",
                whole_percent(slower)
            ),
            "It is shared, throttled or still warming up, so the range is wider and a pass may not last",
            "Search again when it is steady",
        ),
        LoadFinding::CancelIgnored { shown_by } => say(
            match shown_by {
                ShownBy::Metrics => {
                    "The server went on generating for cancelled requests: its metrics still counted them"
                }
                ShownBy::Steps => "The server went on generating for cancelled requests: they still slowed its steps",
            },
            "It, or a proxy before it, does not pass on a closed connection, so they use capacity that `predict` takes to be free",
            "Measure the server without its proxy to see which",
        ),
        LoadFinding::WarmupFailed { failures } => say(
            &format!("{} failed, and warm-up is left out of the results", counted(failures, "warm-up request")),
            "The server may not have been ready",
            "Run with --warmup 0 to see such errors",
        ),
        LoadFinding::WarmupSpentTokens { warmups, measured } => say(
            &format!(
                "--max-total-tokens ran out after {} and {} measured",
                counted(warmups, "warm-up request"),
                count(measured)
            ),
            "Warm-up counts towards that cap, and is left out of the results",
            "Pass --warmup 0, or raise --max-total-tokens",
        ),
    }
}
