//! Replies recorded from real servers.

use std::path::Path;

use tokenlag_core::api::Api;
use tokenlag_core::record::Outcome;

use crate::replay::replay;

/// Each capture's name, API and body.
pub fn all() -> Vec<(String, Api, String)> {
    let files = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/captures")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let capture = |path: std::path::PathBuf| {
        let name = path.file_name()?.to_str()?.strip_suffix(".txt")?.to_owned();
        let api = match name.split('-').nth(1)? {
            "chat" => Api::Chat,
            "completions" => Api::Completions,
            "responses" => Api::Responses,
            "messages" => Api::Anthropic,
            _ => Api::Ollama,
        };
        let text = std::fs::read_to_string(&path).unwrap();
        let (_, body) = text.split_once("\r\n\r\n").or(text.split_once("\n\n")).unwrap();
        Some((name, api, body.to_owned()))
    };
    let mut captures: Vec<_> = files.filter_map(capture).collect();
    captures.sort_by(|a, b| a.0.cmp(&b.0));
    captures
}

/// The prompt tokens, output tokens and text chunks of the request that each case made.
fn expected(name: &str) -> (Option<u32>, u32, Option<usize>) {
    let (server, rest) = name.split_once('-').unwrap();
    let (route, case) = rest.split_once('-').unwrap_or((rest, ""));
    let takes_extras = ["llama", "vllm"].contains(&server);
    let prompt = match (route, server) {
        ("completions", "ollama") => 36,
        ("completions", _) => 6,
        _ => 39,
    };
    match case {
        "" if ["vllm", "ollama"].contains(&server) => (None, 12, Some(12)),
        "ignore-eos" if takes_extras => (Some(35), 16, None),
        "eos" | "ignore-eos" => (Some(35), 4, Some(3)),
        "max-completion-tokens" => (Some(31), if takes_extras { 3 } else { 10 }, None),
        "one-token" => (Some(prompt), 1, Some(1)),
        // Ollama cut the prompt, and the model answered with its end token alone.
        "too-long" => (Some(2048), 1, Some(0)),
        "unicode" => (Some(55), 16, Some(7)),
        "nostream" => (Some(prompt), 12, Some(1)),
        _ => (Some(prompt), 12, Some(12)),
    }
}

#[test]
fn every_capture_decodes_to_its_counts() {
    let captures = all();
    assert!(captures.len() > 90);
    for (name, api, body) in captures {
        let lines: Vec<_> = body.split_inclusive('\n').zip(1..).map(|(line, ms)| (f64::from(ms), line)).collect();
        let record = replay(api, &lines);
        if name == "transformers-chat-too-long" {
            assert_eq!((record.outcome, record.ttft_ms), (Outcome::Truncated, None));
            continue;
        }
        let (input, output, chunks) = expected(&name);
        let outcome = if chunks == Some(0) { Outcome::Empty } else { Outcome::Ok };
        assert_eq!(
            (record.outcome, record.input_tokens, record.output_tokens),
            (outcome, input, Some(output)),
            "{name}"
        );
        assert!(
            chunks.is_none_or(|chunks| record.gaps_ms.len() + record.first_s.iter().len() == chunks),
            "{name}: {} gaps",
            record.gaps_ms.len()
        );
    }
}

#[test]
fn timings_and_cache_counts_are_read_from_real_replies() {
    let record = |wanted: &str| {
        all().into_iter().find(|(name, ..)| name == wanted).map(|(_, api, body)| replay(api, &[(1.0, body)])).unwrap()
    };
    let llama = record("llama-chat-usage");
    assert_eq!((llama.cached_tokens, llama.server.unwrap().decode_ms), (Some(38), Some(358.297)));
    assert_eq!(llama.system_fingerprint.unwrap(), "b1-3c585b3");
    assert_eq!(record("vllm-chat-usage").cached_tokens, None);
    assert!((record("ollama-api-chat").server.unwrap().decode_ms.unwrap() - 209.836).abs() < 1e-3);
}
