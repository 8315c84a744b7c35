//! A result that was cut short says why, and claims no more than it measured.

use crate::command::*;
use crate::mock::{Mock, Setup};

#[test]
fn a_warmup_that_spends_the_token_cap_is_named() {
    retried(|| {
        let mock = Mock::healthy(Setup::default());
        let run = |flags: &str| {
            tokenlag(format!("run {} --no-probe --out out -i 100 -o 4 -c 8 --max-total-tokens 500 {flags}", mock.url))
                .run()
        };
        let ran = run("").exits(1);
        assert!(ran.fired("warmup_spent_tokens") && ran.stderr.contains("--warmup 0"), "{}", ran.stderr);
        assert!(ran.stdout.contains("none was measured"), "{}", ran.stdout);
        assert!(!run("--warmup 0").exits(0).fired("warmup_spent_tokens"));
    });
}

#[test]
fn an_undecided_gate_asks_for_more_requests_only_if_they_would_help() {
    retried(|| {
        let sim = Simulator::start(fixed(5, 1));
        let run = |flags: &str| format!("run {} --no-probe --warmup 0 -i 10 -n 4 {flags}", sim.url);
        let ran = tokenlag(run("-o 4 --out whole")).run().exits(0);
        let ran = ran.then(run("-o 4 --max-total-tokens 45 --out cut")).run().exits(0);
        let ran = ran.then(run("-o 1 --out single")).run().exits(0);
        for (sides, why) in [
            ("whole cut", "cut short"),
            ("single single", "not measured on"),
            ("whole whole", "p99 may be past it. About"),
        ] {
            let said = ran.then(format!("compare {sides} --max-regression tpot.p99=5%")).run().exits(3).stdout;
            assert!(
                said.contains(why) && said.contains("p99 may be past it. About") == (sides == "whole whole"),
                "{said}"
            );
        }
        let said = ran.then("compare whole whole").run().exits(0).stdout;
        assert!(said.contains("Could not tell whether") && !said.contains("no difference"), "{said}");
        let said = ran.then("report whole --slo ttft=10s").run().exits(3).stdout;
        let lead = said.lines().find(|line| line.starts_with("SLO UNDECIDED: P99 TTFT")).unwrap();
        assert!(lead.contains("under the limit of 10 s") && said.contains("takes about 299 requests"), "{said}");
    });
}

#[test]
fn a_sweep_with_one_whole_step_claims_nothing_of_the_knee() {
    retried(|| {
        let sim = Simulator::start(fixed(5, 1));
        let said = tokenlag(format!("sweep {} {BARE} -i 10 -o 20 -c 1,2,4 -n 8 --max-total-tokens 290", sim.url))
            .run()
            .exits(0)
            .stdout;
        assert!(
            said.contains("2 streams") && said.contains("Too few loads") && !said.contains("still growing"),
            "{said}"
        );
    });
}
