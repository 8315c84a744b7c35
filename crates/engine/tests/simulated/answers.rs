//! What runs, searches and comparisons conclude from a few minutes of load.

use std::path::{Path, PathBuf};

use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::studies::compare::Needed;
use tokenlag_analysis::studies::series::SeriesSummary;
use tokenlag_engine::backend::{Simulated, SimulatedServer};
use tokenlag_engine::store::Destination;
use tokenlag_model::scheduler::{Hardware, Speed, Unevenness};
use tokenlag_report::words::difference::change_verdict;

use crate::harness::{engine, run, spec};
use crate::population::{LimitedBy, Server};

const SEARCH: &str = "input-tokens=64 output-tokens=12 slo=ttft=450ms,tpot=60ms budget=5m";

/// With 64 GB it takes about ten requests a second.
fn speed(weight_gb: f64) -> Speed {
    Speed::Batching(Hardware { max_num_seqs: 8, weight_bytes: weight_gb * 1e9, ..Hardware::default() })
}

fn search(backend: &Simulated, keys: &str, destination: Destination) -> SeriesSummary {
    engine(backend).capacity(&spec(&format!("{SEARCH} {keys}")), destination).unwrap().result
}

#[test]
fn a_default_run_of_a_healthy_server_warns_of_nothing() {
    let (saved, _) = run(&Simulated::at(speed(16.0)), &spec(""));
    assert_eq!(saved.summary.checks, []);
}

#[test]
fn a_calm_minute_just_past_the_capacity_of_a_full_batch_seldom_passes_and_one_well_under_it_does() {
    let server = Server::of(3);
    assert_eq!(server.limited_by, LimitedBy::FullBatch);
    let verdicts = |share: f64| {
        let one = |seed| {
            let backend = Simulated::new([SimulatedServer::new("sim", server.model(seed))]);
            let keys = format!("{} rate={} requests=900 seed={seed}", server.keys(), share * server.capacity);
            run(&backend, &spec(&keys)).0.summary.slo.unwrap()
        };
        (0..40).map(one).collect::<Vec<_>>()
    };
    let [under, past] = [0.6, 1.05].map(verdicts);
    let passes = [&under, &past].map(|runs| runs.iter().filter(|slo| slo.verdict == Verdict::Pass).count());
    let vetoes = past.iter().filter(|slo| slo.limits[0].may_queue_past.is_some()).count();
    assert!(passes[0] >= 34 && passes[1] <= 2 && vetoes > 2, "{passes:?} passes, {vetoes} vetoes");
}

#[test]
fn a_target_rate_gives_replicas_for_the_estimate_and_for_each_end_of_its_range() {
    let summary = search(&Simulated::at(speed(64.0)), "target-rate=1000", Destination::Nowhere);
    let (capacity, needed) = (summary.capacity.unwrap(), summary.needed.unwrap());
    let (estimate, range) = capacity.estimate.zip(capacity.range).unwrap();
    let [least, likely, most] = [range.high, estimate, range.low].map(|rate| Some((1000.0 / rate).ceil() as u32));
    assert_eq!([needed.replicas_needed, needed.replicas_estimate], [most, likely]);
    assert_eq!(needed.replicas_range.ends(), [least, most]);
    assert!(capacity.is_modelled && capacity.passed > Some(0.7 * estimate) && least < most, "{capacity:?}");
    assert!(capacity.sentence.starts_with("Capacity is about") && summary.checks.is_empty(), "{:?}", summary.checks);
}

#[test]
fn a_server_that_slows_during_a_search_is_warned_of() {
    let model = Unevenness { pauses: None, drift_per_s: 0.002 }.applied_to(speed(32.0).model());
    let summary = search(&Simulated::new([SimulatedServer::new("sim", model)]), "", Destination::Nowhere);
    assert!(summary.checks.iter().any(|check| check.name == "speed_drifted"), "{:?}", summary.checks);
    let range = summary.capacity.unwrap().range.unwrap();
    assert!(range.high > 1.5 * range.low, "{range:?}");
}

/// Folders of a quick server, of a slow one, and of the quick one again.
fn sides(root: &Path, measure: impl Fn(&Simulated, &str, Destination)) -> [Vec<PathBuf>; 3] {
    [(1, 32.0), (2, 64.0), (3, 32.0)].map(|(seed, weight_gb)| {
        let folder = root.join(seed.to_string());
        measure(&Simulated::at(speed(weight_gb)), &format!("seed={seed}"), Destination::Folder(&folder));
        vec![folder]
    })
}

#[test]
fn searches_are_compared_by_their_capacities() {
    let root = tempfile::tempdir().unwrap();
    let [quick, slow, again] = sides(root.path(), |backend, keys, folder| drop(search(backend, keys, folder)));
    let compare = |other: &[PathBuf]| {
        let mut keys = spec("max-regression=capacity=20%");
        keys.target.urls.clear();
        let summary = engine(&Simulated::at(speed(1.0))).compare(&[&quick, other], &keys).unwrap();
        let [change] = &summary.comparisons[0].changes[..] else { panic!("{:?}", summary.comparisons) };
        (change_verdict(change), summary.gate, summary.comparisons[0].gate[0].needed)
    };
    assert_eq!(compare(&slow), ("lower", Some(Verdict::Fail), None));
    // One search a side can't rule out that a restart hid so small a loss.
    assert_eq!(compare(&again), ("could not tell", Some(Verdict::Undecided), Some(Needed::RepeatsNeeded(3))));
}

#[test]
fn sweeps_are_compared_over_all_their_steps() {
    let root = tempfile::tempdir().unwrap();
    let [quick, slow, _] = sides(root.path(), |backend, keys, folder| {
        let keys = format!("concurrency=1,4,16 requests=64 input-tokens=64 output-tokens=12 {keys}");
        engine(backend).sweep(&spec(&keys), folder).unwrap();
    });
    let summary = engine(&Simulated::at(speed(1.0))).compare(&[&quick, &slow], &Default::default()).unwrap();
    let ttft = |comparison: &tokenlag_analysis::studies::compare::Comparison| comparison.changes[0].change.ln_1p();
    let (overall, steps) = (summary.overall.unwrap(), summary.comparisons);
    let mean = steps.iter().map(ttft).sum::<f64>() / 3.0;
    assert!(overall.verdict.is_worse() && (ttft(&overall) - mean).abs() < 1e-9, "{overall:?}");
    assert!((ttft(&steps[0]) - mean).abs() > 0.01, "the first step alone would give the same");
}
