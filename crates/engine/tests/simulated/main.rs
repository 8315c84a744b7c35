//! The studies against simulated servers, on a simulated clock, through the product's own run loop.

mod capacity_search;
mod explanation;
mod fit;
mod harness;
mod load;
mod prediction;
mod quirks;
mod series;
mod served;
mod studies;
mod turns;
