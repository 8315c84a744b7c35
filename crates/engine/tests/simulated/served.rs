//! A simulated server's own account of what it was sent.

use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde_json::Value;
use tokenlag_core::time::{Nanos, to_ms};
use tokenlag_engine::backend::{Simulated, SimulatedServer};
use tokenlag_model::scheduler::{Gauges, Hardware, Job, Model, Speed, Token};

/// Times are on the simulated clock.
#[derive(Clone, Copy)]
pub struct Served {
    pub job: Job,
    pub arrived: Nanos,
    /// Its latest token.
    pub last: Option<Nanos>,
}

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<Served>>>);

impl Log {
    /// A server that writes to this log.
    pub fn server(&self, host: &str, model: Box<dyn Model + Send>) -> SimulatedServer {
        SimulatedServer::new(host, Box::new(Logging { model, log: self.clone() }))
    }

    /// In order of arrival.
    pub fn lines(&self) -> Vec<Served> {
        self.0.lock().unwrap().clone()
    }

    /// From the first arrival.
    pub fn arrivals_ms(&self) -> Vec<f64> {
        let lines = self.lines();
        lines.iter().map(|line| to_ms(line.arrived - lines[0].arrived)).collect()
    }
}

/// One server, whose URL is `sim`.
pub fn logged(speed: Speed) -> (Simulated, Log) {
    let log = Log::default();
    (Simulated::new([log.server("sim", speed.model())]), log)
}

/// Serves so many requests at once, each token taking `token_ms`.
pub fn batching(max_num_seqs: usize, token_ms: f64) -> Speed {
    Speed::Batching(Hardware {
        max_num_seqs,
        weight_bytes: 2e9 * token_ms,
        kv_bytes_per_token: 0.0,
        prefill_tokens_per_s: f64::INFINITY,
        ..Hardware::default()
    })
}

/// As `summary.json` has it.
pub fn as_json(summary: &impl Serialize) -> Value {
    serde_json::to_value(summary).unwrap()
}

pub fn fired(summary: &Value, check: &str) -> bool {
    summary["checks"].as_array().unwrap().iter().any(|fired| fired["name"] == check)
}

/// To the microsecond, which drops only the error of floating point.
pub fn ms(seconds: f64) -> f64 {
    (seconds * 1e6).round() / 1e3
}

struct Logging {
    model: Box<dyn Model + Send>,
    log: Log,
}

impl Model for Logging {
    fn submit(&mut self, job: Job, at: Nanos) {
        self.log.0.lock().unwrap().push(Served { job, arrived: at, last: None });
        self.model.submit(job, at);
    }

    fn cancel(&mut self, job: u64, at: Nanos) {
        self.model.cancel(job, at);
    }

    fn next_event(&self) -> Option<Nanos> {
        self.model.next_event()
    }

    fn advance(&mut self, emit: &mut dyn FnMut(Token)) {
        self.model.advance(&mut |token| {
            self.log.0.lock().unwrap().iter_mut().rfind(|line| line.job.id == token.job).unwrap().last = Some(token.at);
            emit(token);
        });
    }

    fn gauges(&self) -> Gauges {
        self.model.gauges()
    }
}
