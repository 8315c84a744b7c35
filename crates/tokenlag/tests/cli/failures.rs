//! Every request ends in one counted outcome, and every run ends.

use serde_json::json;
use tokenlag_sim::server::{Config, Fault};

use crate::command::*;
use crate::mock::{DONE, Mock, pause};

#[test]
fn failures_are_counted_by_kind_and_never_retried() {
    retried(|| {
        let mock = Mock::start(|request, peer| match request.number % 10 {
            0..6 => peer.chat(request, 2),
            6..9 => peer.fail(429, &format!("slow down, request {}", request.number)),
            _ => peer.reset(),
        });
        let ran = tokenlag(format!("run {} {BARE} -r 200 -n 100 -o 2", mock.url)).run().exits(0);
        assert_eq!(
            (ran.outcomes(), mock.requests().len()),
            (json!({"ok": 60, "connect_error": 10, "http_error": 30}), 100)
        );
        assert!(ran.stdout.find("30 × http_error 429: slow down").unwrap() < ran.stdout.find("P50").unwrap());
    });
}

#[test]
fn a_server_that_mostly_fails_gets_past_the_probe_and_fails_its_slo() {
    retried(|| {
        let mock =
            Mock::start(
                |request, peer| {
                    if request.number * 7 % 20 < 13 { peer.fail(503, "busy") } else { peer.chat(request, 2) }
                },
            );
        let ran = tokenlag(format!("run {} --out out -n 100 -o 2 --slo ttft=10s", mock.url)).run().exits(1);
        assert_eq!(
            (&ran.summary()["slo"]["attainment"], &ran.summary()["slo"]["verdict"]),
            (&json!(0.35), &json!("fail"))
        );
    });
}

#[test]
fn each_of_the_simulators_faults_gets_its_outcome() {
    let faults = [
        Fault::Error,
        Fault::Overload,
        Fault::Reset,
        Fault::StreamError,
        Fault::Truncate,
        Fault::Stall,
        Fault::Empty,
        Fault::Buffer,
    ];
    let outcomes = ["http_error", "http_error", "connect_error", "stream_error", "truncated", "timeout", "empty", "ok"];
    for (fault, outcome) in faults.into_iter().zip(outcomes) {
        retried(|| {
            let sim = Simulator::start(Config { faults: vec![(fault, 1.0)], ..fixed(20, 1) });
            let ran = tokenlag(format!("run {} {BARE} -c 2 -n 2 -o 20 --timeout 2", sim.url))
                .run()
                .exits(i32::from(outcome != "ok"));
            assert_eq!((ran.outcomes(), sim.log().len()), (json!({outcome: 2}), 2));
            assert!(
                ran.summary()["metrics"]["tpot_ms"]["p50"].is_null()
                    && ran.fired("buffered_stream") == (fault == Fault::Buffer)
            );
        });
    }
}

#[test]
fn the_timeout_ends_every_kind_of_stall() {
    let mock = Mock::start(|request, peer| {
        match request.number {
            0 => {}
            1 => _ = peer.raw("HTTP/1.1 200 OK\r\n"),
            2 | 3 => {
                peer.begin();
                let comments = ": ping\n\n".repeat(if request.number == 2 { 1 } else { 100_000 });
                while peer.send(&comments) {
                    pause(1);
                }
            }
            _ => {
                peer.begin();
                while peer.word() {
                    pause(5);
                }
            }
        }
        peer.hang();
    });
    assert_eq!(
        tokenlag(format!("run {} {BARE} -c 5 -n 5 --timeout 1", mock.url)).run().exits(1).outcomes(),
        json!({"timeout": 5})
    );
}

#[test]
fn an_end_marker_ends_the_request_though_the_body_never_does() {
    retried(|| {
        let mock = Mock::start(|_, peer| {
            peer.begin();
            peer.word();
            peer.send(DONE);
            peer.hang();
        });
        let ran = tokenlag(format!("run {} {BARE} -n 2 --timeout 60", mock.url)).run().exits(0);
        assert!(ran.outcomes() == json!({"ok": 2}) && number(&ran.summary()["window"]["seconds"]) < 30.0);
    });
}

#[test]
fn an_endless_line_fails_that_request_alone() {
    retried(|| {
        let mock = Mock::start(|request, peer| {
            if request.number != 1 {
                return peer.chat(request, 2);
            }
            peer.begin();
            while peer.send(&"x".repeat(1 << 20)) {}
        });
        let ran = tokenlag(format!("run {} {BARE} -n 3 -c 3", mock.url)).run().exits(0);
        assert!(ran.outcomes() == json!({"ok": 2, "stream_error": 1}) && ran.stdout.contains("limit of 32 MiB"));
    });
}

#[test]
fn a_run_where_everything_fails_stops_early() {
    let mock = Mock::start(|_, peer| peer.fail(500, "broken"));
    let ran = tokenlag(format!("run {} {BARE} -r 100 -d 1h", mock.url)).run().exits(1);
    assert!(
        ran.summary()["stop_reason"] == "failing" && ran.stdout.contains("PARTIAL") && ran.stdout.contains("broken")
    );
}

#[test]
fn a_response_that_cannot_be_used_says_why() {
    for (response, outcome, words) in [
        (
            "HTTP/1.1 301 X\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n",
            "http_error",
            "redirected to /elsewhere",
        ),
        ("HTTP/1.1 200 X\r\nContent-Encoding: gzip\r\n\r\nxx", "stream_error", "compressed"),
        ("HTTP/1.1 200 X\r\n\r\n<html>Sign in</html>", "stream_error", "Sign in"),
        ("HTTP/1.1 500 X\r\n\r\n\u{1b}[2Jwiped\r\nline", "http_error", "[2Jwiped line"),
        ("SSH-2.0-x\r\n", "connect_error", "not HTTP"),
    ] {
        let mock = Mock::start(move |_, peer| {
            peer.raw(response);
            peer.close();
        });
        let ran = tokenlag(format!("run {} {BARE} -n 1", mock.url)).run().exits(1);
        assert!(
            ran.outcomes() == json!({outcome: 1}) && ran.stdout.contains(words) && !ran.stdout.contains('\u{1b}'),
            "{}",
            ran.stdout
        );
    }
}
