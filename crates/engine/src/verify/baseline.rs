//! What an idle server's replies to each workload have shown.

use tokenlag_core::record::UnmeasuredReplies;
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::spec::workload::Workload;

use super::transcript::Transcript;

pub struct Baseline {
    pub replies: UnmeasuredReplies,
    pub transcript: Transcript,
    /// Over all times that it was asked.
    pub asked: u64,
    pub seconds: f64,
}

/// One for each workload that a session has sent, since what a model gets wrong depends on that.
#[derive(Default)]
pub struct Baselines(Vec<(Workload, Baseline)>);

/// What is the same in all steps of one workload.
fn kind_of(settings: &Settings) -> Workload {
    let mut workload = settings.workload.unsalted();
    workload.source.skip_rows(0, |_| 0);
    workload
}

impl Baselines {
    pub fn has(&self, settings: &Settings) -> bool {
        self.0.iter().any(|(own, _)| *own == kind_of(settings))
    }

    pub fn add(&mut self, settings: &Settings, baseline: Baseline) {
        self.0.push((kind_of(settings), baseline));
    }

    pub fn take(&mut self, settings: &Settings) -> Option<Baseline> {
        let kind = settings.load.verifies.then(|| kind_of(settings))?;
        Some(self.0.swap_remove(self.0.iter().position(|(own, _)| *own == kind)?).1)
    }

    /// A leak counts in one run only, and each run has a transcript of its own.
    pub fn put_back(&mut self, settings: &Settings, mut baseline: Baseline) {
        (baseline.replies.before.leaked, baseline.replies.after.leaked) = (0, 0);
        self.add(settings, Baseline { transcript: Transcript::new(&settings.workload), ..baseline });
    }
}
