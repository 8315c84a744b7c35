//! Predictions from fits of the simulator, against long runs of it.

use std::sync::LazyLock;

use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_engine::RunSpec;
use tokenlag_engine::backend::Simulated;
use tokenlag_model::model::ServerModel;
use tokenlag_model::prediction::Prediction;
use tokenlag_model::scheduler::{Admission, Balancer};
use tokenlag_model::unmodelled::UnmodelledBehaviour;

use crate::fit::{MIXED, alone, gpu, probed, serving};
use crate::harness::*;

pub static MODEL: LazyLock<ServerModel> = LazyLock::new(|| probed(&alone(&gpu(|_| {})), MIXED).0);
const SLO: &str = "slo=ttft=600ms,tpot=30ms";

pub fn question(keys: &str) -> RunSpec {
    RunSpec { target: Default::default(), ..spec(keys) }
}

pub fn predict(model: &ServerModel, keys: &str) -> Prediction {
    engine(&Simulated::new([])).predict_without_advice(model, &question(keys)).unwrap()
}

/// Holds P50 and P99 of TTFT and TPOT to their ranges, and to within `share` of a run of the same requests.
pub fn expect_like(backend: &Simulated, model: &ServerModel, keys: &str, fleet: &str, share: f64) {
    let (measured, _) = run(backend, &spec(keys));
    let at_load = predict(model, &format!("{keys} {fleet}")).at_load.unwrap();
    let metrics = at_load.this_run.map_or(at_load.metrics, |run| run.metrics);
    for metric in [Metric::Ttft, Metric::Tpot] {
        let (truth, predicted) = (measured.summary.all.metric(metric), &metrics[metric.key()]);
        for (name, truth, value) in [("p50", truth.p50, predicted.p50), ("p99", truth.p99, predicted.p99)] {
            let bounds = predicted.bounds(name);
            let is_near = (value.unwrap() / truth.unwrap() - 1.0).abs() < share;
            assert!(
                is_near && bounds.low <= truth && truth <= bounds.high,
                "{keys}: {metric:?} {name} {truth:?} {value:?} {bounds:?}"
            );
        }
    }
}

#[test]
fn loads_that_were_never_sent_are_predicted() {
    for keys in [
        format!("{MIXED} rate=2 requests=1500"),
        format!("{MIXED} rate=5 burstiness=0.3 requests=1500"),
        format!("{MIXED} concurrency=40 requests=1500"),
        "input-tokens=6000 output-tokens=600 rate=0.5 requests=500".to_owned(),
    ] {
        expect_like(&alone(&gpu(|_| {})), &MODEL, &keys, "", 0.06);
    }
}

#[test]
fn shared_prefixes_and_conversations_hit_the_cache() {
    for keys in [
        "input-tokens=3000 prefix-tokens=2800 prefix-groups=5 output-tokens=50 rate=5 requests=1500",
        "input-tokens=500 output-tokens=50-150 turns=5 think-time=1s-3s rate=1 requests=400",
    ] {
        expect_like(&alone(&gpu(|_| {})), &MODEL, keys, "", 0.06);
    }
}

#[test]
fn a_trace_is_predicted_whole() {
    let home = tempfile::tempdir().unwrap();
    let trace = home.path().join("trace.csv");
    let rows: String =
        (0..600).map(|row| format!("{},{},{}\n", row / 6 * 2, 200 + row * 37 % 1500, 20 + row % 90)).collect();
    std::fs::write(&trace, format!("timestamp,input_tokens,output_tokens\n{rows}")).unwrap();
    expect_like(&alone(&gpu(|_| {})), &MODEL, &format!("trace={} time-unit=s", trace.display()), "", 0.06);
}

#[test]
fn preemption_under_a_kv_limit_is_predicted() {
    let tight = gpu(|scheduler| (scheduler.kv_tokens, scheduler.admission) = (Some(20_000), Admission::Prompt));
    let (model, _) = probed(&alone(&tight), MIXED);
    let keys = "input-tokens=1000-3000 output-tokens=300-600 concurrency=12 requests=600";
    expect_like(&alone(&tight), &model, keys, "", 0.12);
    let gap = |model| predict(model, keys).at_load.unwrap().metrics["max_gap_ms"].p99.unwrap();
    assert!(gap(&model) > 4.0 * gap(&MODEL));
}

#[test]
fn replicas_are_predicted_from_one_behind_either_balancer() {
    for (balancer, name) in [(Balancer::RoundRobin, "round-robin"), (Balancer::LeastLoaded, "least-loaded")] {
        let keys = format!("{MIXED} rate=18 requests=20000");
        expect_like(&serving(&gpu(|_| {}), 3, balancer), &MODEL, &keys, &format!("replicas=3 balancer={name}"), 0.06);
    }
}

