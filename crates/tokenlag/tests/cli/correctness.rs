//! `--verify` and `--cancel`, against servers whose faults come only when requests overlap.

use std::net::TcpListener;
use std::sync::Mutex;

use serde_json::json;

use crate::command::{free_address, json_lines, number, retried, tokenlag};
use crate::formats::validate;
use crate::mock::{Mock, Peer, Request, Setup, pause};

/// What a server says to `prompt`, given its number and the prompts of the other requests in flight.
type Reply = fn(prompt: &str, number: usize, others: &[String]) -> String;

/// A model that says the end of its prompt again.
fn echo(prompt: &str) -> String {
    prompt[prompt.floor_char_boundary(prompt.len().saturating_sub(60))..].to_owned()
}

fn last_message(request: &Request) -> String {
    request.body["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap().to_owned()
}

/// It sends its text five bytes at a time, in the delta's `field`.
fn server(field: &'static str, reply: Reply) -> Mock {
    server_with(Setup::default(), field, reply)
}

fn server_with(setup: Setup, field: &'static str, reply: Reply) -> Mock {
    let open = Mutex::new(Vec::<(usize, String)>::new());
    Mock::with(setup, move |request: &Request, peer: &mut Peer| {
        let prompt = last_message(request);
        open.lock().unwrap().push((request.number, prompt.clone()));
        pause(5);
        let mut others = open.lock().unwrap().clone();
        others.retain(|own| own.0 != request.number);
        let text = reply(&prompt, request.number, &Vec::from_iter(others.into_iter().map(|own| own.1)));
        peer.begin();
        for piece in Vec::from_iter(text.chars()).chunks(5) {
            peer.send(&format!("data: {}\n\n", json!({"choices": [{"delta": {field: String::from_iter(piece)}}]})));
        }
        open.lock().unwrap().retain(|own| own.0 != request.number);
        peer.end(json!({"prompt_tokens": prompt.split(' ').count() + 20, "completion_tokens": request.cap()}));
    })
}

fn swaps(prompt: &str, number: usize, others: &[String]) -> String {
    echo(others.first().filter(|_| number.is_multiple_of(3)).map_or(prompt, String::as_str))
}

const FLAGS: &str = "--verify -i 100 -o 16 --out out";

#[test]
fn a_healthy_server_passes_with_checkable_requests_of_the_workloads_length_and_prefix() {
    retried(|| {
        let mock = server("content", |prompt, _, _| echo(prompt));
        let ran = tokenlag(format!("run {} {FLAGS} -c 4 -n 100 --prefix-tokens 30", mock.url)).run().exits(0);
        let found = &ran.summary()["verification"];
        assert_eq!(["checked", "wrong", "leaked", "broken"].map(|name| number(&found[name])), [20.0, 0.0, 0.0, 0.0]);
        assert!(number(&found["idle"]["checked"]) >= 8.0 && ran.fired("few_checks") && !ran.fired("input_length"));
        let prompts = Vec::from_iter(mock.requests().iter().rev().take(100).map(last_message));
        assert!(prompts.iter().all(|prompt| prompt[..80] == prompts[0][..80]));
        let kept = json_lines(&ran.text("out/verification.jsonl"));
        let under_load = Vec::from_iter(kept.iter().filter(|line| line["when"] == "load"));
        assert!(under_load.iter().all(|line| prompts.iter().any(|prompt| line["messages"][0]["content"] == **prompt)));
        assert_eq!((under_load.len(), validate(&ran.path("out")).1), (20, Vec::new()));
        assert_eq!(ran.then("report out --json").run().exits(0).printed(), ran.summary());
    });
}

#[test]
fn a_swap_fails_the_run_even_in_reasoning_and_no_text_of_the_users_is_kept() {
    let rows: String = (0..150).map(|row| format!("Tell me of the HUSHED plans of customer {row}.\n")).collect();
    for field in ["content", "reasoning_content"] {
        let line = format!("run {} --verify -c 4 -o 16 --dataset rows.txt --out out", server(field, swaps).url);
        let ran = tokenlag(line).file("rows.txt", &rows).run().exits(1);
        let found = &ran.summary()["verification"];
        assert!(found["faults"][0] == "leaked" && found["began"]["load"]["concurrency"] == 4, "{found}");
        assert!(ran.stdout.contains("Replies went wrong at 4 streams"), "{}", ran.stdout);
        let kept = ran.text("out/verification.jsonl");
        assert!(kept.contains(r#""defect":"leaked""#) && kept.contains(r#""defect":"wrong""#), "{kept}");
        assert!(![kept, ran.text("out/report.html"), ran.stderr].concat().contains("HUSHED"));
    }
}

#[test]
fn garbled_replies_are_a_fault_only_if_the_idle_server_gives_fewer() {
    const NOISE: &str = "xq zvk wjq pfzx kqvj zzxw qjvk xwzq";
    let under_load: Reply =
        |prompt, number, others| if number % 20 == 7 && !others.is_empty() { NOISE.into() } else { echo(prompt) };
    let always: Reply = |prompt, number, _| if number % 20 == 7 { NOISE.into() } else { echo(prompt) };
    for (reply, status) in [(under_load, 1), (always, 0)] {
        let run = || tokenlag(format!("run {} {FLAGS} -c 4 -n 300", server("content", reply).url)).run().exits(status);
        let found = &retried(run).summary()["verification"];
        assert!(number(&found["broken"]) >= 5.0 && number(&found["idle"]["others"]) > 0.0, "{found}");
    }
}

#[test]
fn a_conversations_own_marker_is_no_leak_and_a_model_that_cannot_copy_is_named() {
    let remembers = Mock::start(|request, peer| {
        peer.begin();
        let history = request.body["messages"].to_string();
        let text = history.rfind("code ").map_or("Hello", |at| &history[at..at + 17]);
        peer.send(&format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]})));
        peer.end(json!(null));
    });
    let ran = retried(|| tokenlag(format!("run {} {FLAGS} -c 2 -n 20 --turns 4", remembers.url)).run().exits(0));
    let found = &ran.summary()["verification"];
    assert_eq!(["checked", "wrong", "leaked", "broken"].map(|name| number(&found[name])), [16.0, 0.0, 0.0, 0.0]);

    let mute = server("content", |_, _, _| "I would rather not.".to_owned());
    let ran = retried(|| tokenlag(format!("run {} {FLAGS} -c 2 -n 20", mute.url)).run().exits(0));
    assert!(ran.fired("only_leaks_checked") && ran.summary()["verification"]["could_miss"]["wrong"].is_null());
}

