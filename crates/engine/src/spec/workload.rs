//! Resolves what the requests hold, and reads any file that it names.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use tokenlag_core::api::Work;
use tokenlag_core::spec::images::{DEFAULT_IMAGE_SIZE, ImageCount, Images};
use tokenlag_core::spec::length::Length;
use tokenlag_core::spec::limits::MOST_CLASSES;
use tokenlag_core::spec::workload::{
    Conversation, DEFAULT_INPUT_TOKENS, DEFAULT_OUTPUT_TOKENS, Prefix, Source, TooLong, Workload,
};

use super::WorkloadSpec;
use crate::input::{DatasetOptions, RowFile, TraceOptions};

impl WorkloadSpec {
    /// Refuses what has no meaning for requests that do `work`.
    pub(super) fn expect_to_suit(&self, work: Work) -> Result<()> {
        if work.is_generation() {
            ensure!(self.batch.is_none(), "--batch is for --api embeddings and --api rerank; leave it out");
            return Ok(());
        }
        let for_generation = [
            ("output-tokens", !self.output_tokens.is_empty()),
            ("trace", self.trace.is_some()),
            ("turns", self.turns.is_some()),
            ("images", self.images(None).is_some()),
            ("prefix-tokens", self.prefix_tokens.is_some()),
        ];
        if let Some((flag, _)) = for_generation.into_iter().find(|(_, is_given)| *is_given) {
            bail!("--{flag} is for APIs that generate text, not for embeddings or reranking; leave it out");
        }
        Ok(())
    }

    pub(super) fn read_file(&self, work: Work) -> Result<Option<RowFile>> {
        let (from_s, to_s) = self.window_s.unwrap_or_default();
        let options = TraceOptions {
            from_s,
            to_s,
            unit_s: self.time_unit_s,
            block_tokens: self.block_tokens,
            replay: self.replay.clone(),
        };
        let trace = self.trace.as_ref().map(|path| RowFile::trace(path, options));
        trace.or(self.dataset.as_deref().map(|path| self.read_dataset(path, work))).transpose()
    }

    fn read_dataset(&self, path: &Path, work: Work) -> Result<RowFile> {
        let output_tokens = self.output_tokens.iter().map(|length| length.mean()).max();
        let mut file = RowFile::dataset(path, DatasetOptions { output_tokens, work, batch: self.batch })?;
        let sent = self.turns.unwrap_or(1);
        if file.most_turns > sent.into() {
            let most = file.most_turns;
            file.notes.push(format!(
                "its conversations have up to {most} turns and end after {sent} unless --turns asks for more"
            ));
        }
        Ok(file)
    }

    /// One workload for each pair of the listed lengths. There is always at least one.
    pub(super) fn workloads(&self, file: Option<&RowFile>, work: Work, salt: u64) -> Result<Vec<Workload>> {
        let prefix = self
            .prefix_tokens
            .filter(|&tokens| tokens > 0)
            .map(|tokens| Prefix { tokens, groups: self.prefix_groups.unwrap_or(1) });
        let conversation = self.turns.filter(|&turns| turns > 1).map(|turns| Conversation {
            turns,
            turn_tokens: self.turn_tokens,
            think_s: self.think_s.unwrap_or_default(),
        });
        ensure!(
            self.dataset.is_none() || self.too_long != Some(TooLong::Clip),
            "a dataset's rows are sent as they are and can't be clipped; use --too-long skip"
        );
        let workload = |source| Workload {
            source,
            prefix,
            conversation,
            context_tokens: self.context_tokens,
            too_long: self.too_long.unwrap_or_default(),
            salt,
            text: self.text.clone().filter(|text| text != "words"),
            work,
            batch: self.batch,
            images: self.images(file),
        };
        Ok(self.sources(file)?.into_iter().map(workload).collect())
    }

    /// A size or a format alone means one image.
    fn images(&self, file: Option<&RowFile>) -> Option<Images> {
        let are_counted = self.trace.is_some() && file.is_some_and(|file| file.facts.most_images.is_some());
        let is_described = !self.image_sizes.is_empty() || self.image_format.is_some();
        let count = self.images.or((is_described && !are_counted).then_some(ImageCount { min: 1, max: 1 }));
        let sizes = if self.image_sizes.is_empty() { vec![DEFAULT_IMAGE_SIZE] } else { self.image_sizes.clone() };
        let has_some = count.map_or(are_counted, |count| count.max > 0);
        has_some.then(|| Images { count, sizes, format: self.image_format.unwrap_or_default() })
    }

    fn sources(&self, file: Option<&RowFile>) -> Result<Vec<Source>> {
        let listed = |lengths: &[Length]| {
            if lengths.is_empty() { vec![None] } else { lengths.iter().copied().map(Some).collect() }
        };
        let (inputs, outputs, prefix) =
            (listed(&self.input_tokens), listed(&self.output_tokens), self.prefix_tokens.unwrap_or(0));
        let (from_s, to_s) = self.window_s.unwrap_or_default();
        let sources: Vec<Source> = match file.map(|file| &file.facts) {
            Some(file) if self.trace.is_some() => vec![Source::Trace { file: file.clone(), from_s, to_s }],
            Some(file) => outputs
                .iter()
                .map(|&output_tokens| Source::Dataset { file: file.clone(), output_tokens, first_row: 0 })
                .collect(),
            None if !self.classes.is_empty() => vec![Source::Synthetic { classes: self.classes.clone() }],
            None => {
                let or = |length: Option<Length>, tokens: u32| length.unwrap_or(Length::Fixed(tokens));
                let pair = |input, output| {
                    Source::uniform(or(input, prefix + DEFAULT_INPUT_TOKENS), or(output, DEFAULT_OUTPUT_TOKENS))
                };
                inputs.iter().flat_map(|&input| outputs.iter().map(move |&output| pair(input, output))).collect()
            }
        };
        ensure!(self.classes.len() <= MOST_CLASSES, "there are more classes than the limit of {MOST_CLASSES}");
        for (place, class) in self.classes.iter().enumerate() {
            ensure!(
                self.classes[..place].iter().all(|earlier| earlier.name != class.name),
                "two classes are named `{}`",
                class.name
            );
        }
        let shortest = sources.iter().flat_map(Source::classes).map(|class| class.input_tokens.mean()).min();
        ensure!(
            prefix == 0 || shortest.is_none_or(|tokens| tokens > prefix),
            "--prefix-tokens is part of each prompt, so --input-tokens must be larger"
        );
        Ok(sources)
    }
}
