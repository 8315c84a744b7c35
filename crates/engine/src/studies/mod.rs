//! The studies, each a method of [`Engine`](crate::Engine). Those that send load are loops over one run loop.

mod ab;
mod arm;
mod capacity;
mod compare;
mod fit;
mod fit_recorder;
mod headroom;
mod other_traffic;
mod planning;
mod predict;
mod probing;
mod question;
mod replica_check;
mod report;
mod resuming;
mod run;
mod search_driver;
mod series;
mod simulated_runs;
mod sweep;
mod tune;
mod watch;
mod watcher;
mod window_plan;

pub use headroom::CounterSource;
pub use planning::DryRunPlan;
pub use report::{Report, ReportInputs};
pub use tune::{Launched, Launcher, Processes, TunePlan};
pub use watch::WatchResult;

use crate::ClientFault;
use crate::store::Folder;

/// A study's result, which covers all that was measured however the study ended.
pub struct Measured<T> {
    pub result: T,
    /// `None` if it was to be saved nowhere.
    pub folder: Option<Folder>,
    /// What went wrong on this machine.
    pub fault: Option<ClientFault>,
}
