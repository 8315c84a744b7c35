//! The result of one run.

use std::path::{Path, PathBuf};

use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::run::sample;
use tokenlag_analysis::run::summary::Summary;
use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::stats::{Distribution, PERCENTILES};
use tokenlag_core::record::Record;
use tokenlag_engine::Silent;
use tokenlag_engine::store::{Folder, RECORDS, Saved, SavedRun};

use super::Error;
use super::error::attempt;

/// A percentile in milliseconds, with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Percentile {
    /// By nearest rank over the successful requests.
    pub ms: f64,
    /// `None` if there were too few requests for this bound.
    pub low_ms: Option<f64>,
    /// `None` if there were too few requests for this bound.
    pub high_ms: Option<f64>,
}

impl Percentile {
    pub(super) fn of(distribution: &Distribution, percentile: u8) -> Option<Self> {
        let place = PERCENTILES.iter().position(|(name, _)| *name == format!("p{percentile}"))?;
        let [low_ms, high_ms] = distribution.bounds(PERCENTILES[place].0).ends();
        Some(Self { ms: distribution.percentiles()[place]?, low_ms, high_ms })
    }
}

/// A finished run: the summary of a run folder.
#[derive(Clone, Debug)]
pub struct Run {
    pub(super) folder: PathBuf,
    pub(super) summary: Summary,
}

impl Run {
    /// Reads a run folder, such as a step of a sweep or an arm of an A/B test. It writes nothing.
    ///
    /// # Errors
    /// If the folder is not that of one run, is damaged, or has a newer format.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        attempt(|| {
            let folder = Folder::open(folder.as_ref())?;
            anyhow::ensure!(
                matches!(Saved::read(&folder)?, Saved::Run(_)),
                "{} is not a single run; open one of its steps or arms",
                folder.path().display()
            );
            Ok(Self { summary: SavedRun::read(&folder, None, &Silent)?.summary, folder: folder.path().to_owned() })
        })
    }

    /// False if the client itself spoiled the measurement. Check it before any figure.
    pub fn is_valid(&self) -> bool {
        self.summary.valid
    }

    /// Whether the run stopped before its plan ended.
    pub fn is_partial(&self) -> bool {
        self.summary.partial
    }

    /// Whether `verify` found a leak, or more wrong replies than the idle server gives.
    pub fn has_wrong_replies(&self) -> bool {
        self.summary.has_wrong_replies()
    }

    /// The messages of the checks that fired.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.summary.checks.iter().map(|check| check.message.as_str())
    }

    /// How many requests succeeded.
    pub fn succeeded(&self) -> u64 {
        self.summary.all.requests.ok
    }

    /// How many requests failed. No percentile covers them.
    pub fn failed(&self) -> u64 {
        self.summary.all.requests.failed
    }

    /// P50, P90, P95 or P99. `None` for any other, or if no request has the metric.
    pub fn percentile(&self, metric: Metric, percentile: u8) -> Option<Percentile> {
        Percentile::of(self.summary.all.metric(metric), percentile)
    }

    /// `None` if the run had no SLO.
    pub fn verdict(&self) -> Option<Verdict> {
        self.summary.slo.as_ref().map(|slo| slo.verdict)
    }

    /// All of the summary, as `summary.json` has it.
    pub fn summary_json(&self) -> String {
        serde_json::to_string(&self.summary).expect("a summary is plain data")
    }

    /// Passes on each request in the order that they ended, without holding them in memory.
    ///
    /// # Errors
    /// If the folder can no longer be read.
    pub fn for_each_request(&self, mut visit: impl FnMut(&Request)) -> Result<(), Error> {
        attempt(|| {
            Folder::open(&self.folder)?.read_lines(RECORDS, &Silent, |record| {
                visit(&Request(record));
                Ok(())
            })?;
            Ok(())
        })
    }
}

/// One measured request.
#[derive(Clone, Debug)]
pub struct Request(pub(super) Record);

impl Request {
    /// Its position in the plan.
    pub fn index(&self) -> u64 {
        self.0.index
    }

    /// `ok`, or the kind of failure, as in `requests.jsonl`.
    pub fn outcome(&self) -> &str {
        self.0.outcome.name()
    }

    /// Why it failed, if it did.
    pub fn error(&self) -> Option<&str> {
        self.0.error.as_deref()
    }

    /// `None` if it failed or lacks the metric.
    pub fn ms(&self, metric: Metric) -> Option<f64> {
        sample::Sample::of(&self.0).get(metric)
    }

    /// The length of its prompt, if known.
    pub fn input_tokens(&self) -> Option<u32> {
        self.0.input_tokens
    }

    /// The length of its reply, if known.
    pub fn output_tokens(&self) -> Option<u32> {
        self.0.output_tokens
    }
}
