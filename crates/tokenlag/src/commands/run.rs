//! `tokenlag run`: one load.

use anyhow::Result;

use crate::cli::MeasureFlags;
use crate::exit::Exit;
use crate::folder::Folder;
use crate::measure::{Session, Supervision, announce_plan, dry_run};
use crate::show::{self, terminal};

pub fn execute(flags: &MeasureFlags) -> Result<Exit> {
    flags.expect_single_values()?;
    let resolved = flags.resolve()?;
    let settings = resolved.settings.clone();
    if flags.workload.dry_run {
        return dry_run(&[settings], resolved.file.as_ref());
    }
    Folder::expect_unused(flags.output.out.as_deref())?;
    let session = Session::open(resolved, std::slice::from_ref(&settings))?;
    let (settings, folder) = (session.fitted(&settings)?, session.create_folder(flags.output.out.as_deref(), "run")?);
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
