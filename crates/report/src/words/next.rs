//! The command to run next, and what it is for.

use itertools::Itertools;
use tokenlag_core::text::printable;

#[derive(Clone, Copy)]
pub enum Purpose {
    TestThisMachine,
    MeasureServer,
    VaryLoad,
    /// With whether the command has the user's own SLO, and no example of one.
    MeasureCapacity(bool),
    PredictCapacity(bool),
    SizeFleet,
    ConfirmCount,
    WatchHeadroom,
    ServeBest,
    SetGate,
    Share,
}

pub struct Next {
    pub purpose: Purpose,
    pub commands: Vec<String>,
    /// Whether they leave out flags that may hold a secret.
    pub omits_secret_flags: bool,
}

impl Next {
    pub fn new(purpose: Purpose, command: String) -> Self {
        Self { purpose, commands: vec![command], omits_secret_flags: false }
    }

    pub fn text(&self) -> String {
        let purpose = match self.purpose {
            Purpose::TestThisMachine => "to see how much load this machine can time",
            Purpose::MeasureServer => "to measure your own server",
            Purpose::VaryLoad => "to see how the wait grows with load",
            Purpose::MeasureCapacity(true) => "to measure the highest load that meets the SLO",
            Purpose::MeasureCapacity(false) => "to measure the highest load that meets a target such as this",
            Purpose::PredictCapacity(true) => "to predict the highest load that meets the SLO",
            Purpose::PredictCapacity(false) => "to predict the highest load that meets a target such as this",
            Purpose::SizeFleet => "to count the replicas for a load such as this",
            Purpose::ConfirmCount => "to confirm the count with one replica's share of the load",
            Purpose::WatchHeadroom => "to keep watching the room that live traffic leaves",
            Purpose::ServeBest => "to start the server with the best settings",
            Purpose::SetGate => "to let the exit status decide, with limits such as these",
            Purpose::Share => "to paste this into a pull request",
        };
        let secrets = if self.omits_secret_flags { " (add your key, headers and extra body again)" } else { "" };
        let commands = self.commands.iter().map(|command| format!("  {}", printable(command))).join("\n");
        format!("Next, {purpose}{secrets}:\n{commands}")
    }
}
