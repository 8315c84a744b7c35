//! Measures how long an LLM server makes its users wait, and how much load it can take.
//!
//! Most people want the `tokenlag` command. In this library a [`Measurement`] makes a run, a sweep, a search or an A/B
//! test and writes its folder. [`Run::open`], [`Series::open`] and [`Comparison::between`] read saved results.
//! It also fits a [`Model`] of a server, and gives a [`Prediction`] from one.
//!
//! ```no_run
#![doc = include_str!("../examples/measure.rs")]
//! ```

#![warn(missing_docs)]

mod cli;
mod commands;
mod deliver;
mod exit;
mod exporter;
mod library;
mod next;
mod observer;
mod show;
mod signals;

pub use tokenlag_analysis::run::metric::Metric;
pub use tokenlag_analysis::run::verdict::Verdict;
pub use tokenlag_analysis::studies::compare::Difference;

pub use library::{
    Cancel, Capacity, Change, Comparison, Error, Estimate, Figure, Measurement, Model, Percentile, PredictedLoad,
    Prediction, Progress, Ranked, Request, Run, Series, Step,
};

/// Runs the `tokenlag` command on this process's arguments.
#[doc(hidden)]
pub fn command_line() -> std::process::ExitCode {
    let outcome = cli::parse().and_then(|(command, spec)| {
        signals::catch()?;
        commands::dispatch(command, &spec)
    });
    let exit = outcome.unwrap_or_else(|error| {
        let message = format!("{error:#}");
        let shown = tokenlag_core::secrets::without_url_secrets(&message);
        match error.downcast_ref::<clap::Error>() {
            Some(usage) if shown == message || !usage.use_stderr() => usage.exit(),
            _ => show::terminal::error(shown.trim_start_matches("error: ")),
        }
        exit::Exit::of_error(&error)
    });
    show::stderr::flush_until(|| signals::received().is_some());
    signals::received().map_or(exit as u8, |signal| 128 + signal).into()
}
