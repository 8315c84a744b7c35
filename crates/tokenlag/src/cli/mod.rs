//! The command line, and its resolution into settings.

mod config;
mod flags;
mod resolve;
mod sim_flags;
mod values;
mod workload;

pub use flags::{CapacityFlags, MeasureFlags, OutputFlags, ReportFlags};
pub use resolve::Resolved;
pub use sim_flags::SimFlags;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Measures how long an LLM server makes its users wait, and how much load it can take.
#[derive(Parser)]
#[command(name = "tokenlag", version, max_term_width = 100, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Try tokenlag against its built-in simulator
    Demo(OutputFlags),
    /// Measure a server under one load
    Run(MeasureFlags),
    /// Measure several loads and lengths, and find the knee
    Sweep(MeasureFlags),
    /// Find the highest load that meets an SLO
    Capacity(CapacityFlags),
    /// Summarise or re-score a saved result
    Report(ReportFlags),
    /// Serve a simulated inference server
    Sim(SimFlags),
}

impl Command {
    fn measure_flags(&mut self) -> Option<&mut MeasureFlags> {
        match self {
            Command::Run(flags) | Command::Sweep(flags) | Command::Capacity(CapacityFlags { measure: flags, .. }) => {
                Some(flags)
            }
            _ => None,
        }
    }
}

/// Reads the arguments that follow the program's name. A request for help comes back as a [`clap::Error`] too.
pub fn parse(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Command> {
    let mut arguments: Vec<OsString> =
        ["tokenlag".into()].into_iter().chain(arguments.into_iter().map(Into::into)).collect();
    let mut program = Cli::command();
    program.build();
    // Flags may need others that only the file has, so the first reading only finds what was typed.
    let typed = Cli::command().ignore_errors(true).try_get_matches_from(&arguments).ok();
    let named = typed
        .as_ref()
        .and_then(|typed| typed.subcommand())
        .and_then(|(name, typed)| Some((program.find_subcommand(name)?, typed)));
    let file =
        named.and_then(|(_, typed)| typed.try_get_one::<PathBuf>("config").ok()?).map(|path| config::locate(path));
    if let (Some(path), Some((command, typed))) = (&file, named) {
        let flags = config::flags_from(path, &program, command, typed)
            .with_context(|| format!("cannot use {}", path.display()))?;
        arguments.splice(2..2, flags);
    }
    let matches = Cli::command().try_get_matches_from(&arguments).map_err(|error| match &file {
        Some(path) if error.use_stderr() => {
            let cause = error.to_string();
            anyhow!(
                "{} (in the flags or in {})",
                cause.split("\n\n").next().unwrap_or_default().trim_start_matches("error: "),
                path.display()
            )
        }
        _ => error.into(),
    })?;
    let mut command = Cli::from_arg_matches(&matches)?.command;
    let own = matches.subcommand().and_then(|(name, matches)| Some((program.find_subcommand(name)?, matches)));
    if let (Some(flags), Some((definition, matches))) = (command.measure_flags(), own) {
        flags.given = config::Given::of(definition, matches);
    }
    Ok(command)
}
