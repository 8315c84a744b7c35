//! The last step of a command: saves a result's page and shows it.

use std::path::Path;

use anyhow::Result;
use tokenlag_analysis::run::chart_data::ChartData;
use tokenlag_analysis::studies::compare::ComparisonSummary;
use tokenlag_analysis::studies::selftest::SelftestSummary;
use tokenlag_analysis::studies::series::SeriesSummary;
use tokenlag_engine::spec::Format;
use tokenlag_engine::store::{Folder, REPORT, SavedRun};
use tokenlag_engine::{ClientFault, Measured, Silent, WatchResult};
use tokenlag_model::headroom::HeadroomSummary;
use tokenlag_model::prediction::{FitSummary, Prediction};
use tokenlag_model::tune::TuneSummary;
use tokenlag_report::words::next::Next;
use tokenlag_report::{Page, pages};

use crate::exit::Exit;
use crate::show::terminal;

/// A study's result.
pub trait Deliverable {
    fn summary(&self) -> &impl serde::Serialize;

    /// `source` holds the records that it was made from.
    fn page(&self, source: Option<&Folder>) -> Page;

    fn exit(&self) -> Exit;

    fn save(&self, page: &Page, folder: &Folder) -> Result<()> {
        folder.write_result(self.summary(), page)
    }
}

/// The result is shown even if it can't be saved, or if this machine had a fault. Either then ends the command.
pub fn deliver<T: Deliverable>(
    Measured { result, folder, fault }: Measured<T>,
    format: Format,
    next: impl FnOnce(&T, &Path) -> Next,
) -> Result<Exit> {
    let page = result.page(folder.as_ref());
    let saved = folder.iter().try_for_each(|folder| result.save(&page, folder));
    let printed = terminal::present(result.summary(), &page, format);
    if let Some(fault) = fault.or(saved.err().map(ClientFault::from)) {
        return Err(fault.into());
    }
    folder.iter().for_each(announce);
    printed?;
    if let Some(folder) = &folder {
        terminal::next(&next(&result, folder.path()), format)?;
    }
    Ok(result.exit())
}

pub fn announce(folder: &Folder) {
    terminal::note(&format!("Saved in {}; open {}", folder.path().display(), folder.path().join(REPORT).display()));
}

impl Deliverable for SavedRun {
    fn summary(&self) -> &impl serde::Serialize {
        &self.summary
    }

    fn page(&self, _: Option<&Folder>) -> Page {
        pages::run::page(&self.manifest, &self.summary, &ChartData::of(&self.tally)).labelled(&self.summary.labels)
    }

    fn exit(&self) -> Exit {
        Exit::of_run(&self.summary)
    }
}

impl Deliverable for SeriesSummary {
    fn summary(&self) -> &impl serde::Serialize {
        self
    }

    fn page(&self, source: Option<&Folder>) -> Page {
        let focus =
            self.focus().and_then(|step| Some((step, source?.read_part(&step.entry.folder, None, &Silent).ok()?)));
        let focus = focus.map(|(step, run)| (step, ChartData::of(&run.tally), run.manifest));
        pages::series::page(self, focus.as_ref().map(|(step, chart_data, manifest)| (*step, manifest, chart_data)))
            .labelled(&self.labels)
    }

    fn exit(&self) -> Exit {
        Exit::of_series(self)
    }
}

impl Deliverable for ComparisonSummary {
    fn summary(&self) -> &impl serde::Serialize {
        self
    }

    fn page(&self, _: Option<&Folder>) -> Page {
        let page = pages::comparison::page(self);
        // The arms of an A/B test share their labels.
        match self.arms.first().filter(|_| self.is_ab()) {
            Some(arm) => page.labelled(&arm.summary.labels),
            None => page,
        }
    }

    fn exit(&self) -> Exit {
        Exit::of_comparison(self)
    }
}

impl Deliverable for WatchResult {
    fn summary(&self) -> &impl serde::Serialize {
        &self.summary
    }

    fn page(&self, _: Option<&Folder>) -> Page {
        pages::watch::page(&self.manifest, &self.summary).labelled(&self.summary.labels)
    }

    fn exit(&self) -> Exit {
        Exit::of_watch(&self.summary)
    }
}

impl Deliverable for SelftestSummary {
    fn summary(&self) -> &impl serde::Serialize {
        self
    }

    fn page(&self, _: Option<&Folder>) -> Page {
        pages::selftest::page(self)
    }

    fn exit(&self) -> Exit {
        if self.trusted_per_s.is_some() { Exit::Done } else { Exit::CannotTell }
    }
}

impl Deliverable for FitSummary {
    fn summary(&self) -> &impl serde::Serialize {
        self
    }

    fn page(&self, _: Option<&Folder>) -> Page {
        pages::fit::page(self).labelled(&self.model.labels)
    }

    fn exit(&self) -> Exit {
        match (self.model.went_down(), self.describes) {
            (true, _) => Exit::Missed,
            (_, true) => Exit::Done,
            _ => Exit::CannotTell,
        }
    }
}

impl Deliverable for Prediction {
    fn summary(&self) -> &impl serde::Serialize {
        self
    }

    fn page(&self, _: Option<&Folder>) -> Page {
        pages::prediction::page(self).labelled(&self.labels)
    }

    fn exit(&self) -> Exit {
        if self.describes { self.verdict().map_or(Exit::Done, Exit::of_verdict) } else { Exit::CannotTell }
    }
}

impl Deliverable for HeadroomSummary {
    fn summary(&self) -> &impl serde::Serialize {
        self
    }

    fn page(&self, _: Option<&Folder>) -> Page {
        pages::headroom::page(self).labelled(&self.labels)
    }

    fn exit(&self) -> Exit {
        Exit::of_verdict(self.assessment.verdict)
    }
}

impl Deliverable for TuneSummary {
    fn summary(&self) -> &impl serde::Serialize {
        self
    }

    fn page(&self, _: Option<&Folder>) -> Page {
        pages::tune::page(self).labelled(&self.labels)
    }

    fn exit(&self) -> Exit {
        Exit::of_tuning(self)
    }
}
