//! One module for each command.

mod capacity;
mod demo;
mod report;
mod run;
mod sim;
mod sweep;

use anyhow::Result;

use crate::cli::Command;
use crate::exit::Exit;

pub fn dispatch(command: Command) -> Result<Exit> {
    match command {
        Command::Demo(flags) => demo::execute(flags),
        Command::Run(flags) => run::execute(&flags),
        Command::Sweep(flags) => sweep::execute(&flags),
        Command::Capacity(flags) => capacity::execute(&flags),
        Command::Report(flags) => report::execute(&flags),
        Command::Sim(flags) => sim::execute(flags),
    }
}
