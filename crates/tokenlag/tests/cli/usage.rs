//! What can't start says why, once, with exit status 2.

use std::net::TcpListener;

use crate::command::*;

#[test]
fn an_unreachable_server_is_named() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    for flags in ["", "--model m --no-probe"] {
        tokenlag(format!("run {closed} {flags}")).run().refuses(&["cannot reach", &closed]);
    }
}

#[test]
fn a_wrong_model_or_length_is_refused_before_any_load() {
    let sim = Simulator::start(fixed(1, 1));
    tokenlag(format!("run {} --model nope", sim.url)).run().refuses(&["404", "`nope`", "only sim"]);
    tokenlag(format!("run {} -i 262144 --no-probe", sim.url)).run().refuses(&["context holds 262,144"]);
    assert!(sim.log().is_empty());
}

#[test]
fn a_bad_flag_is_named() {
    for (flags, word) in [
        ("--concurency 2", "--concurrency"),
        ("-c 0", "--concurrency"),
        ("-r NaN", "--rate"),
        ("-r 1 -c 2", "cannot be used with"),
        ("-c 1,2", "sweep"),
        ("-d 5fortnights", "--duration"),
        ("--max-concurrency 2", "needs --rate"),
        ("-r 1 --arrival constant --burstiness 2", "gamma"),
        ("--extra-body [1]", "JSON object"),
        ("--slo ttft=450", "450ms"),
        ("--percentile 90", "need --slo"),
        ("--stream off --slo ttft=1s", "only e2e"),
        ("-d 1", "add --requests"),
    ] {
        tokenlag(format!("run --dry-run {flags}")).run().refuses(&[word]);
    }
}
