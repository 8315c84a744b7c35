//! `compare` on saved runs, repeats and sweeps. Its statistics are tested in the core.

use crate::command::*;

/// Runs in the folders `fast/N` and `slow/N`. Their replies vary in length, which outweighs the machine's noise, so
/// end-to-end times are independent and a few of them bound a median.
fn measured(repeats: usize, line: &str) -> Ran {
    let mut ran = tokenlag("--version").run();
    for (name, ttft_ms) in [("fast", 20), ("slow", 300)] {
        let sim = Simulator::start(fixed(ttft_ms, 3));
        for number in 0..repeats {
            ran = ran
                .then(format!("{line} {} --no-probe --warmup 0 -n 32 -o 2-40 --out {name}/{number}", sim.url))
                .run()
                .measured(0);
        }
    }
    ran
}

fn median_verdict(comparison: &serde_json::Value) -> &str {
    let changes = comparison["changes"].as_array().unwrap();
    changes.iter().find(|change| change["name"] == "e2e.p50").unwrap()["verdict"].as_str().unwrap()
}

#[test]
fn the_gate_gives_each_exit_status_and_repeats_can_be_given_in_three_ways() {
    let ran = measured(3, "run -c 8");
    for (line, status) in [
        ("fast/0 slow/0 --max-regression e2e.p50=5%", 1),
        ("slow/0 fast/0 --max-regression e2e.p50=5%", 0),
        ("fast/0 fast/1 --max-regression ttft.p99=5%", 3),
        ("fast/0 slow/0", 0),
    ] {
        ran.then(format!("compare {line}")).run().measured(status);
    }
    for sides in ["fast slow", "fast/0,fast/1,fast/2 slow", "fast/0 fast/1 fast/2 --vs slow/0 slow/1 slow/2"] {
        let comparison = ran.then(format!("compare {sides} --json")).run().printed()["comparisons"][0].take();
        assert!(
            comparison["repeats"] == serde_json::json!([3, 3]) && median_verdict(&comparison) == "slower",
            "{comparison}"
        );
    }
    ran.then("compare fast/0").run().refuses(&["two results"]);
    ran.then("compare fast/0,fast/0 slow").run().refuses(&["twice"]);
    ran.then("compare fast/0 nowhere").run().refuses(&["nowhere"]);
}

#[test]
fn sweeps_are_matched_step_by_step_and_unlike_steps_are_warned_of() {
    let ran = measured(1, "sweep -c 8,16");
    let summary = ran.then("compare fast/0 slow/0 --out out").run().measured(0).summary();
    assert_eq!(
        summary["comparisons"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| (one["cell"].as_str().unwrap().split(' ').next().unwrap(), median_verdict(one)))
            .collect::<Vec<_>>(),
        [("8", "slower"), ("16", "slower")]
    );
    assert!(
        ran.then("compare fast/0/step-001 slow/0/step-002")
            .run()
            .stderr
            .starts_with("warning: The sides differ in load")
    );
}
