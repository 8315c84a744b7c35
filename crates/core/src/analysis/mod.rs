//! What one run's records show.

pub mod achieved;
pub mod backlog;
pub mod chart_data;
pub mod checks;
pub mod conversations;
pub mod details;
pub mod earliest;
pub mod explain;
pub mod full_batch;
pub mod groups;
pub mod judging;
pub mod latencies;
pub mod length_cause;
pub mod lengths;
pub mod load_seen;
pub mod order;
pub mod outage;
pub mod sample;
pub mod server_side;
pub mod speculation;
pub mod steps;
pub mod summary;
pub mod tally;
pub mod throughput;
pub mod verdict;
pub mod window;
