//! What a prediction takes from its fit, and what it may not contradict.

use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_engine::store::Destination;

use crate::fit::{MIXED, alone, gpu, probed};
use crate::harness::*;
use crate::prediction::{MODEL, predict};

#[test]
fn the_long_prompts_of_a_trace_count_after_the_file_has_gone() {
    let trace = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
    let rows: String = (0..400).map(|row| format!("{row},{},30\n", if row % 20 == 7 { 8000 } else { 200 })).collect();
    std::fs::write(&trace, format!("timestamp,input_tokens,output_tokens\n{rows}")).unwrap();
    let (model, _) = probed(&alone(&gpu(|_| {})), &format!("trace={} time-unit=s", trace.path().display()));
    drop(trace);
    let verdict = |keys: &str| predict(&model, &format!("slo=ttft=200ms {keys}")).verdict();
    assert_eq!(["", "input-tokens=590"].map(verdict), [Some(Verdict::Fail), Some(Verdict::Pass)]);
}

#[test]
fn the_prefix_and_turns_of_a_fit_are_the_default_until_a_flag_says_otherwise() {
    let keys = "input-tokens=1000 output-tokens=30 prefix-tokens=800 turns=3 think-time=1s";
    let (model, _) = probed(&alone(&gpu(|_| {})), keys);
    let at_load = |keys: &str| predict(&model, &format!("rate=1 {keys}")).at_load.unwrap();
    assert_eq!(at_load(""), at_load(keys));
    let plain = at_load("prefix-tokens=0 turns=1").workload;
    assert_eq!((plain.prefix, plain.conversation, at_load("input-tokens=500").workload.prefix), (None, None, None));
}

#[test]
fn a_model_that_is_far_too_slow_does_not_contradict_a_run_that_it_was_fitted_to() {
    let (home, backend) = (tempfile::tempdir().unwrap(), alone(&gpu(|_| {})));
    let sweep = home.path().join("sweep");
    engine(&backend).sweep(&spec(&format!("{MIXED} rate=2,5 requests=300")), Destination::Folder(&sweep)).unwrap();
    let fitted = engine(&backend).fit_saved(&[sweep], &Default::default(), Destination::Nowhere);
    let mut model = fitted.unwrap().result.model;
    let costs = &mut model.fitted.as_mut().unwrap().profile.costs;
    *costs = costs.times(2.0);
    let capacity = |keys: &str| predict(&model, &format!("slo=ttft=1s,tpot=35ms {keys}")).capacity.unwrap().estimate;
    assert!(capacity("") == Some(5.0) && capacity("burstiness=0.99") < Some(4.0));
    assert_eq!(predict(&model, "rate=5 slo=ttft=1s,tpot=35ms").verdict(), Some(Verdict::Undecided));
}

#[test]
fn a_run_that_ends_has_its_own_percentiles_and_throughput_at_any_load() {
    for keys in ["rate=50 requests=300", "concurrency=128 requests=200"] {
        let measured = run(&alone(&gpu(|_| {})), &spec(&format!("{MIXED} {keys}"))).0.summary;
        let this_run = predict(&MODEL, keys).at_load.unwrap().this_run.unwrap();
        let ratios = [
            this_run.metrics["ttft_ms"].p99.unwrap() / measured.all.metrics["ttft_ms"].p99.unwrap(),
            this_run.throughput.unwrap().output_tokens_per_s / measured.throughput.output_tokens_per_s.unwrap(),
        ];
        assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.03), "{keys}: {ratios:?}");
    }
}

#[test]
fn more_load_never_gives_less_latency() {
    let full = predict(&MODEL, "rate=1").at_load.unwrap().load.saturates_per_s.unwrap();
    let rates: Vec<String> = (0..12).map(|step| (full * (0.93 + 0.005 * f64::from(step))).to_string()).collect();
    let steps = predict(&MODEL, &format!("rate={}", rates.join(","))).steps;
    for key in ["ttft_ms", "tpot_ms", "e2e_ms"] {
        for place in 0..4 {
            let figures: Vec<f64> = steps.iter().filter_map(|step| step.metrics[key].percentiles()[place]).collect();
            assert!(figures.len() > 6 && figures.is_sorted(), "{key}: {figures:?}");
        }
    }
}

#[test]
fn a_percentile_on_a_cliff_is_said_to_be_and_its_range_spans_both_sides() {
    let keys = "class=short:input=200,output=20,weight=99 class=long:input=9000,output=20,weight=1 rate=0.05";
    let at_load = predict(&MODEL, keys).at_load.unwrap();
    let range = at_load.metrics["ttft_ms"].bounds("p99");
    assert!(at_load.warnings[0].contains("cliff") && range.low < Some(30.0) && range.high > Some(400.0), "{range:?}");
}

#[test]
fn a_higher_confidence_widens_the_ranges() {
    let high = |percent: u32| {
        predict(&MODEL, &format!("rate=3 confidence={percent}")).at_load.unwrap().metrics["ttft_ms"].bounds("p99").high
    };
    assert!(high(80) < high(95) && high(95) < high(99));
}

#[test]
fn the_check_of_a_count_of_replicas_loads_one_as_a_balancer_would() {
    let size = predict(&MODEL, "rate=24 slo=ttft=600ms,tpot=30ms").size.unwrap();
    let (replicas, command) = (size.needed.replicas_estimate.unwrap(), size.replicas_check.unwrap());
    let flags: Vec<&str> = command.split_whitespace().skip(3).collect();
    let keys: Vec<String> =
        flags.chunks(2).map(|pair| format!("{}={}", &pair[0][2..], pair[1].trim_matches('\''))).collect();
    assert!(keys.contains(&format!("burstiness={replicas}")), "{command}");
    let checked = run(&alone(&gpu(|_| {})), &spec(&keys.join(" "))).0.summary;
    assert_eq!(
        (checked.workload.describe(), checked.load.offered.amount()),
        (MODEL.workload.describe(), 24.0 / f64::from(replicas))
    );
    assert!(checked.slo.unwrap().attainment > Some(0.98));
}
