//! `tokenlag run`: one load.

use anyhow::Result;
use serde_json::json;
use tokenlag_core::plan::Plan;
use tokenlag_core::settings::Settings;
use tokenlag_core::summary::Summary;

use crate::cli::MeasureFlags;
use crate::exit::Exit;
use crate::folder::Folder;
use crate::measure::{Decision, Session, announce_plan};
use crate::show::{self, terminal};

pub fn execute(flags: &MeasureFlags) -> Result<Exit> {
    flags.expect_single_values()?;
    let resolved = flags.resolve()?;
    let settings = resolved.settings.clone();
    if flags.workload.dry_run {
        return dry_run(&settings);
    }
    Folder::expect_unused(flags.output.out.as_deref())?;
    let session = Session::open(resolved, std::slice::from_ref(&settings))?;
    let folder = Folder::create(flags.output.out.as_deref(), "run")?;
    announce_plan(&settings);
    let measured = session.measure(&settings, &folder, "Measuring", &mut |_| Decision::GoOn)?;
    present(&measured.summary, flags.output.json);
    if let Some(fault) = measured.fault {
        return Err(fault.into());
    }
    terminal::note(&format!("Saved in {}", folder.path().display()));
    Ok(Exit::of_run(&measured.summary))
}

pub fn present(summary: &Summary, as_json: bool) {
    if as_json {
        terminal::json(summary)
    } else {
        show::run::print(summary)
    }
    terminal::checks(&summary.checks);
}

fn dry_run(settings: &Settings) -> Result<Exit> {
    let has_end = settings.load.requests.is_some()
        || Plan::measured(&settings.load, &settings.workload).all(|planned| planned.at_s.is_some());
    anyhow::ensure!(
        has_end,
        "how many requests fit in --duration depends on the server; add --requests or --rate to see a plan"
    );
    for planned in Plan::measured(&settings.load, &settings.workload) {
        let line = json!({"index": planned.index, "at_s": planned.at_s, "input_tokens": planned.input_tokens, "output_tokens": planned.output_tokens});
        if !terminal::result(&line.to_string()) {
            break;
        }
    }
    Ok(Exit::Done)
}
