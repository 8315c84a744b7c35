//! Sends the probes of a fit.

use anyhow::Result;
use tokenlag_client::endpoint::is_vendors_host;
use tokenlag_client::load::Control;
use tokenlag_core::plan::{Phase, Planned};
use tokenlag_core::record::manifest::StopReason;
use tokenlag_core::record::{Outcome, Record};
use tokenlag_core::spec::settings::{Load, Pace, Settings};
use tokenlag_core::time::{MILLISECOND, Nanos, from_s, to_s};
use tokenlag_model::model::ServerModel;
use tokenlag_model::probes::{MAX_STREAMS, Probe, ProbeBudget, Prober, Scope, WorkloadProbes};
use tokenlag_model::settings::Declared;
use tokenlag_model::unmodelled::UnmodelledBehaviour;

use super::Measured;
use super::fit_recorder::FitRecorder;
use super::other_traffic::{OtherTraffic, behind_balancer};
use crate::backend::Backend;
use crate::segment::{Segment, SegmentEnd, Sink};
use crate::session::{OTHER_FILES, Session};
use crate::spec::{Resolved, RunSpec};
use crate::store::Store;
use crate::{Engine, Event};

/// A connection that is reused within 40 ms delays its acknowledgements, and a server without `TCP_NODELAY` then holds
/// its first token back. That is no part of its engine.
pub(super) const PAUSE_BETWEEN_PROBES: Nanos = 50 * MILLISECOND;
/// What the probes may spend on a vendor's host, unless `--max-total-tokens` says.
const VENDOR_TOKENS: u64 = 100_000;
/// The first probes are short, so one stall can spoil them. Probing gives up only if no model fits after this many
/// tries.
const MAX_FIT_ATTEMPTS: u32 = 3;
/// Probing stops with this share of the budget left, which would only fit more of the smallest probes.
const LAST_SHARE: f64 = 0.02;
/// The longest that it takes to look for other traffic behind a balancer.
const CHECK_BEHIND_BALANCER_S: f64 = 6.0;

/// What probing showed.
pub(super) struct ProbeOutcome {
    pub model: Measured<ServerModel>,
    /// How many of the workload's own requests were sent.
    pub workload_sent: u64,
    /// Very roughly, the server's peak throughput on the workload, in requests a second.
    pub full_rate: Option<f64>,
    pub most_streams: u32,
}

/// The records of one probe, which sends no more after a failure and is cancelled at its deadline.
struct ProbeSink<'a> {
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
        (timeout_s, ceiling): (f64, Option<u32>),
    ) -> Result<(Vec<Record>, SegmentEnd)> {
        let backend = self.setup.engine.backend;
        let mut sink = ProbeSink { backend, deadline: backend.now() + from_s(timeout_s), records: Vec::new() };
        let segment = Segment { ceiling, ..Segment::of(settings.clone(), Box::new(requests.into_iter().map(Ok))) };
        let end = self.send(segment, origin, &mut sink)?;
        Ok((sink.records, end))
    }
}

impl Sink for ProbeSink<'_> {
    fn take(&mut self, record: Record, control: &Control) {
        if record.outcome != Outcome::Ok {
            control.stop_sending();
        }
        self.records.push(record);
    }

    fn decide(&mut self, control: &Control, _: bool) {
        if self.backend.now() >= self.deadline {
            control.cancel();
        }
    }
}

impl Resolved {
    /// The default cap on the probes' tokens, for a host that bills for them.
    pub(super) fn vendor_cap(&self) -> Option<u64> {
        let bills = self.targets.addresses.iter().any(|address| is_vendors_host(address.host()));
        (bills && self.settings.max_total_tokens.is_none()).then_some(VENDOR_TOKENS)
    }
}

impl Engine<'_> {
    /// Probes keep their own times, with as many in flight as the user and this machine allow.
    pub(super) fn probing_load(self, spec: &RunSpec) -> Load {
        let files = self.backend.open_file_limit().saturating_sub(OTHER_FILES).min(MAX_STREAMS.into()) as u32;
        let most_at_once = spec.load.max_concurrency.unwrap_or(MAX_STREAMS).min(files).max(1);
        Load::at(Pace::Trace { speed: 1.0, max_concurrency: Some(most_at_once) })
    }

    /// `settings` have the probing load, and any SLO that the probes need not go beyond. The store is made only once
    /// nothing more can be refused.
    pub(super) fn probe_and_learn(
        self,
        session: &mut Session,
        settings: &Settings,
        budget: ProbeBudget,
        store: impl FnOnce(&Session) -> Result<Store>,
    ) -> Result<ProbeOutcome> {
        let (origin, slo) = (self.backend.now(), settings.slo.clone());
        let settings = session.fit_to_context(&Settings { slo: None, ..settings.clone() })?;
        // Each row of a file once, since a repeat would hit the cache.
        let rows = Load { requests: settings.workload.usable_rows(), ..Load::at(Pace::Closed { concurrency: 1 }) };
        let workload = session.setup.resolved.requests(Phase::Measured, &Settings { load: rows, ..settings.clone() });
        let study = &session.setup.resolved.spec.study;
        let declared = Declared::of(&session.servers[0].server, &study.known);
        let scope = Scope {
            budget,
            max_in_flight: settings.load.pace.slots().unwrap_or(MAX_STREAMS),
            max_rate: study.max_rate.map(|rate| rate * settings.workload.mean_turns()),
            context_tokens: settings.workload.context_tokens,
            slo,
            declared: declared.clone(),
        };
        let prober = Prober::new(scope, WorkloadProbes::of(workload).map_err(anyhow::Error::msg)?);

        self.observer.observe(Event::Recording);
        let manifest = session.manifest(&settings, self.backend.timestamp());
        let recorder = FitRecorder::start(store(session)?, manifest, declared, 0)?;
        let shown = Settings {
            load: Load { duration_s: Some(budget.seconds), ..Load::at(Pace::Unstated) },
            ..settings.clone()
        };
        self.observer.observe(Event::LoadStarted { title: "Probing", settings: &shown });
        let tokens_at_first = session.setup.resolved.budget.left();
        let mut probes = ProbeLoop {
            session,
            settings: &settings,
            prober,
            recorder,
            budget,
            origin,
            tokens_at_first,
            asked_tokens: 0.0,
            sent: 0,
        };
        let ending = probes.send_all();
        self.observer.observe(Event::LoadEnded);
        let ProbeLoop { prober, mut recorder, .. } = probes;
        if settings.workload.source.file().is_some() {
            recorder.lengths = prober.workload_probes.lengths();
        }
        let most_streams = recorder.observations.most_streams_in_all();
        let model = match ending {
            Ok(reason) => recorder.finish(reason, None),
            Err(error) => recorder.finish(StopReason::ClientFailed, Some(error.into())),
        };
        Ok(ProbeOutcome {
            model,
            workload_sent: prober.workload_probes.sent as u64,
            full_rate: prober.full_rate(),
            most_streams,
        })
    }
}

