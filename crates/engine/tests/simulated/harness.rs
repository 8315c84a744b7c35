//! Specs, servers and observers for the tests.

use std::sync::Mutex;

use tokenlag_core::record::Record;
use tokenlag_core::time::MILLISECOND;
use tokenlag_engine::backend::Simulated;
use tokenlag_engine::spec::Key;
use tokenlag_engine::store::{Destination, SavedRun};
use tokenlag_engine::{Engine, Event, Observer, RunSpec, Silent};
use tokenlag_model::scheduler::Speed;

/// From keys as in `rate=5 requests=100 no-probe=true`. The server is `sim` unless a `url` or `vary` is given.
pub fn spec(keys: &str) -> RunSpec {
    let mut spec = RunSpec::default();
    for pair in keys.split_whitespace() {
        let (name, value) = pair.split_once('=').unwrap();
        Key::named(name).unwrap_or_else(|| panic!("no key {name}")).set(&mut spec, value).unwrap();
    }
    if spec.target.urls.is_empty() {
        spec.target.urls.push("sim".to_owned());
    }
    spec
}

/// The same whatever the load.
pub fn fixed(ttft_ms: i64, tpot_ms: i64) -> Speed {
    Speed::Fixed { ttft: ttft_ms * MILLISECOND, tpot: tpot_ms * MILLISECOND }
}

pub fn engine(backend: &Simulated) -> Engine<'_> {
    Engine { backend, observer: &Silent }
}

/// A valid run, with its records in the order that they ended.
pub fn run(backend: &Simulated, spec: &RunSpec) -> (SavedRun, Vec<Record>) {
    let observer = Collector::default();
    let measured = Engine { backend, observer: &observer }.run(spec, Destination::Nowhere).unwrap();
    assert!(measured.fault.is_none() && measured.result.summary.valid, "{:?}", measured.result.summary.checks);
    (measured.result, observer.records.into_inner().unwrap())
}

pub fn most_in_flight(records: &[Record]) -> usize {
    let mut changes: Vec<(f64, i64)> =
        records.iter().flat_map(|own| [(own.sent_s.unwrap_or(own.end_s), 1), (own.end_s, -1)]).collect();
    changes.sort_by(|a, b| a.partial_cmp(b).unwrap());
    let counts = changes.iter().scan(0, |count, (_, change)| {
        *count += change;
        Some(*count)
    });
    counts.max().unwrap_or(0) as usize
}

/// Keeps the records, and cancels once it has `cancel_after` records.
#[derive(Default)]
pub struct Collector {
    pub records: Mutex<Vec<Record>>,
    pub cancel_after: Option<usize>,
}

impl Observer for Collector {
    fn observe(&self, event: Event) {
        if let Event::RequestEnded(record) = event {
            self.records.lock().unwrap().push(record.clone());
        }
    }

    fn is_cancelled(&self) -> bool {
        self.cancel_after.is_some_and(|count| self.records.lock().unwrap().len() >= count)
    }
}
