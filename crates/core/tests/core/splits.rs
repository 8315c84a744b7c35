//! What a stream means never depends on where its reads fall, and no bytes can panic a decoder.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tokenlag_core::api::Api;
use tokenlag_core::record::finished::Recount;
use tokenlag_core::record::reply::{Ending, Observed};

use crate::captures;
use crate::replay::{SCRIPTED, end, observe, record_of, text};

static CAPTURES: LazyLock<Vec<(String, Api, String)>> = LazyLock::new(captures::all);

fn read(api: Api, body: &[u8], mut cuts: Vec<usize>) -> Observed {
    cuts.extend([0, body.len()]);
    cuts.sort_unstable();
    observe(api, &cuts.windows(2).map(|cut| (1.0, &body[cut[0]..cut[1]])).collect::<Vec<_>>(), Ending::Closed(None))
}

#[test]
fn a_character_may_be_split_at_every_byte_under_every_line_end() {
    for api in SCRIPTED {
        for line_end in ["\n", "\r\n", "\r"] {
            let body = format!("\u{feff}{}{}{}", text(api, "你好\u{2028}"), text(api, "🦀"), end(api, 2))
                .replace('\n', line_end)
                .into_bytes();
            let whole = read(api, &body, vec![]);
            assert_eq!((whole.text.as_ref().unwrap().answer.as_str(), whole.chunk_count()), ("你好\u{2028}🦀", 2));
            assert!((0..body.len()).all(|cut| read(api, &body, vec![cut]) == whole));
            assert_eq!(read(api, &body, (0..body.len()).collect()), whole);
        }
    }
}

fn fragments() -> impl Strategy<Value = Vec<u8>> {
    let pieces = r#"data:|event: error|:|[DONE]|{|}|"|\|\ud83d|,|{"choices":[{"delta":{"content":"a"}}]}|{"usage":{"completion_tokens":4294967295,"prompt_tokens":-1,"reasoning_tokens":1e99}}|{"type":"message_stop"}"#;
    let known = select(pieces.split('|').chain(["\n", "\n", "\r", "\r\n"]).collect::<Vec<_>>())
        .prop_map(|piece| piece.as_bytes().to_vec());
    prop::collection::vec(prop_oneof![6 => known, 1 => prop::collection::vec(any::<u8>(), 0..6)], 0..30)
        .prop_map(|pieces| pieces.concat())
}

/// Events that mostly differ only in their text, which is read from a template if an event comes whole.
fn alike_events() -> impl Strategy<Value = Vec<String>> {
    let texts = ["a", " b c", "é", "", "}", "<think>", "</think>", r"\n", r#"\""#, r"\ud83d", "\t", r#"a","role":"b"#];
    let shapes = [
        r#"data: {"id":"x","choices":[{"delta":{"content":"TEXT"}}]}"#,
        r#"data: {"choices":[{"index":1,"delta":{"reasoning":"TEXT","reasoning_content":"TEXT"}}]}"#,
        r#"data: {"choices":[{"text":"TEXT"}],"usage":{"completion_tokens":2}}"#,
        r#"data: {"choices":[{"text":"TEXT"},{"index":1,"text":""}]}"#,
        r#"data: {"choices":[{"delta":{"content":[{"text":"TEXT"}]}}]}"#,
        r#"data: {"choices":[{"text":"TEXT","finish_reason":"stop"}]}"#,
    ];
    let others = ["data: [DONE]\n\n", "event: error\n", "data: {\n", "data:", ": ping\n\n", "\r"];
    let run = (
        select(shapes.to_vec()),
        select(vec!["\n\n", "\n", "\r\r"]),
        prop::collection::vec(select(texts.to_vec()), 1..6),
    );
    let run = run.prop_map(|(shape, end, texts)| texts.iter().map(|text| shape.replace("TEXT", text) + end).collect());
    let other = select(others.to_vec()).prop_map(|other| vec![other.to_owned()]);
    prop::collection::vec(prop_oneof![4 => run, 1 => other], 1..8).prop_map(|runs| runs.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_split_of_a_real_or_damaged_reply_gives_the_same_result(
        capture in any::<Index>(),
        cuts in prop::collection::vec(any::<Index>(), 0..40),
        damage in prop::collection::vec((any::<Index>(), any::<u8>()), 0..3),
    ) {
        let (_, api, body) = capture.get(&CAPTURES);
        let mut body = body.clone().into_bytes();
        damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut body) = byte);
        let cuts = cuts.iter().map(|cut| cut.index(body.len())).collect();
        prop_assert_eq!(read(*api, &body, cuts), read(*api, &body, vec![]));
    }

    #[test]
    fn events_that_come_one_a_read_mean_the_same_as_in_pieces(events in alike_events()) {
        let reads = |size: usize| -> Vec<(f64, &[u8])> {
            let timed = (1_u8..).map(f64::from).zip(&events);
            timed.flat_map(|(ms, event)| event.as_bytes().chunks(size).map(move |piece| (ms, piece))).collect()
        };
        let [whole, in_pieces] = [usize::MAX, 7].map(|size| observe(Api::Chat, &reads(size), Ending::Closed(None)));
        prop_assert_eq!(whole, in_pieces);
    }

    #[test]
    fn arbitrary_bytes_give_one_result_and_no_panic(api in select(Api::ALL.to_vec()), body in fragments()) {
        let whole = read(api, &body, vec![]);
        prop_assert_eq!(&read(api, &body, (0..body.len()).collect()), &whole);
        prop_assert!(record_of(whole, Recount::default(), true).tpot_ms.is_none());
    }
}

#[test]
fn deep_nesting_fails_the_request_and_not_the_stack() {
    let body = format!("data: {{\"usage\":{}1{}}}\n\n", "[".repeat(100_000), "]".repeat(100_000));
    assert!(Api::ALL.into_iter().all(|api| read(api, body.as_bytes(), vec![]).error.is_some()));
}
