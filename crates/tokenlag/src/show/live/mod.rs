//! Progress while a load runs: a few redrawn lines on a terminal, and an occasional plain line elsewhere.

mod series;
mod sparkline;

pub use series::SeriesProgress;

use std::collections::{BTreeMap, VecDeque};
use std::io::{IsTerminal, stderr};
use std::time::Instant;

use tokenlag_analysis::run::achieved::AchievedRate;
use tokenlag_analysis::run::judging::Conditions;
use tokenlag_analysis::run::sample::Sample;
use tokenlag_analysis::run::verdict::Judgement;
use tokenlag_analysis::stats::{nearest_rank, sorted};
use tokenlag_core::record::reading::Reading;
use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::spec::settings::{Load, Pace, Settings, Warmup};
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::text::{clip, count, figure};
use tokenlag_report::style::Tone;
use tokenlag_report::words::slo::beside_limit;

use crate::show::terminal;
use sparkline::Sparkline;

const REDRAW_S: f64 = 0.25;
/// Plain lines come this far apart at first, and then after each further fifth of the time so far.
const PLAIN_LINE_S: f64 = 10.0;
/// Rolling figures cover this many of the latest requests.
const ROLLING: usize = 200;
/// The SLO is judged on this many of the latest requests, which is enough for a P99.
const JUDGED: usize = 2000;
/// Seconds between verdicts, since judging costs far more than drawing.
const JUDGE_S: f64 = 1.0;
const BAR_CELLS: usize = 20;

/// In milliseconds, of a request that succeeded.
#[derive(Default)]
struct Latencies {
    /// TTFT or, where replies are not streamed, the time from end to end.
    wait: Option<f64>,
    tpot: Option<f64>,
}

#[derive(Default)]
struct Sparklines {
    wait: Sparkline,
    tpot: Sparkline,
    in_flight: Sparkline,
    server_queue: Sparkline,
}

pub struct LiveView {
    title: String,
    load: Load,
    started: Instant,
    /// When the last warm-up request ended, in seconds from `started`.
    warmed_s: f64,
    shown_s: f64,
    warmups: u64,
    ended: u64,
    failed: u64,
    last_error: Option<String>,
    recent: VecDeque<Latencies>,
    is_streamed: bool,
    sparklines: Sparklines,
    /// The latest queue length from each page of metrics.
    waiting: BTreeMap<u16, f64>,
    series: SeriesProgress,
    slo: Option<Slo>,
    /// When the SLO was last judged, and the lines that show the verdict.
    verdict: Option<(f64, [String; 2])>,
    /// The latest requests, if there is an SLO to hold them against.
    judged: VecDeque<Sample>,
    achieved: AchievedRate,
    /// Whether lines can be redrawn.
    redraws: bool,
}

impl LiveView {
    pub fn start(title: &str, settings: &Settings, series: SeriesProgress) -> Self {
        let mut load = settings.load.clone();
        let units = load.requests.into_iter().chain(settings.workload.rows_to_end(load.pace)).min();
        load.requests =
            units.map(|count| (load.own_share(count) as f64 * settings.workload.mean_turns()).round() as u64);
        let labelled = settings.labels.label.as_ref().map(|label| format!("{} ({title})", clip(label, 30)));
        let streams = load.own_slots().filter(|_| matches!(load.pace, Pace::Closed { .. }));
        Self {
            title: labelled.unwrap_or(title.to_owned()),
            load: load.clone(),
            started: Instant::now(),
            warmed_s: if let Warmup::Seconds(seconds) = load.warmup { seconds } else { 0.0 },
            shown_s: 0.0,
            warmups: 0,
            ended: 0,
            failed: 0,
            last_error: None,
            recent: VecDeque::new(),
            is_streamed: settings.stream,
            sparklines: Default::default(),
            waiting: BTreeMap::new(),
            series,
            slo: settings.slo.clone(),
            verdict: None,
            judged: VecDeque::new(),
            achieved: AchievedRate::new(streams.map(u64::from)),
            redraws: stderr().is_terminal() && !terminal::is_dumb(),
        }
    }

