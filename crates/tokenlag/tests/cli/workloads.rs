//! Datasets, traces, mixes, prefixes, conversations and config files.

use std::io::Write;

use serde_json::{Value, json};
use tokenlag_sim::server::Config;

use crate::command::*;
use crate::mock::{Mock, Setup};

pub fn plan(name: &str, content: impl AsRef<[u8]>, flags: &str) -> Ended {
    tokenlag(format!("run --dry-run {flags} {name}")).file(name, content).run()
}

/// Each planned request's time and lengths.
pub fn rows(ended: Ended) -> Value {
    json_lines(&ended.exits(0).stdout)
        .iter()
        .map(|line| json!([line["at_s"], line["input_tokens"], line["output_tokens"]]))
        .collect()
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_trace_gives_one_plan_however_it_was_saved() {
    let plain = "timestamp,input_tokens,output_tokens\n10,1200,5\n11.5,30,6\n14,40,7\n";
    let texts = [
        plain,
        "\u{feff}Traffic, March\r\n\r\nOutput Tokens;TIME (s);Input Tokens\r\n5;10;1.200\r\n;;\r\n6;11,5;30\r\n7;14;40",
        "time_ms\tinput\toutput\r1500\t30\t6\r0\t1,200\t5\r4000\t40\t7\r",
        "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 23:59:58.0000000,1200,5\r\n2023-11-16 23:59:59.5,30,6\r\n2023-11-17T01:00:02+01:00,40,7",
        "Date,Time,ISL,OSL\n31/12/2023,11:59:58 PM,1200,5\n31/12/2023,11:59:59.5 PM,30,6\n01/01/2024,12:00:02 AM,40,7\n",
        "Timestamp,Model,Request tokens,Response tokens\n5,a,1200,5\n6,a,9,0\n6.5,b,30,6\n9,a,40,7\n",
        r#"{"timestamp": 1000, "input_length": 1200, "output_length": 5, "hash_ids": [0, 1, 2]}

           {"output_length": 6, "input_length": 30, "timestamp": 2500}
           {"timestamp": "5000", "input_length": 40.0, "output_length": 7, "hash_ids": []}"#,
        r#"[{"ts": 1700000000000, "input": 1200, "output": 5}, {"ts": 1700000001500, "input": 30, "output": 6}, {"ts": 1700000004000, "input": 40, "output": 7}]"#,
    ];
    for content in texts.map(|text| text.as_bytes().to_vec()).into_iter().chain([gzipped(plain), utf16(plain)]) {
        assert_eq!(
            rows(plan("t", &content, "--trace")),
            json!([[0.0, 1200, 5], [1.5, 30, 6], [4.0, 40, 7]]),
            "{}",
            String::from_utf8_lossy(&content)
        );
    }
    assert!(
        plan("t", texts[5], "--trace")
            .exits(0)
            .stderr
            .contains("left out 1 row with no output tokens, the first on line 3")
    );
    assert_eq!(rows(plan("t", plain, "--speed 2 --window 1s..5s --trace")), json!([[0.25, 30, 6], [1.5, 40, 7]]));
    assert_eq!(rows(plan("t", plain, "--context-tokens 100 --too-long clip --trace"))[0], json!([0.0, 95, 5]));
    assert_eq!(rows(plan("t", plain, "--context-tokens 100 --too-long skip --trace"))[0], json!([1.5, 30, 6]));
}

#[test]
fn a_broken_or_ambiguous_file_is_refused_by_line_and_cause() {
    for (flag, name, content, words) in [
        ("--trace", "t", "time,input,output\r\n1,2,3\r\n\r\n2,x,3\r\n", ["line 4", "`input` is not a whole number"]),
        ("--trace", "t", "time,input,output\n\n1,2,3\n\n2,2,3,4\n", ["line 5", "more cells"]),
        ("--trace", "t", "time,input,output\n01/02/2024 10:00,2,3\n01/03/2024 10:00,2,3\n", ["line 2", "two ways"]),
        ("--trace", "t", "when,input,output\n1,2,3\n", ["line 1", "needs columns"]),
        ("--dataset", "d", "{\"prompt\": \"a\"}\n{\"prompt\": b}\n", ["line 2", "not valid"]),
        ("--dataset", "d", "[{\"prompt\": \"a\"},\n{\"body\": 1}]", ["line 2", "no prompt"]),
        ("--dataset", "d", "[{\"prompt\": \"a\"},\n", ["line 2", "cut short"]),
        ("--dataset", "d.csv", "prompt\na\n\"b\nc\n", ["line 3", "never closed"]),
        ("--dataset", "d.csv", "words\na\n", ["line 1", "prompt column"]),
        ("--dataset", "d", "time,input,output\n1,2,3\n", ["lengths", "--trace"]),
        ("--dataset", "d", "\n\n", ["no row", ""]),
    ] {
        plan(name, content, flag).refuses(&[&format!("cannot use {name}"), words[0], words[1]]);
    }
}

#[test]
fn each_dataset_format_sends_its_prompts() {
    let (mock, lines) =
        (Mock::healthy(Setup::default()), "{\"Question\": \"[A], é\"}\r\n\r\n{\"text\": \"B\", \"id\": 2}");
    let share_gpt = json!([
        {"conversations": []},
        {"conversations": [{"from": "gpt", "value": "x"}, {"from": "human", "value": "[A], é"}, {"from": "bard", "value": "y"}]},
        {"conversations": [{"from": "user", "value": "B"}]},
    ]);
    let batch = |text: &str| json!({"custom_id": "1", "body": {"model": "other", "messages": [{"role": "user", "content": text}]}});
    let texts = [
        "[A], é\r\n\r\nB",
        "Title\nid;PROMPT\n1;[A], é\n2;B\n",
        r#"["[A], é", "B"]"#,
        r#"{"data": [{"input": "[A], é"}, {"input": "B"}]}"#,
        lines,
    ];
    let more = [
        format!("{share_gpt:#}").into_bytes(),
        format!("{}\n{}", batch("[A], é"), batch("B")).into_bytes(),
        gzipped(lines),
        utf16(lines),
    ];
    for content in texts.map(|text| text.as_bytes().to_vec()).into_iter().chain(more) {
        retried(|| {
            let before = mock.requests().len();
            let ran = tokenlag(format!("run {} --no-probe --out out --dataset d", mock.url))
                .file("d", &content)
                .run()
                .exits(0);
            let sent = &mock.requests()[before..];
            assert_eq!(
                sent[1..].iter().map(|request| request.prompt()).collect::<Vec<_>>(),
                ["[A], é", "B"],
                "{}",
                ran.stderr
            );
            assert!(sent[0].prompt() != "[A], é" && sent[2].body["model"] == "mock" && !ran.fired("dataset_repeats"));
        });
    }
}

#[test]
fn a_sweep_that_runs_out_of_rows_sends_none_twice_but_keeps_the_system_prompt() {
    retried(|| {
        let mock = Mock::healthy(Setup::default());
        let rows = ["A", "B"].map(|prompt| json!({"system": "Be brief.", "prompt": prompt}).to_string()).join("\n");
        let line = format!("sweep {} {BARE} --dataset d -c 1,2 -n 5 -o 2", mock.url);
        assert!(!tokenlag(line).file("d", rows).run().exits(0).fired("dataset_repeats"));
        let sent = mock.requests();
        let prompts = Vec::from_iter(sent.iter().map(|own| own.body["messages"][1]["content"].as_str().unwrap()));
        assert!(sent.iter().all(|own| own.prompt() == "Be brief.") && prompts[..2] == ["A", "B"], "{prompts:?}");
        assert_eq!(std::collections::HashSet::<_>::from_iter(prompts).len(), 10);
    });
}

#[test]
fn messages_tools_and_images_are_sent_as_they_are_and_a_repeat_is_flagged() {
    retried(|| {
        let mock = Mock::healthy(Setup::default());
        let messages = json!([{"role": "system", "content": "s"}, {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]);
        let row = json!({"messages": messages, "tools": [{"type": "function"}], "output_tokens": 3, "note": "mine"});
        let run = |flags: &str| {
            tokenlag(format!("run {} {BARE} --dataset d -n 2 {flags}", mock.url)).file("d", row.to_string()).run()
        };
        assert!(run("").exits(0).fired("dataset_repeats"));
        let body = mock.last().body;
        assert_eq!(
            [&body["messages"], &body["tools"], &body["max_tokens"], &body["note"]],
            [&messages, &row["tools"], &json!(3), &Value::Null]
        );
        run("--api completions").refuses(&["tools, images or links"]);
    });
}

#[test]
fn a_sweep_goes_on_through_a_dataset() {
    retried(|| {
        let mock = Mock::healthy(Setup::default());
        tokenlag(format!("sweep {} {BARE} --dataset d -c 1,1 -n 2", mock.url)).file("d", "a\nb\nc\nd\n").run().exits(0);
        assert_eq!(mock.requests().iter().map(|request| request.prompt()).collect::<String>(), "abcd");
    });
}

/// Replays a trace against the simulator, and checks its log against the plan. Gives the cached tokens of each row.
fn replay(content: &[u8], speed: u32, ttft_ms: i64) -> Vec<(f64, f64)> {
    retried(|| {
        // At a real server's pace. A debug build cannot time thousands of tokens that come all at once.
        let (sim, flags) = (Simulator::start(fixed(ttft_ms, 10)), format!("--speed {speed} --trace t"));
        let planned = json_lines(&tokenlag(format!("run --dry-run {flags}")).file("t", content).run().exits(0).stdout);
        let ran = tokenlag(format!("run {} --out out {flags}", sim.url)).file("t", content).run().exits(0);
        let (log, records) = (sim.log().split_off(2), ran.records());
        let start = ran.started_ns();
        assert_eq!(
            (log.len(), ran.outcomes(), ran.fired("cache_hits")),
            (planned.len(), json!({"ok": planned.len()}), false)
        );
        for ((planned, truth), record) in planned.iter().zip(&log).zip(&records) {
            assert!((number(&record["due_s"]) - number(&records[0]["due_s"]) - number(&planned["at_s"])).abs() < 1e-6);
            assert!((truth.arrived_ns - start) as f64 / 1e9 > number(&record["due_s"]) - 1e-4);
        }
        let mut asked: Vec<_> = planned
            .iter()
            .map(|row| (number(&row["input_tokens"]).max(6.0) as u32, number(&row["output_tokens"]) as u32))
            .collect();
        let mut served: Vec<_> = log.iter().map(|line| (line.prompt_tokens, line.tokens)).collect();
        [&mut asked, &mut served].into_iter().for_each(|lengths| lengths.sort_unstable());
        assert_eq!(asked, served);
        records
            .iter()
            .map(|record| (number(&record["cached_tokens"]), number(&record["intended_cached_tokens"])))
            .collect()
    })
}

#[test]
fn equal_hash_ids_hit_the_cache_and_unequal_ones_miss() {
    let row = |ms: u32, tokens: u32, ids: &[u32]| {
        format!("{}\n", json!({"timestamp": ms, "input_length": tokens, "output_length": 2, "hash_ids": ids}))
    };
    let trace =
        row(0, 1100, &[0, 7, 8]) + &row(300, 1200, &[0, 7, 9]) + &row(600, 600, &[0, 3]) + &row(900, 600, &[4, 5]);
    assert_eq!(replay(trace.as_bytes(), 1, 100), [(0.0, 0.0), (1024.0, 1024.0), (512.0, 512.0), (0.0, 0.0)]);
}

#[test]
#[ignore = "needs the public traces in ../shared/samples"]
fn the_public_traces_replay() {
    let [azure, mooncake] = ["azure-conversation.csv", "mooncake-conversation.jsonl"].map(|name| {
        let path = in_repository("../shared/samples").join(name);
        std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    });
    assert!(replay(&azure, 6, 1000).iter().all(|&(cached, _)| cached == 0.0));
    let (cached, intended) =
        replay(&mooncake, 4, 1000).into_iter().fold((0.0, 0.0), |sums, row| (sums.0 + row.0, sums.1 + row.1));
    assert!(intended > 1e5 && (cached / intended - 1.0).abs() < 0.01, "{cached} {intended}");
}

#[test]
fn rows_too_long_for_the_server_are_counted_and_can_be_clipped_or_skipped() {
    let sim = Simulator::start(Config { context_tokens: 200, ..fixed(1, 1) });
    for (action, outcomes) in
        [("send", json!({"ok": 1, "http_error": 1})), ("clip", json!({"ok": 2})), ("skip", json!({"ok": 1}))]
    {
        retried(|| {
            let ran = tokenlag(format!("run {} --out out --trace t --too-long {action}", sim.url))
                .file("t", "t,input,output\n0,50,2\n0.1,900,2")
                .run()
                .exits(0);
            assert!(
                ran.outcomes() == outcomes && ran.fired("rows_too_long") && ran.stderr.contains("1 of 2 rows"),
                "{}",
                ran.stderr
            );
        });
    }
}

#[test]
fn classes_are_reported_apart_and_a_shared_prefix_beside_its_intended_share() {
    retried(|| {
        let sim = Simulator::start(fixed(1, 1));
        let classes = "--class chat:weight=3,input=300-400,output=2 --class long:input=900,output=3";
        let ran = tokenlag(format!("run {} --out out -n 60 {classes} --prefix-tokens 208 --prefix-groups 2", sim.url))
            .run()
            .exits(0);
        let (summary, long) =
            (ran.summary(), ran.records().iter().filter(|record| record["input_tokens"] == 900).count());
        assert!(
            summary["by_class"][1]["name"] == "long"
                && summary["by_class"][1]["requests"]["ok"] == long
                && (5..30).contains(&long)
        );
        let share = |key: &str| number(&summary["lengths"][key]);
        assert!(
            (share("cached_share") - share("intended_cached_share")).abs() < 0.02
                && share("cached_share") > 0.3
                && !ran.fired("cache_hits")
        );
    });
}

#[test]
fn a_conversation_resends_real_replies_and_a_failed_turn_ends_only_its_own() {
    retried(|| {
        let mock = Mock::start(|request, peer| {
            if request.number == 4 { peer.fail(500, "boom") } else { peer.chat(request, request.number + 1) }
        });
        let ran = tokenlag(format!("run {} {BARE} -n 3 --turns 3 --turn-tokens 9 --think-time 50ms", mock.url))
            .run()
            .exits(0);
        let (requests, records, summary) = (mock.requests(), ran.records(), ran.summary());
        assert_eq!(
            requests.iter().map(|request| request.body["messages"].as_array().unwrap().len()).collect::<Vec<_>>(),
            [1, 3, 5, 1, 3, 1, 3, 5]
        );
        let history = &requests[2].body["messages"];
        assert_eq!(
            (&history[0], &history[3]),
            (&requests[0].body["messages"][0], &json!({"role": "assistant", "content": " a b a b"}))
        );
        assert!((number(&records[1]["due_s"]) - number(&records[0]["end_s"]) - 0.05).abs() < 1e-6);
        assert_eq!(
            [
                &summary["conversations"]["completed"],
                &summary["conversations"]["failed"],
                &summary["by_turn"][1]["requests"]["failed"]
            ],
            [2, 1, 1]
        );
        assert!(number(&summary["conversations"]["duration_ms"]["min"]) >= 100.0);
    });
}

#[test]
fn later_turns_hit_the_cache_and_that_is_not_flagged() {
    retried(|| {
        let sim = Simulator::start(fixed(20, 1));
        let ran = tokenlag(format!("run {} --out out -n 2 --turns 4 -i 100 -o 2", sim.url)).run().exits(0);
        let hits: Vec<bool> = ran.records().iter().map(|record| number(&record["cached_tokens"]) >= 96.0).collect();
        assert_eq!(hits, [false, true, true, true].repeat(2));
        assert!(!ran.fired("cache_hits"));
    });
}

#[test]
fn a_config_file_holds_settings_and_flags_override_them() {
    let config =
        "requests = 2\nbudget = '1m'\n[load]\nconcurrency = 4\n[workload]\ninput_tokens = 77\noutput-tokens = '5-5'\n";
    assert_eq!(rows(plan("c.toml", config, "--config")), json!([[null, 77, 5], [null, 77, 5]]));
    assert_eq!(
        rows(plan("c.toml", utf16(config), "--rate 2 --arrival constant -i 9 --config")),
        json!([[0.0, 9, 5], [0.5, 9, 5]])
    );
    assert_eq!(
        rows(plan("c.toml", "requests = 1\n[[class]]\nname = 'a'\ninput = 8\noutput = 9", "--config")),
        json!([[null, 8, 9]])
    );
    plan("c.toml", "seed = 1\nconcurency = 2", "--config").refuses(&["c.toml", "line 2", "did you mean `concurrency`"]);
    plan("c.toml", "rate = -1", "--config").refuses(&["c.toml", "--rate"]);
    assert!(!plan("c.toml", "\napi-key = MARKER", "--config").exits(2).stderr.contains("MARKER"));
}

#[test]
fn a_saved_result_can_be_run_again() {
    retried(|| {
        let mock = Mock::healthy(Setup::default());
        let config = format!("url = '{}'\nno_probe = true\nextra-body = {{top_k = 1}}\n[header]\nX-A = 'b'", mock.url);
        let first = tokenlag("run --config c.toml --out out -r 50 -n 3 -i 50-90 --seed 4")
            .file("c.toml", config)
            .run()
            .exits(0);
        assert!(mock.last().head.contains("X-A: b"));
        let again = first.then("run --config out --out again -H X-A:b").run().exits(0);
        let settings = |folder: &str| {
            let mut settings = again.json(&format!("{folder}/run.json"))["settings"].take();
            (settings["workload"]["salt"].take(), settings["header_names"].take(), settings)
        };
        assert!(
            settings("out").2 == settings("again").2
                && settings("out").0 != settings("again").0
                && mock.last().body["top_k"] == 1
        );
    });
}

#[test]
fn prompts_are_prose_of_an_exact_length_unless_words_are_asked_for_and_a_repeat_keeps_either() {
    let mock = Mock::healthy(Default::default());
    let is_prose = || mock.last().prompt().contains(" . ");
    for (flags, expected) in [("", true), ("--text words", false)] {
        let ran = tokenlag(format!("run {} --out out -n 3 -i 300 -o 2 {flags}", mock.url)).run().with_any_status();
        assert!(is_prose() == expected && ran.records().iter().all(|record| record["input_tokens"] == 300));
        ran.then("run --config out --out again").run().with_any_status();
        assert_eq!(is_prose(), expected);
    }
}
