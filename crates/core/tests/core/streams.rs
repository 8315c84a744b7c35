//! Streams that naive clients misread, each with its right result.

use serde_json::json;
use tokenlag_core::api::Api::*;
use tokenlag_core::api::ServerTimings;
use tokenlag_core::record::finished::Recount;
use tokenlag_core::record::reply::{Ending, ReadTiming, Reply};
use tokenlag_core::record::{Outcome, TokenSource};

use crate::replay::*;

fn counted_delta(delta: serde_json::Value, tokens: u32) -> String {
    data(json!({"choices": [{"delta": delta}], "usage": {"prompt_tokens": 10, "completion_tokens": tokens}}))
}

fn end_with_reasoning(tokens: u32, reasoning: u32) -> String {
    data(
        json!({"choices": [], "usage": {"completion_tokens": tokens, "completion_tokens_details": {"reasoning_tokens": reasoning}}}),
    ) + DONE
}

#[test]
fn the_defining_example_holds_on_every_api() {
    for api in SCRIPTED {
        let record = replay(api, &then(paced(300.0, 50.0, 20, &text(api, "a")), 2000.0, end(api, 20)));
        assert_eq!(
            (record.outcome, record.ttft_ms, record.tpot_ms, record.e2e_ms),
            (Outcome::Ok, Some(300.0), Some(50.0), Some(1250.0)),
            "{api:?}"
        );
        assert_eq!(
            (record.input_tokens, record.output_tokens, record.cached_tokens),
            (Some(10), Some(20), None),
            "{api:?}"
        );
    }
}

#[test]
fn ttft_does_not_leak_into_the_gaps_on_any_api() {
    for api in SCRIPTED {
        let record = replay(api, &then(paced(1000.0, 10.0, 11, &text(api, "a")), 1500.0, end(api, 11)));
        assert_eq!((record.gaps_ms, record.max_gap_ms), (vec![10.0; 10], Some(10.0)), "{api:?}");
    }
}

#[test]
fn one_token_has_no_tpot() {
    let record = replay(Chat, &[(300.0, text(Chat, "a")), (400.0, end(Chat, 1))]);
    assert_eq!((record.ttft_ms, record.tpot_ms, record.max_gap_ms), (Some(300.0), None, None));
}

#[test]
fn preambles_are_not_the_first_token() {
    for (api, preamble) in [
        (Chat, delta(json!({"role": "assistant", "content": ""}))),
        (Chat, delta(json!({"role": "assistant", "content": null, "tool_calls": []}))),
        (Chat, counted_delta(json!({"role": "assistant"}), 1)),
        (Chat, delta(json!({"content": ""}))),
        (Chat, ": keep-alive\n\n:\n\n".to_owned()),
        (
            Chat,
            data(
                json!({"id": "", "model": "", "choices": [], "prompt_filter_results": [], "usage": null, "error": null}),
            ),
        ),
        (Responses, data(json!({"type": "response.created", "response": {"output": [], "error": null}}))),
        (Anthropic, data(json!({"type": "message_start", "message": {"usage": {"output_tokens": 1}}}))),
        (Anthropic, data(json!({"type": "content_block_start", "content_block": {"type": "text", "text": ""}}))),
        (
            Anthropic,
            data(json!({"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": "x"}})),
        ),
    ] {
        let reads = [vec![(5.0, preamble.clone())], paced(200.0, 20.0, 3, &text(api, "a"))].concat();
        let record = replay(api, &then(reads, 500.0, end(api, 3)));
        assert_eq!((record.ttft_ms, record.tpot_ms, record.gaps_ms.len()), (Some(200.0), Some(20.0), 2), "{preamble}");
    }
}

