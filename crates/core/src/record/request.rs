//! One measured request: a line of `requests.jsonl`.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::api::ServerTimings;
use crate::record::defect::Defect;
use crate::spec::images::ImageSet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, IntoStaticStr)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    #[default]
    Ok,
    /// No HTTP response: the connection could not be made, or was lost first.
    ConnectError,
    HttpError,
    /// An error or abort inside a 2xx response, or one that could not be read.
    StreamError,
    /// The response ended with neither a finish reason nor an end marker.
    Truncated,
    /// The response ended properly with no output.
    Empty,
    Timeout,
    /// tokenlag stopped it: under `--cancel`, or because the run was stopped.
    Cancelled,
}

impl Outcome {
    /// Whether it shows that the server, or a gateway for it, was not there to answer.
    pub fn is_unavailable(self, http_status: Option<u16>) -> bool {
        self == Outcome::ConnectError || matches!(http_status, Some(502..=504))
    }

    /// Whether a server that gives nothing else is down. One whose engine has died answers every request with 500.
    pub fn may_show_outage(self, http_status: Option<u16>) -> bool {
        self.is_unavailable(http_status) || http_status == Some(500)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Where a token count came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TokenSource {
    Server,
    Tokenizer,
    /// One token a chunk, which is too few whenever a chunk holds several.
    ChunkEstimate,
}

/// A request's place in a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Turn {
    pub id: u64,
    /// Counting from one.
    pub turn: u16,
    /// How many turns the conversation was planned to have.
    pub of: u16,
    /// No turn ends after it: all were sent, one failed, or time was up.
    pub is_last: bool,
}

/// Instants are in seconds from the start of the run, warm-up included. Anything unknown is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Record {
    pub index: u64,
    pub outcome: Outcome,
    /// Whether `--cancel` ended it. Its outcome is then `cancelled`, and it is no failure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dropped: bool,
    pub error: Option<String>,
    pub http_status: Option<u16>,
    /// How long the server asked to be left alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_s: Option<f64>,
    /// A position in `servers` of `run.json`.
    #[serde(default)]
    pub target: u16,
    /// A position in the workload's `classes`.
    #[serde(default)]
    pub class: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Turn>,
    /// In a fit, the number of its probe or saved run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<u32>,

    pub ttft_ms: Option<f64>,
    pub ttft_from_due_ms: Option<f64>,
    pub first_answer_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    /// How far off `tpot_ms` may be, where its divisor had to be guessed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tpot_error_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
    pub max_gap_ms: Option<f64>,

    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    pub reasoning_tokens: Option<u32>,
    /// Reasoning tokens that were counted, and were not streamed or only summarised. Without `reasoning_tokens`, it
    /// is an estimate: the output tokens that the text does not account for.
    pub hidden_reasoning_tokens: Option<u32>,
    /// How many choices the reply had, if several. The token counts are of all, and TPOT is that of the longest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub choices: Option<u16>,
    /// How many texts it embedded or ranked. `input_tokens` is of them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<u32>,
    /// `input_tokens` has their tokens, and `asked_input_tokens` does not.
    #[serde(default, skip_serializing_if = "ImageSet::is_empty")]
    pub images: ImageSet,
    /// The output tokens that were drafts, where the server said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_draft_tokens: Option<u32>,
    /// Whether the reply ended in a loop under `ignore_eos`, if its text was looked at.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub loops: bool,
    /// Under `--verify`: whether it asked for its marker back, and what was wrong with its reply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checkable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defect: Option<Defect>,
    pub input_token_source: Option<TokenSource>,
    pub output_token_source: Option<TokenSource>,
    pub asked_input_tokens: Option<u32>,
    pub asked_output_tokens: Option<u32>,
    /// The prompt's length in the log that its body came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logged_input_tokens: Option<u32>,
    /// How much of the prompt the workload meant the server to have seen before.
    #[serde(default)]
    pub intended_cached_tokens: u32,

    /// What the server called it: in a header such as `X-Request-Id`, or else in the reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// The reply's own, if a header gave another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_id: Option<String>,
    pub finish_reason: Option<String>,
    pub model: Option<String>,
    pub system_fingerprint: Option<String>,
    pub server: Option<ServerTimings>,

    pub due_s: f64,
    pub sent_s: Option<f64>,
    pub first_s: Option<f64>,
    pub last_s: Option<f64>,
    pub end_s: f64,
    /// In an arm of `ab`, how long the other arms had had the server by then. Rates are taken with it left out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub paused_s: f64,
    /// Time to open a connection, TLS and any proxy tunnel included. `None` on a reused one.
    pub connect_ms: Option<f64>,
    /// How long tokenlag itself took to start the request once it could have.
    pub send_lag_ms: Option<f64>,
    /// How long its stream of a closed loop waited after it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backoff_ms: Option<f64>,
    /// The longest that output waited in the kernel before it was read. Kernel stamps undo this.
    pub read_lag_ms: Option<f64>,
    /// How much too late `first_s` may be, because a late read merged that chunk with later ones.
    #[serde(rename = "first_doubt_ms")]
    pub first_error_bound_ms: Option<f64>,
    /// The same for the worst output chunk.
    #[serde(rename = "chunk_doubt_ms")]
    pub chunk_error_bound_ms: Option<f64>,
    /// Whether every output chunk was timed by the kernel, and not by the clock after the read.
    pub kernel_stamps: Option<bool>,
    /// The times between output chunks, to the microsecond.
    #[serde(default)]
    pub gaps_ms: Vec<f32>,
    /// The tokens of each output chunk by the server's running count, up to the last that held several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chunk_tokens: Vec<u32>,
}

fn is_zero(seconds: &f64) -> bool {
    *seconds == 0.0
}

impl Record {
    /// Whether the server said that it has too much to do.
    pub fn is_refusal(&self) -> bool {
        matches!(self.http_status, Some(429 | 503 | 529))
    }

    /// Moves all its instants later.
    pub fn shift(&mut self, seconds: f64) {
        let known = [&mut self.sent_s, &mut self.first_s, &mut self.last_s].into_iter().flatten();
        for instant in known.chain([&mut self.due_s, &mut self.end_s]) {
            *instant += seconds;
        }
    }
}
