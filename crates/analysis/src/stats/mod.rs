//! Exact percentiles, and how far they can be trusted when neighbouring requests are correlated.

mod binomial;
mod bounds;
mod correlation;
mod distribution;
mod line;
mod margin;
mod occupancy;
mod slope;

pub use binomial::{chance_of_at_least, chance_of_at_most, chance_of_excess, first_where, share_bounds, trials_needed};
pub use bounds::Interval;
pub use correlation::{design_effect, proxy_quantile, t_critical, z_critical};
pub use distribution::{Distribution, PERCENTILES, TAIL_ALPHA, count_up_to, interval, order_statistics, variance};
pub use line::{Line, explained_share};
pub use margin::Margin;
pub use occupancy::Occupancy;
pub use slope::Slope;
pub use tokenlag_core::averages::{mean, median, nearest_rank, percentile, sorted};
