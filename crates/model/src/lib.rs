//! Learns a server from the times of its chunks, as a profile that the simulator's batching model can run.
//!
//! A [`probes::Prober`] chooses what to send. [`learn::learn`] turns records into a [`model::ServerModel`], and
//! [`prediction`] turns simulations of that into figures with ranges. Nothing here has a socket, file or clock.
//!
//! This crate is internal to tokenlag and makes no promise of stability.

pub mod capacity;
pub mod findings;
pub mod learn;
pub mod model;
pub mod prediction;
pub mod predictor;
pub mod probes;
pub mod scheduler;
pub mod settings;
pub mod unmodelled;
