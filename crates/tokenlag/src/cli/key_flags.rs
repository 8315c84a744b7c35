//! A flag for each key of the spec. Clap only splits the line; the keys read and check the values.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use tokenlag_engine::RunSpec;
use tokenlag_engine::spec::{Arity, Command, HEADINGS, Key, keys};

const BASE_URL: &str = "base-url";
const CONFIG: &str = "config";

pub fn add(mut definition: clap::Command, command: Command) -> clap::Command {
    for (heading, keys) in HEADINGS {
        for key in keys.iter().filter(|key| key.is_for(command)) {
            let flag = adapted(flag(key), command);
            // The common flags have no heading, and so come first.
            let heading = flag.is_hide_short_help_set().then_some(*heading);
            definition = definition.arg(flag.help_heading(heading));
        }
    }
    let base_url = Arg::new(BASE_URL)
        .long(BASE_URL)
        .aliases(["target", "url"])
        .value_name("URL")
        .action(ArgAction::Append)
        .conflicts_with("url")
        .help("The same as URL, by the name that other tools use")
        .help_heading("Target");
    let config = Arg::new(CONFIG)
        .long(CONFIG)
        .value_name("FILE|DIR")
        .value_parser(value_parser!(PathBuf))
        .help("Take settings from a TOML file, or those of a saved result. Flags override them")
        .help_heading("Output");
    let flags = [takes_urls(command).then_some(base_url), takes_config(command).then_some(config)];
    definition.args(flags.into_iter().flatten().map(|flag| flag.hide_short_help(true)))
}

fn takes_urls(command: Command) -> bool {
    keys().any(|key| key.name == "url" && key.is_for(command))
}

fn takes_config(command: Command) -> bool {
    takes_urls(command) || command == Command::Predict
}

fn flag(key: &Key) -> Arg {
    let mut flag = Arg::new(key.name).short(key.short).hide_short_help(!key.is_common);
    if key.name != "url" {
        flag = flag.long(key.name).aliases(key.aliases);
    }
    flag = match key.help.split_once("\n\n") {
        Some((first, _)) => flag.help(first).long_help(key.help),
        None => flag.help(key.help),
    };
    let action = match key.arity {
        Arity::Switch => return flag.action(ArgAction::SetTrue),
        Arity::One => ArgAction::Set,
        Arity::Repeated | Arity::List => ArgAction::Append,
    };
    flag = flag.action(action).value_name(key.value_name);
    match key.choices() {
        words if words.is_empty() => flag.value_parser(value_parser!(OsString)),
        words => flag
            .value_parser(PossibleValuesParser::new(words))
            .value_delimiter((key.arity == Arity::List).then_some(',')),
    }
}