#[test]
fn a_load_with_wrong_replies_counts_in_no_study() {
    let above_four: Reply = |prompt, _, others| echo(others.get(3).map_or(prompt, String::as_str));
    let line = |study: &str| format!("{study} {} {FLAGS}", server("content", above_four).url);
    let slo = "--slo e2e=20s --percentile 50";
    let sweep = retried(|| tokenlag(line(&format!("sweep -c 2,16,8 -n 60 {slo}"))).run().exits(1));
    assert!(sweep.stdout.contains("Replies went wrong at 8 streams") && sweep.stdout.contains("met at 2 streams;"));

    let search = line(&format!("capacity --over concurrency -c 16 --no-fit --budget 20s {slo}"));
    let capacity = &retried(|| tokenlag(&search).run().exits(1)).summary()["capacity"];
    assert!((4.0..8.0).contains(&number(&capacity["passed"])) && number(&capacity["failed"]) <= 8.0, "{capacity}");

    let arms = tokenlag(line(r#"ab -c 8 -n 64 --vary extra-body={},{"n":1}"#)).run().exits(1);
    assert!(number(&arms.summary()["verification"]["leaked"]) > 0.0);
    let gate = arms.then("compare out/arm-1 out/arm-2 --max-regression e2e.p50=900%").run().exits(1);
    assert!(gate.stdout.contains("gate FAIL: a run had wrong replies"), "{}", gate.stdout);
}

#[cfg(unix)]
#[test]
fn a_tuning_never_picks_settings_whose_replies_go_wrong() {
    let (address, search) = (free_address(), "--over concurrency -c 4 --max-concurrency 4 --no-fit --slo e2e=20s");
    let tuning = tokenlag(format!("tune {address} {FLAGS} {search} --percentile 50 --try seconds=600 --serve-cmd"));
    let running = tuning.args(["/bin/sh -c 'echo > started; exec /bin/sleep {seconds}'"]).spawn();
    running.wait_for_lines("started", 1);
    server_with(Setup { listener: TcpListener::bind(address).unwrap(), ..Setup::default() }, "content", swaps);
    let ran = running.finish().exits(1);
    assert!(ran.summary()["best"].is_null() && ran.stdout.contains("Replies went wrong under load with these"));
    assert_eq!(ran.then("report out --json").run().exits(1).printed(), ran.summary());
}

#[test]
fn dropped_requests_close_their_connections_and_are_no_failures() {
    retried(|| {
        let (sender, closed) = std::sync::mpsc::channel();
        let mock = Mock::start(move |request, peer| {
            pause(30);
            peer.begin();
            // No reply ends, so only a drop can end a request.
            (0..request.cap() / 2).for_each(|_| _ = peer.word());
            peer.hang();
            sender.send(()).unwrap();
        });
        let ran = tokenlag(format!("run {} --cancel 100% --no-probe -c 2 -n 20 --warmup 0 --out out", mock.url))
            .run()
            .exits(1);
        assert_eq!(
            ran.summary()["requests"],
            json!({"total": 20, "ok": 0, "failed": 0, "dropped": 20, "by_outcome": {"cancelled": 20}})
        );
        assert!(number(&ran.summary()["cancellation"]["while_waiting"]) > 0.0);
        mock.requests().iter().for_each(|_| closed.recv().unwrap());
    });
    tokenlag("run --dry-run --cancel 30").run().refuses(&["0.3 or 30%"]);
}
