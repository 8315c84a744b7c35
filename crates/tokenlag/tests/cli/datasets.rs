//! Datasets in their publishers' shapes: conversations, recorded replies, batch lines and fields that are not used.

use serde_json::{Value, json};

use crate::command::*;
use crate::mock::Mock;
use crate::workloads::{plan, rows};

/// The body of each request, and the run.
fn send(name: &str, content: impl ToString, flags: &str) -> (Vec<Value>, Ran) {
    retried(|| {
        let mock = Mock::start(|request, peer| peer.chat(request, 1));
        let ran = tokenlag(format!("run {} {BARE} --dataset {name} {flags}", mock.url))
            .file(name, content.to_string())
            .run()
            .exits(0);
        (mock.requests().into_iter().map(|request| request.body).collect(), ran)
    })
}

/// Each request as "role: content" for each message.
fn said(name: &str, content: impl ToString, flags: &str) -> Vec<String> {
    let line =
        |message: &Value| format!("{}: {}", message["role"].as_str().unwrap(), message["content"].as_str().unwrap());
    let lines = |body: &Value| body["messages"].as_array().unwrap().iter().map(line).collect::<Vec<_>>().join(" | ");
    send(name, content, flags).0.iter().map(lines).collect()
}

#[test]
fn a_row_of_turns_is_one_conversation() {
    let [first, second] = ["Describe a harbour.", "Now shorten that."];
    let expected = [format!("user: {first}"), format!("user: {first} | assistant:  a b | user: {second}")];
    for row in [
        json!({"turns": [first, second]}),
        json!({"question_id": 1, "turns": [first, second], "reference": ["x", "y"]}),
        json!({"session_id": "a", "turns": [{"text": first}, {"text": second, "delay": 500}]}),
        json!({"turns": [{"role": "user", "content": first}, {"role": "assistant", "content": "x"}, {"role": "user", "content": second}]}),
    ] {
        assert_eq!(said("d", &row, "--turns 3"), expected, "{row}");
        let alone = plan("d", row.to_string(), "--dataset").exits(0);
        assert!(alone.stderr.contains("--turns"), "{}", alone.stderr);
        assert_eq!(alone.stdout.lines().count(), 1);
    }
    let lengths = json!({"turns": [{"text": "abcd", "output_length": 7}, {"text": "efgh", "output_length": 9}]});
    assert_eq!(rows(plan("d", lengths.to_string(), "--turns 2 --dataset")), json!([[null, 1, 7], [null, 9, 9]]));
    let unnamed = format!("{0}\n{0}", json!({"dialog": [first, second]}));
    plan("d", unnamed, "--dataset").refuses(&["line 2", "turns"]);
}

#[test]
fn a_recorded_reply_gives_the_length_and_is_not_sent() {
    let messages = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "four".repeat(10)}]);
    let row = json!({"messages": messages});
    let (bodies, _) = send("d", &row, "");
    assert_eq!(json!([bodies[0]["messages"], bodies[0]["max_tokens"]]), json!([[messages[0]], 10]));
    assert!(said("d", &row, "--turns 2")[1].starts_with("user: Hi | assistant:  a b | user: "));

    let begun = json!({"body": {"messages": [messages[0], {"role": "assistant", "content": "Well,"}]}});
    assert!(said("d", begun, "--turns 2")[1].starts_with("user: Hi | assistant: Well, a b | user: "));
}

#[test]
fn a_request_for_another_route_never_goes_as_chat() {
    let chat = json!({"url": "/v1/chat/completions", "body": {"messages": [{"role": "user", "content": "Hi"}]}});
    for other in [
        json!({"url": "/v1/embeddings", "body": {"input": "a"}}),
        json!({"url": "/v1/embeddings", "body": {"input": ["a", "b"]}}),
        json!({"url": "/v1/images/generations", "body": {"prompt": "a"}}),
        json!({"url": "/v1/score", "body": {"text_1": "a", "text_2": "b"}}),
        json!({"body": {"query": "a", "documents": ["b"]}}),
        json!({"model": "text-embedding-3-small", "input": "a"}),
    ] {
        let is_unknown = ["/v1/images/generations", "/v1/score"].iter().any(|route| other["url"] == *route);
        let why = if is_unknown { "generates no text" } else { "--api embeddings" };
        plan("d", other.to_string(), "--dataset").refuses(&[why]);
        assert_eq!(said("d", format!("{other}\n{chat}"), ""), ["user: Hi"]);
    }
}

