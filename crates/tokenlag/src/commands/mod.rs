//! One module for each command.

mod ab;
mod capacity;
mod compare;
mod demo;
mod manual;
mod report;
pub mod run;
mod selftest;
mod sim;
mod sweep;
mod watch;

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
        Command::Ab(flags) => ab::execute(&flags),
        Command::Watch(flags) => watch::execute(&flags),
        Command::Compare(flags) => compare::execute(&flags),
        Command::Sim(flags) => sim::execute(flags),
        Command::Selftest(flags) => selftest::execute(&flags),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man_page(),
    }
}
