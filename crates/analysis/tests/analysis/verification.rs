//! `--verify`'s verdict, on made-up replies of healthy and faulty servers.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokenlag_analysis::run::verification::{AgainstIdle, Circumstance};
use tokenlag_core::record::{Defect, DefectCounts, UnmeasuredReplies};

use crate::runs::Run;

/// The shares of wrong, broken and looping replies.
type Shares = [f64; 3];

fn add_reply(counts: &mut DefectCounts, is_checkable: bool, shares: Shares, random: &mut ChaCha8Rng) {
    let defects = [Defect::Wrong, Defect::Broken, Defect::Looping].into_iter().zip(shares);
    let mut possible = defects.filter(|&(defect, _)| (defect == Defect::Wrong) == is_checkable);
    counts.count(true, is_checkable, possible.find(|&(_, share)| random.random_bool(share)).map(|own| own.0));
}

/// How many of 200 runs find a fault, if there is time to ask half as many again when idle.
fn alarms(requests: u64, idle: Shares, loaded: Shares) -> usize {
    let has_fault = |seed: &u64| {
        let (mut all, random) = (AgainstIdle::default(), &mut ChaCha8Rng::seed_from_u64(*seed));
        (0..12).for_each(|_| add_reply(&mut all.unmeasured.before, true, idle, random));
        (0..requests).for_each(|index| add_reply(&mut all.load, index % 5 == 0, loaded, random));
        all.first_turns = all.load;
        let mut left = requests / 2;
        for are_checkable in [false, true] {
            while all.would_decide(are_checkable, left) {
                add_reply(&mut all.unmeasured.after, are_checkable, idle, random);
                left -= 1;
            }
        }
        !all.faults().is_empty()
    };
    (0..200).filter(has_fault).count()
}

#[test]
fn a_models_own_mistakes_are_no_fault() {
    let healthy = [[0.0; 3], [0.03, 0.0, 0.02], [0.3, 0.0, 0.15], [0.6, 0.3, 0.5], [1.0, 0.0, 0.9]];
    let alarms = healthy.map(|shares| [60, 300].map(|requests| alarms(requests, shares, shares)));
    assert!(alarms.as_flattened().iter().sum::<usize>() <= 6, "{alarms:?} of 200 each");
}

#[test]
fn a_server_that_garbles_at_any_load_is_seldom_blamed_on_load() {
    let alarms = [0.01, 0.05].map(|share| alarms(300, [0.1, share, 0.1], [0.1, share, 0.1]));
    assert!(alarms.iter().all(|&count| count <= 10), "{alarms:?} of 200");
}

#[test]
fn faults_under_load_are_found() {
    let idle = [0.1, 0.0, 0.1];
    let found = [[0.15, 0.05, 0.1], [0.5, 0.0, 0.1], [0.1, 0.0, 0.35]].map(|loaded| alarms(450, idle, loaded));
    assert!(found.iter().all(|&count| count >= 190), "{found:?} of 200");
}

/// Every fifth request is checkable, and the idle server got 60 right.
fn verified(requests: usize) -> Run {
    let mut run = Run::healthy(requests).changing_every(5, |record| record.checkable = true);
    let before = DefectCounts { checked: 60, ..DefectCounts::default() };
    run.manifest.settings.load.verifies = true;
    run.manifest.unmeasured_replies = Some(UnmeasuredReplies { before, ..UnmeasuredReplies::default() });
    run
}

#[test]
fn one_leak_is_a_fault_and_a_short_run_says_what_it_could_miss() {
    let names = |run: Run| Vec::from_iter(run.summary(None).checks.iter().map(|check| check.name));
    assert_eq!(names(verified(1000)), [""; 0]);
    assert_eq!(names(verified(1000).changing_every(1000, |own| own.defect = Some(Defect::Leaked))), ["wrong_replies"]);
    let short = verified(50).summary(None);
    assert!(
        short.checks[0].message.contains("wrong answers in up to 25.9%, swaps in up to 25.9%"),
        "{:?}",
        short.checks
    );
    assert!(!short.has_wrong_replies());
}

#[test]
fn a_server_that_stays_broken_when_idle_again_is_judged_by_how_it_began() {
    let mut run = verified(200).changing_every(5, |own| own.defect = Some(Defect::Wrong));
    run.manifest.unmeasured_replies.as_mut().unwrap().after =
        DefectCounts { checked: 900, wrong: 900, ..DefectCounts::default() };
    assert!(run.summary(None).has_wrong_replies());
}

#[test]
fn a_fault_says_when_it_began_and_what_its_requests_shared() {
    let run = verified(400).changing_every(3, |record| {
        record.cached_tokens = Some(150);
        record.defect = (record.checkable && record.index > 100).then_some(Defect::Wrong);
    });
    let found = run.summary(None).verification.unwrap();
    assert_eq!((found.faults, found.began.unwrap().at_s), (vec![Defect::Wrong], 10.5));
    assert_eq!(Vec::from_iter(found.in_common.into_iter().map(|own| own.circumstance)), [Circumstance::CacheHit]);
}
