//! What a sweep or a search has found so far, and how long it has left.

use std::time::Instant;

use tokenlag_core::analysis::verdict::Verdict;
use tokenlag_core::studies::series::{SeriesSummary, Step};
use tokenlag_core::text::{figure, round_figure};

#[derive(Clone, Default)]
pub struct Standing {
    found: Vec<String>,
    /// When it was said, the seconds that were left then, and whether they are a budget.
    time_left: Option<(Instant, f64, bool)>,
}

impl Standing {
    pub fn expect(&mut self, seconds: f64, is_budget: bool) {
        self.time_left = Some((Instant::now(), seconds, is_budget));
    }

    pub fn learn(&mut self, series: &SeriesSummary) {
        let rate = |step: &&Step| step.summary.throughput.requests_per_s.unwrap_or(0.0);
        let best = |what: &str, counts: fn(&Step) -> bool| {
            let step = series.steps.iter().filter(|step| counts(step)).max_by(|a, b| rate(a).total_cmp(&rate(b)))?;
            Some(format!("{what} {}/s at {}", figure(rate(&step)), step.summary.load.offered.label()))
        };
        let found = match &series.capacity {
            Some(capacity) => {
                [("capacity about", capacity.estimate), ("passed", capacity.passed), ("failed", capacity.failed)]
                    .map(|(what, load)| Some(format!("{what} {}", round_figure(load?))))
                    .to_vec()
            }
            None => vec![
                best("peak throughput", |_| true),
                best("within the SLO", |step| {
                    step.summary.slo.as_ref().is_some_and(|slo| slo.verdict == Verdict::Pass)
                }),
            ],
        };
        self.found = found.into_iter().flatten().collect();
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let found = (!self.found.is_empty()).then(|| format!("found so far: {}", self.found.join(", ")));
        let left = self.time_left.map(|(since, seconds, is_budget)| {
            let left = clock((seconds - since.elapsed().as_secs_f64()).max(0.0));
            if is_budget { format!("{left} of the budget left") } else { format!("about {left} left in all") }
        });
        found.into_iter().chain(left)
    }
}

pub fn clock(seconds: f64) -> String {
    format!("{}:{:02}", seconds.ceil() as u64 / 60, seconds.ceil() as u64 % 60)
}
