//! Builds request bodies: a planned request, in one server's dialect, with the user's changes last.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::api::{Api, BodyInput, Extra, Message, MessageContent, Part, Role, ToolCall, Work, merge};
use crate::plan::asked::{IMAGE_TOKENS, RequestSize, prompt_tokens_in};
use crate::plan::marker::TASK_TOKENS;
use crate::plan::passages::guess_tokens;
use crate::plan::prompt::{OPENING_WORDS, Vocabulary};
use crate::plan::random::stream;
use crate::plan::server::Server;
use crate::plan::{Content, Phase, Planned, Prompt, estimate_tokens, picture};
use crate::spec::images::{ImageFormat, ImageSet};

/// Stands for a tool's result, or for a reply that was all reasoning, since some APIs refuse an empty message.
const PLACEHOLDER: &str = "ok";
const MARK_WORDS: usize = 3;
pub const QUERY_WORDS: usize = 12;
/// Images use random streams from this `purpose` up, clear of those that words use.
const IMAGE_STREAMS: u8 = 100;
/// Allowed for a chat template whose length the server has not shown.
const UNKNOWN_TEMPLATE_TOKENS: u32 = 40;

/// All that is the same for every request of a run. It may hold secrets, in `extra_body`.
#[derive(Clone)]
pub struct Composer {
    pub vocabulary: Vocabulary,
    pub salt: u64,
    pub stream: bool,
    pub image_format: ImageFormat,
    pub extra_body: Option<Value>,
    /// Opens a dataset's prompts with a few salted words, so that arms which send the same rows share no cached prefix.
    pub salts_rows: bool,
    /// The header that names each request's session, if there is to be one.
    pub session_header: Option<String>,
    /// Later turns get no text, since they go to a model of a server.
    pub lengths_only: bool,
}

/// What a conversation's next turn needs of the one before, with the counts that the server gave.
pub struct LastReply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The fields of its message that hold the reasoning behind its calls.
    pub reasoning: Map<String, Value>,
    /// Whether it had reasoning that is not sent back.
    pub drops_reasoning: bool,
    pub input_tokens: Option<u32>,
    /// The tokens of the part that is sent back.
    pub output_tokens: Option<u32>,
}

impl LastReply {
    /// The assistant's message, then `next`. After tool calls, synthetic text is the first result; a user's comes last.
    fn messages(&self, start: String, turn: u16, next: String, is_users: bool) -> Vec<Message> {
        let text = start + &self.text;
        if self.calls.is_empty() {
            let text = if text.trim().is_empty() { PLACEHOLDER.to_owned() } else { text };
            return vec![Message::new(Role::Assistant, text), Message::new(Role::User, next)];
        }
        // Mistral's template takes only ids of nine letters and digits.
        let with_id = |(number, call): (usize, &ToolCall)| ToolCall {
            id: if call.id.is_empty() { format!("c{turn:05}{number:03}") } else { call.id.clone() },
            ..call.clone()
        };
        let (calls, mut next) = (Vec::from_iter(self.calls.iter().enumerate().map(with_id)), Some(next));
        let mut messages = vec![Message::with_tool_calls(text, &calls)];
        messages[0].fields.extend(self.reasoning.clone());
        for call in &calls {
            let result = next.take_if(|_| !is_users).unwrap_or(PLACEHOLDER.to_owned());
            messages.push(Message::tool_result(&call.id, result));
        }
        messages.extend(next.map(|text| Message::new(Role::User, text)));
        messages
    }
}

