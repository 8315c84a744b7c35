//! `verification.jsonl`: checkable requests and bad replies, for a bug report.
//!
//! With the user's own text, any prompt may share some, and a swap may put the reply to theirs in any stream. So then
//! only a prompt's task is kept, and of a reply only markers and the task's words.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use tokenlag_core::api::{Message, Role};
use tokenlag_core::plan::Marker;
use tokenlag_core::record::finished::Finished;
use tokenlag_core::record::{Defect, Outcome};
use tokenlag_core::secrets::Secrets;
use tokenlag_core::spec::workload::Workload;

/// The most lines of one run with each defect or with none, at each time, and the most bytes that they may hold.
const MAX_LINES: u32 = 100;
const MAX_BYTES: usize = 4 << 20;

/// A request that has ended, while its text is still at hand.
pub struct ReadReply<'a> {
    pub finished: &'a Finished,
    pub defect: Option<Defect>,
    /// Builds its prompt again.
    pub messages: &'a dyn Fn() -> Vec<Message>,
    pub secrets: &'a Secrets,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    Before,
    Warmup,
    Load,
    After,
}

#[derive(Serialize)]
pub struct Line {
    when: When,
    /// Under load, that of its line in `requests.jsonl`.
    index: u64,
    outcome: Outcome,
    defect: Option<Defect>,
    /// Null if the request was not checkable.
    marker: Option<String>,
    other_markers: Vec<String>,
    messages: Vec<Value>,
    max_tokens: u32,
    reply: String,
    /// Whether text that may be the user's is left out.
    is_masked: bool,
}

pub struct Transcript {
    has_users_text: bool,
    /// The lines and the bytes so far.
    kept: BTreeMap<(When, Option<Defect>), (u32, usize)>,
    unsaved: Vec<Line>,
}

impl Transcript {
    pub fn new(workload: &Workload) -> Self {
        Self { has_users_text: workload.has_users_text(), kept: BTreeMap::new(), unsaved: Vec::new() }
    }

    pub fn add(&mut self, when: When, reply: &ReadReply) {
        let (planned, seen, defect) = (&reply.finished.planned, &reply.finished.seen, reply.defect);
        let (lines, bytes) = self.kept.entry((when, defect)).or_default();
        let is_wanted = planned.is_checkable || defect.is_some_and(|own| own == Defect::Leaked || !self.has_users_text);
        if !is_wanted || *lines >= MAX_LINES || *bytes >= MAX_BYTES {
            return;
        }
        let text = seen.text.as_ref().map(|text| text.all()).unwrap_or_default();
        let mut others = Vec::from_iter(Marker::all_in(&text).filter(|&found| Some(found) != planned.marker));
        others.dedup();
        let (messages, text) = match planned.task() {
            _ if !self.has_users_text => ((reply.messages)(), text),
            Some(task) => (vec![Message::new(Role::User, task.clone())], masked(&text, &task)),
            None => Default::default(),
        };
        let scrubbed = |message: &Message| json!({"role": message.in_chat_form()["role"], "content": reply.secrets.scrub(&message.text())});
        *lines += 1;
        *bytes += text.len() + messages.iter().map(|message| message.text().len()).sum::<usize>();
        self.unsaved.push(Line {
            when,
            index: planned.request_index(),
            outcome: seen.outcome,
            defect,
            marker: planned.marker.filter(|_| planned.is_checkable).map(|marker| marker.to_string()),
            other_markers: others.iter().map(Marker::to_string).collect(),
            messages: messages.iter().map(scrubbed).collect(),
            max_tokens: planned.output_tokens,
            reply: reply.secrets.scrub(&text),
            is_masked: self.has_users_text,
        });
    }

    pub fn take_lines(&mut self) -> Vec<Line> {
        std::mem::take(&mut self.unsaved)
    }
}

/// With an ellipsis for each run of words that are neither markers nor in `task`.
fn masked(text: &str, task: &str) -> String {
    let shown = |word: &str| match Marker::all_in(word).next() {
        Some(marker) => marker.to_string(),
        None => task.split(' ').find(|own| *own == word).unwrap_or("…").to_owned(),
    };
    let mut words = Vec::from_iter(text.split_whitespace().map(shown));
    words.dedup_by(|word, before| word == "…" && before == "…");
    words.join(" ")
}
