//! Google's Gemini API.

use serde_json::{Value, json};

use super::description::{Description, ListingRoute, Route, Work, versioned};
use super::json::{count, emit_call, emit_error, emit_named, emit_text, items};
use super::tools::name_of_call;
use super::{BodyInput, Event, Image, Message, Output, Role, Takes, Usage};

pub const DESCRIPTION: Description = Description {
    name: "gemini",
    work: Work::Generation,
    route: Route::OfModel { path, split, stream_query: ("alt", "sse") },
    root: |path| versioned(path, "v1beta"),
    listing: ListingRoute::USUAL,
    is_vendor_url: |host, path| host == "generativelanguage.googleapis.com" && !path.contains("/openai"),
    headers: &[],
    key_headers: |credential| vec![("x-goog-api-key", credential.key.to_owned())],
    cap_keys: &["maxOutputTokens"],
    extras: &[],
    least_cap: None,
    takes: Takes::InlineImages,
    body,
    decode: |payload, mut emit| serde_json::from_str(payload).map(|value| decode(&value, &mut emit)),
};

fn path(model: &str, stream: bool) -> String {
    let call = if stream { "streamGenerateContent" } else { "generateContent" };
    format!("/models/{}:{call}", model.trim_start_matches("models/"))
}

fn split(path: &str) -> Option<(&str, &str)> {
    let (root, call) = path.rsplit_once("/models/")?;
    Some((root, call.rsplit_once(':')?.0))
}

fn body(request: &BodyInput) -> Value {
    let part = |message: &Message| json!({"text": message.text()});
    let (system, turns): (Vec<_>, Vec<_>) = request.messages.iter().partition(|message| message.is_from(Role::System));
    let turn = |messages: &[&Message]| {
        let role = if messages[0].is_from(Role::Assistant) { "model" } else { "user" };
        json!({"role": role, "parts": messages.iter().flat_map(|own| parts(own, request.messages)).collect::<Value>()})
    };
    let mut body = json!({
        "contents": turns.chunk_by(|a, b| a.answers_call().and(b.answers_call()).is_some()).map(turn).collect::<Value>(),
        "generationConfig": {&request.dialect.cap_key: request.output_tokens},
    });
    if !system.is_empty() {
        body["systemInstruction"]["parts"] = system.into_iter().map(part).collect();
    }
    body
}

fn parts(message: &Message, history: &[Message]) -> Vec<Value> {
    let (text, calls) = (message.text(), message.tool_calls());
    if let Some(name) = message.answers_call().and_then(|id| name_of_call(id, history)) {
        return vec![json!({"functionResponse": {"name": name, "response": {"output": text}}})];
    }
    let text = (calls.is_empty() || !text.is_empty()).then(|| json!({"text": text}));
    let inline = |(media_type, data)| json!({"inlineData": {"mimeType": media_type, "data": data}});
    text.into_iter()
        .chain(message.images().filter_map(Image::inline).map(inline))
        .chain(calls.iter().map(|call| json!({"functionCall": {"name": call.name, "args": call.input()}})))
        .collect()
}

fn decode(chunk: &Value, emit: &mut impl FnMut(Event)) {
    emit_error(&chunk["error"], emit);
    emit_named(Event::Model, &chunk["modelVersion"], emit);
    emit_named(Event::Id, &chunk["responseId"], emit);
    if let Some(reason) = chunk["promptFeedback"]["blockReason"].as_str() {
        emit(Event::Error(format!("the prompt was blocked: {reason}")));
    }
    emit(Event::Usage(usage(&chunk["usageMetadata"])));
    for candidate in items(&chunk["candidates"]) {
        emit(Event::Choice(count(&candidate["index"]).unwrap_or(0)));
        for part in items(&candidate["content"]["parts"]) {
            let kind = if part["thought"] == true { Output::ReasoningSummary } else { Output::Answer };
            emit_text(kind, &part["text"], emit);
            if let call @ Value::Object(_) = &part["functionCall"] {
                emit_call(&call["id"], &call["name"], &call["args"], emit);
                emit(Event::Output(Output::ToolCall, &call.to_string()));
            }
        }
        emit_named(Event::Finish, &candidate["finishReason"], emit);
    }
}

fn usage(usage: &Value) -> Usage {
    let [input, cached, answer, reasoning, total] = [
        "promptTokenCount",
        "cachedContentTokenCount",
        "candidatesTokenCount",
        "thoughtsTokenCount",
        "totalTokenCount",
    ]
    .map(|key| count(&usage[key]));
    // Thoughts are counted beside the answer, unless the total shows that they are inside it.
    let is_inside = total.is_some() && input.zip(answer).map(|(input, answer)| input.saturating_add(answer)) == total;
    let output = answer.into_iter().chain(reasoning.filter(|_| !is_inside)).reduce(u32::saturating_add);
    Usage { input, cached, output, reasoning, ..Usage::default() }
}
