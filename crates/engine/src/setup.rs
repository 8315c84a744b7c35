//! What a study has ready before it contacts any server.

use anyhow::{Result, ensure};
use tokenlag_core::api::Extra;
use tokenlag_core::plan::compose::Composer;
use tokenlag_core::plan::prompt::Vocabulary;
use tokenlag_core::plan::server::Server;
use tokenlag_core::record::finished::{Finished, Recount};

use crate::input::{Tokenizer, passages};
use crate::spec::Resolved;
use crate::{Engine, Event};

pub struct Setup<'a> {
    pub engine: Engine<'a>,
    pub resolved: Resolved,
    pub composer: Composer,
    pub tokenizer: Option<Tokenizer>,
    pub tokens_per_word: f64,
}

impl<'a> Setup<'a> {
    pub fn new(engine: Engine<'a>, resolved: Resolved) -> Result<Self> {
        // Every study that sends comes this way, so none can forget.
        ensure!(
            !resolved.spec.output.dry_run,
            "this command has no plan beforehand; try --dry-run with `tokenlag run`"
        );
        for file in resolved.files.all() {
            engine.observer.observe(Event::FileRead(file));
        }
        let settings = &resolved.settings;
        let tokenizer = settings.tokenizer.as_deref().map(Tokenizer::load).transpose()?;
        let (vocabulary, tokens_per_word) = match &tokenizer {
            Some(tokenizer) => Vocabulary::fitted(&tokenizer.word_costs),
            None => (Vocabulary::default(), 1.0),
        };
        let passages =
            settings.workload.text.as_deref().map(|name| passages(name, tokenizer.as_ref(), tokens_per_word));
        let passages = passages.transpose()?;
        let composer = Composer {
            vocabulary: vocabulary.with_passages(passages),
            salt: settings.workload.salt,
            stream: settings.stream,
            image_format: settings.workload.images.as_ref().map(|images| images.format).unwrap_or_default(),
            extra_body: resolved.spec.target.extra_body.clone(),
            salts_rows: resolved.salts_rows,
            session_header: settings.session_header.clone(),
            lengths_only: false,
        };
        Ok(Self { engine, resolved, composer, tokenizer, tokens_per_word })
    }

    /// Counts with the tokenizer whatever the server did not.
    pub fn recount(&self, finished: &Finished, composer: &Composer, server: &Server) -> Recount {
        let (seen, mut recount) = (&finished.seen, Recount::default());
        if let Some(tokenizer) = self.tokenizer.as_ref().filter(|_| seen.chunks.is_some()) {
            if seen.input_tokens().is_none() {
                let content = composer.text(&finished.planned, server);
                recount.input = content.messages.iter().map(|message| tokenizer.count(&message.text())).sum();
            }
            if let Some(text) = seen.text.as_ref().filter(|_| seen.output_tokens().is_none()) {
                recount.output = tokenizer.count(&text.all()).filter(|&count| count > 0);
            }
        }
        let was_forced = server.dialect.extras.contains(&Extra::IgnoreEos) && !finished.planned.output_is_cap;
        recount.loops =
            was_forced && !finished.planned.is_checkable && seen.text.as_ref().is_some_and(|text| text.loops());
        recount
    }
}
