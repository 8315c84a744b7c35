//! Serves a model over OpenAI's chat and completions routes and those for pooling, on one thread.

mod event_loop;
mod faults;
mod metrics;
mod pooling;
mod reply;
mod request;
mod service;

pub use faults::Fault;

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use serde::{Deserialize, Serialize};
use tokenlag_net::Nanos;

use event_loop::EventLoop;
use tokenlag_model::scheduler::{Speed, USUAL_CACHE_TOKENS, Unevenness};

pub struct Config {
    pub address: SocketAddr,
    pub model_name: String,
    /// Further names for the same model.
    pub adapters: Vec<String>,
    pub speed: Speed,
    pub unevenness: Unevenness,
    pub context_tokens: u32,
    /// Zero turns the prefix cache off.
    pub prefix_cache_tokens: u64,
    /// Each fault and the share of requests that get it.
    pub faults: Vec<(Fault, f64)>,
    pub seed: u64,
    /// Gets one [`LogLine`] for each generation request.
    pub log: Option<File>,
}

impl Config {
    /// A faultless server on a free loopback port.
    pub fn new(speed: Speed) -> Self {
        Self {
            address: ([127, 0, 0, 1], 0).into(),
            model_name: "sim".to_owned(),
            adapters: Vec::new(),
            speed,
            unevenness: Unevenness::default(),
            context_tokens: 262_144,
            prefix_cache_tokens: USUAL_CACHE_TOKENS,
            faults: Vec::new(),
            seed: 0,
            log: None,
        }
    }
}

/// What really happened to one request. Instants are in Unix nanoseconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogLine {
    pub id: u64,
    /// When the kernel received the request's last byte.
    pub arrived_ns: Nanos,
    /// Just before the first and the last token were written.
    pub first_ns: Option<Nanos>,
    pub last_ns: Option<Nanos>,
    pub prompt_tokens: u32,
    pub cached_tokens: u32,
    /// Output tokens written.
    pub tokens: u32,
    pub fault: Option<String>,
    /// Just before each token was written.
    pub sent_ns: Vec<Nanos>,
}

/// A server on its own thread. Dropping it stops the server.
pub struct Sim {
    address: SocketAddr,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Sim {
    pub fn start(config: Config) -> io::Result<Self> {
        let listener = tokenlag_net::listen(config.address)?;
        let address = listener.local_addr()?;
        let stop = Arc::new(AtomicBool::new(false));
        let event_loop = EventLoop::new(config, listener)?;
        let stopped = stop.clone();
        let thread = std::thread::Builder::new().name("sim".to_owned()).spawn(move || event_loop.run(&stopped))?;
        Ok(Self { address, stop, thread: Some(thread) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// False once it has stopped by itself, which [`Sim::stop`] explains.
    pub fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// Stops the server and finishes its log.
    pub fn stop(&mut self) -> io::Result<()> {
        self.stop.store(true, Ordering::Relaxed);
        self.thread
            .take()
            .map_or(Ok(()), |thread| thread.join().unwrap_or_else(|_| Err(io::Error::other("the simulator crashed"))))
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
