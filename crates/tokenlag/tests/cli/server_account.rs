//! What a server says of itself and of its requests: settings, ids and latency histograms.

use std::sync::Mutex;

use serde_json::json;

use crate::command::*;
use crate::mock::{Mock, pause};

/// Like vLLM after a hundred slow requests. It accounts for 10 ms of each request, and takes 60 more.
fn vllm() -> Mock {
    let served = Mutex::new(0.0);
    Mock::bare(move |request, peer| match request.target.as_str() {
        "/v1/models" => peer.respond(200, json!({"data": [{"id": "m", "owned_by": "vllm"}]})),
        "/version" => peer.respond(200, json!({"version": "0.9", "key": "hush-hush"})),
        "/metrics" => {
            let served = *served.lock().unwrap();
            let histogram = |(name, each_s): (&str, f64)| {
                format!(
                    "vllm:{name}_seconds_sum {}\nvllm:{name}_seconds_count {}\n",
                    500.0 + each_s * served,
                    100.0 + served
                )
            };
            let stages =
                [("time_to_first_token", 0.01), ("request_queue_time", 0.005), ("request_prefill_time", 0.003)];
            peer.respond(200, stages.map(histogram).concat() + "vllm:cache_config_info{block_size=\"16\"} 1\n");
        }
        _ => {
            pause(70);
            *served.lock().unwrap() += 1.0;
            peer.raw(format!(
                "HTTP/1.1 200 OK\r\nX-Request-Id: id-{}\r\nTransfer-Encoding: chunked\r\n\r\n",
                request.number
            ));
            (0..request.cap()).for_each(|_| _ = peer.word());
            peer.end(json!({"prompt_tokens": request.prompt().split(' ').count(), "completion_tokens": request.cap()}));
        }
    })
}

#[test]
fn its_histograms_split_the_wait_and_the_rest_is_named() {
    let ran = retried(|| tokenlag(format!("run {} {BARE} -n 20 -o 2", vllm().url)).run().exits(0));
    let summary = ran.summary();
    for (stage, ms) in [("ttft", 10.0), ("queue", 5.0), ("prefill", 3.0)] {
        let mean = &summary["server"]["latencies"][stage];
        assert!((number(&mean["mean_ms"]) - ms).abs() < 1e-6 && mean["count"] == 20, "{stage}: {mean}");
    }
    assert_eq!(summary["server"]["latencies"]["ttft"]["client_mean_ms"], summary["metrics"]["ttft_ms"]["mean"]);
    let parts = summary["explanation"]["breakdown"]["all"].as_array().unwrap();
    let part = |cause: &str| number(&parts.iter().find(|part| part["cause"] == cause).unwrap()["ms"]);
    let outside = number(&summary["metrics"]["ttft_ms"]["mean"]) - 10.0;
    assert!((part("intake") - 2.0).abs() < 1e-6 && (part("network") - outside).abs() < 1e-3, "{parts:?}");
    let said = summary["explanation"]["sentences"].to_string();
    assert!(said.contains("in its queue") && said.contains("the network, any gateway, or tokenising"), "{said}");
    assert_eq!(ran.then("report out --json").run().exits(0).printed(), summary);
}

#[test]
fn its_settings_are_saved_and_its_ids_stand_beside_the_slowest_requests() {
    let ran = retried(|| tokenlag(format!("run {} --out out -n 12 -o 2", vllm().url)).run().exits(0));
    assert_eq!(ran.json("out/run.json")["servers"][0]["settings"], json!({"block_size": "16", "version": "0.9"}));
    assert!(!ran.everything().contains("hush-hush"));
    let records = ran.records();
    let slowest = records.iter().max_by(|a, b| number(&a["ttft_ms"]).total_cmp(&number(&b["ttft_ms"]))).unwrap();
    let id = slowest["request_id"].as_str().unwrap();
    assert!(id.starts_with("id-") && ran.summary()["slowest"][0]["request_id"] == id);
    assert!(ran.text("out/report.html").contains(&format!(">{id}<")));
}
