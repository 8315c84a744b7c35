//! `--cancel`, in a run and in a prediction.

use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_core::record::Outcome;
use tokenlag_engine::backend::Simulated;

use crate::harness::{fixed, run, spec};

#[test]
fn dropped_requests_are_no_failures_and_miss_only_limits_that_they_had_passed() {
    let judged = |slo: &str| {
        let keys = format!("rate=20 arrival=constant requests=1000 output-tokens=41 cancel=30% slo={slo}");
        run(&Simulated::at(fixed(200, 20)), &spec(&keys))
    };
    let (met, records) = judged("ttft=250ms,tpot=25ms,e2e=1100ms,errors=1%");
    let (requests, slo) = (&met.summary.all.requests, met.summary.slo.as_ref().unwrap());
    assert_eq!([requests.ok, requests.failed, requests.dropped], [700, 0, 300]);
    assert_eq!((requests.by_outcome[&Outcome::Cancelled], met.summary.errors.len()), (300, 0));
    assert_eq!((slo.verdict, slo.attainment), (Verdict::Pass, Some(1.0)));
    let waiting = records.iter().filter(|record| record.dropped && record.ttft_ms.is_none());
    assert!((70..=75).contains(&waiting.count()));

    let late = records.iter().filter(|record| record.end_s - record.due_s > 0.61).count() as u64;
    // The 700 whole replies, and the 43% of the 225 dropped streams that got past their 21st token.
    assert!((790..805).contains(&late), "{late}");
    assert_eq!(judged("e2e=610ms").0.summary.slo.unwrap().limits[0].misses, late);
}

#[test]
fn a_conversation_goes_on_after_a_dropped_turn() {
    let (ran, records) = run(&Simulated::at(fixed(200, 20)), &spec("rate=5 requests=50 turns=4 cancel=0.5"));
    assert_eq!((records.len(), ran.summary.all.requests.dropped), (200, 100));
    assert_eq!(ran.summary.conversations.unwrap().completed, 50);
}
