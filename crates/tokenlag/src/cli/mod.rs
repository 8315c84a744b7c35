//! The command line.

mod command_flags;
mod key_flags;
mod peer_flags;
mod sim_flags;

pub use command_flags::{CompareFlags, PredictFlags, ReportFlags};
pub use sim_flags::SimFlags;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokenlag_engine::{RunSpec, spec};

const JOBS: [(&str, &[&str]); 6] = [
    ("Measure a server", &["run", "sweep", "capacity"]),
    ("Size a fleet, or tune a server", &["fit", "predict", "tune"]),
    ("Watch production", &["headroom", "watch"]),
    ("Compare, or gate a release", &["compare", "ab", "report"]),
    ("Try it with no server", &["demo", "sim", "selftest"]),
    ("Set up a shell", &["completions", "man"]),
];

/// Measures how long an LLM server makes its users wait, and how much load it can take.
#[derive(Parser)]
#[command(
    name = "tokenlag",
    version,
    max_term_width = 100,
    args_override_self = true,
    after_help = "Examples:
  tokenlag demo
  tokenlag run localhost:8000
  tokenlag fit localhost:8000 --out my-fit
  tokenlag predict my-fit --slo ttft=450ms,tpot=40ms

`tokenlag COMMAND -h` lists its common flags, and --help all of them. --version gives the version.
Exit status: 0 done, 1 a limit missed or no success, 2 could not start, 3 cannot tell."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Try tokenlag against its built-in simulator
    Demo,
    /// Measure a server under one load
    #[command(after_help = "Examples:
  tokenlag run localhost:8000
  tokenlag run localhost:8000 --rate 5 --duration 2m --slo ttft=450ms,tpot=40ms")]
    Run,
    /// Measure several loads and lengths, and find the knee
    #[command(after_help = "Examples:
  tokenlag sweep localhost:8000
  tokenlag sweep localhost:8000 --rate 1,2,4,8 --input-tokens 256,2048")]
    Sweep,
    /// Find the highest load that meets an SLO
    #[command(after_help = "Examples:
  tokenlag capacity localhost:8000 --slo ttft=450ms,tpot=40ms
  tokenlag capacity localhost:8000 --over concurrency --turns 5 --slo e2e=10s --percentile 95")]
    Capacity,
    /// Learn a model of a server, by probing it or from saved results
    #[command(after_help = "Examples:
  tokenlag fit localhost:8000 --input-tokens 100-2500 --output-tokens 20-200 --out my-fit
  tokenlag fit my-run my-sweep

Probing briefly overloads the server.")]
    Fit,
    /// Predict latency, capacity or replicas from a fit, with no load sent
    #[command(after_help = "Examples:
  tokenlag predict my-fit --rate 2,4,8
  tokenlag predict my-fit --slo ttft=450ms,tpot=40ms
  tokenlag predict my-fit --slo ttft=450ms,tpot=40ms --rate 100
  tokenlag predict my-fit --slo ttft=450ms,tpot=40ms --set max-num-seqs=32,64,128")]
    Predict(PredictFlags),
    /// Say how far live traffic can grow, from the servers' own metrics
    #[command(after_help = "Examples:
  tokenlag headroom vllm-0:8000 vllm-1:8000 --slo ttft=450ms,tpot=40ms
  tokenlag headroom localhost:8000 --slo ttft=450ms,tpot=40ms --fit my-fit --listen 9464
  tokenlag headroom --prometheus localhost:9090 --selector 'job=\"vllm\"' --from 6h --slo ttft=1s

It sends no generation request. Exit status: 0 there is room, 1 there is none, 3 cannot tell.")]
    Headroom,
    /// Find the server settings with the most capacity, in few restarts
    #[command(after_help = "Example:
  tokenlag tune localhost:8000 --slo ttft=450ms,tpot=40ms \\
    --serve-cmd 'vllm serve MODEL --max-num-seqs {seqs} --max-num-batched-tokens {tokens}' \\
    --try seqs=256,32,64,128 --try tokens=2048,512,8192

