//! Finding out what a server accepts, and speaking each API.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::command::*;
use crate::mock::{DONE, Mock, Request, Setup};

/// Two tokens for each space-separated word: the word's first letter, and the rest.
const TOKENIZER: &str = r#"{"version": "1.0", "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
    "pre_tokenizer": {"type": "Split", "pattern": {"Regex": "\\b\\w|\\w+|[.,:?]"}, "behavior": "Removed", "invert": true}}"#;

fn has(request: &Request, key: &str) -> bool {
    request.body.to_string().contains(&format!("\"{key}\""))
}

#[test]
fn refused_fields_are_dropped_said_and_recorded() {
    for (refused, kept) in [
        (["ignore_eos", "continuous_usage_stats"], json!(["include_usage"])),
        (["stream_options", "stream_options"], json!(["ignore_eos"])),
        (["stream_options", "ignore_eos"], json!([])),
    ] {
        retried(|| {
            let mock = Mock::start(move |request, peer| {
                if refused.iter().any(|key| has(request, key)) {
                    peer.fail(422, "no")
                } else {
                    peer.chat(request, request.cap())
                }
            });
            let ran = tokenlag(format!("run {} --out out -n 2 -o 3", mock.url)).run().exits(0);
            assert_eq!(
                (ran.outcomes(), &ran.json("out/run.json")["servers"][0]["dialect"]["extras"]),
                (json!({"ok": 2}), &kept)
            );
            assert!(ran.stderr.contains("which the server refused"));
        });
    }
}

#[test]
fn the_cap_that_the_server_honours_is_found() {
    let (old, new) = ("max_tokens", "max_completion_tokens");
    for (refused, ignored, expected) in [(old, "", new), (new, "", old), ("", "", old), ("", new, old), ("", old, new)]
    {
        retried(|| {
            let mock = Mock::start(move |request, peer| match request {
                _ if has(request, refused) || has(request, old) && has(request, new) => peer.fail(400, "unsupported"),
                _ => peer.chat(request, if has(request, ignored) { usize::MAX } else { request.cap() }),
            });
            let ran = tokenlag(format!("run {} --out out -n 2 -o 7", mock.url)).run().exits(0);
            assert_eq!((&mock.last().body[expected], &ran.records()[1]["output_tokens"]), (&json!(7), &json!(7)));
        });
    }
}

#[test]
fn replies_of_another_length_are_counted_as_they_came_and_flagged() {
    for (sent, note) in [(20, "ended early"), (400, "ignored max_tokens")] {
        retried(|| {
            let mock = Mock::start(move |request, peer| {
                peer.chat(request, if sent == 20 { request.cap().min(20) } else { sent })
            });
            let ran = tokenlag(format!("run {} --out out -n 2 -o 256", mock.url)).run().exits(0);
            assert!(
                ran.records()[0]["output_tokens"] == sent && ran.fired("output_length") && ran.stderr.contains(note),
                "{}",
                ran.stderr
            );
        });
    }
}

#[test]
fn a_truncated_prompt_shows_both_lengths() {
    retried(|| {
        let mock = Mock::start(|request, peer| {
            peer.begin();
            peer.word();
            peer.end(
                json!({"prompt_tokens": (request.prompt().split(' ').count() + 20).min(512), "completion_tokens": 1}),
            );
        });
        let ran = tokenlag(format!("run {} --out out -n 2 -i 1000 -o 1", mock.url)).run().exits(0);
        assert!(ran.fired("prompt_truncated") && ran.stdout.contains("512 tokens, asked 1,000"));
    });
}

#[test]
fn extra_body_and_headers_have_the_last_word() {
    retried(|| {
        let mock = Mock::healthy(Setup::default());
        let patch = r#"{"ignore_eos": null, "max_completion_tokens": 40, "stream_options": {"continuous_usage_stats": null}, "top_k": 1}"#;
        tokenlag(format!("run {} --out out -n 1", mock.url))
            .args(["--extra-body", patch, "-H", "accept: x/y"])
            .run()
            .exits(0);
        let Request { mut body, head, .. } = mock.last();
        body.as_object_mut().unwrap().remove("messages");
        assert_eq!(
            body,
            json!({"model": "mock", "stream": true, "max_completion_tokens": 40, "stream_options": {"include_usage": true}, "top_k": 1})
        );
        assert!(
            head.contains("accept: x/y") && !head.contains("Accept:") && head.contains("Accept-Encoding: identity")
        );
    });
}

#[test]
fn without_a_probe_only_planned_requests_and_standard_fields_are_sent() {
    retried(|| {
        let mock = Mock::healthy(Setup::default());
        tokenlag(format!("run {} {BARE} -n 3", mock.url)).run().exits(0);
        assert!(
            mock.requests().len() == 3
                && !has(&mock.last(), "ignore_eos")
                && !has(&mock.last(), "continuous_usage_stats")
        );
    });
}

