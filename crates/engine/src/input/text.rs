//! `--text`: the natural text that prompts are cut from.

use std::path::Path;

use anyhow::{Context, Result};
use tokenlag_core::plan::passages::{Passages, built_in, guess_tokens};
use tokenlag_core::spec::workload::DEFAULT_TEXT;
use tokenlag_formats::read_text;

use super::Tokenizer;

const MAX_MIB: u64 = 16;

pub fn passages(name: &str, tokenizer: Option<&Tokenizer>, tokens_per_word: f64) -> Result<Passages> {
    let (own, read) = (built_in(name), || read_text(Path::new(name), MAX_MIB));
    let is_built_in = own.is_some();
    let passages = own.map_or_else(read, Ok).and_then(|text| {
        let counted = |count: &dyn Fn(&str) -> u32| {
            // Some tokenizers split a text's first word differently, so each word is counted after another.
            let lead = count("the");
            Passages::of(&text, tokens_per_word, |word| count(&format!("the{word}")).saturating_sub(lead))
        };
        let passages = match tokenizer {
            Some(tokenizer) if is_built_in => tokenizer.with_cached_counts(name, counted),
            Some(tokenizer) => counted(&|text| tokenizer.count(text).unwrap_or_else(|| guess_tokens(text))),
            None => Passages::of(&text, tokens_per_word, guess_tokens),
        };
        passages.map_err(anyhow::Error::msg)
    });
    let mut passages = passages.with_context(|| format!("cannot use --text {name}"))?;
    // The built-in prose is short, so a model that went on with it would copy it.
    passages.asks_question = name == DEFAULT_TEXT;
    Ok(passages)
}
