//! The load that reaches the server is the load that was asked for.

use std::collections::HashSet;
use std::sync::{Arc, Barrier};

use serde_json::json;
use tokenlag_sim::server::LogLine;

use crate::command::*;
use crate::mock::{Mock, Setup, pause};

fn most_in_flight(log: &[LogLine]) -> usize {
    let in_flight_at = |at| log.iter().filter(|line| line.arrived_ns <= at && Some(at) < line.last_ns).count();
    log.iter().map(|line| in_flight_at(line.arrived_ns)).max().unwrap()
}

#[test]
fn a_closed_loop_keeps_its_concurrency_and_leaves_warmup_out() {
    for workers in [1, 3] {
        retried(|| {
            let sim = Simulator::start(fixed(200, 1));
            let ran = tokenlag(format!(
                "run {} --no-probe --out out -c 4 -n 10 --warmup 3 -o 2 --workers {workers}",
                sim.url
            ))
            .run()
            .exits(0);
            let log = sim.log();
            assert_eq!((log.len(), most_in_flight(&log)), (13, 4));
            assert!(ran.records().iter().map(|record| number(&record["index"]) as u64).eq(0..10));
        });
    }
}

#[test]
fn a_slot_is_refilled_without_waiting_for_the_others() {
    retried(|| {
        let others_done = Arc::new(Barrier::new(2));
        let mock = Mock::start(move |request, peer| {
            if [0, 9].contains(&request.number) {
                others_done.wait();
            }
            peer.chat(request, 1);
        });
        assert_eq!(
            tokenlag(format!("run {} {BARE} -c 2 -n 10 --timeout 30", mock.url)).run().exits(0).outcomes(),
            json!({"ok": 10})
        );
    });
}

#[test]
fn an_open_loop_follows_its_printed_plan_however_slow_the_server_is() {
    retried(|| {
        let (sim, load) = (Simulator::start(fixed(1500, 1)), "-r 40 -d 1 --seed 7 -o 1");
        let plan = json_lines(&tokenlag(format!("run {load} --dry-run")).run().exits(0).stdout);
        let ran = tokenlag(format!("run {} {BARE} {load} --workers 2", sim.url)).run().exits(0);
        let (records, log) = (ran.records(), sim.log());
        assert_eq!((records.len(), log.len(), ran.outcomes()), (plan.len(), plan.len(), json!({"ok": plan.len()})));
        let start = ran.started_ns();
        let mut lateness = Vec::new();
        for ((planned, record), truth) in plan.iter().zip(&records).zip(&log) {
            assert!((number(&record["due_s"]) - number(&records[0]["due_s"]) - number(&planned["at_s"])).abs() < 1e-6);
            lateness.push((truth.arrived_ns - start) as f64 / 1e9 - number(&record["due_s"]));
        }
        assert!(lateness.iter().all(|&late_s| late_s > -1e-4), "a request came early: {lateness:?}");
        // Whatever the host added, the records own up to it.
        let mut sends: Vec<_> = records.iter().map(|record| number(&record["sent_s"])).collect();
        sends.sort_by(f64::total_cmp);
        let unreported =
            log.iter().zip(sends).map(|(truth, sent_s)| ((truth.arrived_ns - start) as f64 / 1e9 - sent_s).abs());
        assert!(median(unreported) < 0.0005 && median(lateness.clone()) < 0.005, "{lateness:?}");
        assert!(ran.stdout.contains("offered 40 requests/s") && ran.stdout.contains("achieved"));
    });
}

#[test]
#[cfg(unix)]
fn a_thousand_requests_are_open_at_once_despite_a_low_soft_limit() {
    retried(|| {
        let all_open = Arc::new(Barrier::new(1000));
        let mock = Mock::start(move |request, peer| {
            all_open.wait();
            peer.chat(request, 1);
        });
        let line = format!("run {} {BARE} -c 1000 -n 1000 --timeout 60", mock.url);
        assert_eq!(limited("ulimit -Sn 256", &line).run().exits(0).outcomes(), json!({"ok": 1000}));
        limited("ulimit -n 256", &line).run().refuses(&["ulimit -n", "256"]);
    });
}

#[test]
#[cfg(unix)]
fn running_out_of_sockets_midway_is_not_blamed_on_the_server() {
    retried(|| {
        let sim = Simulator::start(fixed(2000, 1));
        let ran = limited("ulimit -n 64", format!("run {} {BARE} -r 1000 -n 500 -o 1", sim.url)).run().exits(3);
        let outcomes = ran.outcomes();
        assert!(
            outcomes.as_object().unwrap().keys().eq(["ok", "cancelled"]) && ran.stderr.contains("ulimit -n"),
            "{outcomes}"
        );
    });
}

#[test]
fn prompts_have_the_asked_length_and_never_open_alike() {
    retried(|| {
        let mock = Mock::healthy(Setup::default());
        for _ in 0..2 {
            let ran =
                tokenlag(format!("run {} --out out -n 5 --warmup 3 -i 1000 -o 2 --seed 1", mock.url)).run().exits(0);
            assert!(ran.records().iter().all(|record| record["input_tokens"] == 1000));
        }
        let openings: HashSet<Vec<_>> = mock
            .requests()
            .iter()
            .map(|request| request.prompt().split(' ').take(3).map(str::to_owned).collect())
            .collect();
        assert_eq!(openings.len(), mock.requests().len());
    });
}

#[test]
fn only_a_repeated_salt_hits_the_cache_and_that_is_flagged() {
    retried(|| {
        let sim = Simulator::start(fixed(1, 1));
        let run = |salt: &str| tokenlag(format!("run {} --out out -n 4 -o 2 {salt}", sim.url)).run().exits(0);
        let (first, second) = (run(""), run(""));
        assert!(second.summary()["lengths"]["cached_share"] == 0.0 && !second.fired("cache_hits"));
        assert!(
            run(&format!("--salt {}", first.json("out/run.json")["settings"]["workload"]["salt"])).fired("cache_hits")
        );
    });
}

#[test]
fn several_urls_share_the_load_and_are_reported_apart() {
    retried(|| {
        let (good, bad) = (Mock::healthy(Setup::default()), Mock::start(|_, peer| peer.fail(500, "down")));
        let ran = tokenlag(format!("run {} {} {BARE} -n 10 -o 2", good.url, bad.url)).run().exits(0);
        let by_url = &ran.summary()["by_url"];
        assert_eq!((&by_url[0]["requests"]["ok"], &by_url[1]["requests"]["failed"]), (&json!(5), &json!(5)));
        // As a server, in its own row, and in the next command.
        assert_eq!(ran.stdout.matches(&bad.url).count(), 3);
    });
}

#[test]
fn the_token_cap_counts_probes_and_warmup() {
    retried(|| {
        let mock = Mock::start(|request, peer| {
            pause(1);
            peer.chat(request, request.cap());
        });
        let ran = tokenlag(format!("run {} --out out -n 1000 -c 3 -i 90 -o 10 --max-total-tokens 1500", mock.url))
            .run()
            .exits(0);
        let spent: usize =
            mock.requests().iter().map(|request| request.prompt().split(' ').count() + 20 + request.cap()).sum();
        assert!((1300..=1500).contains(&spent), "{spent}");
        assert!(ran.summary()["stop_reason"] == "token_cap" && ran.stderr.contains("stopping at 1,500 tokens"));
    });
}
