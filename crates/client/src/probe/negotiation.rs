//! A few short generations that find a server's dialect and calibrate prompt lengths.

use anyhow::{Context, Result, anyhow, ensure};
use tokenlag_core::api::{Dialect, Extra};
use tokenlag_core::plan::asked::RequestSize;
use tokenlag_core::plan::prompt::Calibration;
use tokenlag_core::plan::{Phase, Planned};
use tokenlag_core::record::Outcome;
use tokenlag_core::record::reply::Observed;
use tokenlag_core::secrets::UntrustedText;
use tokenlag_core::time::{MILLISECOND, Nanos, SECOND};

use super::options::{INTERRUPTED, Probe};
use crate::endpoint::Target;
use crate::readiness::{NotReady, sleep};
use crate::transport::{Driver, Expect};

/// The smallest cap of OpenAI's Responses API. Every other API takes it too.
const SAFE_CAP: u32 = 16;
/// A server may overshoot by a few tokens to finish a character.
const CAP_SLACK: u32 = 3;
const SHORT_WORDS: u32 = 16;
/// A flaky server is still worth measuring, so a failing request is tried up to this many times.
const TRIES: u32 = 12;
/// The most time spent on the waits that a server asks for, in one probe.
const MAX_WAITING: Nanos = 65 * SECOND;

/// Fills in the server's dialect, calibration and fingerprint, and learns whether it keeps connections.
/// With `is_starting`, an unknown model is taken for one that is still to be loaded.
pub fn negotiate(probe: &Probe, target: &mut Target, is_starting: bool) -> Result<()> {
    let mut negotiator = Negotiator { is_starting, ..Negotiator::new(probe, target) };
    let Target { endpoint, server, .. } = target;
    let (mut dialect, short) = negotiator.find_cap_and_dialect(&mut server.notes)?;
    let mut calibration = negotiator.calibrate(&mut dialect, &short)?;
    let reuse = negotiator.last_driver.as_mut().map(Driver::watch_for_close).transpose()?;
    endpoint.route.reuse = reuse.unwrap_or(endpoint.route.reuse);

    let wanted = server.api.extras(probe.composer.stream).into_iter();
    let refused: Vec<_> = wanted.filter(|extra| !dialect.extras.contains(extra)).map(|extra| extra.key()).collect();
    if !refused.is_empty() {
        server.notes.push(format!("dropped {}, which the server refused", refused.join(" and ")));
    }
    if negotiator.counts_characters() {
        server.notes.push("the server counts characters as tokens, so its counts are not used".to_owned());
        calibration = Some(Calibration { counts_characters: true, ..probe.calibration });
    } else if calibration.is_none() {
        let note = "the server gave no usable prompt counts, so prompt lengths leave out its template";
        server.notes.push(note.to_owned());
    }
    server.system_fingerprint = short.fingerprint.as_ref().map(|name| probe.secrets.name(name));
    (server.dialect, server.calibration) = (dialect, calibration.unwrap_or(probe.calibration));
    Ok(())
}

/// One short request, in the dialect that the server is known to speak.
pub fn try_once(probe: &Probe, target: &Target) -> Result<Observed> {
    Negotiator::new(probe, target).send(SHORT_WORDS)
}

/// Whether the server took a request. Failing for any other reason is an error.
enum Response {
    Accepted(Observed),
    Refused(Observed),
}

struct Negotiator<'a> {
    probe: &'a Probe<'a>,
    /// The server as it is being tried, with one token to a word.
    trial: Target,
    is_starting: bool,
    cap: u32,
    sent: u64,
    last_asked: RequestSize,
    /// For each prompt that the server counted, whether the count equalled its number of characters.
    counted_characters: Vec<bool>,
    last_driver: Option<Driver<()>>,
}

impl<'a> Negotiator<'a> {
    fn new(probe: &'a Probe<'a>, target: &Target) -> Self {
        let mut trial = target.clone();
        trial.server.calibration = Calibration::default();
        Self {
            probe,
            trial,
            is_starting: false,
            cap: SAFE_CAP,
            sent: 0,
            last_asked: RequestSize::default(),
            counted_characters: Vec::new(),
            last_driver: None,
        }
    }

    fn generates(&self) -> bool {
        self.trial.server.api.work().is_generation()
    }

    /// A byte-level model adds a template or special tokens, so a true count never equals the number of characters.
    fn counts_characters(&self) -> bool {
        self.counted_characters.len() > 1 && !self.counted_characters.contains(&false)
    }