    pub fn add_warmup(&mut self) {
        self.warmups += 1;
        self.achieved.add_ended(self.started.elapsed().as_secs_f64());
        if self.warmups == 1 && matches!(self.load.warmup, Warmup::Requests(_)) {
            self.warmed_s = self.started.elapsed().as_secs_f64();
        }
    }

    pub fn add(&mut self, record: &Record) {
        let is_ok = record.outcome == Outcome::Ok;
        self.ended += 1;
        self.achieved.add_ended(self.started.elapsed().as_secs_f64());
        if !is_ok && !record.dropped {
            self.failed += 1;
            self.last_error =
                Some(format!("{}: {}", record.outcome.name(), record.error.as_deref().unwrap_or_default()));
        }
        let (wait, tpot) = (if self.is_streamed { record.ttft_ms } else { record.e2e_ms }, record.tpot_ms);
        self.recent.push_back(if is_ok { Latencies { wait, tpot } } else { Latencies::default() });
        self.recent.drain(..self.recent.len().saturating_sub(ROLLING));
        self.judged.extend(self.slo.as_ref().map(|_| Sample::of(record)));
        self.judged.drain(..self.judged.len().saturating_sub(JUDGED));
        if is_ok && self.redraws {
            let elapsed_s = self.started.elapsed().as_secs_f64();
            self.sparklines.wait.add(elapsed_s, wait);
            self.sparklines.tpot.add(elapsed_s, tpot);
        }
    }

    pub fn add_reading(&mut self, reading: &Reading) {
        self.waiting.extend(reading.waiting.map(|requests| (reading.source, requests)));
        self.sparklines.server_queue.add(self.started.elapsed().as_secs_f64(), self.server_queue());
    }

    fn server_queue(&self) -> Option<f64> {
        self.waiting.values().copied().reduce(|a, b| a + b)
    }

    /// The figures beside their limits, and the verdict on the latest requests that have ended.
    fn judge(&self, slo: &Slo) -> [String; 2] {
        let mut samples = Vec::from_iter(self.judged.iter().copied());
        samples.sort_by(|a, b| a.due_s.total_cmp(&b.due_s));
        let judged = Judgement::of(slo, &samples, Conditions::of(self.load.pace, &samples), None, false);
        let of =
            if self.ended > JUDGED as u64 { format!(" on the latest {}", count(JUDGED as u64)) } else { String::new() };
        let limits: Vec<String> = judged.limits.iter().map(beside_limit).collect();
        [limits.join(", "), format!("SLO so far{of}: {}", judged.verdict.name())]
    }

    pub fn update(&mut self, in_flight: usize) {
        let elapsed_s = self.started.elapsed().as_secs_f64();
        self.achieved.note_in_flight(elapsed_s, in_flight as u64);
        let interval_s = if self.redraws { REDRAW_S } else { PLAIN_LINE_S.max(self.shown_s / 5.0).min(600.0) };
        if elapsed_s - self.shown_s >= interval_s {
            self.shown_s = elapsed_s;
            self.sparklines.in_flight.add(elapsed_s, Some(in_flight as f64));
            if self.verdict.as_ref().is_none_or(|(at_s, _)| elapsed_s - at_s >= JUDGE_S) && self.ended > 0 {
                self.verdict = self.slo.as_ref().map(|slo| (elapsed_s, self.judge(slo)));
            }
            let lines = self.lines(elapsed_s, in_flight);
            super::stderr::write_if_idle(if self.redraws { redrawn(&lines) } else { lines.join("; ") + "\n" });
        }
    }