#[test]
fn every_kind_of_output_is_a_first_token() {
    for (api, output, is_answer) in [
        (Chat, delta(json!({"role": "assistant", "content": "a"})), true),
        (Chat, delta(json!({"content": " "})), true),
        (Chat, delta(json!({"refusal": "no"})), true),
        (Chat, delta(json!({"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": ""}}]})), true),
        (Chat, delta(json!({"function_call": {"arguments": "{"}})), true),
        (Chat, delta(json!({"content": [{"type": "text", "text": "a"}]})), true),
        (Chat, "data: {\"choices\":[{\"delta\":{\"content\":\"\\ud83d\"}}]}\n\n".to_owned(), true),
        (Chat, "data: {\"choices\":[{\"delta\":{\"content\":\"\n\"}}]}\n\n".to_owned(), true),
        (Chat, delta(json!({"reasoning": "a"})), false),
        (Chat, delta(json!({"reasoning_content": "a", "content": null})), false),
        (Chat, delta(json!({"reasoning": "a", "reasoning_content": "a", "content": ""})), false),
        (Responses, data(json!({"type": "response.function_call_arguments.delta", "delta": "{"})), true),
        (Responses, data(json!({"type": "response.reasoning_text.delta", "delta": "a"})), false),
        (Anthropic, data(json!({"type": "content_block_delta", "delta": {"partial_json": "{"}})), true),
        (Anthropic, data(json!({"type": "content_block_delta", "delta": {"thinking": "a"}})), false),
        (Ollama, "{\"message\":{\"content\":\"\",\"thinking\":\"\\udc00\"}}\n".to_owned(), false),
        (Ollama, "{\"message\":{\"tool_calls\":[{\"function\":{\"name\":\"f\"}}]}}\n".to_owned(), true),
        (Gemini, data(json!({"candidates": [{"content": {"parts": [{"text": "a", "thought": true}]}}]})), false),
        (Gemini, data(json!({"candidates": [{"content": {"parts": [{"functionCall": {"name": "f"}}]}}]})), true),
    ] {
        let record = replay(api, &[(100.0, output.clone()), (2000.0, text(api, "b")), (2100.0, end(api, 2))]);
        let first_answer = if is_answer { 100.0 } else { 2000.0 };
        assert_eq!(
            (record.outcome, record.ttft_ms, record.first_answer_ms),
            (Outcome::Ok, Some(100.0), Some(first_answer)),
            "{output}"
        );
    }
}

#[test]
fn reasoning_alone_succeeds_and_its_text_counts_once() {
    let reads = [(100.0, delta(json!({"reasoning": "ab", "reasoning_content": "ab"}))), (200.0, end(Chat, 1))];
    assert_eq!(observe(Chat, &reads, Ending::Closed(None)).text.unwrap().other, "ab");
    let record = replay(Chat, &reads);
    assert_eq!((record.outcome, record.ttft_ms, record.first_answer_ms), (Outcome::Ok, Some(100.0), None));
}

#[test]
fn hidden_reasoning_is_left_out_of_tpot_and_streamed_reasoning_is_not() {
    let hidden = replay(Chat, &then(paced(5000.0, 20.0, 21, &text(Chat, "a")), 5500.0, end_with_reasoning(221, 200)));
    assert_eq!(
        (hidden.tpot_ms, hidden.output_tokens, hidden.hidden_reasoning_tokens),
        (Some(20.0), Some(221), Some(200))
    );
    for chunk in [delta(json!({"reasoning": "a"})), text(Chat, "<think>")] {
        let streamed = replay(Chat, &then(paced(100.0, 20.0, 221, &chunk), 9000.0, end_with_reasoning(221, 200)));
        assert_eq!((streamed.tpot_ms, streamed.hidden_reasoning_tokens), (Some(20.0), None));
    }
}

#[test]
fn an_empty_delta_is_output_only_when_the_running_count_grows() {
    let record = replay(
        Chat,
        &[
            (5.0, counted_delta(json!({"role": "assistant", "content": ""}), 0)),
            (50.0, counted_delta(json!({}), 0)),
            (100.0, counted_delta(json!({}), 1)),
            (120.0, counted_delta(json!({"tool_calls": [{"function": {"arguments": "{"}}]}), 2)),
            (140.0, counted_delta(json!({"content": ""}), 3)),
            (300.0, counted_delta(json!({}), 3)),
            (400.0, end(Chat, 3)),
        ],
    );
    assert_eq!((record.ttft_ms, record.e2e_ms, record.tpot_ms), (Some(100.0), Some(140.0), Some(20.0)));

    let final_usage =
        replay(Chat, &then(paced(100.0, 20.0, 3, &text(Chat, "a")), 900.0, counted_delta(json!({}), 3) + DONE));
    assert_eq!(final_usage.e2e_ms, Some(140.0));
}

