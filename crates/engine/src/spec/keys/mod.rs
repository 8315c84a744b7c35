//! Every key, in the order of the help.

mod load;
mod result;
mod study;
mod target;
mod workload;

pub(super) use workload::WORKLOAD;

use super::Command::{self, Ab, Capacity, Fit, Headroom, Predict, Run, Sweep, Watch};
use super::Key;

/// The commands that contact a server.
const SENDING: &[Command] = &[Run, Sweep, Capacity, Fit, Ab, Watch];
/// Those, and the one that only reads its metrics.
const CONNECTING: &[Command] = &[Run, Sweep, Capacity, Fit, Headroom, Ab, Watch];
/// A fit chooses its own load.
const WITH_LOAD: &[Command] = &[Run, Sweep, Capacity, Predict, Ab, Watch];
const WITH_WORKLOAD: &[Command] = &[Run, Sweep, Capacity, Fit, Predict, Ab, Watch];

pub const HEADINGS: &[(&str, &[Key])] = &[
    ("Study", study::STUDY),
    ("Target", target::TARGET),
    ("Load", load::LOAD),
    ("Workload", WORKLOAD),
    ("Judging", result::JUDGING),
    ("Correctness", load::CORRECTNESS),
    ("Explaining", result::EXPLAINING),
    ("Output", result::OUTPUT),
    ("Many hosts", load::MANY_HOSTS),
];

pub fn keys() -> impl Iterator<Item = &'static Key> {
    HEADINGS.iter().flat_map(|(_, keys)| *keys)
}
