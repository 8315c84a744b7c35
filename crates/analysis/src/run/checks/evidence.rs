//! What the checks of a run may look at.

use tokenlag_core::record::manifest::Manifest;

use crate::run::backlog::Backlog;
use crate::run::cancellation::Cancellation;
use crate::run::gpus::Gpus;
use crate::run::latencies::Latencies;
use crate::run::load_seen::LoadSeen;
use crate::run::outage::RunOutage;
use crate::run::speculation::Speculation;
use crate::run::tally::Tally;
use crate::run::verdict::Judgement;
use crate::run::verification::Verification;
use crate::run::window::Window;

pub type Detector<Finding> = fn(&Evidence) -> Option<Finding>;

pub struct Evidence<'a> {
    pub manifest: &'a Manifest,
    pub tally: &'a Tally,
    pub all: &'a Latencies,
    pub load: &'a LoadSeen,
    pub window: Option<Window>,
    pub backlog: Backlog,
    pub outages: &'a [RunOutage],
    pub slo: Option<&'a Judgement>,
    pub speculation: Option<Speculation>,
    pub gpus: Option<Gpus>,
    pub cancellation: Option<Cancellation>,
    pub verification: Option<&'a Verification>,
    /// Requests, or with `--turns` conversations.
    pub units_sent: u64,
}

impl Evidence<'_> {
    pub fn detect<Finding>(&self, detectors: &[Detector<Finding>]) -> impl Iterator<Item = Finding> {
        detectors.iter().filter_map(|detect| detect(self))
    }
}
