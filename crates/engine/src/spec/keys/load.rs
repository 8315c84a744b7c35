//! The keys of when requests are sent, and from where.

use tokenlag_core::spec::limits;
use tokenlag_model::scheduler::Balancer;

use super::{WITH_LOAD, WITH_WORKLOAD};
use crate::spec::key::Command::*;
use crate::spec::key::{Arity, Key, field};
use crate::spec::values::{self, within};

pub const LOAD: &[Key] = &[
    Key {
        help: "Keep this many requests in flight",
        short: Some('c'),
        arity: Arity::List,
        is_common: true,
        ..Key::new("concurrency", WITH_LOAD, field!(load.concurrency, within(limits::CONCURRENCY)))
    },
    Key {
        help: "Send this many requests a second, without waiting for replies",
        value_name: "PER_S",
        short: Some('r'),
        aliases: &["request-rate"],
        arity: Arity::List,
        is_common: true,
        conflicts: &["concurrency"],
        ..Key::new("rate", WITH_LOAD, field!(load.rates, values::rate))
    },
    Key {
        help: "Move the rate in a straight line to this by the end of --duration",
        value_name: "PER_S",
        conflicts: &["concurrency"],
        requires: Some("rate"),
        ..Key::new("ramp-to", WITH_LOAD, field!(load.ramp_to, within(limits::RAMP_TO)))
    },
    Key {
        help: "Replay --trace so many times faster [default: 1]",
        value_name: "X",
        arity: Arity::List,
        conflicts: &["concurrency", "rate", "arrival", "burstiness"],
        requires: Some("trace"),
        ..Key::new("speed", WITH_LOAD, field!(load.speeds, within(limits::RATE)))
    },
    Key {
        help: "How requests are spaced under --rate [default: poisson]",
        value_name: "LAW",
        conflicts: &["concurrency"],
        ..Key::new("arrival", WITH_LOAD, field!(load.arrival in values::ARRIVAL_PROCESSES))
    },
    Key {
        help: "The shape of gamma arrivals: 1 is Poisson, less is burstier, more is steadier",
        value_name: "SHAPE",
        conflicts: &["concurrency"],
        ..Key::new("burstiness", WITH_LOAD, field!(load.burstiness, within(limits::BURSTINESS)))
    },
    Key {
        help: "Never have more than this many requests in flight\n\n\
            Under --rate, further ones are held back, and that wait counts towards SLOs. It also caps a fit's probes, \
            and a search over concurrency",
        ..Key::new("max-concurrency", WITH_WORKLOAD, field!(load.max_concurrency, within(limits::CONCURRENCY)))
    },
    Key {
        help: "Offer no higher rate than this in any trial, and probe no further than it needs",
        value_name: "PER_S",
        ..Key::new("max-rate", &[Capacity, Fit], field!(study.max_rate, within(limits::RATE)))
    },
    Key {
        help: "Stop after this many requests, or with --turns conversations",
        short: Some('n'),
        aliases: &["num-prompts", "request-count", "max-requests"],
        is_common: true,
        ..Key::new("requests", WITH_LOAD, field!(load.requests, within(limits::REQUESTS)))
    },
    Key {
        help: "Stop sending after this long [default: 30s, or all of a trace]",
        value_name: "TIME",
        short: Some('d'),
        aliases: &["benchmark-duration", "max-seconds"],
        is_common: true,
        ..Key::new(
            "duration",
            &[Run, Sweep, Capacity, Predict, Headroom, Ab, Watch],
            field!(load.duration_s, values::duration, values::seconds_text),
        )
    },
    Key {
        help: "Unmeasured load sent first: a count, or a time such as 10s [default: one request a stream, none \
            under --rate]",
        value_name: "N|TIME",
        ..Key::new("warmup", WITH_LOAD, field!(load.warmup, values::warmup, values::warmup_text))
    },
    Key {
        help: "Fixes the schedule and the lengths [default: 0]",
        ..Key::new("seed", WITH_LOAD, field!(load.seed, within(0..=u64::MAX)))
    },
    Key {
        help: "Threads that send and time requests [default: by load and cores]",
        ..Key::new("workers", WITH_WORKLOAD, field!(load.workers, within(1..=256_usize)))
    },
    Key {
        help: "What to vary: rate, concurrency or a trace's speed\n\n\
            --rate or --concurrency also chooses it, and gives the first load to try [default: rate, or a \
            trace's speed]",
        value_name: "WHAT",
        is_common: true,
        ..Key::new("over", &[Capacity, Predict], field!(study.over in values::AXES))
    },
    Key {
        help: "Predict so many copies of the quickest replica behind a balancer [default: the fitted replicas]",
        is_common: true,
        ..Key::new("replicas", &[Predict], field!(study.replicas, within(1..=limits::MAX_REPLICAS)))
    },
    Key {
        help: "How requests are shared between replicas. A list sets them side by side [default: the fitted \
            balancer, or round-robin]",
        value_name: "POLICY",
        arity: Arity::List,
        ..Key::new("balancer", &[Predict], field!(study.balancers in Balancer::NAMED))
    },
    Key {
        help: "Count enough replicas to meet the SLO with so many lost",
        requires: Some("slo"),
        ..Key::new("spare", &[Predict], field!(study.spare, within(0..=limits::MAX_REPLICAS)))
    },
    Key {
        help: "Give the replicas that each window of --trace needs, as in 1h",
        value_name: "TIME",
        requires: Some("trace"),
        conflicts: &["replicas", "rate", "concurrency", "over"],
        ..Key::new("plan-every", &[Predict], field!(study.plan_every_s, values::duration, values::seconds_text))
    },
    Key {
        help: "How many requests an arm sends in each turn [default: 1 with no load, else a few seconds' worth]",
        ..Key::new("block", &[Ab], field!(study.block, within(1..=1_000_000_u64)))
    },
];

pub const CORRECTNESS: &[Key] = &[
    Key {
        help: "Check that replies stay right under load, and exit 1 if they don't\n\n\
        Some requests ask the model to copy a marker. A marker in another's reply fails the run, and so do wrong, \
        broken or looping replies if the idle server gives significantly fewer",
        arity: Arity::Switch,
        is_common: true,
        ..Key::new("verify", &[Run, Sweep, Capacity, Ab], field!(load.verifies, values::switch))
    },
    Key {
        help: "Drop this share of requests while they wait or stream, as people who press Stop do: 0.3 or 30%",
        value_name: "SHARE",
        ..Key::new("cancel", &[Run, Sweep, Capacity, Predict, Ab], field!(load.cancel_share, values::share))
    },
];

pub const MANY_HOSTS: &[Key] = &[
    Key {
        help: "Send only every N-th request, from number I. With auto/N, the scheduler gives I [default: as Slurm, \
            Open MPI or Kubernetes say]",
        value_name: "I/N",
        ..Key::new("shard", &[Run], field!(load.shard, values::text))
    },
    Key {
        help: "When the first request is due, in RFC 3339 or Unix seconds",
        value_name: "TIME",
        ..Key::new("start-at", &[Run], field!(load.start_at, values::instant))
    },
];
