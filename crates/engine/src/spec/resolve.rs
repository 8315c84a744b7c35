//! Turns a spec into settings in one step, and separates the secrets from them.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tokenlag_analysis::studies::series::Axis;
use tokenlag_client::endpoint::{Access, Address, Header, Trust, vendor_key_variables};
use tokenlag_core::api::{Api, Work};
use tokenlag_core::pacing::budget::TokenBudget;
use tokenlag_core::plan::{Phase, Plan, Requests};
use tokenlag_core::secrets::Secrets;
use tokenlag_core::spec::labels::Labels;
use tokenlag_core::spec::limits::{self, MAX_URLS};
use tokenlag_core::spec::settings::{Arrival, DEFAULT_DURATION_S, Load, Pace, Settings, Warmup};
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::spec::workload::{Source, Workload};

use super::destinations::for_each_destination;
use super::{ArrivalProcess, Files, JudgingSpec, LoadSpec, Preset, RunSpec, StudySpec, TargetSpec};
use crate::backend::{NamedPage, Targets};
use crate::input::variable;

const DEFAULT_TIMEOUT_S: f64 = 300.0;
/// By default a closed loop also ends once it has enough requests to bound P99, and enough on each stream.
const ENOUGH_REQUESTS: u64 = 500;
const ENOUGH_PER_STREAM: u64 = 25;

/// A spec that has been checked, with its defaults filled in and its files read.
#[derive(Clone)]
pub struct Resolved {
    /// For the first of any listed loads and lengths.
    pub settings: Settings,
    /// One for each pair of the listed lengths.
    pub workloads: Vec<Workload>,
    pub files: Files,
    pub targets: Targets,
    pub secrets: Secrets,
    pub budget: Arc<TokenBudget>,
    /// See [`tokenlag_core::plan::compose::Composer::salts_rows`].
    pub salts_rows: bool,
    pub spec: RunSpec,
    /// What is saved for `--config`. Only for an arm does it differ from `spec`.
    pub asked: RunSpec,
    /// The keys of `asked` that were found to hold a secret.
    pub withheld: Vec<&'static str>,
}

impl Resolved {
    pub(crate) fn requests(&self, phase: Phase, settings: &Settings) -> Requests {
        Plan::own(phase, &settings.load, &settings.workload, self.files.rows())
    }
}

impl RunSpec {
    pub(crate) fn resolve(&self) -> Result<Resolved> {
        let usual = if self.workload.trace.is_some() { self.load.replay(1.0) } else { Pace::Closed { concurrency: 1 } };
        self.resolve_at(self.paces()?.first().copied().unwrap_or(usual))
    }

