//! Recorded sessions, against the server's own log of what it was sent.

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokenlag_engine::RunSpec;
use tokenlag_engine::store::Destination;

use crate::fit::{alone, gpu};
use crate::harness::{engine, fixed, run, spec};
use crate::prediction::{MODEL, expect_like, predict};
use crate::served::logged;

fn file(rows: &[Value]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, rows.iter().map(|row| format!("{row}\n")).collect::<String>()).unwrap();
    file
}

fn replaying(file: &NamedTempFile, keys: &str) -> RunSpec {
    spec(&format!("trace={} {keys}", file.path().display()))
}

/// It took a second in the recording, and has a block of 64 tokens for each id.
fn call(t: f64, think_time: f64, ids: &[u64]) -> Value {
    json!({"t": t, "type": "n", "in": 64 * ids.len(), "out": 1, "hash_ids": ids, "api_time": 1.0, "think_time": think_time})
}

/// A call, two subagents beside each other and one that is not waited for, and a last call.
fn agent() -> Value {
    let subagent = |t: f64, status: &str, requests: Value| json!({"t": t, "type": "subagent", "status": status, "requests": requests});
    json!({"id": "s", "block_size": 64, "hash_id_scope": "local", "requests": [
        call(0.0, 0.0, &[1, 2]),
        subagent(3.0, "completed", json!([call(0.0, 0.0, &[1, 7, 8]), call(6.0, 5.0, &[1, 7, 8, 9])])),
        subagent(4.0, "completed", json!([call(0.0, 0.0, &[1, 7, 20, 21, 22])])),
        subagent(5.0, "async_launched", json!([call(0.0, 0.0, &[30, 31, 32, 33, 34, 35, 36]), call(100.0, 99.0, &[40])])),
        call(12.0, 1.0, &[1, 2, 3, 4, 5, 6]),
    ]})
}

/// Each request's prompt tokens and its second of arrival, on a server that takes four seconds over each.
fn arrivals(rows: &[Value], keys: &str) -> Vec<(u32, f64)> {
    let (backend, log) = logged(fixed(4000, 1));
    run(&backend, &replaying(&file(rows), keys));
    let seconds = log.arrivals_ms().into_iter().map(|ms| ms.round() / 1e3);
    log.lines().iter().map(|line| line.job.prompt_tokens).zip(seconds).collect()
}

#[test]
fn calls_keep_their_order_and_pauses_and_a_parent_waits_for_its_subagents() {
    // The last call came 2 s after the first subagent's end, and 7 s after the second's.
    let expected = [(128, 0.0), (192, 6.0), (320, 7.0), (448, 8.0), (256, 15.0), (384, 21.0), (64, 111.0)];
    assert_eq!(arrivals(&[agent()], ""), expected);
    assert_eq!(arrivals(&[agent()], "max-idle=1s").last(), Some(&(384, 15.0)));
    assert_eq!(arrivals(&[agent()], "speed=2")[5], (384, 16.5));
}

#[test]
fn prefixes_are_shared_within_a_session_at_any_scale_and_never_between_two() {
    for (keys, block) in [("", 64), ("length-scale=0.25", 16)] {
        let (saved, mut records) =
            run(&alone(&gpu(|_| {})), &replaying(&file(&[agent()]), &format!("concurrency=2 {keys}")));
        records.sort_by_key(|record| record.index);
        let blocks = |tokens: fn(&tokenlag_core::record::Record) -> u32| {
            Vec::from_iter(records.iter().map(|own| tokens(own) / block))
        };
        assert_eq!(blocks(|record| record.intended_cached_tokens), [0, 1, 3, 2, 0, 0, 2].repeat(2));
        assert_eq!(blocks(|record| record.cached_tokens.unwrap()), [0, 1, 3, 2, 0, 0, 2].repeat(2));
        let sessions = saved.summary.conversations.unwrap();
        assert_eq!((sessions.total, sessions.completed), (2, 2));
        assert!(sessions.duration_ms.p50 > Some(90e3), "a session lasts until its last subagent ends");
        assert_eq!(
            Vec::from_iter(saved.summary.by_turn.iter().map(|group| group.latencies.requests.ok)).iter().sum::<u64>(),
            14
        );
    }
}

#[test]
fn sessions_start_at_a_rate_or_as_slots_come_free() {
    let short = json!({"block_size": 64, "requests": [call(0.0, 0.0, &[1]), call(3.0, 2.0, &[1, 2])]});
    let firsts = |keys: &str| {
        let arrivals = arrivals(std::slice::from_ref(&short), keys);
        Vec::from_iter(arrivals.into_iter().filter(|own| own.0 == 64).map(|own| own.1))
    };
    assert_eq!(firsts("rate=2 arrival=constant requests=3"), [0.0, 0.5, 1.0]);
    assert_eq!(firsts("concurrency=2 requests=5"), [0.0, 0.0, 10.0, 10.0, 20.0]);
}

#[test]
fn a_turn_of_mooncakes_waits_for_its_delay_and_a_chat_of_bailians_for_its_parent_and_its_time() {
    let mooncake = [
        json!({"session_id": "a", "timestamp": 1000, "input_length": 100, "output_length": 1}),
        json!({"session_id": "b", "timestamp": 3000, "input_length": 50, "output_length": 1}),
        json!({"session_id": "a", "delay": 1500, "input_length": 20, "output_length": 1}),
    ];
    assert_eq!(arrivals(&mooncake, ""), [(100, 0.0), (50, 2.0), (121, 5.5)]);
    let chat = |id: i64, parent: i64, timestamp: f64, ids: &[u64]| json!({"chat_id": id, "parent_chat_id": parent, "timestamp": timestamp, "input_length": 16 * ids.len(), "output_length": 1, "hash_ids": ids});
    let bailian = [chat(3, 2, 30.5, &[1, 2, 3]), chat(1, -1, 10.5, &[1]), chat(2, 1, 11.5, &[1, 2])];
    assert_eq!(arrivals(&bailian, ""), [(16, 0.0), (32, 4.0), (48, 20.0)]);
    assert_eq!(arrivals(&bailian, "max-idle=9s")[2], (48, 10.0));
}

fn coding_agents() -> NamedTempFile {
    let session = |number: u64| {
        let turn = |turn: u64| {
            let think_time = (1 + (number * 7 + turn * 3) % 5) as f64 * 0.37;
            json!({"in": 1280 + 640 * turn, "out": 30 + (number + turn * 11) % 40, "hash_ids": Vec::from_iter(0..20 + 10 * turn), "think_time": think_time})
        };
        json!({"block_size": 64, "requests": Vec::from_iter((0..4 + number % 5).map(turn))})
    };
    file(&Vec::from_iter((0..20).map(session)))
}

#[test]
fn sessions_are_predicted_and_searched_for() {
    let agents = coding_agents();
    let trace = format!("trace={}", agents.path().display());
    expect_like(&alone(&gpu(|_| {})), &MODEL, &format!("{trace} rate=1.5 requests=3000"), "", 0.06);
    let question = format!("{trace} over=concurrency slo=ttft=1s,tpot=30ms percentile=90");
    let predicted = predict(&MODEL, &question).capacity.unwrap().estimate.unwrap();
    let summary = engine(&alone(&gpu(|_| {}))).capacity(&spec(&format!("{question} budget=10m")), Destination::Nowhere);
    let found = summary.unwrap().result.capacity.unwrap();
    assert!(found.sentence.contains("sessions at a time"), "{found:?}");
    assert!((0.75..1.1).contains(&(found.passed.unwrap() / predicted)), "{found:?} against {predicted}");
}