#[test]
fn the_text_that_a_task_is_about_is_part_of_the_prompt() {
    let dolly = json!({"instruction": "Task", "context": "Text", "response": "x"});
    let long_bench = json!({"input": "Task", "context": "Text", "answers": ["x"]});
    assert_eq!(said("d", format!("{dolly}\n{long_bench}"), ""), ["user: Task\n\nText", "user: Text\n\nTask"]);
}

#[test]
fn fields_that_change_the_load_are_named_and_saved() {
    let batch =
        |model: &str| json!({"custom_id": "1", "url": "/v1/chat/completions", "body": {"model": model, "input": "a"}});
    for (name, content, unused) in [
        ("d", json!({"prompt": "a", "n": 4, "audio": ["a.wav"], "temperature": 0}).to_string(), json!(["n", "audio"])),
        ("d", json!({"prompt": "a", "n": 1, "audio": null, "id": 7, "answer": "b"}).to_string(), Value::Null),
        (
            "d",
            json!({"session_id": "s", "turns": [{"text": "a", "delay": 5}]}).to_string(),
            json!(["delay", "session_id"]),
        ),
        ("d", json!({"data": [{"session_id": "s", "payloads": [{"prompt": "a"}]}]}).to_string(), json!(["session_id"])),
        ("d", format!("{}\n{}", batch("x"), batch("x")), Value::Null),
        ("d", format!("{}\n{}", batch("x"), batch("y")), json!(["model"])),
        ("d.csv", "Prompt,Video URL\na,a.mp4\n".to_owned(), json!(["Video URL"])),
    ] {
        let (_, ran) = send(name, &content, "");
        assert_eq!(ran.summary()["workload"]["file"]["unused_fields"], unused, "{content}");
        assert_eq!(ran.fired("unused_fields"), unused.is_array());
    }
    assert!(plan("d", r#"{"prompt": "a", "answer": "b"}"#, "--dataset").exits(0).stderr.contains("`answer`"));
}

#[test]
fn a_text_file_is_one_prompt_a_line_whatever_its_first_line_says() {
    for first in [
        "Question, what is a cache?",
        "prompt",
        "text;id",
        "time,input,output",
        r#"{"prompt": "a"}"#,
        r#"["a"] is what?"#,
    ] {
        assert_eq!(said("d.txt", format!("{first}\nOne, two\n"), ""), [&format!("user: {first}"), "user: One, two"]);
    }
    assert_eq!(said("d", "Question, what is a cache?", ""), ["user: Question, what is a cache?"]);
    assert_eq!(said("d.txt", "{\"prompt\": \"a\"}\n{\"prompt\": \"b\"}\n", ""), ["user: a", "user: b"]);
    plan("d", "version https://git-lfs.github.com/spec/v1\nsize 9\n", "--dataset").refuses(&["git lfs pull"]);
}

#[test]
fn a_list_of_other_things_is_not_taken_for_rows() {
    let trace = json!({"timestamp": 0, "input_length": 9, "output_length": 2, "hash_ids": [1]});
    plan("d", trace.to_string(), "--dataset").refuses(&["--trace"]);
    plan("d", json!({"choices": [{"turns": ["An answer."]}]}).to_string(), "--dataset").refuses(&["no prompt"]);
}

#[test]
fn messages_that_ask_nothing_are_left_out() {
    let row = |content: Value| format!("{}\n", json!({"messages": [{"role": "user", "content": content}]}));
    assert_eq!(said("d", [json!(""), Value::Null, json!("Hi")].map(row).concat(), ""), ["user: Hi"]);
}