    fn lines(&self, elapsed_s: f64, in_flight: usize) -> Vec<String> {
        let offered = if self.load.pace == Pace::Unstated { "probes".to_owned() } else { self.load.pace.label() };
        let achieved = self.achieved.per_s().map_or("-".to_owned(), |rate| format!("{}/s", figure(rate)));
        let wait = if self.is_streamed { "TTFT" } else { "End to end" };
        let rolling = |name: &str, latency: fn(&Latencies) -> Option<f64>| {
            let values = sorted(self.recent.iter().filter_map(latency).collect());
            let [p50, p90] = [0.5, 0.9].map(|share| nearest_rank(&values, share).map_or("-".to_owned(), figure));
            format!("{name} P50 {p50} P90 {p90} ms")
        };
        let tpot = if self.is_streamed { format!(", {}", rolling("TPOT", |own| own.tpot)) } else { String::new() };
        let mut lines = vec![
            format!("{}: {}", self.title, self.progress(elapsed_s)),
            format!("{} ended, {} failed, {in_flight} in flight", count(self.ended), count(self.failed)),
            format!("offered {offered}, achieved {achieved}"),
            rolling(wait, |own| own.wait) + &tpot,
        ];
        if self.redraws {
            let charts = [
                self.sparklines.wait.chart(&format!("{wait} P50"), " ms", elapsed_s),
                self.sparklines.tpot.chart("TPOT P50", " ms", elapsed_s),
                self.sparklines.in_flight.chart("In flight", "", elapsed_s),
                self.sparklines.server_queue.chart("Server's queue", "", elapsed_s),
            ];
            lines.extend(charts.into_iter().flatten());
        } else {
            lines.extend(self.server_queue().map(|requests| format!("{requests} in the server's queue")));
        }
        lines.extend(self.verdict.iter().flat_map(|(_, lines)| lines.clone()).chain(self.series.lines()));
        lines.extend(self.last_error.iter().map(|error| format!("last error {}", clip(error, 100))));
        lines
    }

    fn progress(&self, elapsed_s: f64) -> String {
        let measuring_s = elapsed_s - self.warmed_s;
        let is_warming =
            matches!(self.load.warmup, Warmup::Requests(total) if self.warmups < self.load.own_share(total));
        if self.ended == 0 && (is_warming || measuring_s < 0.0) {
            return "warming up".to_owned();
        }
        let by_count = self.load.requests.map(|total| self.ended as f64 / total as f64);
        let by_time = self.load.duration_s.map(|total| measuring_s / total);
        let done = by_count.into_iter().chain(by_time).fold(0.0, f64::max).min(1.0);
        let left = match (measuring_s * (1.0 - done) / done).ceil() {
            _ if done == 1.0 => ", finishing".to_owned(),
            seconds if !seconds.is_finite() => String::new(),
            seconds => format!(", {} left", series::clock(seconds)),
        };
        let filled = (done * BAR_CELLS as f64) as usize;
        let bar = if self.redraws {
            format!("  {}{}", "━".repeat(filled), "·".repeat(BAR_CELLS - filled))
        } else {
            String::new()
        };
        format!("{:.0}%{left}{bar}", (done * 100.0).floor())
    }
}

impl Drop for LiveView {
    /// Leaves the terminal as it was.
    fn drop(&mut self) {
        if self.redraws {
            super::stderr::write("\r\x1b[J".to_owned());
        }
    }
}

/// Draws the lines and returns the cursor to their start. Wrapping is off meanwhile, so each takes one row.
fn redrawn(lines: &[String]) -> String {
    let style = terminal::stderr_style();
    let width = style.width.unwrap_or(80).max(3);
    let row = |(number, line): (usize, &String)| {
        let line = clip(line, width - 2);
        format!("{}\x1b[K\n", if number == 0 { style.paint(&line, Tone::Strong) } else { line })
    };
    format!("\r\x1b[?7l{}\x1b[J\x1b[?7h\x1b[{}A", lines.iter().enumerate().map(row).collect::<String>(), lines.len())
}
