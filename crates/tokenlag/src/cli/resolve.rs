//! Turns flags into settings in one step, and parts the secrets from them.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tokenlag_client::target::{Access, Address, Header, Trust, vendor_key_variables};
use tokenlag_core::secrets::Secrets;
use tokenlag_core::settings::{Arrival, Load, Pace, Settings, Warmup, Workload};
use tokenlag_core::slo::{Metric, Slo};

use super::flags::{ArrivalLaw, JudgingFlags, LoadFlags, MeasureFlags, TargetFlags};
use crate::input::variable;

const DEFAULT_INPUT_TOKENS: u32 = 256;
const DEFAULT_OUTPUT_TOKENS: u32 = 64;
const DEFAULT_DURATION_S: f64 = 30.0;
/// By default a closed loop also ends once it has enough requests to bound P99, and enough on each stream.
const ENOUGH_REQUESTS: u64 = 500;
const ENOUGH_A_STREAM: u64 = 25;
const MOST_URLS: usize = 1000;

/// What a measuring command was asked, checked and ready to act on.
pub struct Resolved {
    /// For the first of any listed loads and lengths.
    pub settings: Settings,
    pub addresses: Vec<Address>,
    pub access: Access,
    pub model: Option<String>,
    /// With its secrets, unlike the copy in `settings`.
    pub extra_body: Option<Value>,
    pub secrets: Secrets,
    pub may_probe: bool,
    pub workers: Option<usize>,
}

impl MeasureFlags {
    pub fn resolve(&self) -> Result<Resolved> {
        self.resolve_at(self.load.paces()?.first().copied().unwrap_or(Pace::Closed { concurrency: 1 }))
    }

    pub fn resolve_at(&self, pace: Pace) -> Result<Resolved> {
        let (target, mut secrets) = (&self.target, Secrets::default());
        let access = target.access(&mut secrets)?;
        ensure!(self.urls.len() <= MOST_URLS, "there are more URLs than the limit of {MOST_URLS}");
        let addresses =
            self.urls.iter().map(|url| Address::parse(url, target.api, &mut secrets)).collect::<Result<_>>()?;
        let extra_body = target.extra_body()?;
        let mut shown_body = extra_body.clone();
        shown_body.iter_mut().for_each(|body| secrets.take_from(body));

        let slo = self.judging.slo(None)?;
        let needs_stream = slo.iter().flat_map(|slo| &slo.limits).any(|limit| limit.metric != Metric::E2e);
        ensure!(
            target.stream || !needs_stream,
            "with --stream off only e2e is measured; remove the other limits from --slo"
        );
        let workload = Workload {
            input_tokens: self.workload.input_tokens.first().copied().unwrap_or(DEFAULT_INPUT_TOKENS),
            output_tokens: self.workload.output_tokens.first().copied().unwrap_or(DEFAULT_OUTPUT_TOKENS),
            salt: self.workload.salt.map_or_else(fresh_salt, Ok)?,
        };
        let settings = Settings {
            stream: target.stream,
            timeout_s: target.timeout,
            header_names: access.headers.iter().map(|header| header.name.clone()).collect(),
            extra_body: shown_body,
            tokenizer: self.workload.tokenizer.clone(),
            max_total_tokens: target.max_total_tokens,
            load: self.load.at(pace),
            workload,
            slo,
        };
        let (model, may_probe, workers) = (target.model.clone(), !target.no_probe, self.load.workers);
        Ok(Resolved { settings, addresses, access, model, extra_body, secrets, may_probe, workers })
    }

    /// Every pair of the listed lengths.
    pub fn workloads(&self, first: &Workload) -> Vec<Workload> {
        let or_first = |listed: &[u32], first: u32| if listed.is_empty() { vec![first] } else { listed.to_vec() };
        let outputs = or_first(&self.workload.output_tokens, first.output_tokens);
        let with_outputs = |input_tokens| {
            outputs.iter().map(move |&output_tokens| Workload { input_tokens, output_tokens, ..first.clone() })
        };
        or_first(&self.workload.input_tokens, first.input_tokens).into_iter().flat_map(with_outputs).collect()
    }

    /// Refuses the lists that only `sweep` takes.
    pub fn expect_single_values(&self) -> Result<()> {
        let (load, workload) = (&self.load, &self.workload);
        let counts =
            [load.concurrency.len(), load.rate.len(), workload.input_tokens.len(), workload.output_tokens.len()];
        match ["concurrency", "rate", "input-tokens", "output-tokens"].iter().zip(counts).find(|(_, count)| *count > 1)
        {
            Some((flag, _)) => bail!("--{flag} takes one value here; to try several, use `tokenlag sweep`"),
            None => Ok(()),
        }
    }
}