#[test]
fn the_tokens_of_merged_chunks_are_kept_and_a_plain_stream_lists_none() {
    let chunk_tokens = |counts: [u32; 5]| {
        let chunk = |count: u32| (f64::from(count) * 10.0, counted_delta(json!({"content": "a"}), count));
        replay(Chat, &then(counts.map(chunk).into(), 900.0, end(Chat, counts[4]))).chunk_tokens
    };
    assert_eq!([[1, 2, 5, 6, 7], [1, 2, 3, 4, 5]].map(chunk_tokens), [vec![1, 1, 3], vec![]]);
}

#[test]
fn a_tool_call_without_arguments_is_not_an_empty_reply() {
    let start = data(json!({"type": "content_block_start", "content_block": {"type": "tool_use", "name": "f"}}));
    let record = replay(Anthropic, &[(100.0, start), (200.0, end(Anthropic, 9))]);
    assert_eq!((record.outcome, record.ttft_ms), (Outcome::Ok, Some(100.0)));
}

#[test]
fn chunks_are_not_tokens() {
    let reads = [vec![(100.0, text(Chat, "One"))], paced(140.0, 40.0, 25, &text(Chat, " two and three four"))].concat();
    let record = replay(Chat, &then(reads, 2000.0, end(Chat, 101)));
    assert_eq!((record.tpot_ms, record.max_gap_ms), (Some(10.0), Some(40.0)));
}

#[test]
fn tokens_in_the_first_chunk_are_left_out_of_the_divisor() {
    let by_usage = |tokens: u32| counted_delta(json!({"content": "a"}), tokens);
    let by_ids = data(json!({"choices": [{"delta": {"content": "a"}, "token_ids": [1, 2, 3, 4]}]}));
    for (first, second) in [(by_usage(4), by_usage(8)), (by_ids.clone(), by_ids)] {
        assert_eq!(replay(Chat, &[(100.0, first), (140.0, second + &end(Chat, 8))]).tpot_ms, Some(10.0));
    }
}

#[test]
fn counts_come_from_the_server_then_the_tokenizer_then_the_chunks() {
    let chunks = || paced(100.0, 10.0, 50, &text(Chat, "a"));
    let count = |reads: &[(f64, String)], ending: Ending, output: Option<u32>| {
        let record = record_of(observe(Chat, reads, ending), Recount { output, ..Recount::default() }, true);
        (record.output_tokens, record.output_token_source, record.input_tokens)
    };
    let (with_usage, without) = (then(chunks(), 900.0, end(Chat, 100)), then(chunks(), 900.0, DONE));
    assert_eq!(count(&with_usage, Ending::Closed(None), Some(7)), (Some(100), Some(TokenSource::Server), Some(10)));
    assert_eq!(count(&without, Ending::Closed(None), Some(7)), (Some(7), Some(TokenSource::Tokenizer), None));
    assert_eq!(count(&without, Ending::Closed(None), None), (Some(50), Some(TokenSource::ChunkEstimate), None));
    assert_eq!(count(&chunks(), Ending::Cancelled, None), (Some(50), Some(TokenSource::ChunkEstimate), None));
    assert_eq!(count(&then(chunks(), 900.0, end(Chat, 0)), Ending::Closed(None), None).0, Some(50));
    assert_eq!(count(&[], Ending::TimedOut, None), (None, None, None));
}