    pub(crate) fn resolve_at(&self, pace: Pace) -> Result<Resolved> {
        let target = &self.target;
        ensure!(
            !target.urls.is_empty() || self.output.dry_run,
            "name a server to measure, as in `tokenlag run localhost:8000`"
        );
        let mut secrets = Secrets::default();
        let mut targets = target.targets(&mut secrets)?;
        let work =
            targets.addresses.first().map(|address| address.api).or(target.api).map_or(Work::Generation, Api::work);
        ensure!(
            targets.addresses.iter().all(|address| address.api.work() == work),
            "the URLs share one load, so all must generate, embed or rank alike; mix such requests with --class"
        );
        let spec = self.with_preset();
        let (workloads, files) = spec.workload.resolve(work, self.workload.salt.map_or_else(fresh_salt, Ok)?)?;
        targets.addresses = for_each_destination(&targets.addresses, &workloads[0], &files)?;
        if workloads[0].has_users_text() && !target.quote_errors {
            secrets.guard_users_text();
        }
        let generates = workloads[0].generates();
        ensure!(
            generates || target.stream != Some(true),
            "embeddings and rankings are not streamed; leave out --stream"
        );
        ensure!(generates || !self.load.verifies, "embeddings and rankings have no text to check; leave out --verify");
        let stream = target.stream.unwrap_or(generates);
        let body_stream = target.extra_body.as_ref().and_then(|body| body["stream"].as_bool());
        ensure!(body_stream.is_none_or(|asked| asked == stream), "set streaming with --stream, not in --extra-body");

        let slo = self.slo(&workloads[0])?;
        expect_slo_suits(slo.as_ref(), &workloads[0])?;
        let needs_stream = slo.as_ref().is_some_and(Slo::needs_stream);
        ensure!(stream || !needs_stream, "with --stream off only e2e is measured; remove the other limits from --slo");
        let extra_body = target.extra_body.as_ref().map(|body| secrets.redact_body(body));
        let settings = Settings {
            labels: scrubbed(self.output.labels(), &secrets),
            stream,
            timeout_s: target.timeout_s.unwrap_or(DEFAULT_TIMEOUT_S),
            header_names: targets.access.headers.iter().map(|header| header.name.clone()).collect(),
            extra_body,
            tokenizer: self.workload.tokenizer.clone(),
            max_total_tokens: target.max_total_tokens,
            load: self.load.at(pace, &workloads[0]),
            workload: workloads[0].clone(),
            slo,
            hardware: self.hardware,
            has_fixed_salt: self.workload.salt.is_some(),
            fresh_connections: target.fresh_connections,
            session_header: target.session_header.clone(),
        };
        let mut withheld = Vec::new();
        if targets.addresses.iter().any(|address| address.is_typed_with_secret) {
            withheld.push("url");
        }
        if targets.metrics_pages.iter().any(|page| page.address.is_typed_with_secret) {
            withheld.extend(["metrics-url", "gpu-metrics-url"]);
        }
        if settings.extra_body != target.extra_body {
            withheld.push("extra-body");
        }
        Ok(Resolved {
            settings,
            workloads,
            files,
            targets,
            secrets,
            budget: Arc::new(TokenBudget::new(target.max_total_tokens)),
            salts_rows: false,
            spec,
            asked: self.clone(),
            withheld,
        })
    }

    /// Merges `--slo` with the classes' own limits.
    fn slo(&self, workload: &Workload) -> Result<Option<Slo>> {
        let own: Vec<Option<Slo>> = self.workload.classes.iter().map(|class| class.slo.clone()).collect();
        let all = self.judging.slo.clone().or(own.iter().any(Option::is_some).then(Slo::unlimited));
        let at_percentile = |all: Slo| Slo { percentile: self.judging.percentile.unwrap_or(all.percentile), ..all };
        let slo = all.map(|all| at_percentile(all).for_classes(workload, &own));
        JudgingSpec { slo, ..self.judging.clone() }.slo(None)
    }

    /// The loads that were listed, if any.
    pub(crate) fn paces(&self) -> Result<Vec<Pace>> {
        let load = &self.load;
        if !load.rates.is_empty() {
            ensure!(
                load.ramp_to.is_none() || load.duration_s.is_some(),
                "--ramp-to needs --duration, the time that the ramp takes"
            );
            return load.rates.iter().map(|&rate| load.open(rate)).collect();
        }
        let replays = self.workload.trace.is_some() && load.concurrency.is_empty();
        let given = [load.arrival.is_some(), load.burstiness.is_some(), load.max_concurrency.is_some() && !replays];
        for (flag, is_given) in ["arrival", "burstiness", "max-concurrency"].into_iter().zip(given) {
            ensure!(
                !is_given,
                "--{flag} needs --rate; for a fixed number of requests in flight, use --concurrency alone"
            );
        }
        let closed = load.concurrency.iter().map(|&concurrency| Pace::Closed { concurrency });
        Ok(closed.chain(load.speeds.iter().map(|&speed| load.replay(speed))).collect())
    }

    /// Refuses the lists that only `sweep` takes.
    pub(crate) fn expect_single_values(&self) -> Result<()> {
        let (load, workload) = (&self.load, &self.workload);
        let lists = [
            ("concurrency", load.concurrency.len()),
            ("rate", load.rates.len()),
            ("speed", load.speeds.len()),
            ("input-tokens", workload.input_tokens.len()),
            ("output-tokens", workload.output_tokens.len()),
        ];
        for (flag, count) in lists {
            ensure!(count <= 1, "--{flag} takes one value here; to try several, use `tokenlag sweep`");
        }
        Ok(())
    }
}

