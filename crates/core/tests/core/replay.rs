//! Plays bytes to a reply on a simulated clock, with the request sent at zero.

use serde_json::{Value, json};
use tokenlag_core::api::Api;
use tokenlag_core::plan::Planned;
use tokenlag_core::record::Record;
use tokenlag_core::record::finished::{Finished, Recount, Timeline};
use tokenlag_core::record::reply::{Ending, Observed, ReadTiming, Reply};
use tokenlag_core::secrets::Secrets;

pub const DONE: &str = "data: [DONE]\n\n";

/// The APIs for which `text` and `end` can write a reply.
pub const SCRIPTED: [Api; 6] = [Api::Chat, Api::Completions, Api::Responses, Api::Anthropic, Api::Ollama, Api::Gemini];

pub fn observe(api: Api, reads: &[(f64, impl AsRef<[u8]>)], ending: Ending) -> Observed {
    let mut reply = Reply::new(api, true);
    for (ms, bytes) in reads {
        reply
            .feed(bytes.as_ref(), ReadTiming { at: (ms * 1e6).round() as i64, stamped: true, ..ReadTiming::default() });
    }
    reply.close(ending)
}

pub fn record_of(seen: Observed, recount: Recount, streamed: bool) -> Record {
    let timeline = Timeline { sent: Some(0), ..Timeline::default() };
    let planned = Planned { input_tokens: 10, output_tokens: 100, ..Planned::default() };
    Finished {
        planned,
        asked_output_tokens: Some(100),
        target: 0,
        streamed,
        timeline,
        seen,
        has_next_turn: false,
        dropped: false,
    }
    .into_record(recount, &Secrets::default(), |_| Default::default())
}

pub fn replay(api: Api, reads: &[(f64, impl AsRef<[u8]>)]) -> Record {
    record_of(observe(api, reads, Ending::Closed(None)), Recount::default(), true)
}

pub fn data(payload: Value) -> String {
    format!("data: {payload}\n\n")
}

pub fn delta(delta: Value) -> String {
    data(json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]}))
}

/// One chunk of answer text in each API.
#[allow(unreachable_patterns, reason = "a new API need not be scripted")]
pub fn text(api: Api, text: &str) -> String {
    match api {
        Api::Chat => delta(json!({"content": text})),
        Api::Completions => data(json!({"choices": [{"text": text}]})),
        Api::Responses => data(json!({"type": "response.output_text.delta", "delta": text})),
        Api::Anthropic => data(json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}})),
        Api::Ollama => format!("{}\n", json!({"message": {"role": "assistant", "content": text}, "done": false})),
        Api::Gemini => data(json!({"candidates": [{"content": {"parts": [{"text": text}]}}]})),
        other => panic!("{other:?} is not scripted"),
    }
}

/// Each API's clean end, after 10 prompt tokens and `tokens` of output.
#[allow(unreachable_patterns, reason = "a new API need not be scripted")]
pub fn end(api: Api, tokens: u32) -> String {
    match api {
        Api::Chat | Api::Completions => {
            let finish = data(json!({"choices": [{"delta": {}, "finish_reason": "length"}]}));
            finish + &data(json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": tokens}})) + DONE
        }
        Api::Responses => {
            data(json!({"type": "response.incomplete", "response": {"status": "incomplete", "error": null,
            "incomplete_details": {"reason": "max_output_tokens"}, "usage": {"input_tokens": 10, "output_tokens": tokens}}}))
        }
        Api::Anthropic => {
            let usage = json!({"input_tokens": 10, "output_tokens": tokens});
            data(json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": usage}))
                + &data(json!({"type": "message_stop"}))
        }
        Api::Ollama => format!(
            "{}\n",
            json!({"message": {"content": ""}, "done": true, "prompt_eval_count": 10, "eval_count": tokens})
        ),
        Api::Gemini => data(json!({"candidates": [{"finishReason": "MAX_TOKENS"}],
            "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": tokens}})),
        other => panic!("{other:?} is not scripted"),
    }
}

pub fn then(mut reads: Vec<(f64, String)>, ms: f64, bytes: impl Into<String>) -> Vec<(f64, String)> {
    reads.push((ms, bytes.into()));
    reads
}

/// `count` copies of `chunk`, the first at `from_ms`.
pub fn paced(from_ms: f64, apart_ms: f64, count: u32, chunk: &str) -> Vec<(f64, String)> {
    (0..count).map(|number| (from_ms + apart_ms * f64::from(number), chunk.to_owned())).collect()
}
