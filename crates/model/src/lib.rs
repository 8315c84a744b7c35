//! A model of an inference server, learnt from the times of its chunks. Nothing here has a socket, file or clock.
//!
//! - [`scheduler`] is the model: how an engine fills its steps, and what they cost.
//! - [`probes`] chooses what to send, and [`observe`] reduces the records to steps.
//! - [`learn`] turns those into the fitted part of a [`model::ServerModel`].
//! - [`prediction`] turns simulations of that into figures with ranges, which [`predictor`] answers questions with.
//! - [`fleet_size`] counts the replicas that a load needs.
//! - [`other_settings`] predicts a change of the server's settings, and [`tune`] chooses which to start it with.
//! - [`headroom`] learns a server and its traffic from its counters alone.
//! - [`capacity`] finds the highest load that meets an SLO, by the model and by trials.
//!
//! This crate is internal to tokenlag and makes no promise of stability.

pub mod arrivals;
pub mod capacity;
pub mod combinations;
pub mod confirming_run;
pub mod findings;
pub mod fitted_fleet;
pub mod fleet_size;
pub mod headroom;
mod in_flight;
pub mod learn;
mod least_squares;
pub mod lengths;
pub mod measured;
pub mod model;
pub mod observe;
pub mod other_settings;
pub mod parallel;
pub mod prediction;
pub mod predictor;
pub mod probes;
pub mod scheduler;
pub mod settings;
pub mod tune;
pub mod unmodelled;
