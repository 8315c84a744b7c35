//! What a record keeps of its reply's reads, of its choices and of its place in a run.

use serde_json::json;
use tokenlag_core::api::Api;
use tokenlag_core::plan::{LaterTurn, Planned};
use tokenlag_core::record::finished::{Finished, Recount, Timeline};
use tokenlag_core::record::reply::{Ending, ReadTiming, Reply};
use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::secrets::Secrets;
use tokenlag_core::time::{MILLISECOND, SECOND};

use crate::replay::{data, end, observe, paced, record_of, replay, text, then};

#[test]
fn the_worst_read_of_a_reply_is_kept() {
    let of = |middle: ReadTiming| {
        let mut reply = Reply::new(Api::Chat, false);
        let good = ReadTiming { lag: MILLISECOND, away: MILLISECOND, stamped: true, at: 0 };
        for (number, arrival) in (1..).zip([good, middle, good]) {
            reply.feed(text(Api::Chat, " word").as_bytes(), ReadTiming { at: number * SECOND, ..arrival });
        }
        reply.feed(end(Api::Chat, 3).as_bytes(), ReadTiming { at: 3 * SECOND, ..good });
        let record = record_of(reply.close(Ending::Closed(None)), Recount::default(), true);
        (record.read_lag_ms, record.chunk_error_bound_ms, record.kernel_stamps)
    };
    let late = ReadTiming { lag: 7 * MILLISECOND, away: 9 * MILLISECOND, stamped: true, at: 0 };
    assert_eq!(of(late), (Some(7.0), Some(1.0), Some(true)));
    assert_eq!(of(ReadTiming { stamped: false, ..late }), (Some(7.0), Some(9.0), Some(false)));
}

#[test]
fn choices_in_one_event_each_keep_their_own_text_and_finish() {
    let event = |first, second| data(json!({"choices": [first, second]}));
    let word = |index: u32| json!({"index": index, "delta": {"content": " word"}});
    let finish = |index: u32| json!({"index": index, "finish_reason": "stop"});
    let reads = [
        (10.0, event(word(0), word(1))),
        (20.0, event(finish(0), word(1))),
        (30.0, data(json!({"choices": [finish(1)]}))),
    ];
    let seen = observe(Api::Chat, &reads, Ending::Closed(None));
    let chunks: Vec<u32> = seen.choices.iter().map(|choice| choice.all().chunks).collect();
    assert_eq!((seen.outcome, chunks), (Outcome::Ok, vec![1, 2]));
}

#[test]
fn an_empty_delta_that_finishes_is_no_output_though_the_count_grew() {
    let chunk = |text: &str, reason: Option<&str>, count: u32| {
        let choice = json!({"delta": {"content": text}, "finish_reason": reason});
        data(json!({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": count}}))
    };
    let reads = [(10.0, chunk("a", None, 1)), (20.0, chunk("b", None, 2)), (90.0, chunk("", Some("stop"), 3))];
    assert_eq!(replay(Api::Chat, &reads).e2e_ms, Some(20.0));
}

/// In a run that began at 5 s, a request is due at 7 s and sent 40 ms late. Its 17 chunks come from 7.1 s to 7.102 s.
fn record(planned: Planned, backoff: i64) -> Record {
    let reads = then(paced(7100.0, 0.125, 17, &text(Api::Chat, " word")), 7102.0, end(Api::Chat, 17));
    let sent = Some(7040 * MILLISECOND);
    let timeline =
        Timeline { origin: 5 * SECOND, due: 7 * SECOND, sent, end: 8 * SECOND, backoff, ..Timeline::default() };
    let seen = observe(Api::Chat, &reads, Ending::Closed(None));
    Finished {
        planned,
        asked_output_tokens: Some(17),
        target: 0,
        streamed: true,
        timeline,
        seen,
        has_next_turn: true,
        dropped: false,
    }
    .into_record(Recount::default(), &Secrets::default(), |_| Default::default())
}

#[test]
fn instants_count_from_the_start_of_the_run_and_waits_from_sending() {
    let record = record(Planned::default(), 0);
    assert_eq!((record.due_s, record.first_s, record.end_s), (2.0, Some(2.1), 3.0));
    let waits = [record.ttft_ms, record.first_answer_ms, record.ttft_from_due_ms, record.e2e_ms, record.tpot_ms];
    assert_eq!(waits, [60.0, 60.0, 100.0, 62.0, 0.125].map(Some));
    assert_eq!((record.conversation, record.backoff_ms, record.asked_output_tokens), (None, None, Some(17)));
}

#[test]
fn turns_count_from_one_and_a_cap_is_no_asked_length() {
    let later_turns = vec![LaterTurn::appended(1, 0.0, None, [1, 1]); 2].into();
    let record =
        record(Planned { turn: 1, most_turns: 3, later_turns, output_is_cap: true, ..Planned::default() }, SECOND);
    let turn = record.conversation.unwrap();
    assert_eq!((turn.turn, turn.of, turn.is_last), (2, 3, false));
    assert_eq!((record.backoff_ms, record.asked_output_tokens), (Some(1000.0), None));
}

#[test]
fn a_pause_between_turns_is_saved() {
    let saved = |paused_s| serde_json::to_value(Record { paused_s, ..Record::default() }).unwrap()["paused_s"].take();
    assert_eq!([0.0, 1.5].map(saved), [json!(null), json!(1.5)]);
}

#[test]
fn only_errors_of_the_server_as_a_whole_may_show_an_outage() {
    let statuses = [400, 429, 500, 503].map(|status| Outcome::HttpError.may_show_outage(Some(status)));
    assert_eq!(statuses, [false, false, true, true]);
}

#[test]
fn candidates_in_one_event_are_separate_chunks() {
    let candidate = |index: u32| json!({"index": index, "content": {"parts": [{"text": " word"}]}});
    let reads = [(10.0, data(json!({"candidates": [candidate(0), candidate(1)]})))];
    let seen = observe(Api::Gemini, &reads, Ending::Closed(None));
    assert_eq!(seen.choices.iter().map(|choice| choice.all().chunks).collect::<Vec<_>>(), [1, 1]);
}
