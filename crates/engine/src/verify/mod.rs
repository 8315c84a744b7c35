//! `--verify`: asks the idle server, reads the load's replies, and keeps a transcript.

pub mod baseline;
mod idle;
mod reservoir;
pub mod transcript;
pub mod verifier;
