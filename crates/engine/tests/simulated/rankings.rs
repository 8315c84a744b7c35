//! How often a ranking parts sides that differ, and sides that don't. Run with `--nocapture` for the figures.

use std::path::PathBuf;

use tempfile::TempDir;
use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::studies::compare::ranking::Ranking;
use tokenlag_analysis::studies::series::SeriesManifest;
use tokenlag_engine::backend::Simulated;
use tokenlag_engine::store::Destination;

use crate::harness::{engine, spec};
use crate::prediction::question;
use crate::served::batching;

/// A batch of 8 then takes about ten requests a second.
const TOKEN_MS: f64 = 68.0;
const WORKLOAD: &str = "input-tokens=32 output-tokens=4-12 no-server-metrics=true";
const SLO: &str = "slo=ttft=600ms percentile=90";
/// Five minutes in all.
const BY_RATE: &str = "rate=4,6,8,10,12 duration=1m";
const BY_CONCURRENCY: &str = "concurrency=4,6,8,12,24 duration=1m";

struct Results(TempDir);

impl Results {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn measure(&self, command: &str, max_num_seqs: usize, seed: usize, keys: &str) -> PathBuf {
        let (backend, path) = (
            Simulated::at(batching(max_num_seqs, TOKEN_MS)),
            self.0.path().join(format!("{command}-{max_num_seqs}-{seed}")),
        );
        let seeded = if command == "fit" { String::new() } else { format!("seed={seed}") };
        let (spec, out) =
            (spec(&format!("{WORKLOAD} {seeded} label=b{max_num_seqs}-{seed} {keys}")), Destination::Folder(&path));
        match command {
            "run" => drop(engine(&backend).run(&spec, out).unwrap()),
            "sweep" => drop(engine(&backend).sweep(&spec, out).unwrap()),
            "capacity" => drop(engine(&backend).capacity(&spec, out).unwrap()),
            _ => drop(engine(&backend).fit(&spec, out).unwrap()),
        }
        path
    }
}

fn rank(sides: &[PathBuf], keys: &str) -> Ranking {
    let sides: Vec<&[PathBuf]> = sides.chunks(1).collect();
    let spec = question(keys);
    engine(&Simulated::at(batching(1, 1.0))).compare(&sides, &spec).unwrap().rankings.remove(0)
}

/// How many rankings claimed each thing.
#[derive(Debug, Default)]
struct Claims {
    parts_three_equals: usize,
    parts_eight_equals: usize,
    /// Of a side whose batch is larger by half, against two others.
    lists_larger_first: usize,
    larger_beats_both: usize,
    smaller_beats_larger: usize,
}

/// Each side has its own arrivals and lengths, which is the hardest case.
fn claims(command: &str, keys: &str, trials: usize) -> Claims {
    let mut claims = Claims::default();
    for trial in 0..trials {
        let results = Results::new();
        let equals: Vec<PathBuf> = (0..8).map(|side| results.measure(command, 8, 9 * trial + side, keys)).collect();
        let larger = results.measure(command, 12, 9 * trial + 8, keys);
        let parts_any = |sides: &[PathBuf]| usize::from(rank(sides, SLO).sides.iter().any(|side| side.rank > 1));
        claims.parts_three_equals += parts_any(&equals[..3]);
        claims.parts_eight_equals += parts_any(&equals);
        let best = rank(&[equals[0].clone(), equals[1].clone(), larger], SLO).sides.remove(0);
        claims.smaller_beats_larger +=
            usize::from(!best.name.starts_with("b12") && best.beats.iter().any(|own| own.starts_with("b12")));
        if best.name.starts_with("b12") {
            claims.lists_larger_first += 1;
            claims.larger_beats_both += usize::from(best.beats.len() == 2);
        }
    }
    println!("{command} {keys}, {trials} trials: {claims:?}");
    claims
}

fn expect_sound(command: &str, keys: &str, trials: usize) -> Claims {
    let own = claims(command, keys, trials);
    let false_claims = own.parts_three_equals.max(own.parts_eight_equals).max(own.smaller_beats_larger);
    assert!(false_claims * 20 <= trials && own.lists_larger_first * 100 >= trials * 95, "{own:?}");
    own
}

#[test]
fn equal_sides_are_not_parted_and_a_better_one_wins() {
    for sweep in [BY_RATE, BY_CONCURRENCY] {
        assert_eq!(expect_sound("sweep", sweep, 3).larger_beats_both, 3, "{sweep}");
    }
}

#[test]
#[ignore = "the manual's table"]
fn a_hundred_rankings_of_sweeps_by_rate() {
    expect_sound("sweep", BY_RATE, 100);
}

