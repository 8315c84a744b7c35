//! Connects to the servers once, so that any number of loads can be measured on them.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use tokenlag_client::probe::{NotReady, Probe};
use tokenlag_core::plan::prompt::Calibration;
use tokenlag_core::record::manifest::Manifest;
use tokenlag_core::secrets::Secrets;
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::text::{count, span};
use tokenlag_core::time::{MAX_SECONDS, MILLISECOND, Nanos, SECOND, from_s, to_s};

use crate::backend::{KnownServer, Link, Targets};
use crate::context::fit_to_context;
use crate::setup::Setup;
use crate::sizes::Sizes;
use crate::spec::Resolved;
use crate::store::{Destination, SETTINGS, Store};
use crate::verify::baseline::Baselines;
use crate::{Engine, Event};

/// Files open besides connections: the run folder's, the standard streams and each worker's poller.
pub const OTHER_FILES: u64 = 32;
/// Bounds on the pause between retries while a server is not ready.
const MIN_PAUSE: Nanos = 100 * MILLISECOND;
const MAX_PAUSE: Nanos = 2 * SECOND;

pub struct Session<'a> {
    pub setup: Arc<Setup<'a>>,
    pub link: Box<dyn Link + 'a>,
    pub servers: Vec<KnownServer>,
    /// The spec's secrets, and the credentials that were found while connecting.
    pub secrets: Secrets,
    /// How long the servers took to say what they are, once they were ready.
    pub probe_s: f64,
    pub baselines: Baselines,
    sizes: Sizes,
}

impl<'a> Session<'a> {
    /// Checks that every one of `planned` can run, and probes the servers.
    pub fn open(engine: Engine<'a>, resolved: Resolved, planned: &[Settings]) -> Result<Self> {
        Self::open_within(engine, resolved, planned, MAX_SECONDS)
    }

    /// Like `open`, but the probe must end within `--budget`. Waiting for a server to start does not count.
    pub fn open_within(engine: Engine<'a>, resolved: Resolved, planned: &[Settings], budget_s: f64) -> Result<Self> {
        for settings in planned {
            settings.validate(false).map_err(anyhow::Error::msg)?;
            expect_enough_files(settings, engine.backend.open_file_limit())?;
        }
        let setup = Arc::new(Setup::new(engine, resolved)?);
        let wait_s = setup.resolved.spec.target.wait_s;
        let connect = || {
            let mut session = Self::locate(&setup, &setup.resolved.targets)?;
            session.sizes = Sizes::of(planned);
            let began = engine.backend.now();
            let is_late = || engine.backend.now() - began > from_s(budget_s);
            let must_stop = || engine.observer.is_cancelled() || is_late();
            let servers = session.link.probe(&probe(&setup, &session.sizes, &session.secrets, &must_stop));
            ensure!(
                servers.is_ok() || !is_late(),
                "the server did not answer the opening requests within --budget {}; raise it",
                span(budget_s)
            );
            (session.servers, session.probe_s) = (servers?, to_s(engine.backend.now() - began));
            Ok(session)
        };
        let session = wait_for(engine, wait_s.unwrap_or(0.0), connect).map_err(|error| match wait_s {
            _ if !error.is::<NotReady>() => error,
            None => anyhow!("{error:#}. If it is still starting, pass --wait, as in --wait 5m"),
            Some(seconds) => anyhow!("{error:#}. It was still not ready after --wait {}", span(seconds)),
        })?;
        for settings in planned {
            session.fit_to_context(settings)?;
        }
        let has_shown_no_counts =
            |known: &KnownServer| !setup.resolved.spec.target.no_probe && !known.server.calibration.from_server;
        if let Some(tokenizer) = setup.tokenizer.as_ref().filter(|_| session.servers.iter().any(has_shown_no_counts)) {
            tokenizer.prepare();
        }
        for known in &session.servers {
            engine.observer.observe(Event::ServerFound(&known.server));
        }
        Ok(session)
    }

    /// Looks up the server at `position` afresh, and takes it to be what an earlier probe found.
    pub fn reopen(setup: &Arc<Setup<'a>>, position: usize, known: &KnownServer) -> Result<Self> {
        let all = &setup.resolved.targets;
        let targets = Targets {
            addresses: vec![all.addresses[position].clone()],
            access: all.access.clone(),
            metrics_pages: Vec::new(),
            reads_own_metrics: false,
        };
        let mut session = Self { servers: vec![known.clone()], ..Self::locate(setup, &targets)? };
        session.link.assume(&session.servers);
        Ok(session)
    }