struct ProbeLoop<'a, 'b> {
    session: &'a mut Session<'b>,
    settings: &'a Settings,
    prober: Prober,
    recorder: FitRecorder,
    budget: ProbeBudget,
    origin: Nanos,
    /// What the command's own cap on tokens had left, and what the probes have asked for since.
    tokens_at_first: f64,
    asked_tokens: f64,
    sent: u64,
}

impl ProbeLoop<'_, '_> {
    fn left(&self) -> ProbeBudget {
        let setup = &self.session.setup;
        let spent = if self.tokens_at_first.is_finite() {
            self.tokens_at_first - setup.resolved.budget.left()
        } else {
            self.asked_tokens
        };
        ProbeBudget {
            seconds: self.budget.seconds - to_s(setup.engine.backend.now() - self.origin),
            tokens: self.budget.tokens - spent,
        }
    }

    fn send_all(&mut self) -> Result<StopReason> {
        let mut traffic = OtherTraffic::default();
        traffic.check(self.session, 0);
        let mut attempts_left = Some(MAX_FIT_ATTEMPTS);
        loop {
            if let Some(reason) = self.send_until_none()? {
                return Ok(reason);
            }
            let others = match self.recorder.observations.engines {
                engines @ 2.. if self.left().seconds > CHECK_BEHIND_BALANCER_S => {
                    behind_balancer(self.session, engines)
                }
                2.. => None,
                _ => traffic.check(self.session, self.sent),
            };
            self.recorder.unmodelled.extend(others.map(|requests| UnmodelledBehaviour::OtherTraffic { requests }));
            let Some(attempts) = attempts_left else { break };
            let has_no_model = self.recorder.learn().unmodelled.iter().any(|own| own.is_final());
            if has_no_model && (attempts == 1 || others.is_some()) {
                break;
            }
            attempts_left = has_no_model.then_some(attempts - 1);
            if has_no_model {
                self.prober.extend_screening();
            }
        }
        Ok(self.outage(true).unwrap_or(StopReason::Completed))
    }

    /// Sends probes until the prober has no more, or the budget is spent. Returns why all probing must end, if it must.
    fn send_until_none(&mut self) -> Result<Option<StopReason>> {
        while self.left().seconds > LAST_SHARE * self.budget.seconds
            && !self.recorder.observations.has_enough()
            && let Some(probe) = self.prober.next(self.left())
        {
            if let Some(reason) = self.send(&probe)?.or_else(|| self.outage(false)) {
                return Ok(Some(reason));
            }
        }
        Ok(None)
    }

    fn send(&mut self, probe: &Probe) -> Result<Option<StopReason>> {
        let engine = self.session.setup.engine;
        engine.sleep_unless_cancelled(PAUSE_BETWEEN_PROBES);
        let began = engine.backend.now();
        let limits = (probe.patience_s.min(self.left().seconds), Some(probe.max_in_flight));
        let (mut records, end) = self.session.send_probe(self.settings, probe.requests.clone(), self.origin, limits)?;
        let seconds = to_s(engine.backend.now() - began);
        self.sent += records.len() as u64;
        self.asked_tokens += probe.requests.iter().map(Planned::tokens).sum::<u64>() as f64;
        if probe.is_evidence {
            self.recorder.add(&mut records)?;
        }
        end.expect_no_fault()?;
        if end.was_cancelled || end.health.ran_out_of_tokens {
            return Ok(Some(if end.was_cancelled { StopReason::Interrupted } else { StopReason::TokenCap }));
        }
        self.prober.learn(probe, &records, seconds, &self.recorder.observations);
        let now_s = to_s(engine.backend.now() - self.origin);
        let pause_s =
            records.iter().filter_map(|record| Some(record.end_s + record.retry_after_s? - now_s)).fold(0.0, f64::max);
        if pause_s > self.left().seconds.max(0.0) {
            return Ok(Some(StopReason::OutOfTime));
        }
        Ok((!engine.sleep_unless_cancelled(from_s(pause_s))).then_some(StopReason::Interrupted))
    }

    fn outage(&mut self, is_last: bool) -> Option<StopReason> {
        let in_flight = self.prober.went_down(is_last)?;
        self.recorder.unmodelled.push(UnmodelledBehaviour::WentDown { in_flight });
        Some(StopReason::Failing)
    }
}
