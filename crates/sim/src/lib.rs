//! A simulated inference server: an HTTP [`server`] around the scheduler of `tokenlag-model`, which logs its true
//! send times.
//!
//! It shares no parser with tokenlag's client, so that one mistake can't cancel itself out.
//! This crate is internal to tokenlag and makes no promise of stability.

pub mod server;