It starts and stops the server itself. The same command with the same --out resumes.")]
    Tune,
    /// Compare arms that differ in one option, taking turns in one run
    #[command(after_help = "Examples:
  tokenlag ab localhost:8000 --vary input-tokens=64,512
  tokenlag ab --vary url=localhost:8000,localhost:8001 -c 4 --max-regression ttft.p50=5%")]
    Ab,
    /// Probe servers lightly for hours or weeks
    #[command(after_help = "Example:
  tokenlag watch localhost:8000 --every 5m --slo ttft=1s --listen 9464

It runs until Ctrl-C, and the same command carries on in the same folder.")]
    Watch,
    /// Summarise, re-score, merge or import saved results
    #[command(after_help = "Examples:
  tokenlag report my-run --slo ttft=1s --percentile 95
  tokenlag report my-run --format markdown
  tokenlag report shard-0 shard-1 --out merged")]
    Report(ReportFlags),
    /// Rank saved results, and tell how they differ from the first
    #[command(after_help = "Examples:
  tokenlag compare batch-8 batch-16 batch-32 --slo ttft=450ms,tpot=40ms
  tokenlag compare before after --max-regression ttft.p50=5%,tpot.p50=5%
  tokenlag compare old-1 old-2 old-3 --vs new-1 new-2 new-3")]
    Compare(CompareFlags),
    /// Serve a simulated inference server
    #[command(after_help = "Example:
  tokenlag sim --port 8000 --ttft 200ms --tpot 20ms")]
    Sim(Box<SimFlags>),
    /// Measure this machine's timing error, and the load up to which it can be trusted
    Selftest,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
}

/// The engine's command whose keys the subcommand `name` takes, if any.
fn keys_of(name: &str) -> Option<spec::Command> {
    Some(match name {
        "run" => spec::Command::Run,
        "sweep" => spec::Command::Sweep,
        "capacity" => spec::Command::Capacity,
        "fit" => spec::Command::Fit,
        "predict" => spec::Command::Predict,
        "headroom" => spec::Command::Headroom,
        "tune" => spec::Command::Tune,
        "ab" => spec::Command::Ab,
        "watch" => spec::Command::Watch,
        "report" => spec::Command::Report,
        "compare" => spec::Command::Compare,
        "demo" | "selftest" => spec::Command::BuiltIn,
        _ => return None,
    })
}

/// Clap has no headings for commands.
fn commands_by_job(definition: &clap::Command) -> String {
    let (heading, literal) = (definition.get_styles().get_header(), definition.get_styles().get_literal());
    let line = |name: &&str| {
        let about = definition.find_subcommand(name).and_then(clap::Command::get_about);
        format!("  {literal}{name:<12}{literal:#} {}\n", about.unwrap_or_default())
    };
    JOBS.map(|(job, names)| format!("{heading}{job}:{heading:#}\n{}", String::from_iter(names.iter().map(line))))
        .join("\n")
        .trim_end()
        .to_owned()
}

pub fn definition() -> clap::Command {
    let top = Cli::command();
    let template = format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}{{after-help}}", commands_by_job(&top));
    top.help_template(template).mut_subcommands(|definition| match keys_of(definition.get_name()) {
        Some(command) => key_flags::add(definition, command),
        None => definition,
    })
}

/// Reads this process's arguments. A request for help comes back as a [`clap::Error`] too.
pub fn parse() -> Result<(Command, RunSpec)> {
    let matches = definition().try_get_matches().map_err(with_advice)?;
    let spec = matches.subcommand().and_then(|(name, matches)| Some(key_flags::spec(matches, keys_of(name)?)));
    Ok((Cli::from_arg_matches(&matches)?.command, spec.transpose()?.unwrap_or_default()))
}

fn with_advice(error: clap::Error) -> clap::Error {
    let arguments: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let own: Vec<&str> = spec::keys().map(|key| key.name).collect();
    let is_unknown = matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand);
    match peer_flags::advice(&arguments, &own).filter(|_| is_unknown) {
        Some(advice) => clap::Error::raw(
            error.kind(),
            format!("tokenlag says this in other words than other tools do.\n  {advice}\n"),
        ),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_one_job() {
        let (top, mut listed) = (Cli::command(), JOBS.map(|(_, names)| names).concat());
        let mut defined = Vec::from_iter(top.get_subcommands().map(clap::Command::get_name));
        listed.sort_unstable();
        defined.sort_unstable();
        assert_eq!(listed, defined);
    }
}
