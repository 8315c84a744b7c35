//! Tool calls and their results in a history. They are kept in OpenAI's chat shape, from which each API takes its own.

use serde_json::{Map, Value, json};

use super::json::items;
use super::{Message, MessageContent, Role};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON text, which the end of a reply may have cut short.
    pub arguments: String,
}

impl ToolCall {
    /// Servers refuse arguments that are no object, so such text goes back inside one.
    pub fn input(&self) -> Value {
        match serde_json::from_str(&self.arguments) {
            Ok(object @ Value::Object(_)) => object,
            _ if self.arguments.trim().is_empty() => json!({}),
            _ => json!({"text": self.arguments}),
        }
    }

    /// The same as text, and letter for letter where that is valid, since the server's cache holds it so.
    pub fn input_text(&self) -> String {
        let is_whole = serde_json::from_str::<Map<String, Value>>(&self.arguments).is_ok();
        if is_whole { self.arguments.clone() } else { self.input().to_string() }
    }
}

impl Message {
    pub fn calling(text: String, calls: &[ToolCall]) -> Self {
        let call = |call: &ToolCall| json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.input_text()}});
        let mut message = Self::new(Role::Assistant, text);
        message.fields.insert("tool_calls".to_owned(), calls.iter().map(call).collect());
        message
    }

    pub fn tool_result(call_id: &str, text: String) -> Self {
        let fields = Map::from_iter([("tool_call_id".to_owned(), call_id.into())]);
        Self { role: Some(Role::Other("tool".to_owned())), content: MessageContent::Text(text), fields }
    }

    pub(super) fn tool_calls(&self) -> Vec<ToolCall> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let call = |call: &Value| ToolCall {
            id: call["id"].as_str().unwrap_or_default().to_owned(),
            name: text(&call["function"]["name"]),
            arguments: text(&call["function"]["arguments"]),
        };
        self.fields.get("tool_calls").map_or(&[][..], items).iter().map(call).collect()
    }

    /// The id of the call that it is the result of.
    pub(super) fn answers_call(&self) -> Option<&str> {
        self.fields.get("tool_call_id")?.as_str()
    }
}

/// The name of the latest of the calls in `history` with this id, for APIs whose results carry no id.
pub(super) fn name_of_call(id: &str, history: &[Message]) -> Option<String> {
    history.iter().rev().flat_map(Message::tool_calls).find(|call| call.id == id).map(|call| call.name)
}
