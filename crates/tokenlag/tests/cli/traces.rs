//! Traces in their publishers' shapes: the unit of time, the size of a block, and what is not replayed.

use serde_json::{Value, json};

use crate::command::*;
use crate::mock::{Mock, Setup};
use crate::workloads::{plan, rows};

/// Three prompts that share their first two blocks, and then their first.
fn blocks(times: [f64; 3], input_length: u32, more: Value) -> String {
    let row = |(timestamp, hash_ids): (f64, [u32; 3])| {
        let mut row = more.clone();
        row["timestamp"] = json!(timestamp);
        row["input_length"] = json!(input_length);
        row["output_length"] = json!(4);
        row["hash_ids"] = json!(hash_ids);
        format!("{row}\n")
    };
    times.into_iter().zip([[1, 2, 3], [1, 2, 4], [1, 5, 6]]).map(row).collect()
}

/// The last row's time, and the tokens that the second shares with the first.
fn reading(content: &str, flags: &str) -> Value {
    let lines = json_lines(&plan("t", content, &format!("{flags} --trace")).exits(0).stdout);
    json!([lines[2]["at_s"], lines[1]["intended_cached_tokens"]])
}

#[test]
fn the_unit_and_the_block_size_come_from_the_file() {
    let unix = 1_790_000_000.0;
    for (content, expected) in [
        (blocks([90.25, 91.0, 92.75], 48, json!({"chat_id": 1})), json!([2.5, 32])),
        (blocks([0.0, 1000.0, 2500.0], 1100, json!({})), json!([2.5, 1024])),
        (blocks([0.0, 1000.0, 2500.0], 190, json!({})), json!([2.5, 128])),
        (blocks([0.0, 1000.0, 2500.0], 1100, json!({"block_size": 100})), json!([2.5, 200])),
        (blocks([unix, unix + 1.0, unix + 2.5], 1100, json!({})), json!([2.5, 1024])),
    ] {
        assert_eq!(reading(&content, ""), expected, "{content}");
    }
}

#[test]
fn a_trace_with_two_readings_is_refused_until_a_flag_decides() {
    for content in [
        blocks([90.25, 91.0, 92.75], 48, json!({})),
        blocks([90.25, 91.0, 92.75], 1100, json!({})),
        blocks([0.0, 1000.0, 2500.0], 1100, json!({"chat_id": 1})),
    ] {
        plan("t", content, "--trace").refuses(&["--time-unit"]);
    }
    assert_eq!(reading(&blocks([90.25, 91.0, 92.75], 48, json!({})), "--time-unit s"), json!([2.5, 32]));

    let uneven = blocks([0.0, 1000.0, 2500.0], 48, json!({})).replacen(":48", ":4800", 1);
    plan("t", &uneven, "--trace").refuses(&["--block-tokens"]);
    assert_eq!(reading(&uneven, "--block-tokens 10"), json!([2.5, 20]));
}

#[test]
fn small_blocks_are_shared_as_their_ids_say_despite_the_template() {
    retried(|| {
        let mock = Mock::healthy(Setup::default());
        let trace = blocks([0.0, 0.25, 0.5], 48, json!({"chat_id": 1}));
        let ran = tokenlag(format!("run {} --out out --trace t", mock.url)).file("t", trace).run().exits(0);
        assert_eq!(ran.summary()["workload"]["file"]["block_tokens"], 16);
        let requests = mock.requests();
        let prompts: Vec<Vec<&str>> =
            requests[requests.len() - 3..].iter().map(|sent| sent.prompt().split(' ').collect()).collect();
        // The mock's template takes 20 of the 48 tokens, which leaves blocks of 8, 8 and 12 words.
        assert!(prompts.iter().all(|words| words.len() == 28 && words[..8] == prompts[0][..8]));
        assert!(
            prompts[0][..16] == prompts[1][..16] && prompts[0] != prompts[1] && prompts[0][..16] != prompts[2][..16]
        );
    });
}

#[test]
fn simulators_traces_are_read() {
    for content in [
        "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,300,9\n1.5,20,7\n",
        "request_id,arrival_timestamp,batch_size,prompt_size,token_size\n0,1,1,300,9\n1,2.5,1,20,7\n",
    ] {
        assert_eq!(rows(plan("t", content, "--trace")), json!([[0.0, 300, 9], [1.5, 20, 7]]));
    }
}

#[test]
fn columns_that_change_the_load_are_named_and_saved() {
    let azure = "TIMESTAMP,NumVideos,ContextTokens,GeneratedTokens\n2024-10-15T12:00:00Z,0,50,2\n";
    for (content, unused) in [
        (format!("{azure}2024-10-15T12:00:00.1Z,3,50,2\n"), json!(["NumVideos"])),
        (azure.to_owned(), Value::Null),
        (
            "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n5,s1,2,GPT-4,50,2,52,API log\n".to_owned(),
            json!(["Session ID", "Model"]),
        ),
        (
            blocks([0.0, 0.1, 0.2], 48, json!({"chat_id": 8, "parent_chat_id": 7, "turn": 2, "type": "image"})),
            json!(["type"]),
        ),
        ("time,input,output,tenant,batch_size\n0,50,2,a,1\n".to_owned(), json!(["tenant"])),
    ] {
retried(|| {
        let mock = Mock::healthy(Setup::default());
        let ran = tokenlag(format!("run {} {BARE} --trace t", mock.url)).file("t", &content).run().exits(0);
        assert_eq!(ran.json("out/run.json")["settings"]["workload"]["file"]["unused_fields"], unused);
        assert_eq!(ran.fired("unused_fields"), unused.is_array());
        let planned = plan("t", &content, "--trace").exits(0);
        assert_eq!(planned.stderr.contains("warning"), unused.is_array(), "{}", planned.stderr);
        for name in unused.as_array().into_iter().flatten() {
            assert!(planned.stderr.contains(name.as_str().unwrap()), "{}", planned.stderr);
        }
});
    }
}
