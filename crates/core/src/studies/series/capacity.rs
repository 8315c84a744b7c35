//! The answer of a capacity search.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Step;
use crate::analysis::verdict::Verdict;
use crate::spec::settings::{Pace, Settings};
use crate::spec::slo::Slo;
use crate::studies::search::{Axis, Conclusion, Gap, TrialResult, bracket};
use crate::text::{figure, percent, round_figure};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    pub over: Axis,
    pub passed: Option<f64>,
    pub failed: Option<f64>,
    /// Where the data point, with no promise.
    pub estimate: Option<f64>,
    /// `None` if the search was interrupted.
    pub conclusion: Option<Conclusion>,
    pub goodput_per_s: Option<f64>,
    pub sentence: String,
}

impl Capacity {
    pub(super) fn new(
        over: Axis,
        conclusion: Option<Conclusion>,
        steps: &[Step],
        slo: &Slo,
        settings: &Settings,
    ) -> Self {
        let results: Vec<TrialResult> = steps.iter().filter_map(|step| step.entry.finding).collect();
        let (passed, failed) = bracket(&results);
        let is_best = |step: &&Step| {
            step.entry.finding.is_some_and(|found| Some(found.load) == passed && found.verdict == Verdict::Pass)
        };
        let best = steps.iter().rfind(is_best);
        let goodput_per_s = best.and_then(|step| step.summary.slo.as_ref()?.goodput_per_s);
        let estimate = Gap::likeliest(&results).estimate();

        let lengths =
            best.or(steps.last()).map_or(settings.workload.describe(), |step| step.summary.lengths.describe());
        let limits = slo.describe();
        let confidence = percent(slo.confidence / 100.0);
        let describe = |load: f64| over.describe(load, settings.workload.unit());
        let failure =
            failed.map_or("no failing load was found".to_owned(), |load| format!("{} failed", describe(load)));
        let sentence = match (passed, conclusion) {
            (Some(load), _) => {
                let goodput = goodput_per_s.map_or("unknown".to_owned(), figure);
                format!(
                    "At {} with {lengths}, the server meets {limits} ({confidence} confidence), for a goodput of {goodput} requests/s; {failure}.",
                    describe(load)
                )
            }
            (None, Some(Conclusion::NoLoadPasses)) => {
                format!("With {lengths}, the server misses {limits} even when requests do not compete; {failure}.")
            }
            (None, _) => {
                let guess = estimate
                    .map(|load| format!(", and the data point to about {}", describe(load)))
                    .unwrap_or_default();
                format!(
                    "With {lengths}, no load was shown to meet {limits} at {confidence} confidence; {failure}{guess}."
                )
            }
        };
        Self { over, passed, failed, estimate, conclusion, goodput_per_s, sentence }
    }

    pub(super) fn verdict(&self) -> Verdict {
        match (self.passed, self.failed, self.conclusion) {
            (Some(_), ..) => Verdict::Pass,
            (_, _, Some(Conclusion::NoLoadPasses)) => Verdict::Fail,
            _ => Verdict::Undecided,
        }
    }
}

impl Axis {
    pub fn describe(self, load: f64, unit: &str) -> String {
        match self {
            Axis::Rate => format!("{} {unit}s/s", round_figure(load)),
            Axis::Concurrency => Pace::Closed { concurrency: load as u32 }.describe(unit),
            Axis::Speed => format!("{} times the trace's traffic", round_figure(load)),
        }
    }
}
