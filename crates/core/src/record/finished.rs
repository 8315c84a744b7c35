//! The definitions: turns the instants and counts of one request into its figures.

use serde_json::Value;

use crate::plan::Planned;
use crate::record::reply::Observed;
use crate::record::{Defect, Record, TokenSource, Turn};
use crate::secrets::{Secrets, UntrustedText};
use crate::time::{Nanos, to_ms, to_s};

/// When the client did its part, on the same clock as the reply's chunks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timeline {
    /// The start of the run.
    pub origin: Nanos,
    pub due: Nanos,
    pub send_lag: Nanos,
    pub connect: Option<Nanos>,
    pub sent: Option<Nanos>,
    pub end: Nanos,
    /// How long its stream then waited.
    pub backoff: Nanos,
}

/// A request that has ended.
#[derive(Clone, Debug)]
pub struct Finished {
    pub planned: Planned,
    /// The output tokens that its body asked for, which `--extra-body` may have changed from the plan.
    pub asked_output_tokens: Option<u32>,
    pub target: u16,
    pub streamed: bool,
    pub timeline: Timeline,
    pub seen: Observed,
    /// Whether another turn of its conversation will follow.
    pub has_next_turn: bool,
    /// Whether `--cancel` ended it.
    pub dropped: bool,
}

/// What the reply's text shows: counts from a tokenizer, used where the server gave none, and its defects.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recount {
    pub input: Option<u32>,
    pub output: Option<u32>,
    pub loops: bool,
    pub defect: Option<Defect>,
}

impl Finished {
    /// `request` gives what was sent, which an error may quote.
    pub fn into_record(self, recount: Recount, secrets: &Secrets, request: impl FnOnce(&Planned) -> Value) -> Record {
        let Finished { planned, asked_output_tokens, target, streamed, timeline, seen, has_next_turn, dropped } = self;
        let (generates, streamed) = (planned.generates(), streamed && planned.generates());
        let instant = |at: Nanos| to_s(at - timeline.origin);
        let clean = |name: &Option<UntrustedText>| name.as_ref().map(|name| secrets.name(name));
        let best = |counts: [Option<u32>; 3]| {
            let sources = [TokenSource::Server, TokenSource::Tokenizer, TokenSource::ChunkEstimate];
            counts.into_iter().zip(sources).find_map(|(count, source)| Some((count?, source))).unzip()
        };
        let chunk_count = Some(seen.chunk_count()).filter(|&count| count > 0 && streamed);
        let (input_tokens, input_token_source) = best([seen.input_tokens(), recount.input, None]);
        let (output_tokens, output_token_source) =
            best([seen.output_tokens().filter(|_| generates), recount.output, chunk_count]);
        let mut record = Record {
            index: planned.request_index(),
            class: planned.class,
            conversation: (planned.most_turns > 0).then(|| Turn {
                id: planned.index,
                turn: planned.turn + 1,
                of: planned.later_turns.len() as u16 + 1,
                is_last: !has_next_turn,
            }),
            outcome: seen.outcome,
            dropped,
            error: seen.shown_error(secrets, || request(&planned)),
            http_status: seen.http_status,
            retry_after_s: seen.retry_after.map(to_s),
            target,
            input_tokens,
            output_tokens,
            cached_tokens: seen.usage.cached,
            reasoning_tokens: seen.usage.reasoning,
            hidden_reasoning_tokens: seen.hidden_reasoning().filter(|_| streamed),
            choices: Some(seen.choices.len() as u16).filter(|&count| count > 1),
            inputs: (!generates).then_some(planned.input_lengths.len() as u32),
            images: planned.all_images(),
            accepted_draft_tokens: seen.accepted_drafts,
            loops: recount.loops,
            checkable: planned.is_checkable,
            defect: recount.defect,
            input_token_source,
            output_token_source,
            asked_input_tokens: (planned.given.is_none() && !planned.is_checkable).then_some(planned.input_tokens),
            asked_output_tokens: asked_output_tokens.filter(|_| generates && !planned.output_is_cap),
            logged_input_tokens: planned.given.as_ref().and_then(|given| given.logged_tokens),
            intended_cached_tokens: planned.intended_cached_tokens,
            request_id: clean(&seen.request_id).or_else(|| clean(&seen.reply_id)),
            reply_id: clean(&seen.reply_id).filter(|_| seen.request_id.is_some() && seen.request_id != seen.reply_id),
            finish_reason: clean(&seen.finish_reason),
            model: clean(&seen.model),
            system_fingerprint: clean(&seen.fingerprint),
            server: seen.server,
            due_s: instant(timeline.due),
            sent_s: timeline.sent.map(instant),
            end_s: instant(timeline.end),
            connect_ms: timeline.connect.map(to_ms),
            send_lag_ms: Some(to_ms(timeline.send_lag)),
            backoff_ms: (timeline.backoff > 0).then(|| to_ms(timeline.backoff)),
            ..Record::default()
        };
        let (Some(chunks), Some(sent)) = (&seen.chunks, timeline.sent) else { return record };
        record.e2e_ms = Some(to_ms(chunks.last - sent));
        record.last_s = Some(instant(chunks.last));
        record.read_lag_ms = Some(to_ms(chunks.read_lag));
        record.chunk_error_bound_ms = Some(to_ms(chunks.worst_error_bound));
        record.kernel_stamps = Some(!chunks.any_unstamped);
        if streamed {
            record.first_s = Some(instant(chunks.first));
            record.ttft_ms = Some(to_ms(chunks.first - sent));
            record.ttft_from_due_ms = Some(to_ms(chunks.first - timeline.due));
            record.first_answer_ms = seen.first_answer().map(|at| to_ms(at - sent));
            record.first_error_bound_ms = Some(to_ms(chunks.first_error_bound));
            if let Some(tpot) = output_tokens.and_then(|tokens| seen.tpot(tokens, chunks.first - sent)) {
                record.tpot_ms = Some(tpot.ms);
                record.tpot_error_ms = Some(tpot.error_ms).filter(|&ms| ms > 0.0);
            }
            record.max_gap_ms = (!chunks.gaps_ms.is_empty()).then(|| to_ms(chunks.max_gap));
            (record.gaps_ms, record.chunk_tokens) =
                seen.chunks.map(|chunks| (chunks.gaps_ms, chunks.tokens)).unwrap_or_default();
        }
        record
    }
}
