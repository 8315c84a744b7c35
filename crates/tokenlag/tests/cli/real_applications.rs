//! Embeddings, reranking and images against real llama.cpp and Ollama.

use serde_json::json;

use crate::command::*;
use crate::real_servers::url;

/// Each of three requests has four inputs of 60 tokens, as the server counts them.
fn pools(target: &str) {
    let ran = retried(|| tokenlag(format!("run {target} --out out -n 3 --batch 4 -i 60")).run().exits(0));
    assert_eq!(ran.outcomes(), json!({"ok": 3}), "{target}");
    for record in ran.records() {
        assert!(record["inputs"] == 4 && (number(&record["input_tokens"]) - 240.0).abs() <= 4.0, "{target}: {record}");
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_embeds_and_ranks() {
    let (embed, rerank) = (url("TOKENLAG_TEST_EMBED"), url("TOKENLAG_TEST_RERANK"));
    pools(&format!("{embed} --api embeddings"));
    pools(&format!(r#"{embed}/v1/embeddings --extra-body {{"encoding_format":"base64"}}"#));
    pools(&format!("{rerank} --api rerank"));
    tokenlag(format!("run {} --api embeddings", url("TOKENLAG_TEST_LLAMA"))).run().refuses(&["--embeddings"]);
}

#[test]
#[ignore = "needs Ollama"]
fn ollama_embeds_by_itself_and_beside_chat() {
    let url = url("TOKENLAG_TEST_OLLAMA");
    pools(&format!("{url}/api/embed --model minilm"));
    pools(&format!("{url} --api embeddings --model minilm"));
    let classes = "--class chat:model=smollm2,input=60,output=4 --class embed:api=embeddings,model=minilm,input=60";
    let ran = retried(|| tokenlag(format!("run {url} --out out -n 10 {classes}")).run().exits(0));
    let [chat, embed] = [0, 1].map(|class| ran.summary()["by_class"][class].take());
    assert_eq!(ran.outcomes(), json!({"ok": 10}));
    assert!(chat["metrics"]["ttft_ms"]["count"] == chat["requests"]["ok"] && embed["metrics"]["ttft_ms"]["count"] == 0);
    assert!(number(&chat["requests"]["ok"]) > 0.0 && number(&embed["requests"]["ok"]) > 0.0);
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_sees_the_images_in_each_of_its_apis() {
    let url = url("TOKENLAG_TEST_VISION");
    for flags in ["--image-format png", "--api responses", "--api anthropic"] {
        let line = format!("run {url} --out out -n 1 --warmup 0 -i 40 -o 4 --images 1 --image-size 320x200 {flags}");
        let ran = retried(|| tokenlag(&line).run().exits(0));
        // SmolVLM takes 64 tokens for a tile.
        assert!(
            number(&ran.records()[0]["input_tokens"]) >= 104.0 && !ran.fired("input_length"),
            "{flags}: {}",
            ran.stdout
        );
    }
    let blind = format!("run {} --out out -n 1 --warmup 0 --images 1", crate::real_servers::url("TOKENLAG_TEST_LLAMA"));
    assert_eq!(tokenlag(blind).run().exits(1).outcomes(), json!({"http_error": 1}));
}
