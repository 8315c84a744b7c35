//! The public API.

use tokenlag::{Measurement, Metric, Run, Verdict};

use crate::command::*;

#[test]
fn a_measurement_is_made_and_read_back() {
    let (sim, home) = (Simulator::start(fixed(20, 1)), tempfile::tempdir().unwrap());
    let measurement = Measurement::new(&sim.url)
        .set("requests", 12)
        .set("--output-tokens", 5)
        .set("slo", "ttft=5ms")
        .set("percentile", 50)
        .enable("no-probe");
    let made = measurement.run(home.path()).unwrap();
    let read = Run::open(home.path()).unwrap();
    assert_eq!(
        (read.summary_json(), read.succeeded(), read.failed(), read.verdict()),
        (made.summary_json(), 12, 0, Some(Verdict::Fail))
    );

    let mut ttfts = Vec::new();
    read.for_each_request(|request| {
        ttfts.extend(request.ms(Metric::Ttft).filter(|_| request.output_tokens() == Some(5)))
    })
    .unwrap();
    ttfts.sort_by(f64::total_cmp);
    assert_eq!((read.percentile(Metric::Ttft, 50).unwrap().ms, read.percentile(Metric::Ttft, 75)), (ttfts[5], None));
    assert!(measurement.run(home.path()).unwrap_err().to_string().contains("already holds"));
    assert!(measurement.set("rate", "fast").run(home.path()).unwrap_err().to_string().contains("--rate"));
}
