//! The command line, and its resolution into settings.

mod flags;
mod resolve;
mod values;

pub use flags::{CapacityFlags, MeasureFlags, OutputFlags, ReportFlags, SimFlags};
pub use resolve::Resolved;

use anyhow::Result;
use clap::{Parser, Subcommand};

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

pub fn parse() -> Result<Command> {
    Ok(Cli::parse().command)
}

/// Reads flags that tokenlag writes for itself.
pub fn parse_from(arguments: impl IntoIterator<Item = String>) -> Result<Command> {
    Ok(Cli::try_parse_from(["tokenlag".to_owned()].into_iter().chain(arguments))?.command)
}
