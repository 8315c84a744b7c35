//! Sweeps, capacity searches and the demo.

use serde_json::{Value, json};
use tokenlag_model::scheduler::{Hardware, Speed};
use tokenlag_sim::server::{Config, Fault};

use crate::command::*;

/// Serves so many requests at once, each token taking `token_ms`.
fn batching(max_num_seqs: usize, token_ms: f64) -> Simulator {
    let hardware = Hardware {
        max_num_seqs,
        weight_bytes: 2e9 * token_ms,
        kv_bytes_per_token: 0.0,
        prefill_tokens_per_s: 1e12,
        ..Hardware::default()
    };
    Simulator::start(Config::new(Speed::Batching(hardware)))
}

fn column(ran: &Ran, pointer: &str) -> Vec<Value> {
    ran.summary()["steps"].as_array().unwrap().iter().map(|step| step.pointer(pointer).unwrap().clone()).collect()
}

#[test]
fn a_sweep_prints_a_row_for_each_cell_and_never_hits_the_cache() {
    retried(|| {
        let sim = Simulator::start(fixed(100, 10));
        let ran = tokenlag(format!("sweep {} {BARE} -c 1,3 -i 100,200 -o 2 -n 3", sim.url)).run().exits(0);
        assert_eq!(
            ran.stdout.lines().filter(|row| row.starts_with("1 stream") || row.starts_with("3 streams")).count(),
            4
        );
        let log = sim.log();
        assert!(log.len() == 12 && log.iter().all(|line| line.cached_tokens == 0));
        assert_eq!(ran.then("report out --json").run().exits(0).printed(), ran.summary());
        ran.then("report out --slo ttft=1ms").run().exits(1);
    });
}

#[test]
#[cfg(unix)]
fn a_sweep_stopped_in_its_third_step_keeps_the_first_two_and_resumes() {
    let sim = Simulator::start(fixed(100, 1));
    let line = format!("sweep {} {BARE} -c 12,6,1 -n 12 -o 2", sim.url);
    for (signal, status) in [("INT", Some(130)), ("TERM", Some(143)), ("KILL", None)] {
        retried(|| {
            let running = tokenlag(&line).spawn();
            running.wait_for_lines("out/step-003/requests.jsonl", 1);
            running.signal(signal);
            let stopped = match status {
                Some(status) => running.finish().exits(status),
                None => running.finish().was_killed(),
            };
            assert_eq!(stopped.summary()["partial"], true);
            assert_eq!(stopped.then("report out --json").run().exits(0).printed()["steps"][2]["partial"], true);
            let kept = stopped.text("out/step-002/requests.jsonl");

            stopped.then(format!("{line} -i 99")).run().refuses(&["never overwritten"]);
            let resumed = stopped.then(&line).run().exits(0);
            assert_eq!(column(&resumed, "/folder"), ["step-001", "step-002", "step-004"]);
            assert_eq!(
                (column(&resumed, "/requests/ok"), resumed.text("out/step-002/requests.jsonl")),
                (vec![json!(12); 3], kept)
            );
            resumed.then(&line).run().refuses(&["never overwritten"]);
        });
    }
}

#[test]
fn a_search_prints_its_answer_and_is_rebuilt_from_its_folder() {
    retried(|| {
        // Each request has the server to itself for 200 ms, so two at once take 400 ms, and three take 600 ms.
        let sim = batching(1, 100.0);
        let line = format!(
            "capacity {} --out out -o 2 --over concurrency --slo e2e=500ms --percentile 50 --no-fit --budget 40s",
            sim.url
        );
        let ran = tokenlag(line).run().exits(0);
        let capacity = &ran.summary()["capacity"];
        assert_eq!([&capacity["passed"], &capacity["failed"]], [2.0, 3.0], "{}", ran.stdout);
        assert!(ran.stdout.contains(capacity["sentence"].as_str().unwrap()));
        assert_eq!(ran.then("report out --json").run().exits(0).printed(), ran.summary());
    });
}

#[test]
fn a_search_says_when_no_load_passes() {
    retried(|| {
        let (slow, broken) = (
            Simulator::start(fixed(40, 1)),
            Simulator::start(Config { faults: vec![(Fault::Error, 1.0)], ..fixed(1, 1) }),
        );
        let ran = tokenlag(format!("capacity {} --out out -o 2 --slo ttft=10ms", slow.url)).run().exits(1);
        assert!(
            ran.summary()["capacity"]["passed"].is_null() && ran.stdout.contains("even when requests do not compete")
        );
        assert!(
            tokenlag(format!("capacity {} {BARE} --slo ttft=1s", broken.url))
                .run()
                .exits(1)
                .stdout
                .contains("simulated failure")
        );
        tokenlag(format!("capacity {}", slow.url)).run().refuses(&["--slo"]);
    });
}

#[test]
fn the_demo_tells_one_short_story_and_says_that_it_is_simulated() {
    let ran = tokenlag("demo --out out").run().exits(0);
    let lines = Vec::from_iter(ran.stdout.lines().filter(|line| !line.is_empty()));
    assert!(lines[0].starts_with("This server keeps") && lines[1].starts_with("SIMULATED"), "{}", ran.stdout);
    assert!(lines.len() < 20 && ran.stdout.contains("32 requests at once"), "{}", ran.stdout);
    let verdicts = column(&ran, "/slo/verdict");
    assert!(verdicts[0] == "pass" && verdicts[4] == "fail" && ran.summary()["simulated"] == true, "{verdicts:?}");
}
