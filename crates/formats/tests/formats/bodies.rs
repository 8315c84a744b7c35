//! What `--bodies` sends of a logged request.

use serde_json::{Value, json};
use tokenlag_core::api::Api;
use tokenlag_core::plan::Planned;
use tokenlag_core::plan::compose::Composer;
use tokenlag_core::plan::server::Server;
use tokenlag_core::spec::file::Replay;

use crate::reading::*;
use crate::spans::{Span, otlp};

fn with_bodies() -> Replay {
    Replay { bodies: true, ..Replay::default() }
}

#[track_caller]
fn read(log: &str) -> Trace {
    of_files(&[("t.log", log)], with_bodies()).unwrap_or_else(|error| panic!("{error:#}\n{log}"))
}

fn as_chat(planned: &Planned) -> Value {
    let (vocabulary, image_format, extra_body, session_header) = Default::default();
    let composer = Composer {
        vocabulary,
        salt: 1,
        stream: true,
        image_format,
        extra_body,
        salts_rows: false,
        session_header,
        lengths_only: false,
    };
    composer.body(planned, &Server::named(String::new(), Api::Chat, "m".to_owned()), "m")
}

fn span(mut attributes: Value) -> String {
    (attributes["gen_ai.usage.input_tokens"], attributes["gen_ai.usage.output_tokens"]) = (json!(40), json!(5));
    otlp(&[Span { id: 1, parent: None, at: 0.0, attributes }])
}

fn logged(request: Value) -> Value {
    json!({"timestamp": 0, "request": request, "usage": {"prompt_tokens": 40, "completion_tokens": 5}})
}

fn litellm(messages: Value, parameters: Value) -> Value {
    json!({"call_type": "acompletion", "startTime": iso(0.0), "prompt_tokens": 40, "completion_tokens": 5, "messages": messages, "model_parameters": parameters})
}

#[test]
fn one_request_is_sent_alike_from_every_tracers_and_vendors_shape() {
    let (schema, arguments) = (json!({"type": "object"}), json!({"n": 1}));
    let messages = json!([
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Look."},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "a", "type": "function", "function": {"name": "see", "arguments": arguments.to_string()}}]},
        {"role": "tool", "tool_call_id": "a", "content": "Here."},
    ]);
    let tools = json!([{"type": "function", "function": {"name": "see", "parameters": schema}}]);
    let semconv = json!([
        {"role": "user", "parts": [{"type": "text", "content": "Look."}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "a", "name": "see", "arguments": arguments}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "a", "response": "Here."}]},
    ]);
    let of_semconv = |messages: Value| {
        let (system, tools) = (
            json!([{"type": "text", "content": "Be brief."}]),
            json!([{"type": "function", "name": "see", "parameters": schema}]),
        );
        span(
            json!({"gen_ai.input.messages": messages, "gen_ai.system_instructions": system.to_string(), "gen_ai.tool.definitions": tools.to_string(), "gen_ai.request.temperature": 0.5}),
        )
    };
    let vercel = json!([
        messages[0],
        {"role": "user", "content": [{"type": "text", "text": "Look."}]},
        {"role": "assistant", "content": [{"type": "tool-call", "toolCallId": "a", "toolName": "see", "input": arguments}]},
        {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "a", "output": {"type": "text", "value": "Here."}}]},
    ]);
    let flattened = |start: &str, inner: &str, call: [&str; 3], more: Value| {
        let mut attributes = more;
        for (place, message) in messages.as_array().unwrap().iter().enumerate() {
            for key in ["role", "content", "tool_call_id"].into_iter().filter(|key| message[key].is_string()) {
                attributes[format!("{start}.{place}.{inner}{key}")] = message[key].clone();
            }
        }
        for (key, value) in call.into_iter().zip(["a", "see", &arguments.to_string()]) {
            attributes[format!("{start}.2.{inner}tool_calls.0.{key}")] = value.into();
        }
        span(attributes)
    };
    let lang = |class: &str, kwargs: Value| json!({"lc": 1, "id": ["langchain", class], "kwargs": kwargs});
    let langchain = json!([[
        lang("SystemMessage", json!({"content": "Be brief."})),
        lang("HumanMessage", json!({"content": "Look."})),
        lang("AIMessage", json!({"content": "", "tool_calls": [{"id": "a", "name": "see", "args": arguments}]})),
        lang("ToolMessage", json!({"content": "Here.", "tool_call_id": "a"})),
    ]]);
    let logs = [
        logged(json!({"messages": messages, "tools": tools, "temperature": 0.5, "user": "ann"})).to_string(),
        litellm(messages.clone(), json!({"tools": tools, "temperature": 0.5, "stream": false})).to_string(),
        of_semconv(semconv.to_string().into()),
        of_semconv(semconv),
        span(json!({"ai.prompt.messages": vercel.to_string(), "ai.prompt.tools": [json!({"type": "function", "name": "see", "inputSchema": schema}).to_string()], "gen_ai.request.temperature": 0.5})),
        flattened("gen_ai.prompt", "", ["id", "name", "arguments"], json!({"llm.request.functions.0.name": "see", "llm.request.functions.0.parameters": schema.to_string(), "gen_ai.request.temperature": 0.5})),
        flattened("llm.input_messages", "message.", ["tool_call.id", "tool_call.function.name", "tool_call.function.arguments"], json!({"llm.tools.0.tool.json_schema": tools[0].to_string(), "llm.invocation_parameters": "{\"temperature\": 0.5}"})),
        json!({"run_type": "llm", "start_time": iso(0.0), "end_time": iso(1.0), "prompt_tokens": 40, "completion_tokens": 5, "inputs": {"messages": langchain}, "extra": {"invocation_params": {"tools": tools, "temperature": 0.5}}}).to_string(),
        logged(json!({"system": "Be brief.", "temperature": 0.5, "tools": [{"name": "see", "input_schema": schema}], "messages": [
            messages[1],
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "see", "input": arguments}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Here."}]},
        ]})).to_string(),
        logged(json!({"systemInstruction": {"parts": [{"text": "Be brief."}]}, "generationConfig": {"temperature": 0.5}, "tools": [{"functionDeclarations": [{"name": "see", "parameters": schema}]}], "contents": [
            {"role": "user", "parts": [{"text": "Look."}]},
            {"role": "model", "parts": [{"functionCall": {"id": "a", "name": "see", "args": arguments}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "see", "response": "Here."}}]},
        ]})).to_string(),
        logged(json!({"system": [{"text": "Be brief."}], "inferenceConfig": {"temperature": 0.5}, "toolConfig": {"tools": [{"toolSpec": {"name": "see", "inputSchema": {"json": schema}}}]}, "messages": [
            {"role": "user", "content": [{"text": "Look."}]},
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": "a", "name": "see", "input": arguments}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": [{"text": "Here."}]}}]},
        ]})).to_string(),
    ];
    for log in logs {
        let mut sent = as_chat(&read(&log).planned()[0]);
        // A lone part of text is the same as that text, and none is the same as empty text.
        for content in sent["messages"].as_array_mut().unwrap().iter_mut().map(|message| &mut message["content"]) {
            *content = content[0].get("text").unwrap_or(content).as_str().unwrap_or_default().into();
        }
        let expected = json!({"model": "m", "messages": messages, "tools": tools, "temperature": 0.5, "max_tokens": 5, "stream": true});
        assert_eq!(sent, expected, "{log}");
    }
}

