//! `compare` on saved runs, repeats and sweeps. Its statistics are tested in the core.

use crate::command::*;

/// Runs in the folders `fast/N` and `slow/N`. Their replies vary in length, which outweighs the machine's noise, so
/// end-to-end times are independent and a few of them bound a median.
fn fast_and_slow(repeats: usize, line: &str) -> Ran {
    let ran = tokenlag("--version").run().exits(0);
    for (name, ttft_ms) in [("fast", 20), ("slow", 400)] {
        let sim = Simulator::start(fixed(ttft_ms, 8));
        for number in 0..repeats {
            let out = format!("{name}/{number}");
            retried(|| {
                let _ = std::fs::remove_dir_all(ran.path(&out));
                ran.then(format!("{line} {} --no-probe --warmup 0 -n 32 -o 2-40 --out {out}", sim.url)).run().exits(0)
            });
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
    let ran = fast_and_slow(3, "run -c 8");
    for (line, status) in [
        ("fast/0 slow/0 --max-regression e2e.p50=5%", 1),
        ("slow/0 fast/0 --max-regression e2e.p50=5%", 0),
        ("fast/0 fast/1 --max-regression ttft.p99=5%", 3),
        ("fast/0 slow/0", 0),
    ] {
        ran.then(format!("compare {line}")).run().exits(status);
    }
    for sides in ["fast slow", "fast/0,fast/1,fast/2 slow", "fast/0 fast/1 fast/2 --vs slow/0 slow/1 slow/2"] {
        let comparison = ran.then(format!("compare {sides} --json")).run().exits(0).printed()["comparisons"][0].take();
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
    let ran = fast_and_slow(1, "sweep -c 8,16");
    let summary = ran.then("compare fast/0 slow/0 --out out").run().exits(0).summary();
    assert_eq!(
        summary["comparisons"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| (one["cell"].as_str().unwrap().split(' ').next().unwrap(), median_verdict(one)))
            .collect::<Vec<_>>(),
        [("8", "slower"), ("16", "slower")]
    );
    let said = ran.then("compare fast/0 slow/0").run().exits(0).stdout;
    assert!(said.contains("on average over 2 steps") && said.contains("By step: slower in 2."), "{said}");
    assert!(
        ran.then("compare fast/0/step-001 slow/0/step-002")
            .run()
            .exits(0)
            .stderr
            .starts_with("warning: The sides differ in load")
    );
}

#[test]
fn a_result_that_is_not_whole_passes_no_gate_and_no_slo() {
    retried(|| {
        let sim = Simulator::start(fixed(2, 1));
        let flags = format!("{} --no-probe --warmup 0 -i 20 -o 2", sim.url);
        let ran = tokenlag(format!("run {flags} -n 100 --out whole")).run().exits(0);
        for command in [
            "run -n 100 --max-total-tokens 1500 --out capped",
            "run -n 100 --out cut",
            "sweep -n 40 -c 1,2 --out two",
            "sweep -n 40 -c 1 --out one",
        ] {
            ran.then(format!("{command} {flags}")).run().exits(0);
        }
        let kept: String = ran.text("cut/requests.jsonl").split_inclusive('\n').take(42).collect();
        std::fs::write(ran.path("cut/requests.jsonl"), kept).unwrap();

        let gate = |sides: &str| ran.then(format!("compare {sides} --max-regression ttft.p50=100000% --json")).run();
        let verdict = |name: &str, status: i32| {
            ran.then(format!("report {name} --slo ttft=1m --percentile 50 --json")).run().exits(status).printed()["slo"]
                ["verdict"]
                .take()
        };
        assert_eq!(
            [
                &gate("whole whole").exits(0).printed()["gate"],
                &gate("two two").exits(0).printed()["gate"],
                &verdict("whole", 0)
            ],
            ["pass"; 3]
        );
        assert_eq!([verdict("capped", 3), verdict("cut", 3)], ["undecided"; 2]);
        for (sides, cause) in
            [("whole capped", "--max-total-tokens"), ("cut whole", "42 of its 100"), ("two one", "Only one side")]
        {
            let ran = gate(sides).exits(3);
            assert!(ran.printed()["gate"] == "undecided" && ran.stderr.contains(cause), "{}", ran.stderr);
        }
    });
}

#[test]
fn steps_that_differ_only_in_a_datasets_reply_length_are_kept_apart() {
    retried(|| {
        let sim = Simulator::start(fixed(2, 1));
        let sweep = format!("sweep {} --dataset p.txt -c 1 -o 2,40 -n 3", sim.url);
        let ran = tokenlag(format!("{sweep} --out a")).file("p.txt", "One?\nTwo?\nThree?\n").run().exits(0);
        let compared =
            ran.then(format!("{sweep} --out b")).run().exits(0).then("compare a b --json").run().exits(0).printed();
        let comparisons = compared["comparisons"].as_array().unwrap();
        assert!(comparisons.len() == 2 && comparisons.iter().all(|pair| pair["repeats"] == serde_json::json!([1, 1])));
        assert!(comparisons[1]["cell"].as_str().unwrap().ends_with("40 output tokens"));
    });
}