#[test]
fn a_load_past_saturation_has_no_percentile() {
    let saturated = run(&alone(&gpu(|_| {})), &spec(&format!("{MIXED} concurrency=60 requests=4000"))).0;
    let most = saturated.summary.throughput.requests_per_s.unwrap();
    let steps = predict(&MODEL, &format!("rate={},{} {SLO}", most * 0.5, most * 1.05)).steps;
    let seen = |step: &tokenlag_model::prediction::AtLoad| {
        (step.sustainable, step.metrics["ttft_ms"].p50.is_some(), step.slo.as_ref().unwrap().verdict)
    };
    assert_eq!(
        steps.iter().map(seen).collect::<Vec<_>>(),
        [(true, true, Verdict::Pass), (false, false, Verdict::Fail)]
    );
    assert!((steps[0].load.saturates_per_s.unwrap() / most - 1.0).abs() < 0.03);
}

#[test]
fn the_range_of_a_capacity_holds_the_truth_and_so_does_the_count_of_replicas() {
    let meets = |rate: f64, replicas| {
        let keys = format!("{MIXED} rate={rate} requests=30000 seed=5");
        let all = run(&serving(&gpu(|_| {}), replicas, Balancer::RoundRobin), &spec(&keys)).0.summary.all;
        all.metric(Metric::Ttft).p99 <= Some(600.0) && all.metric(Metric::Tpot).p99 <= Some(30.0)
    };
    let capacity = predict(&MODEL, SLO).capacity.unwrap();
    let (range, estimate) = (capacity.range, capacity.estimate.unwrap());
    assert!(range.low < estimate && estimate < range.high && range.high < 1.3 * range.low, "{capacity:?}");
    assert_eq!(range.ends().map(|rate| meets(rate, 1)), [true, false]);

    let size = predict(&MODEL, &format!("rate=24 {SLO}")).size.unwrap();
    let [likeliest, to_buy] =
        [size.needed.replicas_estimate, size.needed.replicas_needed].map(|own| own.unwrap() as usize);
    assert_eq!([likeliest - 1, likeliest].map(|replicas| meets(24.0, replicas)), [false, true]);
    assert!((likeliest..=likeliest + 1).contains(&to_buy));
    assert_eq!(predict(&MODEL, "rate=1 slo=ttft=5ms").size.unwrap().needed.replicas_needed, None);
    assert_eq!(predict(&MODEL, "slo=ttft=5ms").verdict(), Some(Verdict::Fail));
}

#[test]
fn a_range_widens_beyond_the_probes_and_says_why() {
    let width = |tokens: u32| {
        let at_load =
            predict(&MODEL, &format!("input-tokens={tokens} output-tokens=10 concurrency=1")).at_load.unwrap();
        let bounds = at_load.metrics["ttft_ms"].bounds("p50");
        (bounds.high.unwrap() / bounds.low.unwrap(), at_load.warnings.join(" "))
    };
    let [(inside, quiet), (outside, caution)] = [8000, 64_000].map(width);
    assert!(inside < 1.12 && outside > 1.5, "{inside} {outside}");
    assert!(quiet.is_empty() && caution.contains("longer than any that was probed"), "{caution}");
}

#[test]
fn a_load_that_would_be_shed_is_not_sustained() {
    let shedding =
        ServerModel { unmodelled: vec![UnmodelledBehaviour::Shedding { refused: 9, in_flight: 8 }], ..MODEL.clone() };
    let sustained = |model| predict(model, "rate=1,5").steps.iter().map(|step| step.sustainable).collect::<Vec<_>>();
    assert_eq!([sustained(&MODEL), sustained(&shedding)], [[true, true], [true, false]]);
}

#[test]
fn saturation_allows_for_shared_openings_thinking_and_few_slots() {
    let mut tight = MODEL.clone();
    tight.fitted.as_mut().unwrap().profile.scheduler.kv_tokens = Some(32_000);
    let most = |model: &ServerModel, keys: &str| predict(model, keys).at_load.unwrap().load.saturates_per_s.unwrap();
    let near = |a: f64, b: f64| assert!((a / b - 1.0).abs() < 0.05, "{a} and {b}");
    let shared = "rate=1 input-tokens=8000 prefix-tokens=7900 output-tokens=100";
    near(most(&tight, shared), most(&MODEL, shared));
    let talk = "rate=0.1 input-tokens=100 output-tokens=50 turns=3 think-time=10s";
    near(most(&MODEL, &format!("{talk} max-concurrency=1000")), most(&MODEL, talk));
    near(most(&MODEL, "rate=0.1 max-concurrency=2 replicas=8"), 2.0 * most(&MODEL, "rate=0.1 max-concurrency=1"));
}

#[test]
fn requests_that_outgrow_the_context_miss_the_slo() {
    let at_load = predict(&MODEL, &format!("rate=1 context-tokens=2000 {SLO}")).at_load.unwrap();
    assert_eq!(at_load.slo.unwrap().verdict, Verdict::Fail);
    assert!(at_load.warnings[0].contains("more than the server's context"), "{:?}", at_load.warnings);
}

#[test]
fn an_slo_that_no_load_misses_has_no_capacity_claimed() {
    assert!(predict(&MODEL, "over=concurrency slo=tpot=1s").capacity.unwrap().is_unbounded);
}

#[test]
fn several_loads_get_the_worst_of_their_verdicts() {
    assert_eq!(predict(&MODEL, &format!("{SLO} rate=1,50")).verdict(), Some(Verdict::Fail));
}
