//! Runs the built command against local servers. No test here asserts an upper bound on a time, other than
//! generous ones that tell a right answer from a grossly wrong one.

mod command;
mod connections;
mod dialects;
mod failures;
mod folders;
mod load;
mod mock;
mod real_servers;
mod secrets;
mod series;
mod timing;
mod tls_and_proxy;
mod usage;
mod workloads;
