//! A secret reaches the server and nothing else, even when the server echoes it.

use serde_json::json;

use crate::command::*;
use crate::mock::{DONE, Mock, Setup};

#[test]
fn no_secret_is_printed_or_saved_wherever_it_came_from() {
    let mock = Mock::start(|request, peer| {
        let echo = format!("{} {}", request.head.replace("Host", ""), request.body["api_key"]);
        match request.number % 4 {
            0 | 1 => peer.fail(401, &echo),
            2 => peer.respond(200, format!("data: {}\n\n", json!({"error": echo}))),
            _ => peer.respond(
                200,
                format!(
                    "data: {}\n\n{DONE}",
                    json!({"model": echo, "system_fingerprint": echo, "choices": [{"text": "a"}]})
                ),
            ),
        }
    });
    let url = &mock.url;
    let commands: [&dyn Fn(&str) -> Tokenlag; 8] = [
        &|flags| tokenlag(format!("run {url} {flags} --api-key sk-MARKER/1")),
        &|flags| tokenlag(format!("run {url} {flags}")).env("TOKENLAG_API_KEY", "MARKER"),
        &|flags| tokenlag(format!("run {url} {flags} --api-key-env OPENAI_API_KEY")).env("OPENAI_API_KEY", "MARKER\n"),
        &|flags| tokenlag(format!("run {url} {flags}")).args(["-H", "X-Anything: id MARKER-123"]),
        &|flags| tokenlag(format!("run {url} {flags}")).args(["--extra-body", r#"{"api_key": "MARKER"}"#]),
        &|flags| tokenlag(format!("run http://u:MARKER@{url} {flags}")),
        &|flags| tokenlag(format!("run {url}?key=MARKER {flags}")),
        &|flags| tokenlag(format!("run {url}?code=a%2BMARKER%3D {flags}")),
    ];
    for command in commands {
        let refused = command("--out out").run().exits(2);
        let measured = command(&format!("{BARE} -n 7")).run().measured(0);
        let request = mock.last();
        let shows = |text: &str| text.contains("MARKER") || text.contains("dTpNQVJLRVI");
        assert!(shows(&format!("{}{}", request.head, request.body)));
        for text in [refused.everything(), measured.everything()] {
            assert!(text.contains("[redacted]") && !shows(&text), "{text}");
        }
    }
}

#[test]
fn a_vendors_key_is_not_sent_to_another_host() {
    let mock = Mock::healthy(Setup::default());
    tokenlag(format!("run {} -n 1", mock.url)).env("OPENAI_API_KEY", "MARKER").run().measured(0);
    assert!(mock.requests().iter().all(|request| !request.head.contains("MARKER")));
}
