//! tokenlag's analysis against simulated servers, on a simulated clock.

mod capacity_search;
mod drive;
mod explanation;