/// Small enough to survive tools that read JSON numbers as floats.
fn fresh_salt() -> Result<u64> {
    Ok(getrandom::u64().ok().context("the system gave no random numbers; pass --salt")? >> 16)
}

impl TargetFlags {
    fn access(&self, secrets: &mut Secrets) -> Result<Access> {
        // A key that is never sent can still be echoed, by a gateway that holds the same one.
        vendor_key_variables().filter_map(variable).filter(|key| key.len() >= 8).for_each(|key| secrets.add(&key));
        let named = self
            .api_key_env
            .as_deref()
            .map(|name| variable(name).context("the variable named by --api-key-env is not set"));
        let api_key = self.api_key.clone().or(named.transpose()?).or_else(|| variable("TOKENLAG_API_KEY"));
        api_key.iter().for_each(|key| secrets.add(key));
        let headers = self.header.iter().map(|header| Header::parse(header, secrets)).collect::<Result<_>>()?;
        let trust =
            if self.insecure { Trust::Anyone } else { self.ca_cert.clone().map_or(Trust::System, Trust::AlsoFile) };
        Ok(Access { api_key: api_key.filter(|key| !key.trim().is_empty()), headers, trust })
    }

    fn extra_body(&self) -> Result<Option<Value>> {
        let Some(text) = &self.extra_body else { return Ok(None) };
        let example = r#"write it like '{"temperature": 0}'"#;
        let body: Value = serde_json::from_str(text)
            .map_err(|error| anyhow::anyhow!("--extra-body is not JSON ({error}); {example}"))?;
        ensure!(body.is_object(), "--extra-body must be a JSON object; {example}");
        ensure!(
            body["stream"].as_bool().is_none_or(|stream| stream == self.stream),
            "set streaming with --stream, not in --extra-body"
        );
        Ok(Some(body))
    }
}

impl LoadFlags {
    /// The loads that were listed, if any.
    pub fn paces(&self) -> Result<Vec<Pace>> {
        if !self.rate.is_empty() {
            return self.rate.iter().map(|&rate| self.open(rate)).collect();
        }
        let given = [self.arrival.is_some(), self.burstiness.is_some(), self.max_concurrency.is_some()];
        if let Some((flag, _)) =
            ["arrival", "burstiness", "max-concurrency"].iter().zip(given).find(|(_, given)| *given)
        {
            bail!("--{flag} needs --rate; for a fixed number of requests in flight, use --concurrency alone");
        }
        Ok(self.concurrency.iter().map(|&concurrency| Pace::Closed { concurrency }).collect())
    }

    pub fn open(&self, rate: f64) -> Result<Pace> {
        let arrival = match (self.arrival, self.burstiness) {
            (None | Some(ArrivalLaw::Gamma), Some(shape)) => Arrival::Gamma(shape),
            (Some(ArrivalLaw::Gamma), None) => Arrival::Gamma(1.0),
            (None | Some(ArrivalLaw::Poisson), None) => Arrival::Poisson,
            (Some(ArrivalLaw::Constant), None) => Arrival::Constant,
            (Some(_), Some(_)) => bail!("--burstiness shapes only --arrival gamma"),
        };
        Ok(Pace::Open { rate, arrival, max_concurrency: self.max_concurrency })
    }

    /// The load at `pace`, with the defaults that depend on it.
    pub fn at(&self, pace: Pace) -> Load {
        let streams = if let Pace::Closed { concurrency } = pace { Some(u64::from(concurrency)) } else { None };
        let (requests, duration_s) = match (self.requests, self.duration) {
            (None, None) => {
                (streams.map(|streams| ENOUGH_REQUESTS.max(streams * ENOUGH_A_STREAM)), Some(DEFAULT_DURATION_S))
            }
            given => given,
        };
        // A closed loop starts all its streams at once, which no later moment resembles.
        let warmup = self.warmup.unwrap_or(Warmup::Requests(streams.unwrap_or(0)));
        Load { pace, requests, duration_s, warmup, seed: self.seed }
    }
}

impl JudgingFlags {
    /// The SLO that was given, or else `saved`, at the percentile and confidence that were given.
    pub fn slo(&self, saved: Option<&Slo>) -> Result<Option<Slo>> {
        let Some(slo) = self.slo.as_ref().or(saved) else {
            ensure!(self.percentile.is_none() && self.confidence.is_none(), "--percentile and --confidence need --slo");
            return Ok(None);
        };
        let (percentile, confidence) =
            (self.percentile.unwrap_or(slo.percentile), self.confidence.unwrap_or(slo.confidence));
        Ok(Some(Slo { percentile, confidence, ..slo.clone() }))
    }
}