#[test]
#[ignore = "the manual's table"]
fn a_hundred_rankings_of_sweeps_by_concurrency() {
    expect_sound("sweep", BY_CONCURRENCY, 100);
}

#[test]
#[ignore = "the manual's table"]
fn a_hundred_rankings_of_runs() {
    expect_sound("run", "rate=9 duration=5m", 100);
}

#[test]
fn a_sweep_a_search_and_a_fit_are_ranked_together() {
    let results = Results::new();
    let sides = [
        results.measure("sweep", 8, 1, BY_RATE),
        results.measure("capacity", 16, 1, &format!("{SLO} budget=5m")),
        results.measure("fit", 32, 1, ""),
    ];
    let ranking = rank(&sides, &format!("{SLO} price-per-hour=2"));
    let order = ranking.sides.iter().map(|side| (side.name.as_str(), side.rank, side.cost_rank, side.is_predicted));
    assert_eq!(
        Vec::from_iter(order),
        [("b32-1", 1, Some(1), true), ("b16-1", 2, Some(2), false), ("b8-1", 3, Some(3), false)],
        "{:?}",
        ranking.sentences
    );
    for (side, full_at) in ranking.sides.iter().zip([40.0, 20.0, 10.0]) {
        let rate = side.carried.estimate.unwrap();
        assert!((0.5 * full_at..full_at).contains(&rate), "{}: {rate}", side.name);
        // Two an hour, over replies of eight tokens.
        assert!((side.cost.unwrap().estimate.unwrap() * rate * 8.0 * 3600.0 / 2e6 - 1.0).abs() < 0.05);
    }
    let searched = std::fs::read_to_string(sides[1].join("run.json")).unwrap();
    let passes = ranking.sides[1].points.iter().filter(|point| point.verdict == Some(Verdict::Pass)).count();
    let trials = serde_json::from_str::<SeriesManifest>(&searched).unwrap().steps;
    assert_eq!(
        passes,
        trials.iter().filter_map(|step| step.trial_result).filter(|own| own.verdict == Verdict::Pass).count()
    );
    assert!(ranking.sentences[0].starts_with("b32-1 carries the most within P90 TTFT ≤ 600 ms"));
}

#[test]
fn loads_too_light_to_part_the_sides_name_no_winner() {
    let results = Results::new();
    let ranking = rank(&[8, 16, 32].map(|batch| results.measure("sweep", batch, 1, "rate=1,2 duration=2m")), SLO);
    assert!(ranking.sides.iter().all(|side| side.rank == 1 && side.carried.is_at_least));
    assert!(ranking.sentences[0].starts_with("None is shown to win"), "{:?}", ranking.sentences);
}

#[test]
fn at_one_load_the_side_that_gets_through_more_wins_though_it_decodes_slower() {
    let results = Results::new();
    let ranking = rank(&[2, 8, 4].map(|batch| results.measure("run", batch, 1, "concurrency=16 duration=2m")), "");
    let order = Vec::from_iter(ranking.sides.iter().map(|side| (side.name.as_str(), side.rank)));
    assert_eq!(order, [("b8-1", 1), ("b4-1", 2), ("b2-1", 3)]);
}

#[test]
fn ranks_follow_the_figures_and_at_least_is_no_more_than_was_shown() {
    let results = Results::new();
    let sides = [
        results.measure("sweep", 32, 3, "rate=24,60 duration=1m"),
        results.measure("sweep", 8, 1, BY_RATE),
        results.measure("sweep", 32, 1, "rate=0.1,1 duration=10m"),
        results.measure("sweep", 32, 2, "rate=0.5 duration=20s"),
    ];
    let ranking = rank(&sides, SLO);
    assert_eq!(Vec::from_iter(ranking.sides.iter().map(|side| side.rank)), [1, 2, 2, 2]);
    let [.., proved, unproved] = &ranking.sides[..] else { unreachable!() };
    assert_eq!((proved.carried.estimate, proved.carried.range.low), (Some(1.0), Some(1.0)));
    assert!(unproved.carried.is_unproved() && ranking.sentences[0].contains("perhaps"), "{:?}", ranking.sentences);

    let [few, enough] =
        ["rate=4,5 requests=20", "rate=4 duration=1m"].map(|keys| results.measure("sweep", 32, keys.len(), keys));
    let both = engine(&Simulated::at(batching(1, 1.0))).compare(&[&[few, enough], &sides[..1]], &question(SLO));
    let carried = both.unwrap().rankings[0].sides[1].carried;
    assert_eq!((carried.estimate, carried.is_at_least), (Some(4.0), true), "the rate of 5 is undecided");
}
