//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::description::{Credential, Description, ListingRoute, Route, Work, versioned};
use super::json::{count, emit_call, emit_error, emit_named, emit_text, items, message_in};
use super::{BodyInput, Event, Image, Message, Output, Role, Takes, Usage, openai};

const HOST: &str = "api.anthropic.com";
/// Servers that stream whole reasoning put a short id where Anthropic has the encrypted original.
const SHORTEST_SEAL: usize = 64;

pub const DESCRIPTION: Description = Description {
    name: "anthropic",
    work: Work::Generation,
    route: Route::Fixed("/messages"),
    root: |path| versioned(path, "v1"),
    listing: ListingRoute { path: "/models", page_parameter: "after_id" },
    is_vendor_url: |host, _| host == HOST,
    headers: &[("anthropic-version", "2023-06-01")],
    key_headers,
    cap_keys: &["max_tokens"],
    extras: &[],
    least_cap: None,
    takes: Takes::Anything,
    body,
    decode: |payload, mut emit| serde_json::from_str(payload).map(|value| decode(&value, &mut emit)),
};

fn key_headers(credential: &Credential) -> Vec<(&'static str, String)> {
    let own = ("x-api-key", credential.key.to_owned());
    // Servers that copy this API often guard it as they do their OpenAI routes.
    if credential.host == HOST { vec![own] } else { vec![own, credential.bearer()] }
}

fn body(request: &BodyInput) -> Value {
    let (system, turns): (Vec<_>, Vec<_>) = request.messages.iter().partition(|message| message.is_from(Role::System));
    let mut body = json!({"model": request.model});
    body["messages"] = turns.chunk_by(|a, b| a.answers_call().and(b.answers_call()).is_some()).map(encode).collect();
    if !system.is_empty() {
        body["system"] = system.into_iter().map(Message::text).collect::<Vec<_>>().join("\n").into();
    }
    openai::with_options(body, request)
}

/// One message, or the results of all the calls of one.
fn encode(messages: &[&Message]) -> Value {
    let (first, calls) = (messages[0], messages[0].tool_calls());
    if first.answers_call().is_some() {
        let result =
            |own: &&Message| json!({"type": "tool_result", "tool_use_id": own.answers_call(), "content": own.text()});
        return json!({"role": "user", "content": messages.iter().map(result).collect::<Value>()});
    } else if calls.is_empty() {
        return first.encode("text", encode_image);
    }
    let text =
        Some(first.text()).filter(|text| !text.trim().is_empty()).map(|text| json!({"type": "text", "text": text}));
    let uses =
        calls.iter().map(|call| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.input()}));
    json!({"role": "assistant", "content": text.into_iter().chain(uses).collect::<Value>()})
}

fn encode_image(image: &Image) -> Value {
    match image.inline() {
        Some((media_type, data)) => {
            json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}})
        }
        None => json!({"type": "image", "source": {"type": "url", "url": image.url}}),
    }
}

fn decode(event: &Value, emit: &mut impl FnMut(Event)) {
    emit_error(&event["error"], emit);
    match event["type"].as_str().unwrap_or("") {
        "message_start" => {
            emit_named(Event::Model, &event["message"]["model"], emit);
            emit_named(Event::Id, &event["message"]["id"], emit);
            // The output count here is a placeholder, not a count of anything sent.
            emit(Event::Usage(Usage { output: None, ..usage(&event["message"]["usage"]) }));
        }
        "content_block_start" if event["content_block"]["type"] == "tool_use" => {
            let block = &event["content_block"];
            emit(Event::ToolAnnounced);
            emit_call(&block["id"], &block["name"], &block["input"], emit);
        }
        "content_block_start" => decode_block(&event["content_block"], emit),
        "content_block_delta" => decode_block(&event["delta"], emit),
        "message_delta" => {
            emit(Event::Usage(usage(&event["usage"])));
            emit_named(Event::Finish, &event["delta"]["stop_reason"], emit);
        }
        "message_stop" => emit(Event::End),
        "message" => {
            for block in items(&event["content"]) {
                decode_block(block, emit);
            }
            emit(Event::Usage(usage(&event["usage"])));
            emit_named(Event::Model, &event["model"], emit);
            emit_named(Event::Id, &event["id"], emit);
            emit_named(Event::Finish, &event["stop_reason"], emit);
        }
        "error" => emit(Event::Error(message_in(event))),
        _ => {}
    }
}

fn decode_block(block: &Value, emit: &mut impl FnMut(Event)) {
    let is_redacted = block["type"] == "redacted_thinking";
    if is_redacted || block["type"] == "thinking" {
        emit(Event::ReasoningAnnounced);
    }
    emit_text(Output::Answer, &block["text"], emit);
    emit_text(Output::Reasoning, &block["thinking"], emit);
    emit_call(&block["id"], &block["name"], block.get("partial_json").unwrap_or(&block["input"]), emit);
    emit_text(Output::ToolCall, &block["name"], emit);
    emit_text(Output::ToolCall, &block["partial_json"], emit);
    if is_redacted || block["signature"].as_str().is_some_and(|signature| signature.len() >= SHORTEST_SEAL) {
        emit(Event::ReasoningSealed);
    }
}

fn usage(usage: &Value) -> Usage {
    Usage {
        input: count(&usage["input_tokens"]),
        input_leaves_out_cache: true,
        cached: count(&usage["cache_read_input_tokens"]),
        cache_written: count(&usage["cache_creation_input_tokens"]),
        output: count(&usage["output_tokens"]),
        reasoning: count(&usage["output_tokens_details"]["thinking_tokens"]),
        rejected: None,
    }
}
