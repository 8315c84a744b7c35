//! What the next turn sends back of a reply, in each API's own form.

use serde_json::{Value, json};
use tokenlag_core::api::Api;
use tokenlag_core::plan::compose::Composer;
use tokenlag_core::plan::server::Server;
use tokenlag_core::plan::{LaterTurn, Planned};
use tokenlag_core::record::reply::{Ending, ReadTiming, Reply};

/// The second turn and its body, after a reply of these events to a prompt of 50 tokens.
fn second_turn(api: Api, events: &[Value], message: Option<&str>) -> (Planned, Value) {
    let mut reply = Reply::new(api, true);
    for event in events {
        let line = if api == Api::Ollama { format!("{event}\n") } else { format!("data: {event}\n\n") };
        reply.feed(line.as_bytes(), ReadTiming::default());
    }
    let (vocabulary, extra_body, session_header) = Default::default();
    let composer = Composer {
        image_format: Default::default(),
        vocabulary,
        salt: 1,
        stream: true,
        extra_body,
        salts_rows: false,
        session_header,
        lengths_only: false,
    };
    let later_turns = [LaterTurn::appended(1, 0.0, message.map(str::to_owned), [20, 5])].into();
    let first = Planned { input_tokens: 50, output_tokens: 5, most_turns: 2, later_turns, ..Planned::default() };
    let server = Server::named(String::new(), api, "m".to_owned());
    let next = composer.later_turn(&first, 1, &reply.close(Ending::Closed(None)).as_last_reply(), &server);
    let body = composer.body(&next, &server, "m");
    (next, body)
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn is_synthetic(text: &Value) -> bool {
    text.as_str().unwrap().split(' ').count() == 20
}

#[test]
fn chat_sends_each_call_back_with_a_result_even_if_its_arguments_were_cut_short() {
    let call = |call: Value| delta(json!({"tool_calls": [call]}));
    let events = [
        call(json!({"id": "a", "function": {"name": "read", "arguments": "{\"path\": "}})),
        call(json!({"id": "a", "function": {"name": "read", "arguments": "\"x\"}"}})),
        call(json!({"id": "b", "function": {"name": "list", "arguments": "{\"pa"}})),
    ];
    let messages = second_turn(Api::Chat, &events, None).1["messages"].take();
    let calls = json!([
        {"id": "a", "type": "function", "function": {"name": "read", "arguments": "{\"path\": \"x\"}"}},
        {"id": "b", "type": "function", "function": {"name": "list", "arguments": "{\"text\":\"{\\\"pa\"}"}},
    ]);
    assert_eq!(messages[1], json!({"role": "assistant", "content": "", "tool_calls": calls}));
    assert!(messages[2]["tool_call_id"] == "a" && is_synthetic(&messages[2]["content"]));
    assert_eq!(
        json!([messages[3], messages[4]]),
        json!([{"role": "tool", "content": "ok", "tool_call_id": "b"}, null])
    );

    let messages = second_turn(Api::Chat, &events[..2], Some("Thanks")).1["messages"].take();
    assert_eq!(json!([messages[2]["role"], messages[3]]), json!(["tool", {"role": "user", "content": "Thanks"}]));
}

#[test]
fn anthropic_and_responses_get_blocks_and_items() {
    let events = [
        json!({"type": "content_block_start", "content_block": {"type": "tool_use", "id": "a", "name": "read", "input": {}}}),
        json!({"type": "content_block_delta", "delta": {"partial_json": "{\"n\":1}"}}),
    ];
    let messages = second_turn(Api::Anthropic, &events, None).1["messages"].take();
    assert_eq!(messages[1]["content"], json!([{"type": "tool_use", "id": "a", "name": "read", "input": {"n": 1}}]));
    let result = &messages[2]["content"][0];
    assert!(messages[2]["role"] == "user" && result["tool_use_id"] == "a" && is_synthetic(&result["content"]));

    let events = [
        json!({"type": "response.output_item.added", "item": {"type": "function_call", "call_id": "a", "name": "read"}}),
        json!({"type": "response.function_call_arguments.delta", "delta": "{\"n\":1}"}),
    ];
    let input = second_turn(Api::Responses, &events, None).1["input"].take();
    assert_eq!(input[1], json!({"type": "function_call", "call_id": "a", "name": "read", "arguments": "{\"n\":1}"}));
    assert!(
        input[2]["type"] == "function_call_output" && input[2]["call_id"] == "a" && is_synthetic(&input[2]["output"])
    );
}

#[test]
fn ollama_and_gemini_get_objects_and_results_by_name() {
    let event = json!({"message": {"tool_calls": [{"function": {"name": "read", "arguments": {"n": 1}}}]}});
    let messages = second_turn(Api::Ollama, &[event], None).1["messages"].take();
    assert_eq!(messages[1]["tool_calls"][0]["function"], json!({"name": "read", "arguments": {"n": 1}}));
    assert!(
        messages[2]["role"] == "tool" && messages[2]["tool_name"] == "read" && is_synthetic(&messages[2]["content"])
    );

    let call = json!({"functionCall": {"name": "read", "args": {"n": 1}}});
    let event = json!({"candidates": [{"content": {"parts": [call]}}]});
    let contents = second_turn(Api::Gemini, &[event], None).1["contents"].take();
    assert_eq!(contents[1], json!({"role": "model", "parts": [call]}));
    let result = &contents[2]["parts"][0]["functionResponse"];
    assert!(result["name"] == "read" && is_synthetic(&result["response"]["output"]));
}

#[test]
fn reasoning_before_an_answer_is_not_sent_back_and_is_not_meant_to_be_cached() {
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 50, "completion_tokens": 400}});
    let sent = |deltas: &[Value]| {
        let events: Vec<Value> = deltas.iter().cloned().map(delta).chain([usage.clone()]).collect();
        let (planned, body) = second_turn(Api::Chat, &events, None);
        json!([body["messages"][1]["content"], planned.intended_cached_tokens, planned.input_tokens])
    };
    assert_eq!(sent(&[json!({"content": "Yes, it is."})]), json!(["Yes, it is.", 450, 470]));
    assert_eq!(sent(&[json!({"reasoning": "Hm."}), json!({"content": "Yes, it is."})]), json!(["Yes, it is.", 50, 73]));
    assert_eq!(
        sent(&[json!({"content": "<think>Hm.</th"}), json!({"content": "ink>\nYes."})]),
        json!(["Yes.", 50, 71])
    );
    for only in [json!({"reasoning": "Hm."}), json!({"content": "<think>Hm."})] {
        assert_eq!(sent(&[only]), json!(["ok", 50, 70]));
    }
}

