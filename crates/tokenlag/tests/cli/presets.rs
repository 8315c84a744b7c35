//! Workloads that people quote.

use crate::command::*;

#[test]
fn a_preset_gives_its_shape_and_says_that_it_is_no_official_result() {
    let ran = tokenlag("run --dry-run --preset inferencex-8k1k -c 4 -o 7").run().exits(0);
    let plan = json_lines(&ran.stdout);
    assert!(
        plan.iter()
            .all(|line| (6553.0..=8192.0).contains(&number(&line["input_tokens"])) && line["output_tokens"] == 7)
    );
    assert!(plan.len() == 40 && ran.stderr.contains("no official result"), "{}", ran.stderr);

    let simulator = Simulator::start(fixed(1, 1));
    let ran = retried(|| {
        tokenlag(format!("run {} --out out --preset inferencex-1k1k -c 2 -o 2", simulator.url)).run().exits(0)
    });
    assert!(ran.stdout.contains("no official result") && ran.json("out/run.json")["ended"]["warmup_requests"] == 4);
    tokenlag("run --dry-run --preset nope").run().refuses(&["coding-agent"]);
}

#[test]
fn an_agent_shares_its_opening_and_sometimes_waits_for_a_person() {
    let plan = json_lines(&tokenlag("run --dry-run --preset coding-agent -c 50").run().exits(0).stdout);
    assert_eq!([&plan[0]["intended_cached_tokens"], &plan[18]["input_tokens"]], [32_000, 163_000]);
    let long = plan.iter().filter(|line| line["after"][0]["think_s"] == 25.0).count();
    assert!(plan.len() == 950 && (230..310).contains(&long), "{long}");
    let hurried = json_lines(&tokenlag("run --dry-run --preset coding-agent --think-time 0").run().exits(0).stdout);
    assert!(hurried[1..].iter().all(|line| line["after"][0]["think_s"] == 0.0));
}
