//! A request's own messages.

use serde_json::{Map, Value};

use crate::api::Message;

/// A request as its user wrote it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub messages: Vec<Message>,
    /// Tools and other fields of the body.
    pub fields: Map<String, Value>,
}

impl Content {
    pub fn is_only_text(&self) -> bool {
        !self.fields.contains_key("tools") && self.messages.iter().all(Message::is_only_text)
    }
}