    /// A short reply costs least, but a budget for thinking is refused unless the cap is above it.
    fn find_cap_and_dialect(&mut self, notes: &mut Vec<String>) -> Result<(Dialect, Observed)> {
        if !self.generates() {
            return match self.find_extras("")? {
                (dialect, Response::Accepted(seen)) if seen.outcome == Outcome::Ok => Ok((dialect, seen)),
                (_, Response::Accepted(seen) | Response::Refused(seen)) => Err(self.explain(&seen)),
            };
        }
        loop {
            let mut found = Vec::new();
            match self.find_dialect(&mut found)? {
                (dialect, Response::Accepted(seen)) => {
                    notes.append(&mut found);
                    return Ok((dialect, seen));
                }
                _ if self.cap < self.probe.usual_cap => self.cap = self.probe.usual_cap,
                (_, Response::Refused(seen)) => return Err(self.explain(&seen)),
            }
        }
    }

    /// The first cap that is accepted and honoured, with every extra field that is accepted beside it.
    fn find_dialect(&mut self, notes: &mut Vec<String>) -> Result<(Dialect, Response)> {
        let mut tried = Vec::new();
        for key in self.probe.cap_keys(&self.trial.endpoint) {
            let (dialect, response) = self.find_extras(key)?;
            match &response {
                Response::Accepted(seen) if self.honours_cap(seen) => return Ok((dialect, response)),
                Response::Accepted(_) => notes.push(format!("the server ignored {key}")),
                Response::Refused(_) => notes.push(format!("the server refused {key}")),
            }
            tried.push((dialect, response));
        }
        let uncapped = tried.iter().position(|(_, response)| matches!(response, Response::Accepted(_)));
        Ok(tried.swap_remove(uncapped.unwrap_or(0)))
    }

    fn find_extras(&mut self, cap_key: &str) -> Result<(Dialect, Response)> {
        let all = self.trial.server.api.extras(self.probe.composer.stream);
        let with = |extras: &[Extra]| Dialect { cap_key: cap_key.to_owned(), extras: extras.to_vec(), least_cap: None };
        let response = self.ask(&with(&all), SHORT_WORDS)?;
        if all.is_empty() || matches!(response, Response::Accepted(_)) {
            return Ok((with(&all), response));
        }
        // Refusals are worded in too many ways to parse, and they cost nothing, so try the fields one at a time.
        let mut kept = Vec::new();
        let mut best = self.ask(&with(&[]), SHORT_WORDS)?;
        for extra in all {
            let lacks_its_base = extra == Extra::ContinuousUsage && !kept.contains(&Extra::IncludeUsage);
            if matches!(best, Response::Refused(_)) || lacks_its_base {
                break;
            }
            let tried = [kept.as_slice(), &[extra]].concat();
            if let accepted @ Response::Accepted(_) = self.ask(&with(&tried), SHORT_WORDS)? {
                (kept, best) = (tried, accepted);
            }
        }
        Ok((with(&kept), best))
    }

    fn honours_cap(&self, seen: &Observed) -> bool {
        let RequestSize { cap, choices, .. } = self.last_asked;
        let user_sets_cap = cap != Some(self.cap);
        let tokens = seen.output_tokens().unwrap_or(seen.chunk_count());
        let most = (self.cap + CAP_SLACK).saturating_mul(choices);
        user_sets_cap || (seen.outcome != Outcome::Cancelled && tokens <= most)
    }

    /// Fits a line through the short prompt's count and a longer one's. `None` if the server gives no real counts.
    /// The same request shows whether the run's smallest cap is taken.
    fn calibrate(&mut self, dialect: &mut Dialect, short: &Observed) -> Result<Option<Calibration>> {
        let has_small_caps = self.generates() && self.cap == SAFE_CAP && self.probe.least_cap < SAFE_CAP;
        let short_tokens = short.input_tokens();
        if short_tokens.is_none() && !has_small_caps {
            return Ok(None);
        }
        let mut words = short_tokens.map_or(SHORT_WORDS, |tokens| self.long_words(tokens));
        if has_small_caps {
            self.cap = self.probe.least_cap;
        }
        let mut response = self.ask(dialect, words)?;
        if has_small_caps && matches!(response, Response::Refused(_)) {
            dialect.least_cap = Some(SAFE_CAP);
            response = self.ask(dialect, words)?;
        }
        // A word may take several tokens, so this prompt can exceed a limit that the run's own prompts are within.
        while matches!(response, Response::Refused(_)) && words / 2 >= 2 * SHORT_WORDS {
            words /= 2;
            response = self.ask(dialect, words)?;
        }
        match response {
            Response::Accepted(long) => {
                let counts = short_tokens.zip(long.input_tokens());
                Ok(counts.and_then(|(short, long)| Calibration::fit((SHORT_WORDS, short), (words, long))))
            }
            Response::Refused(seen) => Err(self.explain(&seen)),
        }
    }

