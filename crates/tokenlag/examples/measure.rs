// cargo run --example measure -- localhost:8000 my-run

use tokenlag::{Measurement, Metric};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (url, folder) = arguments.next().zip(arguments.next()).ok_or("give a URL and a new folder")?;
    let run = Measurement::new(url).set("concurrency", 4).set("requests", 40).run(folder)?;

    run.warnings().for_each(|warning| eprintln!("warning: {warning}"));
    println!("{} succeeded and {} failed", run.succeeded(), run.failed());
    if let Some(ttft) = run.percentile(Metric::Ttft, 50).filter(|_| run.is_valid()) {
        println!("median TTFT {:.1} ms, between {:.1?} and {:.1?}", ttft.ms, ttft.low_ms, ttft.high_ms);
    }
    Ok(())
}