    fn locate(setup: &Arc<Setup<'a>>, targets: &Targets) -> Result<Self> {
        let mut secrets = setup.resolved.secrets.clone();
        let link = setup.engine.backend.locate(targets, &mut secrets)?;
        let (servers, baselines, sizes) = Default::default();
        Ok(Self { setup: setup.clone(), link, servers, secrets, probe_s: 0.0, baselines, sizes })
    }

    /// Waits up to `seconds` for every server to answer. Returns how many tries failed, and whether they are now up.
    pub fn wait_until_serving(&self, seconds: f64) -> (u32, bool) {
        let engine = self.setup.engine;
        let is_cancelled = || engine.observer.is_cancelled();
        let probe = probe(&self.setup, &self.sizes, &self.secrets, &is_cancelled);
        let mut failures = 0;
        let outcome = wait_for(engine, seconds, || self.link.expect_serving(&probe).inspect_err(|_| failures += 1));
        (failures, !outcome.is_err_and(|error| error.is::<NotReady>()))
    }

    /// Makes the folder of a study's result, with the settings to run it again.
    pub fn create_store(&self, destination: Destination, study: &str) -> Result<Store> {
        let store = Store::create(destination, study)?;
        let Some(folder) = store.folder() else { return Ok(store) };
        let (resolved, path) = (&self.setup.resolved, folder.path().join(SETTINGS));
        if path.exists() {
            let note = format!("{} is left as it is, so it may not hold the flags of this run.", path.display());
            self.setup.engine.observer.note(&note);
        } else {
            folder.write(SETTINGS, &[resolved.asked.to_toml(&resolved.withheld, &self.secrets)])?;
        }
        Ok(store)
    }

    /// The settings with the servers' context filled in, where the user gave none.
    pub fn fit_to_context(&self, settings: &Settings) -> Result<Settings> {
        // An embedding model's context is far smaller than that of the chat model beside it.
        let generates = settings.workload.generates();
        let alike = self.servers.iter().filter(|known| known.server.api.work().is_generation() == generates);
        let listed = alike.filter_map(|known| known.server.context_tokens).min();
        fit_to_context(settings, listed, &self.setup.resolved.files)
    }

    pub fn manifest(&self, settings: &Settings, started: Timestamp) -> Manifest {
        let servers = self.servers.iter().map(|known| known.server.clone()).collect();
        Manifest::new(settings.clone(), servers, started.to_string(), self.setup.engine.backend.is_precise())
    }

    pub fn server_names(&self) -> Vec<String> {
        self.servers.iter().map(|known| known.server.describe()).collect()
    }
}

fn probe<'a>(setup: &'a Setup, sizes: &Sizes, secrets: &'a Secrets, interrupted: &'a dyn Fn() -> bool) -> Probe<'a> {
    let target = &setup.resolved.spec.target;
    Probe {
        model: target.model.as_deref(),
        composer: &setup.composer,
        calibration: Calibration { tokens_per_word: setup.tokens_per_word, ..Calibration::default() },
        input_tokens: sizes.input_tokens,
        least_cap: sizes.least_cap,
        usual_cap: sizes.usual_cap,
        may_generate: !target.no_probe,
        may_read_metrics: !target.no_server_metrics,
        waits: target.wait_s.is_some(),
        timeout: from_s(setup.resolved.settings.timeout_s),
        budget: &setup.resolved.budget,
        secrets,
        interrupted,
    }
}

/// Repeats `attempt` for up to `seconds` while it fails as [`NotReady`].
fn wait_for<T>(engine: Engine, seconds: f64, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let (started, mut has_told) = (engine.backend.now(), false);
    loop {
        let outcome = attempt();
        let waited = engine.backend.now() - started;
        let error = match outcome {
            Err(error) if error.is::<NotReady>() && waited < from_s(seconds) => error,
            done => return done,
        };
        if !std::mem::replace(&mut has_told, true) {
            let message = error.to_string();
            let cause = message.split(". ").next().unwrap_or_default();
            engine.observer.note(&format!("Waiting up to {} for the server: {cause}.", span(seconds)));
        }
        if !engine.sleep_unless_cancelled((waited / 10).clamp(MIN_PAUSE, MAX_PAUSE).min(from_s(seconds) - waited)) {
            return Err(error);
        }
    }
}

fn expect_enough_files(settings: &Settings, limit: u64) -> Result<()> {
    let slots = u64::from(settings.load.own_slots().unwrap_or(1)).min(settings.load.requests.unwrap_or(u64::MAX));
    ensure!(
        slots + OTHER_FILES <= limit,
        "{} requests at once need more open files than this system's limit of {}; raise it with `ulimit -n {}`, or lower the concurrency",
        count(slots),
        count(limit),
        slots + OTHER_FILES
    );
    Ok(())
}