    /// The long prompt's words: no longer than the run's prompts, so that it fits, nor than needed to use every word.
    fn long_words(&self, short_tokens: u32) -> u32 {
        let half_context = self.trial.server.context_tokens.map_or(u32::MAX, |context| context / 2);
        let usual_tokens = self.probe.input_tokens[self.trial.server.api.work() as usize];
        let tokens = usual_tokens.min(half_context).saturating_sub(short_tokens);
        let room = f64::from(tokens) / self.probe.calibration.tokens_per_word;
        SHORT_WORDS + (room as u32).clamp(32, self.probe.composer.vocabulary.word_count() as u32)
    }

    fn ask(&mut self, dialect: &Dialect, words: u32) -> Result<Response> {
        self.trial.server.dialect = dialect.clone();
        let mut tries = 0;
        let mut waited = 0;
        loop {
            let seen = self.send(words)?;
            tries += 1;
            let pause = seen.retry_after.unwrap_or(0).max(20 * MILLISECOND * Nanos::from(tries));
            waited += pause;
            let names_a_field = |error: &UntrustedText| dialect.extras.iter().any(|extra| error.contains(extra.key()));
            match (seen.outcome, seen.http_status) {
                (Outcome::Ok | Outcome::Empty | Outcome::Cancelled, Some(_)) => return Ok(Response::Accepted(seen)),
                (_, Some(400 | 413 | 422)) => return Ok(Response::Refused(seen)),
                _ if seen.error.as_ref().is_some_and(names_a_field) => return Ok(Response::Refused(seen)),
                _ if tries == TRIES || waited > MAX_WAITING => return Err(self.explain(&seen)),
                (_, Some(408 | 429)) => {}
                (Outcome::Timeout, _) | (_, Some(300..500)) => return Err(self.explain(&seen)),
                _ => {}
            }
            ensure!(sleep(pause, self.probe.interrupted), INTERRUPTED);
        }
    }

    fn send(&mut self, words: u32) -> Result<Observed> {
        let probe = self.probe;
        let planned = Planned {
            phase: Phase::Probe,
            index: self.sent,
            input_tokens: words,
            output_tokens: self.cap,
            input_lengths: if self.generates() { Vec::new() } else { vec![words] },
            ..Planned::default()
        };
        self.sent += 1;
        let (request, asked) = self.trial.request(probe.composer, &planned);
        let too_low = "--max-total-tokens is too low even for the probe; raise it, or pass --no-probe";
        let charge = probe.budget.charge(asked).context(too_low)?;
        let max_tokens = Some(asked.choices.saturating_mul(2 * self.cap.max(SAFE_CAP)));
        let expect = Expect::Reply { api: self.trial.server.api, keep_text: false, max_tokens, results: asked.results };
        // Close the last connection first: a server with one thread would not answer beside it.
        self.last_driver = None;
        let (answer, driver) = probe.call(&self.trial.endpoint, request, expect, probe.timeout)?;
        probe.budget.settle(charge, &answer.seen, answer.sent.is_some());
        let messages = &probe.composer.text(&planned, &self.trial.server).messages;
        let characters: usize = messages.iter().map(|message| message.text().chars().count()).sum();
        self.counted_characters.extend(answer.seen.input_tokens().map(|tokens| tokens as usize == characters));
        (self.last_driver, self.last_asked) = (Some(driver), asked);
        Ok(answer.seen)
    }

    fn explain(&self, seen: &Observed) -> anyhow::Error {
        let advice = match seen.http_status {
            Some(401 | 403) => "Pass a valid key with --api-key, or name its variable with --api-key-env",
            Some(404 | 405) => "Check --model, --api and the URL's path",
            Some(400 | 413 | 422) => "Check --model and the lengths; --extra-body can change or remove any field",
            Some(429) => "It is limiting this key's rate or quota; try later, or raise the limit",
            Some(300..400) => "tokenlag follows no redirect, since it would be timed too",
            _ => "Check the server, or pass --no-probe to measure it as it is",
        };
        let message = format!("{} gave {}. {advice}", self.trial.server.url, self.probe.describe(seen));
        // Only a refusal of the request itself will still be there once the server has started.
        let may_pass = match seen.http_status {
            Some(404) => self.is_starting,
            Some(300..500) => false,
            Some(200) => seen.outcome == Outcome::StreamError || seen.outcome == Outcome::Timeout,
            _ => true,
        };
        if may_pass { NotReady(message).into() } else { anyhow!(message) }
    }
}