#[test]
fn each_usage_convention_gives_the_whole_prompt_and_all_output() {
    let start = json!({"type": "message_start", "message": {"usage":
        {"input_tokens": 20, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 7, "output_tokens": 1}}});
    let stop = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": null, "output_tokens": 5}});
    let record = replay(Anthropic, &[(1.0, data(start) + &text(Anthropic, "a") + &data(stop))]);
    assert_eq!((record.input_tokens, record.cached_tokens, record.output_tokens), (Some(2027), Some(2000), Some(5)));

    let counted = |answer: u32| {
        data(json!({"candidates": [{"content": {"parts": [{"text": "a"}]}}], "usageMetadata":
            {"promptTokenCount": 8, "cachedContentTokenCount": 4, "candidatesTokenCount": answer, "thoughtsTokenCount": 40}}))
    };
    let record = replay(
        Gemini,
        &[(100.0, counted(3)), (200.0, counted(13)), (210.0, data(json!({"candidates": [{"finishReason": "STOP"}]})))],
    );
    assert_eq!(
        (record.input_tokens, record.cached_tokens, record.output_tokens, record.tpot_ms),
        (Some(8), Some(4), Some(53), Some(10.0))
    );
}

#[test]
fn a_servers_own_timings_are_kept_apart_in_milliseconds() {
    let expected = ServerTimings {
        queue_ms: Some(250.0),
        prefill_ms: Some(500.0),
        decode_ms: Some(2000.0),
        ..ServerTimings::default()
    };
    for tail in [
        json!({"metrics": {"queue_time_ms": 250, "time_to_first_token_ms": 500, "generation_time_ms": 2000}, "system_fingerprint": "fp"}),
        json!({"x_groq": {"usage": {"queue_time": 0.25, "prompt_time": 0.5, "completion_time": 2}}, "system_fingerprint": "fp"}),
    ] {
        let record = replay(Chat, &[(9.0, text(Chat, "a") + &data(tail) + DONE)]);
        assert_eq!(
            (record.server, record.ttft_ms, record.system_fingerprint.as_deref()),
            (Some(expected), Some(9.0), Some("fp"))
        );
    }
}

#[test]
fn a_stream_released_at_once_has_no_tpot() {
    for apart_ms in [0.0, 0.02, 0.15] {
        let record = replay(Chat, &then(paced(2000.0, apart_ms, 100, &text(Chat, "a")), 2100.0, end(Chat, 100)));
        assert_eq!((record.outcome, record.tpot_ms), (Outcome::Ok, None));
    }
    assert_eq!(
        replay(Chat, &then(paced(200.0, 0.25, 100, &text(Chat, "a")), 300.0, end(Chat, 100))).tpot_ms,
        Some(0.25)
    );
}

#[test]
fn an_error_inside_a_200_fails_the_request_and_keeps_its_message() {
    for (api, error, message) in [
        (Chat, data(json!({"error": {"message": "boom", "code": 500}})), "boom"),
        (Chat, data(json!({"error": "boom", "error_type": "generation"})), "boom"),
        (Chat, data(json!({"object": "error", "message": "boom"})), "boom"),
        (
            Chat,
            data(json!({"error": {"message": "boom"}, "choices": [{"delta": {}, "finish_reason": "error"}]})),
            "boom",
        ),
        (Chat, data(json!({"choices": [{"delta": {}}], "x_groq": {"error": "boom"}})), "boom"),
        (Chat, data(json!({"choices": [{"delta": {}, "finish_reason": "abort"}]})), "abort"),
        (Chat, "event: error\n: boom\n\n".to_owned(), "boom"),
        (Chat, "data: boom, not JSON\n\n".to_owned(), "boom"),
        (Anthropic, format!("event: error\n{}", data(json!({"type": "error", "error": {"message": "boom"}}))), "boom"),
        (Responses, data(json!({"type": "error", "code": "x", "message": "boom"})), "boom"),
        (Responses, data(json!({"type": "response.failed", "response": {"error": {"message": "boom"}}})), "boom"),
        (Gemini, "{\n  \"error\": {\n    \"message\": \"boom\"\n  }\n}\n".to_owned(), "boom"),
        (Gemini, data(json!({"promptFeedback": {"blockReason": "SAFETY"}})), "SAFETY"),
        (Ollama, "{\"error\":\"boom\"}\n".to_owned(), "boom"),
    ] {
        let record = replay(api, &then(paced(100.0, 10.0, 3, &text(api, "a")), 200.0, error.clone() + &end(api, 3)));
        assert!(record.outcome == Outcome::StreamError && record.error.unwrap().contains(message), "{error}");
    }
}