#[test]
fn reasoning_before_a_call_goes_back_as_each_vendor_requires() {
    let call = json!({"id": "a", "function": {"name": "read", "arguments": "{}"}});
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 50, "completion_tokens": 400}});
    let chat = |deltas: Vec<Value>| {
        let events: Vec<Value> = deltas.into_iter().map(delta).chain([usage.clone()]).collect();
        let (planned, mut body) = second_turn(Api::Chat, &events, None);
        assert_eq!(planned.intended_cached_tokens, 450);
        body["messages"][1].take()
    };
    let calls = json!({"tool_calls": [call]});
    let pieces = ["Hm", ",", " so."].map(|text| json!({"reasoning_content": text}));
    assert_eq!(chat(pieces.into_iter().chain([calls.clone()]).collect())["reasoning_content"], "Hm, so.");
    assert_eq!(chat(vec![json!({"reasoning_content": ""}), calls.clone()])["reasoning_content"], "");
    let detail =
        |text: &str| json!({"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "text": text}]});
    assert_eq!(
        chat(vec![detail("H"), detail("m"), calls])["reasoning_details"],
        json!([{"type": "reasoning.text", "text": "Hm"}])
    );
    let mut sealed = call;
    sealed["extra_content"] = json!({"google": {"thought_signature": "seal"}});
    assert_eq!(chat(vec![json!({"tool_calls": [sealed]})])["tool_calls"][0]["extra_content"], sealed["extra_content"]);

    let start = |block: Value| json!({"type": "content_block_start", "content_block": block});
    let piece = |delta: Value| json!({"type": "content_block_delta", "delta": delta});
    let redacted = json!({"type": "redacted_thinking", "data": "hidden"});
    let events = [
        start(json!({"type": "thinking", "thinking": ""})),
        piece(json!({"type": "thinking_delta", "thinking": "H"})),
        piece(json!({"type": "thinking_delta", "thinking": "m"})),
        piece(json!({"type": "signature_delta", "signature": "seal"})),
        start(redacted.clone()),
        start(json!({"type": "tool_use", "id": "a", "name": "read", "input": {}})),
    ];
    let content = second_turn(Api::Anthropic, &events, None).1["messages"][1]["content"].take();
    let thought = json!({"type": "thinking", "thinking": "Hm", "signature": "seal"});
    assert_eq!(json!([content[0], content[1], content[2]["type"]]), json!([thought, redacted, "tool_use"]));

    let part = json!({"functionCall": {"name": "read", "args": {}}, "thoughtSignature": "seal"});
    let event = json!({"candidates": [{"content": {"parts": [part]}}]});
    assert_eq!(second_turn(Api::Gemini, &[event], None).1["contents"][1]["parts"], json!([part]));

    let item = json!({"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "seal"});
    let events = [
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.output_item.added", "item": {"type": "function_call", "call_id": "a", "name": "read"}}),
    ];
    let input = second_turn(Api::Responses, &events, None).1["input"].take();
    assert_eq!(json!([input[1], input[2]["type"]]), json!([item, "function_call"]));
}
