//! The simulator's models on a simulated clock: no sockets, no waiting, and the same result every time.
//!
//! The clock moves only when a study sleeps or sends. A watch of several servers has a thread for each, so there the
//! order of events is not fixed.

use std::io;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use tokenlag_client::load::{Control, Encoder, Health, InlineRun, RunConfig};
use tokenlag_client::probe::{NotReady, Probe};
use tokenlag_client::scrape::Scraper;
use tokenlag_core::api::Extra;
use tokenlag_core::plan::asked::RequestSize;
use tokenlag_core::plan::prompt::Calibration;
use tokenlag_core::plan::server::Server;
use tokenlag_core::secrets::Secrets;
use tokenlag_core::time::{Nanos, SECOND};
use tokenlag_model::scheduler::{Fleet, Speed};

use super::simulated_wire::SimulatedWire;
use super::{Backend, KnownServer, Link, SimulatedServer, Targets};

/// The most simulated time that passes before the run loop checks its stop rules.
const MAX_WAIT: Nanos = SECOND;
/// By default the clock starts at midnight on Monday 4 January 2027, UTC.
const START: Nanos = 1_799_020_800 * SECOND;

pub struct Simulated {
    clock: AtomicI64,
    servers: Vec<SimulatedServer>,
    /// Whether it serves one run, which nothing stops early.
    is_for_prediction: bool,
    /// The Unix time at which the clock starts.
    pub start: Nanos,
}

impl Simulated {
    pub fn new(servers: impl IntoIterator<Item = SimulatedServer>) -> Self {
        Self {
            clock: AtomicI64::new(0),
            servers: servers.into_iter().collect(),
            is_for_prediction: false,
            start: START,
        }
    }

    /// One server, whose URL is `sim`, that wakes the run loop only when a request ends, so idle time costs nothing.
    pub(crate) fn for_prediction(fleet: Fleet) -> Self {
        Self { is_for_prediction: true, ..Self::new([SimulatedServer::of_fleet("sim", fleet)]) }
    }

    /// Between segments, puts `fleet` in place of the first server.
    pub fn replace(&self, fleet: Fleet) {
        *self.servers[0].fleet() = fleet;
    }

    /// One server, whose URL is `sim`.
    pub fn at(speed: Speed) -> Self {
        Self::new([SimulatedServer::new("sim", speed.model())])
    }
}

impl Backend for Simulated {
    fn now(&self) -> Nanos {
        self.clock.load(Relaxed)
    }

    fn unix_offset(&self) -> Nanos {
        self.start
    }

    fn sleep(&self, span: Nanos) {
        self.clock.fetch_add(span, Relaxed);
    }

    fn is_precise(&self) -> bool {
        true
    }

    fn open_file_limit(&self) -> u64 {
        u64::MAX
    }

    fn locate(&self, targets: &Targets, _: &mut Secrets) -> Result<Box<dyn Link + '_>> {
        let mut link = SimulatedLink {
            clock: &self.clock,
            is_for_prediction: self.is_for_prediction,
            servers: Vec::new(),
            known: Vec::new(),
            run: None,
        };
        for address in &targets.addresses {
            let server = self.servers.iter().find(|server| server.host == address.host());
            link.servers.push(server.with_context(|| format!("no simulated server is called `{}`", address.host()))?);
            let model = address.class_model.clone().unwrap_or("sim".to_owned());
            let mut server = Server {
                software: Some("tokenlag-sim".to_owned()),
                calibration: Calibration { from_server: true, ..Calibration::default() },
                ..Server::named(address.generation("sim", true).into(), address.api, model)
            };
            server.dialect.extras.push(Extra::IgnoreEos);
            link.known.push(KnownServer { model: server.model.clone(), server });
        }
        Ok(Box::new(link))
    }
}

struct SimulatedLink<'a> {
    clock: &'a AtomicI64,
    is_for_prediction: bool,
    servers: Vec<&'a SimulatedServer>,
    known: Vec<KnownServer>,
    run: Option<InlineRun<SimulatedWire<'a>>>,
}

impl Link for SimulatedLink<'_> {
    fn probe(&mut self, probe: &Probe) -> Result<Vec<KnownServer>> {
        self.expect_serving(probe)?;
        Ok(self.known.clone())
    }

    fn assume(&mut self, _: &[KnownServer]) {}

    fn expect_serving(&self, _: &Probe) -> Result<()> {
        for server in &self.servers {
            ensure!(!server.is_down(self.clock.load(Relaxed)), NotReady(format!("{} is down", server.host)));
        }
        Ok(())
    }

    fn start(&mut self, mut config: RunConfig) -> io::Result<Control> {
        config.composer.lengths_only = self.is_for_prediction;
        let salt = config.composer.salt;
        // A model needs only a request's lengths, so no body is built.
        let encoder: Encoder = Box::new(|_, planned| {
            let cap = Some(planned.output_tokens);
            (Vec::new(), RequestSize { input_tokens: planned.input_tokens, cap, choices: 1, results: 0 })
        });
        let wire = SimulatedWire::new(self.clock, self.servers.clone(), salt, self.is_for_prediction);
        Ok(self.run.insert(InlineRun::start(config, encoder, wire)).control())
    }

    fn wait(&mut self) -> io::Result<()> {
        let latest = self.clock.load(Relaxed) + if self.is_for_prediction { Nanos::MAX / 2 } else { MAX_WAIT };
        self.run.as_mut().map_or(Ok(()), |run| run.advance(latest))
    }

    fn is_over(&self) -> bool {
        self.run.as_ref().is_none_or(InlineRun::is_over)
    }

    fn join(&mut self) -> io::Result<Health> {
        self.run.take().map_or(Ok(Health::default()), InlineRun::join)
    }

    fn scrape(&self, _: Nanos) -> Option<Scraper> {
        None
    }
}
