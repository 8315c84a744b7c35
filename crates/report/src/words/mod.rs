//! The sentences of results. Pages use them, and [`summaries`] puts those that JSON has into a summary.

pub mod breakdown;
pub mod cautions;
pub mod checks;
pub mod difference;
mod explanation;
pub mod findings;
pub mod fleet;
pub mod headroom;
pub mod load;
pub mod next;
mod ranking;
mod selftest;
pub mod settings;
pub mod slo;
mod slopes;
pub mod summaries;
pub mod tune;
pub mod unmodelled;
pub mod verification;