#[test]
fn each_way_of_ending_has_its_outcome() {
    let (word, finish) = (text(Chat, "a"), data(json!({"choices": [{"finish_reason": "stop"}]})));
    let annotation = data(json!({"choices": [{"finish_reason": null, "content_filter_results": {}}]}));
    for (body, ending, outcome) in [
        (word.clone() + &finish + &annotation, Ending::Closed(None), Outcome::Ok),
        (word.clone() + DONE, Ending::Closed(None), Outcome::Ok),
        (word.clone() + &delta(json!({"content": ""})), Ending::Closed(None), Outcome::Truncated),
        (word.clone() + &finish[..30], Ending::Closed(None), Outcome::Truncated),
        (String::new(), Ending::Closed(None), Outcome::Truncated),
        (DONE.to_owned(), Ending::Closed(None), Outcome::Empty),
        (delta(json!({"role": "assistant"})) + &end(Chat, 1), Ending::Closed(None), Outcome::Empty),
        ("<html>Sign in</html>".to_owned(), Ending::Closed(None), Outcome::StreamError),
        (": ping\n\n".repeat(9), Ending::TimedOut, Outcome::Timeout),
        (word, Ending::Cancelled, Outcome::Cancelled),
    ] {
        let record = record_of(observe(Chat, &[(1.0, &body)], ending), Recount::default(), true);
        assert_eq!(record.outcome, outcome, "{body}");
        assert_eq!(record.error.is_none(), outcome == Outcome::Ok);
        assert!(outcome != Outcome::Empty || record.ttft_ms.is_none());
    }
}

#[test]
fn a_long_event_succeeds_and_an_endless_line_fails() {
    assert_eq!(replay(Chat, &[(1.0, text(Chat, &"a".repeat(17 << 20)) + DONE)]).outcome, Outcome::Ok);
    let record = replay(Chat, &paced(1.0, 1.0, 33, &"a".repeat(1 << 20)));
    assert!(record.outcome == Outcome::StreamError && record.error.unwrap().contains("32 MiB"));
}

#[test]
fn a_whole_reply_has_only_an_end_to_end_time_on_every_api() {
    for (api, body) in [
        (
            Chat,
            json!({"choices": [{"message": {"role": "assistant", "content": "a"}, "finish_reason": "stop"}], "usage": {"completion_tokens": 7}}),
        ),
        (Completions, json!({"choices": [{"text": "a", "finish_reason": "stop"}], "usage": {"completion_tokens": 7}})),
        (
            Responses,
            json!({"status": "completed", "output": [{"content": [{"text": "a"}]}], "usage": {"output_tokens": 7}}),
        ),
        (
            Anthropic,
            json!({"type": "message", "content": [{"text": "a"}], "stop_reason": "end_turn", "usage": {"output_tokens": 7}}),
        ),
        (Ollama, json!({"message": {"content": "a"}, "done": true, "eval_count": 7})),
        (
            Gemini,
            json!({"candidates": [{"content": {"parts": [{"text": "a"}]}, "finishReason": "STOP"}], "usageMetadata": {"candidatesTokenCount": 7}}),
        ),
    ] {
        let body = format!("{body:#}");
        let record = record_of(
            observe(api, &[(5.0, &body[..9]), (900.0, &body[9..])], Ending::Closed(None)),
            Recount::default(),
            false,
        );
        assert_eq!(
            (record.outcome, record.e2e_ms, record.output_tokens),
            (Outcome::Ok, Some(900.0), Some(7)),
            "{api:?}"
        );
        assert_eq!((record.ttft_ms, record.ttft_from_due_ms, record.tpot_ms), (None, None, None));
    }
}

#[test]
fn a_late_read_is_doubted_only_when_it_merged_a_chunk_with_a_later_one() {
    let doubt = |first_read: String| {
        let mut reply = Reply::new(Chat, false);
        reply.feed(first_read.as_bytes(), ReadTiming { at: 100, lag: 30, away: 80, stamped: true });
        reply.close(Ending::Closed(None)).chunks.unwrap().first_error_bound
    };
    assert_eq!(doubt(delta(json!({"role": "assistant"})) + &text(Chat, "a")), 0);
    assert_eq!(doubt(text(Chat, "a").repeat(2)), 80);
}