impl Composer {
    /// The turns of a session have the same images, as its history would.
    fn content<'a>(&self, planned: &'a Planned, server: &Server) -> Cow<'a, Content> {
        let mut content = self.text(planned, server);
        if let Some(size) = planned.images.size {
            let mut random = stream(self.salt, IMAGE_STREAMS + planned.phase as u8, planned.index);
            let content = content.to_mut();
            content.add_images((0..planned.images.count).map(|_| picture::draw(size, self.image_format, &mut random)));
            content.images = planned.all_images();
        }
        content
    }

    /// The request's content without its synthetic images.
    pub fn text<'a>(&self, planned: &'a Planned, server: &Server) -> Cow<'a, Content> {
        match &planned.given {
            Some(given) => {
                let mut content = Cow::Borrowed(&**given);
                if let Some(task) = planned.task() {
                    self.ask_instead(content.to_mut(), &task, planned);
                }
                if (self.salts_rows || planned.pass > 0) && planned.is_as_in_file() {
                    self.add_salt(content.to_mut(), planned);
                }
                content
            }
            None => {
                let texts =
                    if planned.generates() { vec![self.prompt(planned, server)] } else { self.inputs(planned, server) };
                let messages = texts.into_iter().map(|text| Message::new(Role::User, text)).collect();
                Cow::Owned(Content { messages, ..Content::default() })
            }
        }
    }

    pub fn body(&self, planned: &Planned, server: &Server, model: &str) -> Value {
        let mut content = self.content(planned, server);
        // A small model does the task far more often if it is greedy. Some hosted models refuse a temperature.
        if planned.is_checkable && (server.dialect.extras.contains(&Extra::IgnoreEos) || server.api == Api::Ollama) {
            content.to_mut().fields.insert("temperature".to_owned(), 0.into());
        }
        let mut dialect = server.dialect.clone();
        dialect.extras.retain(|extra| !(planned.output_is_cap && *extra == Extra::IgnoreEos));
        let mut body = server.api.body(&BodyInput {
            model,
            messages: &content.messages,
            fields: &content.fields,
            output_tokens: planned.output_tokens.max(dialect.least_cap.unwrap_or(0)),
            stream: self.stream,
            dialect: &dialect,
        });
        if let Some(patch) = &self.extra_body {
            merge(&mut body, patch);
        }
        body
    }

    /// The size of `body`, which is that of `planned`.
    pub fn asked(&self, planned: &Planned, server: &Server, body: &Value) -> RequestSize {
        let calibration = server.calibration;
        let template =
            if calibration.from_server { calibration.template_tokens as u32 } else { UNKNOWN_TEMPLATE_TOKENS };
        let added =
            self.extra_body.as_ref().map_or(0, prompt_tokens_in) + IMAGE_TOKENS * u32::from(planned.images.count);
        // The task's length is a guess, and it may not fit a short prompt.
        let added = added + if planned.is_checkable { TASK_TOKENS as u32 } else { 0 };
        let input_tokens = match planned.given {
            // A later turn's plan has the server's own count of the history.
            Some(_) if planned.turn > 0 => prompt_tokens_in(body).max(planned.input_tokens).saturating_add(template),
            Some(_) => prompt_tokens_in(body).saturating_add(template),
            None if planned.phase == Phase::Probe => added.saturating_add(planned.input_tokens + template),
            None => added.saturating_add(planned.input_tokens.max(calibration.min_prompt_tokens())),
        };
        RequestSize::of(body, input_tokens)
    }

    /// The line of the header that names the session of `planned`. A lone request is a session of its own.
    pub fn session_line(&self, planned: &Planned) -> Option<String> {
        let name = self.session_header.as_ref()?;
        Some(format!("{name}: {:012x}-{}-{}\r\n", self.salt, planned.phase as u8, planned.index))
    }

    /// A turn that follows `planned`. An appended message comes after the reply that the server really gave.
    pub fn later_turn(&self, planned: &Planned, turn: u16, reply: &LastReply, server: &Server) -> Planned {
        let later = &planned.later_turns[usize::from(turn) - 1];
        let Prompt::Appended(text) = &later.prompt else { return planned.later_turn(turn, 0) };
        let prompt_tokens = reply.input_tokens.unwrap_or(planned.input_tokens);
        let texts = reply.calls.iter().flat_map(|call| [&call.name, &call.arguments]).chain([&reply.text]);
        let reply_tokens = reply.output_tokens.unwrap_or_else(|| texts.map(|text| estimate_tokens(text)).sum());
        let mut next = planned.later_turn(turn, prompt_tokens.saturating_add(reply_tokens));
        if reply.drops_reasoning {
            // In the server's cache the answer comes after the reasoning, so neither can be used again.
            next.intended_cached_tokens = prompt_tokens;
        }
        // A turn adds about one more template and an end token, and a reply's text may count higher when it is read back.
        let unknown_tokens = if server.calibration.from_server { 0 } else { UNKNOWN_TEMPLATE_TOKENS };
        let margin = server.calibration.template_tokens as u32 + unknown_tokens + 4 + reply_tokens / 8;
        if let Some(clipped) = next.clipped(margin) {
            return Planned { input_tokens: clipped.input_tokens.saturating_sub(unknown_tokens).max(1), ..clipped };
        }
        if self.lengths_only {
            return next;
        }
        let words = (f64::from(later.input_tokens) / server.calibration.tokens_per_word).round() as usize;
        let message = text.clone().unwrap_or_else(|| self.vocabulary.prompt(self.salt, &next, words));
        let mut history = self.content(planned, server).into_owned();
        // A request may end with the start of its own reply, which the server then went on from.
        let start = history.messages.pop_if(|last| last.is_from(Role::Assistant)).map(|last| last.text());
        history.messages.extend(reply.messages(start.unwrap_or_default(), turn, message, text.is_some()));
        (next.given, next.images) = (Some(Arc::new(history)), ImageSet::default());
        next
    }

    /// Puts synthetic text that ends with `task` in place of the last message. What came before stays, to be cached.
    fn ask_instead(&self, given: &mut Content, task: &str, planned: &Planned) {
        while given.messages.pop_if(|last| last.is_from(Role::Assistant)).is_some() {}
        if let Some(last) = given.messages.last_mut().filter(|last| !last.text().ends_with(task)) {
            let words = last.text().split_whitespace().map(guess_tokens).sum::<u32>();
            last.content = MessageContent::Text(self.vocabulary.prompt(self.salt, planned, words as usize));
        }
    }

    fn add_salt(&self, given: &mut Content, planned: &Planned) {
        let mark = self.vocabulary.block(self.salt, u64::MAX - u64::from(planned.pass), MARK_WORDS);
        // Real users share a system prompt, so on a later pass it stays cached.
        let is_kept = |message: &&mut Message| !self.salts_rows && message.is_from(Role::System);
        // Each input is cached by itself.
        for message in
            given.messages.iter_mut().skip_while(is_kept).take(if planned.generates() { 1 } else { usize::MAX })
        {
            match &mut message.content {
                MessageContent::Text(text) => text.insert_str(0, &format!("{mark}\n")),
                MessageContent::Parts(parts) => parts.insert(0, Part::of_text(mark.clone())),
                _ => {}
            }
        }
    }

    /// The texts to embed or rank. A server counts the query in each document's length, as it does a chat template.
    fn inputs(&self, planned: &Planned, server: &Server) -> Vec<String> {
        let query = (server.api.work() == Work::Reranking).then_some(QUERY_WORDS);
        let words =
            query.into_iter().chain(planned.input_lengths.iter().map(|&tokens| server.calibration.words_for(tokens)));
        // Salts use 48 bits, so the bits above are free to tell a request's inputs apart.
        let text = |(number, count): (u64, usize)| self.vocabulary.prompt(self.salt ^ (number << 48), planned, count);
        (0..).zip(words).map(text).collect()
    }

    /// Shared blocks first, and then words of its own up to its length.
    fn prompt(&self, planned: &Planned, server: &Server) -> String {
        let calibration = &server.calibration;
        let words = calibration.words_for(planned.input_tokens);
        // The template is part of the length, and would push small blocks off the end, leaving unlike prompts alike.
        // So the first such blocks give up half their words each, until they have made room for it.
        let has_small_blocks = matches!(planned.shared[..], [first, _, ..] if f64::from(first.tokens) <= 2.0 * calibration.template_tokens);
        let room = if has_small_blocks { calibration.template_tokens } else { 0.0 };
        let for_blocks = words.saturating_sub(if planned.is_checkable { OPENING_WORDS + TASK_TOKENS } else { 0 });
        let mut parts = Vec::new();
        let mut end_tokens = 0.0;
        let mut written = 0;
        for block in &planned.shared {
            // Ends are rounded, not lengths, whose errors would add up over many small blocks.
            end_tokens += f64::from(block.tokens);
            let end = ((end_tokens - room).max(end_tokens / 2.0) / calibration.tokens_per_word).round() as usize;
            let count = end.min(for_blocks) - written;
            parts.extend((count > 0).then(|| self.vocabulary.block(self.salt, block.id, count)));
            written += count;
        }
        let left = words - written;
        parts.extend((left > 0).then(|| self.vocabulary.prompt(self.salt, planned, left)));
        parts.join(" ")
    }
}
