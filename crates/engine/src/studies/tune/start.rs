//! One start of the server: its capacity search, and what its fit predicts for the other settings.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use tokenlag_analysis::studies::series::{Conclusion, SeriesSummary};
use tokenlag_client::endpoint::Url;
use tokenlag_core::secrets::{Secrets, UntrustedText, without_url_secrets};
use tokenlag_core::spec::labels::Labels;
use tokenlag_core::text::span;
use tokenlag_core::time::{MILLISECOND, Nanos, SECOND, from_s, to_s};
use tokenlag_model::prediction::Estimate;
use tokenlag_model::tune::{Failure, Forecast, Ranking, Start, TuneManifest};
use tokenlag_report::pages;

use super::process::{Launched, Launcher};
use super::serve_command::ServeCommand;
use crate::spec::RunSpec;
use crate::store::{Destination, Folder, read_model};
use crate::studies::predict::Detail;
use crate::{ClientFault, Engine, Event, Observer, Silent};

/// For a server to load its model, unless `--wait` says.
const DEFAULT_WAIT_S: f64 = 900.0;
/// For the port to be free once the group has gone. A container's may be held a little longer.
const PORT_WAIT: Nanos = 30 * SECOND;
const EXIT_WAIT: Nanos = SECOND;

pub struct Starter<'a> {
    pub engine: Engine<'a>,
    pub command: ServeCommand,
    /// The spec of each search, but for its budget.
    pub search: RunSpec,
    pub url: Url,
    pub secrets: Secrets,
}

/// Passes events on, and cancels the search if the server exits.
struct WhileRunning<'a> {
    engine: Engine<'a>,
    server: &'a dyn Launched,
    /// Zero until the server has answered.
    ready_at: AtomicI64,
}

impl Observer for WhileRunning<'_> {
    fn observe(&self, event: Event) {
        if let Event::ServerFound(_) = event {
            self.ready_at.store(self.engine.backend.now(), Relaxed);
        }
        self.engine.observer.observe(event);
    }

    fn is_cancelled(&self) -> bool {
        self.engine.observer.is_cancelled() || self.server.exit().is_some()
    }
}

fn has_wrong_replies(search: &SeriesSummary) -> bool {
    search.steps.iter().any(|step| step.summary.has_wrong_replies())
}

/// Why a search gives no capacity, not even zero.
fn lack(search: &SeriesSummary) -> Option<&'static str> {
    let capacity = search.capacity.as_ref();
    let has_figure = capacity.is_some_and(|own| {
        own.estimate.or(own.passed).or(own.failed).or(own.failing_share).is_some()
            || own.conclusion == Some(Conclusion::NoLoadPasses)
    });
    match () {
        () if has_wrong_replies(search) => Some("its replies went wrong under load"),
        () if search.requests.ok == 0 => Some("it answered no request"),
        () if search.partial => Some("it stopped answering"),
        () => (!has_figure).then_some("its search ended with no figure, so it needs a larger --budget"),
    }
}

