//! `tokenlag demo`: the real commands, against a simulator in the same process.

use anyhow::{Context, Result};
use tokenlag_sim::model::{Hardware, Speed};
use tokenlag_sim::server::{Config, Sim};

use crate::cli::{self, Command, OutputFlags};
use crate::exit::Exit;

pub fn execute(output: OutputFlags) -> Result<Exit> {
    let sim = Sim::start(Config::new(Speed::Batching(Hardware::default()))).context("cannot start the simulator")?;
    let line = format!("run {} --concurrency 16 --requests 100 --output-tokens 32", sim.address());
    let Command::Run(mut flags) = cli::parse_from(line.split(' ').map(str::to_owned))? else {
        unreachable!("the line starts with run")
    };
    flags.output = output;
    super::run::execute(&flags)
}