#[test]
fn a_request_that_the_log_does_not_hold_whole_is_never_sent_as_it_is() {
    let asking = |text: &str| json!([{"role": "user", "content": text}]);
    let whole = litellm(asking("Look."), json!({}));
    for (partial, whole) in [
        (
            litellm(asking("Lo... (litellm_truncated skipped 900 chars) ...ok."), json!({})).to_string(),
            whole.to_string(),
        ),
        (litellm(asking("redacted-by-litellm"), json!({})).to_string(), whole.to_string()),
        (litellm(json!("[{\"role\": \"user\", \"cont"), json!({})).to_string(), whole.to_string()),
        (
            logged(json!({"input": "And then?", "previous_response_id": "r"})).to_string(),
            logged(json!({"input": "Look."})).to_string(),
        ),
        (span(json!({"gen_ai.input.messages": "[{\"role\": \"user\", \"par"})), String::new()),
        (span(json!({"gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text"}]}]})), String::new()),
        (span(json!({"gen_ai.prompt.1.role": "user", "gen_ai.prompt.1.content": "Look."})), String::new()),
    ] {
        let said = refusal(&partial, with_bodies());
        assert!(said.contains("truncated or redacted") && said.contains("leave out --bodies"), "{said}");
        if !whole.is_empty() {
            let planned = read(&format!("{partial}\n{whole}")).planned();
            assert_eq!(
                Vec::from_iter(planned.iter().map(|own| (own.given.is_some(), own.input_tokens))),
                [(false, 40), (true, 40)]
            );
        }
    }
}

#[test]
fn logged_credentials_are_not_sent() {
    let tool = json!({"type": "mcp", "server_label": "crm", "server_url": "https://host/mcp?key=MARKER", "authorization": "MARKER"});
    let log = read(
        &logged(json!({"input": "Look.", "tools": [tool], "api_key": "MARKER", "extra_headers": {"a": "MARKER"}}))
            .to_string(),
    );
    assert_eq!(
        as_chat(&log.planned()[0])["tools"],
        json!([{"type": "mcp", "server_label": "crm", "server_url": "https://host/mcp"}])
    );
    assert!(!as_chat(&log.planned()[0]).to_string().contains("MARKER") && log.notes().contains("took credentials out"));
}

#[test]
fn what_the_texts_share_is_what_is_meant_to_be_cached() {
    let row = |letter: &str| {
        let messages = json!([{"role": "system", "content": "rule ".repeat(1600)}, {"role": "user", "content": letter.repeat(2000)}]);
        json!({"timestamp": 0, "messages": messages, "prompt_tokens": 2000, "completion_tokens": 5})
    };
    let planned = read(&lines(["a", "b", "c"].map(row))).planned();
    assert_eq!(Vec::from_iter(planned.iter().map(|own| own.intended_cached_tokens)), [0, 1600, 1600]);
}
