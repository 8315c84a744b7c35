//! Learns a model of a server, from probes or from saved results.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokenlag_client::load::Control;
use tokenlag_core::analysis::earliest::Earliest;
use tokenlag_core::plan::{Phase, Planned};
use tokenlag_core::record::Record;
use tokenlag_core::record::manifest::{Ended, FORMAT, Manifest, Provenance, StopReason};
use tokenlag_core::spec::labels::Labels;
use tokenlag_core::spec::limits;
use tokenlag_core::spec::settings::{Load, Pace, Settings};
use tokenlag_core::spec::workload::Workload;
use tokenlag_core::text::{count, span};
use tokenlag_core::time::{MILLISECOND, Nanos, from_s, to_s};
use tokenlag_model::learn::{MOST_CHUNKS, learn};
use tokenlag_model::model::ServerModel;
use tokenlag_model::prediction::FitSummary;
use tokenlag_model::probes::{Allowance, MOST_STREAMS, Prober};

use super::Measured;
use crate::backend::Backend;
use crate::segment::{Segment, SegmentEnd, Sink};
use crate::session::{OTHER_FILES, Session};
use crate::spec::{Command, RunSpec};
use crate::store::{Destination, LineWriter, MANIFEST, MODEL, RECORDS, Store, runs_to_fit};
use crate::{ClientFault, Engine, Event};

const DEFAULT_BUDGET_S: f64 = 120.0;
/// A connection that is reused within 40 ms delays its acknowledgements, and a server without `TCP_NODELAY` then holds
/// its first token back. That is no part of its engine.
pub(super) const PAUSE_BETWEEN_PROBES: Nanos = 50 * MILLISECOND;

/// The model is of one engine that generates from text.
pub(super) fn expect_modelled(workload: &Workload) -> Result<()> {
    ensure!(
        workload.is_plain_generation(),
        "a fitted model covers only text that one model generates from text; measure this with `tokenlag sweep` or `capacity`"
    );
    Ok(())
}

/// What probing showed.
pub(super) struct Probed {
    pub model: Measured<ServerModel>,
    /// How many of the workload's own requests were sent.
    pub workload_sent: u64,
    /// Very roughly, the most of those that the server finishes in a second.
    pub full_rate: Option<f64>,
    pub most_streams: u32,
}

/// The records of one probe, which is cancelled at its deadline.
struct Probing<'a> {
    backend: &'a dyn Backend,
    deadline: Nanos,
    records: Vec<Record>,
}

impl Session<'_> {
    /// Sends `requests` at their own times, and records them nowhere.
    pub(super) fn send_probe(
        &mut self,
        settings: &Settings,
        requests: Vec<Planned>,
        origin: Nanos,
        patience_s: f64,
    ) -> Result<(Vec<Record>, SegmentEnd)> {
        let backend = self.setup.engine.backend;
        let mut probing = Probing { backend, deadline: backend.now() + from_s(patience_s), records: Vec::new() };
        let end =
            self.send(Segment::of(settings.clone(), Box::new(requests.into_iter().map(Ok))), origin, &mut probing)?;
        Ok((probing.records, end))
    }
}

impl Sink for Probing<'_> {
    fn take(&mut self, record: Record, _: &Control) {
        self.records.push(record);
    }

    fn decide(&mut self, control: &Control, _: bool) {
        if self.backend.now() >= self.deadline {
            control.cancel();
        }
    }
}

/// A fit's folder while its records come in.
struct Gathering {
    store: Store,
    manifest: Manifest,
    writer: Option<LineWriter>,
    records: Earliest,
    written: u64,
}

impl Gathering {
    fn start(store: Store, mut manifest: Manifest, runs: u32) -> Result<Self> {
        manifest.settings.load = Load::at(Pace::Unstated);
        (manifest.provenance, manifest.ended) = (Some(Provenance::Fit { runs }), None);
        let writer = store.folder().map(|folder| LineWriter::create(folder, RECORDS)).transpose()?;
        store.write_json(MANIFEST, &manifest)?;
        Ok(Self { store, manifest, writer, records: Earliest::new(MOST_CHUNKS), written: 0 })
    }

    fn add(&mut self, records: &[Record]) -> Result<()> {
        for record in records {
            self.records.add(record);
            self.written += 1;
            if let Some(writer) = &mut self.writer {
                writer.add(record);
            }
        }
        self.writer.as_mut().map_or(Ok(()), LineWriter::flush)
    }