impl Starter<'_> {
    pub fn name(&self) -> String {
        format!("{}:{}", self.url.host_str().unwrap_or_default(), self.url.port_or_known_default().unwrap_or_default())
    }

    /// It has `search_s` for its search, and `left_s` in all. The server has gone when it returns. It fails only for
    /// what would stop every later start too.
    pub fn start(
        &self,
        launcher: &dyn Launcher,
        ranking: &Ranking,
        candidate: usize,
        parent: &Folder,
        [search_s, left_s]: [f64; 2],
    ) -> Result<(Start, Option<SeriesSummary>)> {
        let (engine, settings) = (self.engine, &ranking.combinations[candidate]);
        let began = engine.backend.now();
        while launcher.answers(&self.url) && engine.sleep_unless_cancelled(200 * MILLISECOND) {
            ensure!(
                engine.backend.now() - began < PORT_WAIT,
                "{} still answers, so the last server left a process outside its group; stop that, and resume",
                self.name()
            );
        }
        let mut names = (ranking.manifest.starts.len() + 1..).map(|number| format!("start-{number}"));
        let name = names.find(|name| !parent.path().join(name).exists()).unwrap_or_default();
        let folder = parent.step(&name)?;
        let (mut spec, known) = (self.search.clone(), ranking.manifest.known(settings));
        let wait_s = spec.target.wait_s.unwrap_or(DEFAULT_WAIT_S);
        (spec.study.budget_s, spec.target.wait_s) = (Some(search_s), Some(wait_s.min(left_s - search_s)));
        spec.study.known.retain(|own| known.iter().all(|tried| tried.0 != own.0));
        spec.study.known.extend(known);
        spec.output.label = Labels::parse_text(&settings.to_string()).ok();

        let server = launcher.launch(&self.command.with(settings))?;
        let observer = WhileRunning { engine, server: &*server, ready_at: 0.into() };
        let searched = Engine { observer: &observer, ..engine }.capacity(&spec, Destination::Folder(folder.path()));
        let (ready_at, ended_at) = (Some(observer.ready_at.into_inner()).filter(|&at| at > 0), engine.backend.now());
        let (search, error) = match searched {
            Ok(measured) => {
                measured.fault.map_or(Ok(()), Err)?;
                let search = &measured.result;
                folder.write_result(search, &pages::series::page(search, None).labelled(&search.labels))?;
                (Some(measured.result), None)
            }
            Err(error) if error.is::<ClientFault>() => return Err(error),
            Err(error) => (None, Some(format!("{error:#}"))),
        };
        let mut cause = error.or(search.as_ref().and_then(lack).map(str::to_owned));
        // A dying server closes its connections before it exits.
        if cause.is_some() && server.exit().is_none() {
            engine.sleep_unless_cancelled(EXIT_WAIT);
        }
        let exit = server.exit();
        let is_out_of_time = ready_at.is_none()
            && exit.is_none()
            && wait_s > left_s - search_s
            && to_s(ended_at - began) >= left_s - search_s;
        if let Some(status) = exit {
            let when = if ready_at.is_some() { "under load" } else { "before it was ready" };
            cause = Some(format!("it exited {when}, after {} ({status})", span(to_s(ended_at - began).round())));
        }
        let log = server.end();
        let is_whole = !(engine.observer.is_cancelled() && cause.is_some() || is_out_of_time);
        let has_wrong_replies = search.as_ref().is_some_and(has_wrong_replies);
        let failure = cause
            .filter(|_| is_whole)
            .map(|cause| Failure { has_wrong_replies, ..self.failure(&cause, &log, ready_at.is_some()) });
        let search = search.filter(|_| is_whole && (failure.is_none() || has_wrong_replies));
        let forecast =
            search.as_ref().filter(|_| failure.is_none()).and_then(|_| self.forecast(ranking.manifest, &folder));
        let seconds = to_s(engine.backend.now() - began);
        let overhead_s = seconds - ready_at.map_or(0.0, |at| to_s((ended_at - at).min(from_s(search_s))));
        let predicted = ranking.predicted(candidate);
        Ok((Start { candidate, folder: name, seconds, overhead_s, is_whole, failure, predicted, forecast }, search))
    }

    /// Once a server has had requests, its log may quote the user's text.
    fn failure(&self, cause: &str, log: &[UntrustedText], had_requests: bool) -> Failure {
        let secrets = if had_requests { self.secrets.clone() } else { self.secrets.without_users_text() };
        let line = |line: &UntrustedText| without_url_secrets(&secrets.log_line(line));
        Failure { cause: self.secrets.clean(cause), log: log.iter().map(line).collect(), has_wrong_replies: false }
    }

    /// `None` if the search made no fit, or that does not describe the server.
    fn forecast(&self, manifest: &TuneManifest, folder: &Folder) -> Option<Forecast> {
        let model = read_model(folder.path()).ok()?;
        let step_ms = model.fitted.as_ref()?.findings.decode_ms.value;
        let mut spec = self.search.clone();
        (spec.load.rates, spec.load.concurrency, spec.load.speeds) = Default::default();
        (spec.study.set, spec.study.over) = (manifest.modelled_lists(), Some(manifest.over));
        if spec.study.set.iter().all(|list| list.values.len() == 1) {
            return None;
        }
        self.engine.observer.note("Predicting the other settings from this start's fit.");
        let predicted =
            Engine { observer: &Silent, ..self.engine }.predict_unchecked(&model, &spec, Detail::OnlyCandidates);
        let warn = |error: &anyhow::Error| self.engine.observer.warn(&format!("This fit predicts nothing: {error}."));
        let candidates = predicted.inspect_err(warn).ok()?.candidates;
        let capacities =
            candidates.iter().map(|own| own.capacity.as_ref().map(Estimate::from)).collect::<Option<_>>()?;
        Some(Forecast { step_ms, capacities })
    }
}
