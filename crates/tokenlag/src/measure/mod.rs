//! Connects to the servers once, and then measures any number of loads on them.

mod announce;
mod dry_run;
mod recorder;
mod series;

pub use announce::plan as announce_plan;
pub use dry_run::dry_run;
pub use recorder::Supervision;
pub use series::Series;

use std::path::Path;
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
use tokenlag_core::workload::{Source, TooLong};

use crate::cli::Resolved;
use crate::folder::{Folder, SETTINGS};
use crate::input::{RowFile, Tokenizer, variable};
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
    file: Option<RowFile>,
    settings_toml: String,
}

impl Session {
    /// Checks that every one of `planned` can run, says what they will spend, and probes the servers.
    pub fn open(resolved: Resolved, planned: &[Settings]) -> Result<Self> {
        let Resolved {
            settings,
            file,
            settings_toml,
            addresses,
            access,
            model,
            extra_body,
            mut secrets,
            may_probe,
            workers,
            ..
        } = resolved;
        file.iter().for_each(announce::file);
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
            input_tokens: planned.iter().map(|settings| settings.workload.mean_tokens()[0] as u32).max().unwrap_or(0),
            may_generate: may_probe,
            timeout: from_s(settings.timeout_s),
            budget: &budget,
            secrets: &secrets,
            interrupted: &|| signals::received().is_some(),
        };
        let targets = endpoints.into_iter().map(|endpoint| probe.run(endpoint)).collect::<Result<Vec<_>>>()?;
        let context = targets.iter().filter_map(|target| target.server.context_tokens).min();
        planned.iter().try_for_each(|settings| fit_to_context(settings, context, file.as_ref()).map(drop))?;
        targets.iter().for_each(|target| announce::server(&target.server));
        Ok(Self { targets, composer, budget, secrets, tokenizer, workers, file, settings_toml })
    }

    /// Makes the folder of a command's result, with the settings to run it again.
    pub fn create_folder(&self, out: Option<&Path>, command: &str) -> Result<Folder> {
        let folder = Folder::create(out, command)?;
        folder.write(SETTINGS, self.settings_toml.as_bytes())?;
        Ok(folder)
    }

    /// The settings with the servers' context filled in, where the user gave none.
    pub fn fitted(&self, settings: &Settings) -> Result<Settings> {
        fit_to_context(
            settings,
            self.targets.iter().filter_map(|target| target.server.context_tokens).min(),
            self.file.as_ref(),
        )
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

/// Counts the rows that are too long, and refuses a workload of which too little can fit.
fn fit_to_context(settings: &Settings, listed: Option<u32>, file: Option<&RowFile>) -> Result<Settings> {
    let mut settings = settings.clone();
    let workload = &mut settings.workload;
    workload.context_tokens = workload.context_tokens.or(listed);
    let Some(context) = workload.context_tokens else {
        ensure!(
            workload.too_long == TooLong::Send,
            "--too-long needs the size of the context, which is not known; pass --context-tokens"
        );
        return Ok(settings);
    };
    let too_long_rows = file.map_or(0, |file| file.rows_longer_than(context));
    let (what, fits) = match &mut workload.source {
        Source::Synthetic { classes } => {
            let needed =
                classes.iter().map(|class| class.input_tokens.mean() + class.output_tokens.mean()).max().unwrap_or(0);
            (format!("a prompt and its reply take {} tokens", count(needed.into())), needed <= context)
        }
        Source::Dataset { file, .. } | Source::Trace { file, .. } => {
            file.too_long_rows = too_long_rows;
            (format!("every row of {} is too long", file.path), too_long_rows < file.rows)
        }
    };
    ensure!(
        fits || workload.too_long == TooLong::Clip,
        "{what} and the context holds {}; ask for less, or pass --too-long clip",
        count(context.into())
    );
    Ok(settings)
}