    fn finish(mut self, reason: StopReason, fault: Option<ClientFault>) -> Measured<ServerModel> {
        self.manifest.ended = Some(Ended { reason, requests: Some(self.written), ..Ended::default() });
        self.records.settle();
        let (fitted, quirks) = learn(self.records.records());
        let model = ServerModel {
            format: FORMAT,
            tool_version: env!("CARGO_PKG_VERSION").to_owned(),
            labels: self.manifest.settings.labels.clone(),
            server: self.manifest.servers[0].clone(),
            workload: self.manifest.settings.workload.clone(),
            requests: self.records.records().len() as u64,
            // Spending the cap on tokens is how a capped fit is meant to end.
            shortfall: StopReason::shortfall(Some(reason))
                .filter(|_| reason != StopReason::TokenCap)
                .map(str::to_owned),
            quirks,
            fitted,
        };
        let saved = self.store.write_json(MANIFEST, &self.manifest).and_then(|()| self.store.write_json(MODEL, &model));
        let fault = fault.or(saved.err().map(ClientFault::from));
        Measured { result: model, folder: self.store.folder().cloned(), fault }
    }
}

impl Engine<'_> {
    /// Probes the server of `spec`.
    pub fn fit(self, spec: &RunSpec, destination: Destination) -> Result<Measured<FitSummary>> {
        spec.expect_consistent(Command::Fit)?;
        spec.expect_single_values()?;
        let urls = spec.target.urls.len();
        ensure!(urls > 0, "name a server or saved results to learn from, as in `tokenlag fit localhost:8000`");
        ensure!(urls == 1, "a fit learns one server; name one URL, and predict several with --replicas");
        ensure!(spec.target.stream != Some(false), "a fit reads the times of chunks; leave out --stream off");
        let budget_s = spec.study.budget_s.unwrap_or(DEFAULT_BUDGET_S);
        limits::expect("--budget", [budget_s], 1e-6..=*limits::SECONDS.end()).map_err(|why| anyhow!(why))?;
        let resolved = spec.resolve_at(spec.load.replay(1.0))?;
        expect_modelled(&resolved.settings.workload)?;
        destination.expect_unused()?;
        let settings = Settings { load: self.probing_load(spec), ..resolved.settings.clone() };
        self.warn_of_probes(&settings, Allowance { seconds: budget_s, tokens: resolved.budget.left() });
        let mut session = Session::open(self, resolved, std::slice::from_ref(&settings))?;
        let budget = Allowance { seconds: budget_s, tokens: session.setup.resolved.budget.left() };
        let store = |session: &Session| session.create_store(destination, "fit");
        let Probed { model, .. } = self.probe_and_learn(&mut session, &settings, budget, store)?;
        self.summarised(model)
    }

    fn summarised(self, Measured { result, folder, fault }: Measured<ServerModel>) -> Result<Measured<FitSummary>> {
        Ok(Measured { result: self.summarise_fit(result)?, folder, fault })
    }

    /// Probes keep their own times, with as many in flight as the user and this machine allow.
    pub(super) fn probing_load(self, spec: &RunSpec) -> Load {
        let files = self.backend.open_file_limit().saturating_sub(OTHER_FILES).min(MOST_STREAMS.into()) as u32;
        let most_at_once = spec.load.max_concurrency.unwrap_or(MOST_STREAMS).min(files).max(1);
        Load::at(Pace::Trace { speed: 1.0, max_concurrency: Some(most_at_once) })
    }

    pub(super) fn warn_of_probes(self, settings: &Settings, budget: Allowance) {
        let cap = match settings.max_total_tokens {
            Some(_) => format!("within {} tokens", count(budget.tokens as u64)),
            None => "with no cap on tokens".to_owned(),
        };
        self.observer.note(&format!(
            "Probing for up to {}, {cap}. This briefly overloads the server, with up to {} requests at once; --max-concurrency and --max-total-tokens limit it.",
            span(budget.seconds),
            count(settings.load.pace.slots().unwrap_or(MOST_STREAMS).into())
        ));
    }

    /// `settings` have the probing load. The store is made only once nothing more can be refused.
    pub(super) fn probe_and_learn(
        self,
        session: &mut Session,
        settings: &Settings,
        budget: Allowance,
        store: impl FnOnce(&Session) -> Result<Store>,
    ) -> Result<Probed> {
        let settings = session.fitted(settings)?;
        let most_at_once = settings.load.pace.slots().unwrap_or(MOST_STREAMS);
        // Each row of a file once, since a repeat would hit the cache.
        let rows = Load { requests: settings.workload.usable_rows(), ..Load::at(Pace::Closed { concurrency: 1 }) };
        let workload = session.setup.requests(Phase::Measured, &Settings { load: rows, ..settings.clone() });
        let prober = Prober::new(budget, workload, most_at_once, settings.workload.context_tokens);
        let mut prober = prober.map_err(|why| anyhow!(why))?;

        self.observer.observe(Event::Recording);
        let manifest = session.manifest(&settings, self.backend.timestamp());
        let mut gathering = Gathering::start(store(session)?, manifest, 0)?;
        let shown = Settings {
            load: Load { duration_s: Some(budget.seconds), ..Load::at(Pace::Unstated) },
            ..settings.clone()
        };
        self.observer.observe(Event::LoadStarted { title: "Probing", settings: &shown });
        let ending = self.probe(session, &settings, &mut prober, &mut gathering, budget);
        self.observer.observe(Event::LoadEnded);
        let model = match ending {
            Ok(reason) => gathering.finish(reason, None),
            Err(error) => gathering.finish(StopReason::ClientFailed, Some(error.into())),
        };
        Ok(Probed {
            model,
            workload_sent: prober.workload_sent(),
            full_rate: prober.full_rate(),
            most_streams: prober.most_streams(),
        })
    }

    fn probe(
        self,
        session: &mut Session,
        settings: &Settings,
        prober: &mut Prober,
        gathering: &mut Gathering,
        budget: Allowance,
    ) -> Result<StopReason> {
        let (origin, tokens) = (self.backend.now(), session.setup.resolved.budget.clone());
        let at_first = tokens.left();
        let left = || Allowance {
            seconds: budget.seconds - to_s(self.backend.now() - origin),
            tokens: if budget.tokens.is_finite() { budget.tokens - (at_first - tokens.left()) } else { budget.tokens },
        };
        // What is left at the end fits only the smallest probes, of which there are enough.
        while left().seconds > budget.seconds / 50.0
            && !gathering.records.is_full()
            && let Some(probe) = prober.next(left())
        {
            self.sleep(PAUSE_BETWEEN_PROBES);
            let began = self.backend.now();
            let patience_s = probe.patience_s.min(left().seconds);
            let (records, end) = session.send_probe(settings, probe.requests.clone(), origin, patience_s)?;
            if probe.is_evidence {
                gathering.add(&records)?;
            }
            if let Some(fault) = end.fault {
                bail!(fault);
            }
            if end.was_cancelled || end.health.ran_out_of_tokens {
                return Ok(if end.was_cancelled { StopReason::Interrupted } else { StopReason::TokenCap });
            }
            prober.learn(&probe, &records, to_s(self.backend.now() - began));
        }
        Ok(StopReason::Completed)
    }

    /// Sends nothing. A sweep or search stands for all of its steps.
    pub fn fit_saved(
        self,
        paths: &[PathBuf],
        labels: &Labels,
        destination: Destination,
    ) -> Result<Measured<FitSummary>> {
        destination.expect_unused()?;
        let runs = runs_to_fit(paths)?;
        let (_, first) = runs.first().context("name a server or saved results to learn from")?;
        if runs.iter().any(|(_, manifest)| manifest.servers[0].url != first.servers[0].url) {
            self.observer.warn(
                "These runs measured different URLs. One model is fitted to them all, so their servers must be alike.",
            );
        }
        runs.iter().try_for_each(|(_, manifest)| expect_modelled(&manifest.settings.workload))?;
        let mut records = Vec::new();
        for (folder, manifest) in &runs {
            let after_s = records.iter().map(|record: &Record| record.end_s).fold(0.0, f64::max);
            records.extend(folder.read_to_fit(manifest, MOST_CHUNKS / runs.len(), after_s, self.observer)?);
        }
        for (index, record) in (0..).zip(&mut records) {
            record.index = index;
        }
        let mut manifest = first.clone();
        manifest.settings.labels = labels.or(&first.settings.labels);
        let mut gathering = Gathering::start(Store::create(destination, "fit")?, manifest, runs.len() as u32)?;
        let fault = gathering.add(&records).err().map(ClientFault::from);
        self.summarised(gathering.finish(StopReason::Completed, fault))
    }
}
