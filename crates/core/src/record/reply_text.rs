//! The words of a reply, where they are kept: to count them, or to send them back as history.

use super::reasoning_state::ReasoningState;
use super::think_tags::answer_in;
use crate::api::ToolCall;

/// A reply loops if its last `LOOP_BYTES` bytes occur `LOOP_TIMES` times in it.
const LOOP_BYTES: usize = 32;
const LOOP_TIMES: usize = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplyText {
    /// With any reasoning that the server left in it, between tags.
    pub answer: String,
    /// Other reasoning, tool calls and further choices.
    pub other: String,
    pub calls: Vec<ToolCall>,
    pub reasoning: ReasoningState,
}

impl ReplyText {
    /// Some servers repeat a call's id and name with each piece of its arguments.
    pub(super) fn begin_call(&mut self, id: &str, name: &str) {
        if id.is_empty() || self.calls.last().is_none_or(|call| call.id != id) {
            self.calls.push(ToolCall { id: id.to_owned(), name: name.to_owned(), ..ToolCall::default() });
        }
    }

    pub(super) fn add_arguments(&mut self, piece: &str) {
        if let Some(call) = self.calls.last_mut() {
            call.arguments.push_str(piece);
        }
    }

    /// Reasoning and all.
    pub fn all(&self) -> String {
        format!("{}{}", self.other, self.answer)
    }

    /// The answer without any reasoning between think tags.
    pub fn visible_answer(&self, has_reasoned: bool) -> &str {
        if has_reasoned { answer_in(&self.answer) } else { &self.answer }
    }

    /// Whether it ends by saying one thing over and over, as a model does that is not allowed to stop.
    pub fn loops(&self) -> bool {
        let text = if self.answer.is_empty() { &self.other } else { &self.answer };
        let end = &text[text.floor_char_boundary(text.len().saturating_sub(LOOP_BYTES))..];
        text.len() >= LOOP_BYTES && text.matches(end).count() >= LOOP_TIMES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_end_that_came_again_and_again_is_a_loop() {
        let loops = |answer: String| ReplyText { answer, ..ReplyText::default() }.loops();
        let counting: String = (0..200).map(|number| format!("item {number}, ")).collect();
        assert!(loops(format!("{counting}{}", "and so é on ".repeat(12))));
        assert!(!loops(counting) && !loops("aaaa".to_owned()) && !loops(String::new()));
    }
}