fn scrubbed(labels: Labels, secrets: &Secrets) -> Labels {
    Labels {
        label: labels.label.map(|label| secrets.scrub(&label)),
        tags: labels.tags.iter().map(|(key, value)| (secrets.scrub(key), secrets.scrub(value))).collect(),
    }
}

pub(crate) fn expect_slo_suits(slo: Option<&Slo>, workload: &Workload) -> Result<()> {
    ensure!(
        workload.generates() || !slo.is_some_and(Slo::needs_stream),
        "embeddings and rankings have no TTFT or TPOT; limit e2e, as in --slo e2e=200ms"
    );
    Ok(())
}

/// Small enough to survive tools that read JSON numbers as floats.
fn fresh_salt() -> Result<u64> {
    Ok(getrandom::u64().ok().context("the system gave no random numbers; pass --salt")? >> 16)
}

impl TargetSpec {
    fn targets(&self, secrets: &mut Secrets) -> Result<Targets> {
        let access = self.access(secrets)?;
        ensure!(self.urls.len() <= MAX_URLS, "there are more URLs than the limit of {MAX_URLS}");
        let addresses = self.urls.iter().map(|url| Address::parse(url, self.api, secrets)).collect::<Result<_>>()?;
        let mut metrics_pages = Vec::new();
        for (flag, urls) in [("metrics-url", &self.metrics_urls), ("gpu-metrics-url", &self.gpu_metrics_urls)] {
            for url in urls {
                let (address, url) = Address::of_page(url, secrets).with_context(|| format!("cannot use --{flag}"))?;
                metrics_pages.push(NamedPage { address, url, is_gpu_page: flag == "gpu-metrics-url" });
            }
        }
        let reads_own_metrics = !self.no_server_metrics && self.metrics_urls.is_empty();
        Ok(Targets { addresses, access, metrics_pages, reads_own_metrics })
    }

    pub(crate) fn access(&self, secrets: &mut Secrets) -> Result<Access> {
        // A key that is never sent can still be echoed, by a gateway that holds the same one.
        vendor_key_variables().filter_map(variable).filter(|key| key.len() >= 8).for_each(|key| secrets.add(&key));
        let from_variable = |name: &str| variable(name).context("the variable named by --api-key-env is not set");
        let named = self.api_key_env.as_deref().map(from_variable);
        let api_key = self.api_key.clone().or(named.transpose()?).or_else(|| variable("TOKENLAG_API_KEY"));
        api_key.iter().for_each(|key| secrets.add(key));
        let headers = self.headers.iter().map(|header| Header::parse(header, secrets)).collect::<Result<_>>()?;
        if let Some(name) = &self.session_header {
            let header = Header::parse(&format!("{name}: 1"), &mut Secrets::default()).ok();
            ensure!(
                header.is_some_and(|header| header.name == *name),
                "--session-header takes only a header's name, such as X-Session-Id"
            );
        }
        let trust =
            if self.insecure { Trust::Insecure } else { self.ca_cert.clone().map_or(Trust::System, Trust::AlsoFile) };
        Ok(Access {
            api_key: api_key.filter(|key| !key.trim().is_empty()),
            headers,
            trust,
            fresh_connections: self.fresh_connections,
            is_direct: self.is_direct,
        })
    }
}

impl LoadSpec {
    /// Whether it lists any rate, concurrency or speed.
    pub(crate) fn is_given(&self) -> bool {
        !(self.rates.is_empty() && self.concurrency.is_empty() && self.speeds.is_empty())
    }

    pub(crate) fn replay(&self, speed: f64) -> Pace {
        Pace::Trace { speed, max_concurrency: self.max_concurrency }
    }