/// What only a command line needs, and what a command words in its own way.
fn adapted(flag: Arg, command: Command) -> Arg {
    match (command, flag.get_id().as_str()) {
        (_, name) if unused_by(command).split_whitespace().any(|unused| unused == name) => flag.hide(true),
        (_, "api-key") => flag.allow_hyphen_values(true),
        (Command::Headroom, "listen") => {
            let help = "Keep going, and serve gauges for Prometheus. A port alone is on loopback [default: 9464]";
            flag.num_args(0..=1).default_missing_value("9464").help(help)
        }
        (_, "listen") => flag.num_args(0..=1).default_missing_value("9464"),
        (Command::Capacity | Command::Tune, "over") => flag.hide_possible_values(true),
        (Command::Fit, "url") => {
            flag.value_name("URL|FOLDER").help("The server to probe, or saved results to learn from")
        }
        (Command::Fit, "budget") => flag.help("The most time to spend on probes [default: 2m]"),
        (Command::Fit, "max-concurrency") => {
            flag.help("The most requests to send at once [default: 2048]").hide_short_help(false)
        }
        (Command::Fit, "turns") => flag.hide_short_help(true),
        (Command::Fit, "slo") => flag.help("Probe only up to the load that would miss these limits"),
        (Command::Predict, "tokenizer") => {
            flag.help("Counts the tokens of --dataset: a Hugging Face name, a folder or a tokenizer.json")
        }
        (Command::Predict, "confidence") => {
            flag.help("How sure the ranges are to hold the truth, in percent [default: 95]")
        }
        (Command::Fit, "max-total-tokens" | "gpus") => flag.hide_short_help(false),
        (Command::Predict, "requests") => flag.help("Also predict the very run of this many requests"),
        (Command::Predict, "duration") => flag.help("Also predict the very run of this length"),
        (Command::Predict, "over") => flag.help("What to find the highest of: rate, concurrency or a trace's speed"),
        (Command::Headroom, "url") => flag.help("Each replica, such as localhost:8000, or the page of its metrics"),
        (Command::Headroom, "duration") => {
            flag.help("The window to read [default: 4m; 2m with --fit; 5m with --listen or --prometheus]")
        }
        (Command::Headroom, "every") => {
            flag.help("The time between scrapes [default: 1s, or more for many replicas]").hide_short_help(true)
        }
        (Command::Headroom, "model") => flag.help("The model, where the metrics have several").hide_short_help(true),
        (Command::Headroom, "slo") => {
            flag.help("Limits on the server's own latencies, as in ttft=450ms,tpot=40ms").long_help(None)
        }
        (Command::Tune, "url") => flag.help("Where the server will answer, such as localhost:8000"),
        (Command::Tune, "budget") => flag.help("The most time to spend on all starts [default: 1h]"),
        (Command::Tune, "wait") => {
            flag.help("How long a server may take to start [default: 15m]").hide_short_help(false)
        }
        (Command::Tune, "dry-run") => {
            flag.help("Show the plan and its likely time, and start nothing").hide_short_help(false)
        }
        (Command::Tune, "gpus") => flag.help("The GPUs of the server with your own settings").long_help(None),
        (Command::Watch, "duration") => flag.help("Stop after this long [default: never]"),
        (Command::Watch, "requests") => flag.help("Stop after this many probes of each server"),
        (Command::Compare, "slo") => {
            flag.help("Rank by the load carried within these limits [default: the sides' own]")
        }
        (Command::Compare | Command::Report, "format") => flag.hide_short_help(false),
        (Command::Report, "out") => flag.help("The folder for a merged or imported result"),
        (Command::Report, "timezone") => {
            flag.help("The zone of a watch's hours [default: the one that it was started with]")
        }
        _ => flag,
    }
}

/// Shared flags that a command has no use for. They are left out of its help.
fn unused_by(command: Command) -> &'static str {
    match command {
        Command::Capacity => "requests duration ramp-to dry-run",
        Command::Tune => "requests duration ramp-to",
        Command::Fit => "stream metrics-url no-server-metrics",
        Command::Predict => "workers salt",
        Command::Ab => "ramp-to metrics-url no-server-metrics dry-run",
        Command::Watch => {
            "concurrency rate ramp-to speed arrival burstiness max-concurrency warmup workers trace window time-unit \
             block-tokens turns turn-tokens think-time dry-run metrics-url no-server-metrics price-per-hour weight-size \
             gpus"
        }
        _ => "",
    }
}

pub fn spec(matches: &ArgMatches, command: Command) -> Result<RunSpec> {
    let mut spec = RunSpec::default();
    for key in keys().filter(|key| key.is_for(command)) {
        if matches.value_source(key.name) == Some(ValueSource::CommandLine) {
            matches.get_raw(key.name).into_iter().flatten().try_for_each(|text| key.set(&mut spec, text))?;
        }
    }
    if takes_urls(command) {
        spec.target.urls.extend(matches.get_many::<String>(BASE_URL).into_iter().flatten().cloned());
    }
    if takes_config(command)
        && let Some(path) = matches.get_one::<PathBuf>(CONFIG)
    {
        return spec.over_file(path, command);
    }
    spec.expect_consistent(command)?;
    Ok(spec)
}
