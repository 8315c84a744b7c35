//! `tokenlag selftest`: ordinary runs against the simulator, checked against its log.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokenlag_analysis::studies::selftest::{SelftestStep, SelftestSummary, TrueTiming};
use tokenlag_core::spec::length::Length;
use tokenlag_core::text::round_figure;
use tokenlag_core::time::{MILLISECOND, Nanos, to_ms, to_s};
use tokenlag_engine::backend::Network;
use tokenlag_engine::spec::OutputSpec;
use tokenlag_engine::store::{Destination, Folder};
use tokenlag_engine::{Engine, Measured, RunSpec};
use tokenlag_formats::read_json_lines;
use tokenlag_model::scheduler::Speed;
use tokenlag_report::words::summaries;
use tokenlag_sim::server::{Config, LogLine, Sim};

use crate::deliver::deliver;
use crate::exit::Exit;
use crate::next;
use crate::observer::QuietObserver;
use crate::show::terminal;
use crate::signals;

const RATES: [f64; 8] = [50.0, 200.0, 500.0, 1000.0, 2000.0, 4000.0, 8000.0, 16_000.0];
const SPEED: Speed = Speed::Fixed { ttft: 50 * MILLISECOND, tpot: 10 * MILLISECOND };
/// No step starts after this long.
const LATEST_START: Duration = Duration::from_secs(19);

pub fn execute(output: &OutputSpec) -> Result<Exit> {
    Folder::expect_unused(output.out.as_deref())?;
    let (started, mut steps) = (Instant::now(), Vec::<SelftestStep>::new());
    let (mut rates, mut is_second_try) = (&RATES[..], false);
    while let Some(&rate) = rates.first().filter(|_| started.elapsed() < LATEST_START) {
        terminal::note(&format!("Trying {} requests/s.", round_figure(rate)));
        let step = step(rate)?;
        if signals::received().is_some() {
            break;
        }
        // One flaw may be a stray pause of the machine. A second at the same load is its limit.
        (rates, is_second_try) = match (&step.flaw, is_second_try) {
            (None, _) => (&rates[1..], false),
            (Some(_), false) => (rates, true),
            (Some(_), true) => (&[][..], true),
        };
        steps.push(step);
    }
    let result = summaries::selftest(SelftestSummary::new(steps, tokenlag_net::PRECISE));
    let folder = Some(Folder::create(output.out.as_deref(), "selftest")?);
    deliver(Measured { result, folder, fault: None }, output.format(), |_, _| next::measure_server())
}

fn spec(url: String, rate: f64) -> RunSpec {
    let mut spec = RunSpec::default();
    spec.target.urls = vec![url];
    spec.target.is_direct = true;
    spec.target.timeout_s = Some(5.0);
    spec.target.no_probe = true;
    spec.target.no_server_metrics = true;
    spec.load.rates = vec![rate];
    spec.load.duration_s = Some(2.0);
    // All of the load, even as one task of a scheduler's job.
    spec.load.shard = Some("0/1".to_owned());
    spec.workload.input_tokens = vec![Length::Fixed(64)];
    spec.workload.output_tokens = vec![Length::Fixed(32)];
    spec
}

fn step(rate: f64) -> Result<SelftestStep> {
    let scratch = tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")?;
    let log = scratch.path().join("truth.jsonl");
    let mut sim = Sim::start(Config { log: Some(File::create(&log)?), prefix_cache_tokens: 0, ..Config::new(SPEED) })
        .context("cannot start the simulator")?;
    let engine = Engine { backend: &Network, observer: &QuietObserver };
    // Saved, since writing records is part of the work whose effect is measured.
    let run =
        engine.run(&spec(sim.address().to_string(), rate), Destination::Folder(&scratch.path().join("run")))?.result;
    sim.stop().context("the simulator stopped")?;

    let (origin, mut truths) = (run.manifest.started_at.parse::<Timestamp>()?.as_nanosecond() as Nanos, Vec::new());
    read_json_lines(&log, |line: LogLine| {
        truths.extend(line.first_ns.zip(line.last_ns).map(|(first, last)| TrueTiming {
            arrived_s: to_s(line.arrived_ns - origin),
            ttft_ms: to_ms(first - line.arrived_ns),
            tpot_ms: to_ms(last - first) / f64::from(line.tokens.max(2) - 1),
        }));
        Ok(())
    })?;
    Ok(SelftestStep::new(&run.summary, run.tally.samples(), &truths))
}