    pub(crate) fn open(&self, rate: f64) -> Result<Pace> {
        let arrival = match (self.arrival, self.burstiness) {
            (None | Some(ArrivalProcess::Gamma), Some(shape)) => Arrival::Gamma(shape),
            (Some(ArrivalProcess::Gamma), None) => Arrival::Gamma(1.0),
            (None | Some(ArrivalProcess::Poisson), None) => Arrival::Poisson,
            (Some(ArrivalProcess::Constant), None) => Arrival::Constant,
            (Some(_), Some(_)) => bail!("--burstiness shapes only --arrival gamma"),
        };
        Ok(Pace::Open { rate, arrival, ramp_to: self.ramp_to, max_concurrency: self.max_concurrency })
    }

    /// A rate, concurrency or speed of `amount`, by `axis`.
    pub(crate) fn pace(&self, axis: Axis, amount: f64) -> Result<Pace> {
        Ok(match axis {
            Axis::Rate => self.open(amount)?,
            Axis::Concurrency => Pace::Closed { concurrency: amount.round() as u32 },
            Axis::Speed => self.replay(amount),
        })
    }

    /// The load at `pace`, with the defaults that depend on it.
    pub(crate) fn at(&self, pace: Pace, workload: &Workload) -> Load {
        let streams = if let Pace::Closed { concurrency } = pace { Some(u64::from(concurrency)) } else { None };
        let enough = streams.map(|streams| ENOUGH_REQUESTS.max(streams * ENOUGH_PER_STREAM));
        let rows = workload.rows_to_end(pace);
        let preset = workload.preset.as_deref().and_then(|name| Preset::named(name).ok()?.per_stream).zip(streams);
        let (requests, duration_s) = match (self.requests, self.duration_s, &workload.source) {
            (None, None, _) if preset.is_some() => (preset.map(|(each, streams)| each.requests * streams), None),
            (None, None, Source::Trace { .. }) if rows.is_some() => (None, None),
            // Each session once, or as many as fill the streams.
            (None, None, Source::Trace { file, .. }) => (Some(file.rows.max(streams.unwrap_or(0))), None),
            // Each row once at most, since a repeat would hit the cache.
            (None, None, Source::Dataset { file, .. }) => (Some(file.rows), Some(DEFAULT_DURATION_S)),
            (None, None, _) => (enough, Some(DEFAULT_DURATION_S)),
            (requests, duration_s, _) => (requests, duration_s),
        };
        // A closed loop starts all its streams at once, which no later moment resembles.
        let busy_streams = requests.into_iter().chain(rows).fold(streams.unwrap_or(0), u64::min);
        // A session's first request is as cold as any, and far too long to spend on a warm-up.
        let per_stream = if workload.sessions().is_some() { 0 } else { preset.map_or(1, |(each, _)| each.warmups) };
        let warmup = self.warmup.unwrap_or(Warmup::Requests(busy_streams * per_stream));
        Load {
            pace,
            requests,
            duration_s,
            warmup,
            seed: self.seed.unwrap_or(0),
            shard: None,
            verifies: self.verifies,
            marks_repeats: false,
            cancel_share: self.cancel_share.filter(|&share| share > 0.0),
        }
    }
}

impl StudySpec {
    /// Checks the range too, since the library sets the budget without a key's parser.
    pub(crate) fn budget_s_or(&self, default_s: f64) -> Result<f64> {
        limits::expect("--budget", self.budget_s, 1e-6..=*limits::SECONDS.end()).map_err(anyhow::Error::msg)?;
        Ok(self.budget_s.unwrap_or(default_s))
    }
}

impl JudgingSpec {
    /// The SLO that was given, or else `saved`, at the percentile and confidence that were given.
    pub(crate) fn slo(&self, saved: Option<&Slo>) -> Result<Option<Slo>> {
        let Some(slo) = self.slo.as_ref().or(saved) else {
            ensure!(self.percentile.is_none() && self.confidence.is_none(), "--percentile and --confidence need --slo");
            ensure!(self.rule.is_none(), "--verdict-rule needs --slo");
            return Ok(None);
        };
        let (percentile, confidence) =
            (self.percentile.unwrap_or(slo.percentile), self.confidence.unwrap_or(slo.confidence));
        let slo = Slo { percentile, confidence, rule: self.rule.or(slo.rule), ..slo.clone() };
        slo.validate().map_err(anyhow::Error::msg)?;
        Ok(Some(slo))
    }
}
