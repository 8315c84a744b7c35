//! What the checks of a run may look at.

use super::Problem;
use crate::analysis::backlog::Backlog;
use crate::analysis::gpus::Gpus;
use crate::analysis::latencies::Latencies;
use crate::analysis::load_seen::LoadSeen;
use crate::analysis::outage::Outage;
use crate::analysis::speculation::Speculation;
use crate::analysis::tally::Tally;
use crate::analysis::verdict::Judgement;
use crate::analysis::window::Window;
use crate::record::manifest::Manifest;

pub type Detector = fn(&Evidence) -> Option<Problem>;

pub struct Evidence<'a> {
    pub manifest: &'a Manifest,
    pub tally: &'a Tally,
    pub all: &'a Latencies,
    pub load: &'a LoadSeen,
    pub window: Option<Window>,
    pub backlog: Backlog,
    pub outages: &'a [Outage],
    pub slo: Option<&'a Judgement>,
    pub speculation: Option<Speculation>,
    pub gpus: Option<Gpus>,
    /// Requests, or with `--turns` conversations.
    pub units_sent: u64,
}