#[test]
fn a_finish_reason_that_means_giving_up_is_a_stream_error() {
    let chat = |choice| data(json!({"choices": [choice]})) + DONE;
    for (api, ending) in [
        (Chat, chat(json!({"finish_reason": "insufficient_system_resource"}))),
        (Chat, chat(json!({"finish_reason": "ERROR"}))),
        (Chat, chat(json!({"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}))),
        (
            Chat,
            chat(
                json!({"finish_reason": "stop", "provider_specific_fields": {"native_finish_reason": "network_error"}}),
            ),
        ),
        (Gemini, data(json!({"candidates": [{"finishReason": "MALFORMED_RESPONSE"}]}))),
        (Anthropic, data(json!({"type": "message_delta", "delta": {"stop_reason": "server_timeout"}}))),
    ] {
        assert_eq!(replay(api, &[(9.0, text(api, "a") + &ending)]).outcome, Outcome::StreamError, "{ending}");
    }
    let filtered = chat(json!({"finish_reason": "content_filter: OTHER", "native_finish_reason": "OTHER"}));
    assert_eq!(replay(Chat, &[(9.0, text(Chat, "a") + &filtered)]).outcome, Outcome::Ok);
}

#[test]
fn a_stream_that_ends_before_all_its_choices_do_is_truncated() {
    let choices = json!([{"index": 0, "text": "a", "finish_reason": "stop"}, {"index": 1, "text": "b"}]);
    assert_eq!(replay(Completions, &[(9.0, data(json!({"choices": choices})))]).outcome, Outcome::Truncated);
}

#[test]
fn each_providers_cached_tokens_are_found() {
    for payload in [
        json!({"usage": {"prompt_tokens": 9, "prompt_cache_hit_tokens": 7}}),
        json!({"usage": {"prompt_tokens": 9, "cached_tokens": 7}}),
        json!({"choices": [{"index": 0, "usage": {"prompt_tokens": 9, "cached_tokens": 7}}]}),
    ] {
        let record = replay(Chat, &[(9.0, text(Chat, "a") + &data(payload) + DONE)]);
        assert_eq!((record.input_tokens, record.cached_tokens), (Some(9), Some(7)));
    }
}

#[test]
fn the_answer_begins_after_reasoning_in_tags_however_they_are_split() {
    let first_answer = |pieces: &[&str]| {
        let reads = pieces.iter().zip(1..).map(|(piece, ms)| (f64::from(ms), text(Chat, piece))).collect();
        let record = replay(Chat, &then(reads, 99.0, DONE));
        assert_eq!(record.ttft_ms, Some(1.0));
        record.first_answer_ms
    };
    for (pieces, ms) in [
        (&["<think>", "hm", "</think>", "\n\n", "Yes"][..], Some(5.0)),
        (&["\n", "<", "th", "ink>a < b", "</", "think", ">Yes", "."], Some(7.0)),
        (&["The prompt opened it", "</think>", "Yes"], Some(3.0)),
        (&["[THINK]hm[/THINK] Yes", "."], Some(1.0)),
        (&["<|channel|>", "analysis", "hm", "<|channel|>", "final", "<|message|>", "Yes"], Some(7.0)),
        (&["◁think▷", "嗯", "◁/", "think▷", "好"], Some(5.0)),
        (&["<think>", "it never ends"], None),
        (&["<", "table>", "."], Some(1.0)),
        (&["Write ", "<think>", " and ", "</think>", "."], Some(1.0)),
    ] {
        assert_eq!(first_answer(pieces), ms, "{pieces:?}");
    }
}

#[test]
fn an_event_of_very_many_values_fails_before_it_is_built() {
    let record = replay(Ollama, &[(1.0, format!("{{\"x\":[{}0]}}\n", "0,".repeat(2_000_000)))]);
    assert!(record.outcome == Outcome::StreamError && record.error.unwrap().contains("JSON values"));
}
