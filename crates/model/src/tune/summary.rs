//! `summary.json` of a tuning.

use serde::Serialize;
use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::run::verification::Verification;
use tokenlag_analysis::studies::series::{Axis, Capacity};
use tokenlag_core::record::manifest::FORMAT;
use tokenlag_core::spec::labels::Labels;
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::spec::workload::Workload;

use super::ranking::{Ranking, measured};
use super::{Failure, Role};
use crate::combinations::Combination;
use crate::prediction::{Estimate, Ratio};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TuneSummary {
    pub format: u32,
    #[serde(flatten)]
    pub labels: Labels,
    /// False if the client spoiled a search.
    pub valid: bool,
    /// Whether it ended while some combination could still be the best.
    pub partial: bool,
    pub simulated: bool,
    pub slo: Option<Slo>,
    pub over: Axis,
    pub workload: Workload,
    /// How often the server was started, and how long all of that took.
    pub launches: usize,
    pub seconds: f64,
    /// Whether they are ranked by their capacity for each GPU.
    pub is_per_gpu: bool,
    /// Null if none was measured to meet the SLO at any load.
    pub best: Option<Best>,
    /// The first has the user's own settings.
    pub candidates: Vec<Candidate>,
    /// Over all starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    pub sentences: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Best {
    pub settings: Combination,
    /// Without its secrets.
    pub command: String,
    pub capacity: Capacity,
    pub folder: String,
    /// How many times the capacity of the user's own settings it has. Null if those have none.
    pub gain: Option<Estimate>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Candidate {
    pub settings: Combination,
    pub status: Status,
    /// For one that was started, from the starts before it.
    pub predicted: Option<Estimate>,
    pub measured: Option<Estimate>,
    /// Whether no load that was tried missed the SLO, so that its capacity may be any higher.
    pub is_lower_bound: bool,
    /// Whether it can't be told from the best, once the noise between starts is allowed for.
    pub ties_with_best: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_per_hour: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "CandidateStatus"))]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Best,
    Measured,
    Failed,
    /// It is predicted not to beat the best by 5%.
    Predicted,
    /// It could still be the best.
    Untried,
}

impl Candidate {
    pub fn capacity(&self) -> Option<Estimate> {
        self.measured.or(self.predicted).filter(|_| self.failure.is_none())
    }
}

impl TuneSummary {
    /// `command` gives the command line of a combination.
    pub fn of(ranking: &Ranking, command: impl Fn(&Combination) -> String) -> Self {
        let (manifest, contenders, best) = (ranking.manifest, ranking.contenders(), ranking.best().map(|own| own.0));
        let is_per_gpu = manifest.tried.iter().any(|own| own.role == Role::Gpus && own.list.values.len() > 1);
        let candidate = |(place, settings): (usize, &Combination)| {
            let (start, times) = (ranking.start_of(place), ranking.parallelism(place) / ranking.parallelism(0));
            let hardware = manifest.settings.hardware;
            let gpus = hardware.gpus.map(f64::from).or(is_per_gpu.then(|| ranking.parallelism(0)));
            Candidate {
                settings: settings.clone(),
                status: match start {
                    _ if best == Some(place) => Status::Best,
                    Some((_, Some(_))) => Status::Measured,
                    Some(_) => Status::Failed,
                    None if contenders.contains(&place) => Status::Untried,
                    None => Status::Predicted,
                },
                predicted: start.map_or_else(|| ranking.predicted(place), |(start, _)| start.predicted),
                measured: start.and_then(|(_, found)| found.map(measured)),
                is_lower_bound: start
                    .and_then(|own| own.1)
                    .is_some_and(|own| own.passed.is_some() && own.estimate.or(own.failed).is_none()),
                ties_with_best: false,
                gpus: gpus.map(|own| (own * times).ceil() as u32),
                price_per_hour: hardware.price_per_hour.map(|price| price * times),
                failure: start.and_then(|(start, _)| start.failure.clone()),
            }
        };
        let mut candidates: Vec<Candidate> = ranking.combinations.iter().enumerate().map(candidate).collect();
        let per_gpu = |(place, own): (usize, &Candidate)| {
            let noise = if own.measured.is_some() { ranking.start_noise } else { 0.0 };
            let gpus = Ratio { log: ranking.parallelism(place).ln(), errors: [noise; 2] };
            Some(Ratio::of(own.capacity()?)?.over(gpus))
        };
        let scores: Vec<Option<Ratio>> = candidates.iter().enumerate().map(per_gpu).collect();
        let lead = |over: usize| match best? {
            best if best == over => Some(Estimate { estimate: 1.0, range: [1.0; 2].into() }),
            best => Some(scores[best]?.over(scores[over]?).with_range()),
        };
        for (place, own) in candidates.iter_mut().enumerate().filter(|own| best != Some(own.0)) {
            own.ties_with_best = own.is_lower_bound || lead(place).is_some_and(|lead| lead.range.low <= 1.0);
        }
        let best = best.and_then(|best| ranking.start_of(best)).and_then(|(start, capacity)| {
            let settings = ranking.combinations[start.candidate].clone();
            let (capacity, folder) = (capacity?.clone(), start.folder.clone());
            Some(Best { command: command(&settings), settings, capacity, folder, gain: lead(0) })
        });
        Self {
            format: FORMAT,
            labels: manifest.settings.labels.clone(),
            valid: true,
            partial: !contenders.is_empty(),
            simulated: false,
            slo: manifest.settings.slo.clone(),
            over: manifest.over,
            workload: manifest.settings.workload.clone(),
            launches: manifest.starts.len(),
            seconds: manifest.starts.iter().map(|own| own.seconds).sum(),
            is_per_gpu,
            best,
            candidates,
            verification: None,
            sentences: Vec::new(),
        }
    }

    pub fn verdict(&self) -> Verdict {
        match self.best {
            _ if self.partial || !self.valid => Verdict::Undecided,
            Some(_) => Verdict::Pass,
            None => Verdict::Fail,
        }
    }
}