#[test]
fn a_server_with_only_the_chat_route_works_under_every_spelling() {
    let mock = Mock::healthy(Setup { page: None, ..Setup::default() });
    for (tail, target) in
        [("", "/v1/chat/completions"), ("/v1/", "/v1/chat/completions"), ("/a/b?x=1", "/a/b/v1/chat/completions?x=1")]
    {
        retried(|| {
            tokenlag(format!("run {}{tail} -m alias -n 1 -o 2", mock.url)).run().exits(0);
            assert_eq!(mock.last().target, target);
        });
    }
    tokenlag(format!("run {}", mock.url)).run().refuses(&["/v1/models", "404", "no such route", "--model"]);
}

#[test]
#[ignore = "needs an IPv6 loopback"]
fn an_ipv6_address_is_reached() {
    retried(|| {
        let mock = Mock::healthy(Setup { listener: TcpListener::bind("[::1]:0").unwrap(), ..Setup::default() });
        let ran = tokenlag(format!("run {} --out out -n 1 -o 2", mock.url)).run().exits(0);
        assert_eq!(ran.outcomes(), json!({"ok": 1}));
    });
}

#[test]
fn each_api_sends_its_own_route_key_and_cap() {
    let event = |payload: Value| format!("data: {payload}\r\n\r\n");
    let chat = event(json!({"choices": [{"text": "a", "finish_reason": "length"}]}));
    for (url, route, key, cap, reply) in [
        (" --api completions", "/v1/completions", "Authorization: Bearer k", "/max_tokens", chat.clone()),
        (
            "/openai/deployments/d?api-version=2024-10-21",
            "/openai/deployments/d/chat/completions?api-version=2024-10-21",
            "api-key: k",
            "/max_tokens",
            chat,
        ),
        (
            "/v1/responses",
            "/v1/responses",
            "Authorization: Bearer k",
            "/max_output_tokens",
            event(json!({"type": "response.output_text.delta", "delta": "a"}))
                + &event(json!({"type": "response.completed"})),
        ),
        (
            " --api anthropic",
            "/v1/messages",
            "x-api-key: k",
            "/max_tokens",
            event(json!({"type": "content_block_delta", "delta": {"text": "a"}}))
                + &event(json!({"type": "message_stop"})),
        ),
        (
            " --api ollama",
            "/api/chat",
            "Authorization: Bearer k",
            "/options/num_predict",
            json!({"message": {"content": "a"}, "done": true}).to_string(),
        ),
        (
            " --api gemini",
            "/v1beta/models/mock:streamGenerateContent?alt=sse",
            "x-goog-api-key: k",
            "/generationConfig/maxOutputTokens",
            event(json!({"candidates": [{"content": {"parts": [{"text": "a"}]}, "finishReason": "STOP"}]})),
        ),
    ] {
        retried(|| {
            let reply = reply.clone();
            let mock = Mock::start(move |_, peer| peer.respond(200, &reply));
            let ran = tokenlag(format!("run {}{url} --out out -n 1 -o 33 --api-key k", mock.url)).run().exits(0);
            let request = mock.last();
            assert_eq!(
                (request.target.as_str(), request.body.pointer(cap), ran.outcomes()),
                (route, Some(&json!(33)), json!({"ok": 1}))
            );
            assert!(request.head.contains(key), "{}", request.head);
        });
    }
}

#[test]
fn a_tokenizer_from_a_file_a_folder_or_the_hub_counts_what_the_server_does_not() {
    let mock = Mock::start(|_, peer| {
        peer.begin();
        (0..5).for_each(|_| _ = peer.word());
        peer.send(DONE);
        peer.send("");
    });
    let hub = Mock::healthy(Setup { page: Some(TOKENIZER.to_owned()), ..Setup::default() });
    let run = |flag: &str| {
        let command =
            tokenlag(format!("run {} --out out -n 1 -i 100 {flag}", mock.url)).file("t/tokenizer.json", TOKENIZER);
        command.env("HF_ENDPOINT", &format!("http://{}", hub.url)).run()
    };
    // Its words take two tokens, so prose can't always end on the very one.
    let line = format!("run {} --out out -n 40 -i 100 --salt 1 --tokenizer t", mock.url);
    let prose = tokenlag(line).file("t/tokenizer.json", TOKENIZER).run().with_any_status().records();
    let lengths = Vec::from_iter(prose.iter().map(|record| number(&record["input_tokens"])));
    assert!(lengths.len() == 40 && lengths.iter().all(|own| [99.0, 100.0].contains(own)), "{lengths:?}");
    for name in ["t", "t/tokenizer.json", "some/model"] {
        let record = &retried(|| run(&format!("--tokenizer {name} --text words")).exits(0)).records()[0];
        assert_eq!(
            [&record["input_tokens"], &record["output_tokens"], &record["output_token_source"]],
            [&json!(100), &json!(10), &json!("tokenizer")]
        );
    }
    let estimated = retried(|| run("").exits(0));
    assert!(
        estimated.records()[0]["output_tokens"] == 5
            && estimated.records()[0]["input_tokens"].is_null()
            && estimated.stdout.contains("estimate")
    );
    run("--tokenizer ./missing").refuses(&["no such file"]);
    tokenlag(format!("run {} --tokenizer t.json", mock.url))
        .file("t.json", "{}")
        .run()
        .refuses(&["t.json", "not a Hugging Face tokenizer"]);
}
