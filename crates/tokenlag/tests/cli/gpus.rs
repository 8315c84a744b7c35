//! Figures for each GPU, and energy from a stand-in for the DCGM exporter.

use crate::command::*;
use crate::mock::Mock;

/// Two GPUs that draw 150 W each. With no counter of energy the power is that of the gauges, whenever they are read.
pub fn exporter() -> Mock {
    Mock::bare(|request, peer| {
        let gauges = [("POWER_USAGE", 150), ("GPU_UTIL", 80), ("FB_USED", request.number)];
        let gpu = |id| gauges.map(|(name, value)| format!("DCGM_FI_DEV_{name}{{gpu=\"{id}\"}} {value}\n")).concat();
        peer.respond(200, gpu(0) + &gpu(1));
    })
}

#[test]
fn power_gives_joules_a_token_beside_the_servers_own_metrics() {
    let simulator = Simulator::start(fixed(5, 1));
    let exporter = exporter();
    let line = format!(
        "run {} --out out -d 3 -o 8 --gpus 4 --price-per-hour 2 --gpu-metrics-url {}",
        simulator.url, exporter.url
    );
    let ran = retried(|| tokenlag(&line).run().exits(0));
    let (summary, gpus) = (ran.summary(), ran.summary()["gpus"].take());
    let rate = number(&summary["throughput"]["output_tokens_per_s"]);
    for (figure, expected) in [
        ("power_w", 300.0),
        ("busy", 0.8),
        ("joules_per_output_token", 300.0 / rate),
        ("output_tokens_per_s_per_gpu", rate / 4.0),
    ] {
        assert!((number(&gpus[figure]) / expected - 1.0).abs() < 1e-9, "{figure}: {gpus}");
    }
    assert!(summary["server"]["metrics"].as_array().unwrap().len() == 1 && ran.fired("gpu_count_differs"));
    assert!(
        ran.stdout.contains("J an output token") && ran.stdout.contains("a million of those cost"),
        "{}",
        ran.stdout
    );
    assert!(ran.then("report out --gpus 2 --json").run().exits(0).printed()["gpus"]["count"] == 2);
}

#[test]
fn an_exporter_that_never_refreshed_gives_no_power() {
    let simulator = Simulator::start(fixed(5, 1));
    let exporter =
        Mock::bare(|_, peer| peer.respond(200, "DCGM_FI_DEV_POWER_USAGE 60\nDCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION 9e9"));
    let ran = retried(|| {
        tokenlag(format!("run {} --out out -d 1 --gpu-metrics-url {}", simulator.url, exporter.url)).run().exits(0)
    });
    assert!(ran.fired("gpu_metrics_stale") && ran.summary()["gpus"]["power_w"].is_null());
}

#[test]
fn an_exporter_counts_once_under_two_names_and_a_page_without_gpus_is_named() {
    let simulator = Simulator::start(fixed(5, 1));
    let page =
        |request: &crate::mock::Request| format!("DCGM_FI_DEV_POWER_USAGE{{UUID=\"a\"}} 100.{:06}", request.number);
    let exporter = Mock::bare(move |request, peer| peer.respond(200, page(request)));
    let pages = [format!("{}/a", exporter.url), format!("{}/b", exporter.url), format!("{}/metrics", simulator.url)];
    let line = format!("run {} --out out -d 2 --gpu-metrics-url {}", simulator.url, pages.join(" --gpu-metrics-url "));
    let ran = retried(|| tokenlag(&line).run().exits(0));
    assert_eq!(number(&ran.summary()["gpus"]["power_w"]).round(), 100.0);
    assert!(ran.fired("metrics_unread") && ran.summary()["checks"].to_string().contains("no GPU on it"));
}
