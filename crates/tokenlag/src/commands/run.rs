//! `tokenlag run`: one load.

use anyhow::{Result, ensure};
use serde_json::json;
use tokenlag_core::plan::{Plan, Planned};
use tokenlag_core::settings::{Pace, Settings};

use crate::cli::MeasureFlags;
use crate::exit::Exit;
use crate::folder::Folder;
use crate::measure::{Session, Supervision, announce_plan};
use crate::show::{self, terminal};

pub fn execute(flags: &MeasureFlags) -> Result<Exit> {
    flags.expect_single_values()?;
    let resolved = flags.resolve()?;
    let settings = resolved.settings.clone();
    if flags.workload.dry_run {
        return dry_run(&[settings]);
    }
    Folder::expect_unused(flags.output.out.as_deref())?;
    let session = Session::open(resolved, std::slice::from_ref(&settings))?;
    let folder = Folder::create(flags.output.out.as_deref(), "run")?;
    announce_plan("Plan", &settings);
    let supervision = Supervision { title: "Measuring", has_seen_enough: &mut |_| false, deadline: None };
    let measured = session.measure(&settings, &folder, supervision)?;
    show::run::present(&measured.summary, flags.output.json);
    if let Some(fault) = measured.fault {
        return Err(fault.into());
    }
    terminal::note(&format!("Saved in {}", folder.path().display()));
    Ok(Exit::of_run(&measured.summary))
}

/// Prints the measured requests of each step, and contacts no server.
pub fn dry_run(steps: &[Settings]) -> Result<Exit> {
    for (step, Settings { load, workload, .. }) in steps.iter().enumerate() {
        let has_end = load.requests.is_some() || !matches!(load.pace, Pace::Closed { .. });
        ensure!(
            has_end,
            "how many requests fit in --duration depends on the server; add --requests or --rate to see a plan"
        );
        for Planned { index, at_s, input_tokens, output_tokens, .. } in Plan::measured(load, workload) {
            let mut line =
                json!({"index": index, "at_s": at_s, "input_tokens": input_tokens, "output_tokens": output_tokens});
            if steps.len() > 1 {
                line["step"] = (step + 1).into();
            }
            if !terminal::result(&line.to_string()) {
                return Ok(Exit::Done);
            }
        }
    }
    Ok(Exit::Done)
}
