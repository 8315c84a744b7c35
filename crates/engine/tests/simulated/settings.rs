//! `predict --set` and its advice, against simulated servers that have those settings.

use tokenlag_engine::backend::Simulated;
use tokenlag_model::prediction::{Cause, Caution, Extrapolation};
use tokenlag_model::scheduler::{Costs, Curve, Profile, Scheduler};
use tokenlag_model::settings::Setting;

use crate::fit::{MIXED, alone, gpu, probed};
use crate::harness::engine;
use crate::prediction::{MODEL, expect_like, predict, question};

#[test]
fn each_setting_is_predicted_lower_and_higher() {
    type Change = fn(&mut Scheduler);
    let cases: [(&str, Change); 7] = [
        ("max-num-seqs=6", |own| own.max_num_seqs = Some(6)),
        ("max-running-requests=96", |own| own.max_num_seqs = Some(96)),
        ("max-num-batched-tokens=256", |own| own.max_num_batched_tokens = Some(256)),
        ("max-num-batched-tokens=8192", |own| own.max_num_batched_tokens = Some(8192)),
        ("kv-cache-tokens=12000", |own| own.kv_tokens = Some(12_000)),
        ("block-size=512", |own| own.block_size = 512),
        ("stream-interval=8", |own| own.stream_interval = 8),
    ];
    let load = "input-tokens=1000-2500 prefix-tokens=900 output-tokens=20-200 concurrency=40 requests=1000";
    let unchanged = predict(&MODEL, load).at_load.unwrap().metrics;
    for (setting, change) in cases {
        let set = format!("set={setting}");
        expect_like(&alone(&gpu(change)), &MODEL, load, &set, 0.1);
        assert_ne!(predict(&MODEL, &format!("{load} {set}")).at_load.unwrap().metrics, unchanged, "{setting}");
    }
}

#[test]
fn a_budget_beyond_a_gpus_floor_gets_a_range_that_holds_the_truth() {
    let floored = |tokens: u32| {
        let Profile { scheduler, costs } = gpu(|own| own.max_num_batched_tokens = Some(tokens));
        let by_tokens = Curve(vec![[0.0, 0.012], [200.0, 0.012], [400.0, 0.024]]);
        Profile { scheduler, costs: Costs { by_tokens, prefill_step: 0.0, prefill_per_token: 0.0, ..costs } }
    };
    let (model, load) = (
        probed(&alone(&floored(128)), &format!("{MIXED} known=max-num-batched-tokens=128")).0,
        format!("{MIXED} rate=1 requests=600"),
    );
    expect_like(&alone(&floored(4096)), &model, &load, "set=max-num-batched-tokens=4096", f64::INFINITY);
    let cautions = predict(&model, "rate=1 set=max-num-batched-tokens=4096").at_load.unwrap().cautions;
    assert!(
        matches!(cautions[..], [.., Caution::Extrapolated { beyond: Extrapolation::LargerSteps(..=160), .. }]),
        "{cautions:?}"
    );
}

#[test]
fn lists_give_each_combination_and_the_rest_is_for_the_best() {
    let found = predict(&MODEL, "slo=ttft=600ms,tpot=30ms set=max-num-seqs=2,24 set=block-size=1,16");
    let capacities = Vec::from_iter(found.candidates.iter().map(|own| own.capacity.as_ref().unwrap().estimate));
    assert!(capacities.len() == 4 && capacities[0] < Some(1.0) && capacities[2] > Some(4.0), "{capacities:?}");
    assert_eq!(found.settings.to_string(), "max-num-seqs=24 block-size=1");
    assert_eq!(found.capacity.unwrap().estimate, capacities[2]);
    assert_eq!(predict(&MODEL, "rate=4 set=np=2,24").settings.to_string(), "np=24");
}

#[test]
fn the_change_that_helps_most_is_named_with_its_gain_or_none_is() {
    let slo = "slo=ttft=600ms,tpot=60ms";
    let capacity = |set: &str| predict(&MODEL, &format!("{slo} set={set}")).capacity.unwrap().estimate.unwrap();
    let advice = |keys: &str| engine(&Simulated::new([])).predict(&MODEL, &question(keys)).unwrap().advice.unwrap();
    let truth = capacity("max-num-seqs=16") / capacity("max-num-seqs=4");
    for load in ["", "rate=20"] {
        let advice = advice(&format!("{slo} set=max-num-seqs=4 {load}"));
        let change = advice.change.unwrap();
        assert_eq!(
            (advice.bottleneck.unwrap().cause, change.flag.as_deref()),
            (Cause::BatchLimit, Some("--max-num-seqs 16"))
        );
        assert!((change.gain.unwrap().estimate / truth - 1.0).abs() < 0.03, "{change:?} {truth}");
    }
    let advised = |keys: &str| advice(keys).change.map(|own| (own.setting, own.value));
    assert_eq!(advised(&format!("{slo} set=kv-cache-tokens=6000")), Some((Setting::KvCacheTokens, 12_000)));
    assert_eq!(advised("slo=max-gap=25ms,ttft=2s output-tokens=20"), Some((Setting::MaxNumBatchedTokens, 256)));
    assert_eq!(advised("slo=tpot=12ms,ttft=100ms input-tokens=50 output-tokens=200"), None);
}

#[test]
fn what_the_model_cannot_speak_for_is_refused_with_the_way_to_measure_it() {
    for (keys, words) in [
        ("set=quantization=fp8", "tune --serve-cmd COMMAND --try quantization="),
        ("set=replicas=2", "--replicas"),
        ("set=max-num-seqs=0", "from 1 to"),
        ("set=max-num-seqs=1,2", "give --slo"),
    ] {
        let error = engine(&alone(&gpu(|_| {}))).predict(&MODEL, &question(keys)).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
