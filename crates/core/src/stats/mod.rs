//! Exact percentiles, and how far they can be trusted when neighbouring requests are correlated.

mod binomial;
mod correlation;
mod distribution;

pub use binomial::{chance_of_at_least, chance_of_at_most, trials_needed};
pub use correlation::{inflation, stand_in};
pub use distribution::{Distribution, PERCENTILES, interval, nearest_rank, sorted};
