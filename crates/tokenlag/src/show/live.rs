//! Progress while a load runs: a few redrawn lines on a terminal, and an occasional plain line elsewhere.

use std::collections::VecDeque;
use std::io::{IsTerminal, stderr};
use std::time::Instant;

use tokenlag_core::analysis::achieved::AchievedRate;
use tokenlag_core::analysis::sample::Sample;
use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::spec::settings::{Load, Pace, Settings, Warmup};
use tokenlag_core::spec::slo::{Objective, Slo};
use tokenlag_core::stats::{nearest_rank, sorted};
use tokenlag_core::text::{clip, count, figure};

use super::terminal::{self, Tone};

const REDRAW_S: f64 = 0.25;
/// Plain lines come this far apart at first, and then after each further fifth of the time so far.
const PLAIN_LINE_S: f64 = 10.0;
/// Rolling figures cover this many of the latest requests.
const ROLLING: usize = 200;
/// Enough for a P99.
const JUDGED: usize = 2000;
const BAR_CELLS: usize = 20;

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
    /// The TTFT, TPOT and end-to-end time of those that succeeded.
    recent: VecDeque<[Option<f64>; 3]>,
    is_streamed: bool,
    objectives: Vec<Objective>,
    /// The latest requests, if there is an SLO to hold them against.
    judged: VecDeque<Sample>,
    achieved: AchievedRate,
    /// Whether lines can be redrawn.
    redraws: bool,
}

impl LiveView {
    pub fn start(title: &str, settings: &Settings) -> Self {
        let mut load = settings.load.clone();
        let units = load.requests.into_iter().chain(settings.workload.rows_to_end(load.pace)).min();
        load.requests =
            units.map(|count| (load.own_share(count) as f64 * settings.workload.mean_turns()).round() as u64);
        let redraws = stderr().is_terminal() && !terminal::is_dumb();
        Self {
            title: settings
                .labels
                .label
                .as_ref()
                .map_or(title.to_owned(), |label| format!("{} ({title})", clip(label, 30))),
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
            objectives: settings.slo.iter().flat_map(Slo::objectives).collect(),
            judged: VecDeque::new(),
            achieved: AchievedRate::new(
                load.own_slots().filter(|_| matches!(load.pace, Pace::Closed { .. })).map(u64::from),
            ),
            redraws,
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
        if !is_ok {
            self.failed += 1;
            self.last_error =
                Some(format!("{}: {}", record.outcome.name(), record.error.as_deref().unwrap_or_default()));
        }
        self.recent.push_back([record.ttft_ms, record.tpot_ms, record.e2e_ms].map(|ms| ms.filter(|_| is_ok)));
        self.recent.drain(..self.recent.len().saturating_sub(ROLLING));
        self.judged.extend((!self.objectives.is_empty()).then(|| Sample::of(record)));
        self.judged.drain(..self.judged.len().saturating_sub(JUDGED));
    }

    pub fn update(&mut self, in_flight: usize) {
        let elapsed_s = self.started.elapsed().as_secs_f64();
        self.achieved.note_in_flight(elapsed_s, in_flight as u64);
        if elapsed_s - self.shown_s
            >= if self.redraws { REDRAW_S } else { PLAIN_LINE_S.max(self.shown_s / 5.0).min(600.0) }
        {
            self.shown_s = elapsed_s;
            let lines = self.lines(elapsed_s, in_flight);
            super::stderr::write_if_idle(if self.redraws { redrawn(&lines) } else { lines.join("; ") + "\n" });
        }
    }

    fn lines(&self, elapsed_s: f64, in_flight: usize) -> Vec<String> {
        let offered = if self.load.pace == Pace::Unstated { "probes".to_owned() } else { self.load.pace.label() };
        let achieved = self.achieved.per_s().map_or("-".to_owned(), |rate| format!("{}/s", figure(rate)));
        let columns: &[_] = if self.is_streamed { &[(0, "TTFT"), (1, "TPOT")] } else { &[(2, "End to end")] };
        let rolling = columns.iter().map(|&(column, name)| {
            let values = sorted(self.recent.iter().filter_map(|figures| figures[column]).collect());
            let [p50, p90] = [0.5, 0.9].map(|share| nearest_rank(&values, share).map_or("-".to_owned(), figure));
            format!("{name} P50 {p50} P90 {p90} ms")
        });
        let mut lines = vec![
            format!("{}: {}", self.title, self.progress(elapsed_s)),
            format!("{} ended, {} failed, {in_flight} in flight", count(self.ended), count(self.failed)),
            format!("offered {offered}, achieved {achieved}"),
            rolling.collect::<Vec<_>>().join(", "),
        ];
        let judged = Vec::from_iter(self.judged.iter().copied());
        let limits: Vec<_> = self.objectives.iter().map(|own| own.seen_in(&judged).beside_limit()).collect();
        lines.extend((!limits.is_empty()).then(|| limits.join(", ")));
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
            seconds => format!(", {}:{:02} left", (seconds / 60.0) as u64, seconds as u64 % 60),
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
    let width = terminal::stderr_width().unwrap_or(80).max(3);
    let row = |(number, line): (usize, &String)| {
        let line = clip(line, width - 2);
        format!("{}\x1b[K\n", if number == 0 { terminal::paint(&line, Tone::Strong, true) } else { line })
    };
    format!("\r\x1b[?7l{}\x1b[J\x1b[?7h\x1b[{}A", lines.iter().enumerate().map(row).collect::<String>(), lines.len())
}
