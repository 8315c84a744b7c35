//! Whether a server stopped working on dropped requests, from a batching server that is simulated here.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokenlag_analysis::run::cancellation::ShownBy;
use tokenlag_analysis::run::summary::Summary;
use tokenlag_core::record::reading::Reading;
use tokenlag_core::record::{Outcome, Record};

use crate::runs::Run;

const TOKENS: u32 = 100;

/// A minute of random arrivals, of which 30% are dropped. `counted` gives its metrics from its running count.
fn verdict(goes_on: bool, seed: u64, counted: impl Fn(f64) -> Option<f64>) -> (Option<bool>, Option<ShownBy>) {
    let (mut run, mut random, mut readings) = (Run::healthy(0), ChaCha8Rng::seed_from_u64(seed), Vec::new());
    // When each began, its tokens so far, and how many are read.
    let (mut now_s, mut streams) = (0.0, Vec::<(f64, u32, u32)>::new());
    while now_s < 60.0 || !streams.is_empty() {
        if now_s >= readings.len() as f64 / 2.0 {
            readings.push(Reading { at_s: now_s, running: counted(streams.len() as f64), ..Reading::default() });
        }
        let step_s = (0.008 + 0.0005 * streams.len() as f64) * random.random_range(0.8..1.2);
        now_s += step_s;
        for (began_s, tokens, read) in &mut streams {
            *tokens += 1;
            if tokens == read {
                let (dropped, ms) = (*read < TOKENS, (now_s - *began_s) * 1e3);
                run.records.push(Record {
                    index: run.records.len() as u64,
                    outcome: if dropped { Outcome::Cancelled } else { Outcome::Ok },
                    dropped,
                    due_s: *began_s,
                    sent_s: Some(*began_s),
                    last_s: Some(now_s),
                    end_s: now_s,
                    ttft_ms: Some(0.0),
                    ttft_from_due_ms: Some(0.0),
                    e2e_ms: Some(ms),
                    tpot_ms: Some(ms / f64::from(*read)),
                    output_tokens: Some(*read),
                    asked_output_tokens: Some(TOKENS),
                    ..Record::default()
                });
            }
        }
        streams.retain(|&(_, tokens, read)| tokens < if goes_on { TOKENS } else { read });
        if now_s < 60.0 && random.random_bool(8.0 * step_s) {
            streams.push((now_s, 0, if random.random_bool(0.3) { random.random_range(1..90) } else { TOKENS }));
        }
    }
    let (_, mut tally) = run.summarised(None);
    tally.readings = readings;
    let summary = Summary::new(&run.manifest, &mut tally, None);
    let found = summary.cancellation.unwrap();
    assert_eq!(summary.checks.iter().any(|own| own.name == "cancel_ignored"), found.server_stopped == Some(false));
    (found.server_stopped, found.shown_by)
}

#[test]
fn metrics_tell_it_and_without_them_steps_do() {
    for (goes_on, seed) in [false, true].into_iter().cycle().zip(0..20) {
        assert_eq!(verdict(goes_on, seed, Some), (Some(!goes_on), Some(ShownBy::Metrics)));
        assert_eq!(verdict(goes_on, seed, |_| None), (Some(!goes_on), Some(ShownBy::Steps)));
    }
}

#[test]
fn neither_other_traffic_nor_the_page_of_one_replica_in_two_misleads() {
    for seed in 0..10 {
        assert_eq!(verdict(false, seed, |running| Some(running + 5.0)).0, Some(true));
        assert_eq!(verdict(true, seed, |running| Some(running / 2.0)).0, Some(false));
    }
}
