//! A simulated inference server: a small [`model`] of one, and an HTTP [`server`] that logs its true send times.
//!
//! It shares no parser with tokenlag's client, so that one mistake can't cancel itself out.
//! This crate is internal to tokenlag and makes no promise of stability.

pub mod model;
pub mod server;
