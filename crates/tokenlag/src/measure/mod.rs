//! Connects to the servers once, and then measures any number of loads on them.

mod announce;
mod recorder;
mod series;

pub use announce::plan as announce_plan;
pub use recorder::Supervision;
pub use series::Series;

use std::sync::Arc;

use anyhow::{Result, ensure};
use tokenlag_client::load::{Target, TokenBudget};
use tokenlag_client::probe::Probe;
use tokenlag_client::target::Endpoint;
use tokenlag_core::compose::Composer;
use tokenlag_core::prompt::{Calibration, Vocabulary};
use tokenlag_core::secrets::Secrets;
use tokenlag_core::settings::Settings;
use tokenlag_core::text::count;
use tokenlag_core::time::from_s;

use crate::cli::Resolved;
use crate::input::{Tokenizer, variable};
use crate::signals;

/// Files open besides connections: the run folder's, the standard streams and each worker's poller.
const OTHER_FILES: u64 = 32;

pub struct Session {
    targets: Vec<Target>,
    composer: Composer,
    budget: Arc<TokenBudget>,
    secrets: Secrets,
    tokenizer: Option<Tokenizer>,
    workers: Option<usize>,
}

impl Session {
    /// Checks that every one of `planned` can run, says what they will spend, and probes the servers.
    pub fn open(resolved: Resolved, planned: &[Settings]) -> Result<Self> {
        let Resolved { settings, addresses, access, model, extra_body, mut secrets, may_probe, workers } = resolved;
        planned.iter().try_for_each(expect_enough_files)?;
        let endpoints = addresses.into_iter().map(|address| Endpoint::new(address, &access, &variable, &mut secrets));
        let endpoints = endpoints.collect::<Result<Vec<_>>>()?;
        let tokenizer = settings.tokenizer.as_deref().map(Tokenizer::load).transpose()?;
        let (vocabulary, tokens_per_word) = match &tokenizer {
            Some(tokenizer) => Vocabulary::fitted(|text| tokenizer.count(text).unwrap_or(0)),
            None => (Vocabulary::default(), 1.0),
        };
        let composer = Composer { vocabulary, salt: settings.workload.salt, stream: settings.stream, extra_body };
        let budget = Arc::new(TokenBudget::new(settings.max_total_tokens));
        let probe = Probe {
            model: model.as_deref(),
            composer: &composer,
            calibration: Calibration { tokens_per_word, ..Calibration::default() },
            input_tokens: planned.iter().map(|settings| settings.workload.input_tokens).max().unwrap_or(0),
            may_generate: may_probe,
            timeout: from_s(settings.timeout_s),
            budget: &budget,
            secrets: &secrets,
            interrupted: &|| signals::received().is_some(),
        };
        let targets = endpoints.into_iter().map(|endpoint| probe.run(endpoint)).collect::<Result<Vec<_>>>()?;
        for target in &targets {
            planned.iter().try_for_each(|settings| expect_to_fit(settings, target))?;
        }
        targets.iter().for_each(|target| announce::server(&target.server));
        Ok(Self { targets, composer, budget, secrets, tokenizer, workers })
    }

    fn target_names(&self) -> Vec<String> {
        self.targets.iter().map(|target| target.server.describe()).collect()
    }
}

fn expect_enough_files(settings: &Settings) -> Result<()> {
    let limit = tokenlag_net::raise_open_files();
    let slots = u64::from(settings.load.pace.slots().unwrap_or(1)).min(settings.load.requests.unwrap_or(u64::MAX));
    ensure!(
        slots + OTHER_FILES <= limit,
        "{} requests at once need more open files than this system's limit of {}; raise it with `ulimit -n {}`, or lower the concurrency",
        count(slots),
        count(limit),
        slots + OTHER_FILES
    );
    Ok(())
}

fn expect_to_fit(settings: &Settings, target: &Target) -> Result<()> {
    let needed = u64::from(settings.workload.input_tokens) + u64::from(settings.workload.output_tokens);
    let context = target.server.context_tokens.map_or(u64::MAX, u64::from);
    ensure!(
        needed <= context,
        "a prompt and its reply take {} tokens but the server's context holds {}; lower --input-tokens or --output-tokens",
        count(needed),
        count(context)
    );
    Ok(())
}
