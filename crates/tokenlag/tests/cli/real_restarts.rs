//! Real llama.cpp, stopped and started again in the middle of a command.

use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::command::*;

/// Short requests, so that a slow machine still has many.
const WORKLOAD: &str = "--out out -i 48 -o 4 --wait 3m";

struct Llama {
    url: String,
    process: Child,
}

impl Llama {
    fn start_at(url: &str) -> Self {
        let mut command = Command::new(in_repository("scripts/serve"));
        command.args(["llama", url.rsplit(':').next().unwrap()]).stdout(Stdio::null()).stderr(Stdio::null());
        Self { url: url.to_owned(), process: command.spawn().unwrap() }
    }

    fn start() -> Self {
        Self::start_at(&free_address().to_string())
    }

    fn restart(self) -> Self {
        let url = self.url.clone();
        drop(self);
        crate::mock::pause(1500);
        Self::start_at(&url)
    }
}

impl Drop for Llama {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_run_names_the_outage_and_does_not_flood() {
    retried(|| {
        let llama = Llama::start();
        let running = tokenlag(format!("run {} {WORKLOAD} -c 2 -d 1h", llama.url)).spawn();
        running.wait_for_lines("out/requests.jsonl", 4);
        let _llama = llama.restart();
        let down_at = running.text("out/requests.jsonl").len();
        wait_until(|| running.text("out/requests.jsonl")[down_at..].matches(r#""outcome":"ok""#).count() >= 2);
        running.signal("INT");
        let ran = running.finish().exits(130);
        let outages = ran.summary()["outages"].take();
        println!("{outages}");
        let [seconds, failed] = ["seconds", "failed"].map(|key| number(&outages[0][key]));
        assert!(ran.fired("outage") && outages[1].is_null() && outages[0]["is_over"] == true && seconds > 1.3);
        // Each of two streams waits at least 50 ms between tries.
        assert!(failed <= 4.0 + 2.0 * seconds / 0.05);
    });
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_sweep_stops_partial_and_resumes() {
    retried(|| {
        let llama = Llama::start();
        let (url, sweep) = (llama.url.clone(), format!("sweep {} {WORKLOAD} -c 1,2 -n 8", llama.url));
        tokenlag(format!("run {url} {WORKLOAD} -n 1")).run().exits(0);
        let running = tokenlag(format!("{sweep} --wait 1s")).spawn();
        running.wait_for_lines("out/step-002/requests.jsonl", 1);
        drop(llama);
        let stopped = running.finish().exits(1);
        assert!(stopped.fired("outage") && stopped.summary()["partial"] == true, "{}", stopped.stderr);

        let _llama = Llama::start_at(&url);
        let resumed = stopped.then(&sweep).run().exits(0).summary();
        assert_eq!((&resumed["partial"], &resumed["requests"]["by_outcome"]), (&json!(false), &json!({"ok": 16})));
    });
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_search_repeats_the_trial_and_fails_no_load_for_it() {
    retried(|| {
        let llama = Llama::start();
        let running =
            tokenlag(format!("capacity {} {WORKLOAD} --slo e2e=1m --percentile 50 --no-fit", llama.url)).spawn();
        running.wait_for_lines("out/step-002/requests.jsonl", 2);
        let _llama = llama.restart();
        wait_until(|| running.text("out/step-004/run.json").contains("format"));
        running.signal("INT");
        let ran = running.finish().exits(130);
        let (summary, rate_in) =
            (ran.summary(), |step: &str| ran.json(&format!("out/{step}/run.json"))["settings"]["load"]["rate"].take());
        assert!(ran.fired("outage") && summary["outages"][0]["folder"] == "step-002", "{}", ran.stderr);
        assert_eq!(
            (rate_in("step-003"), &summary["requests"]["by_outcome"]["connect_error"]),
            (rate_in("step-002"), &json!(null))
        );
        assert_eq!(summary["steps"][1]["requests"]["failed"], 0);
    });
}
