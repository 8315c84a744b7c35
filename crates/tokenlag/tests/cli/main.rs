//! Runs the built command against local servers. What needs no socket is tested with exact values on the simulated
//! clock, in the engine's tests. Here a time is compared with the server's own, every exit status is asserted, and
//! a test that sends load is `retried` when a busy host makes its run invalid.

mod ab;
mod browser;
mod circles;
mod classes;
mod command;
mod compare;
mod connections;
mod context;
mod correctness;
mod datasets;
mod dialects;
#[cfg(unix)]
mod docs;
mod failures;
mod folders;
mod formats;
mod gpus;
#[cfg(unix)]
mod headroom;
mod images;
mod imports;
mod labels;
#[cfg(target_os = "linux")]
mod large_rows;
mod library;
mod load;
mod logs;
mod mock;
mod next_commands;
mod outages;
mod partial;
mod peers;
mod pooling;
mod prediction;
mod presets;
mod privacy;
mod providers;
mod real_applications;
#[cfg(unix)]
mod real_restarts;
mod real_servers;
mod reports;
mod secrets;
mod series;
mod server_account;
mod sessions;
mod shards;
mod spend;
mod timing;
mod tls_and_proxy;
mod traces;
#[cfg(target_os = "linux")]
mod tune;
mod usage;
mod watch;
mod workloads;
