//! `--tokenizer`: counts tokens where the server does not.
//!
//! Building one takes longer than all the rest of starting, and most of a run's memory. If the server counts tokens,
//! only the built-in words need counting. So their counts are cached, and the tokenizer is built on demand.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use tokenlag_core::plan::prompt::Vocabulary;
use tokenlag_formats::read_text;

use super::hub;

type Built = Result<tokenizers::Tokenizer, String>;

pub struct Tokenizer {
    built: LazyLock<Built, Box<dyn FnOnce() -> Built + Send>>,
    /// The folder of cached counts, and a hash of this tokenizer.
    cache: Option<(PathBuf, u64)>,
    /// As [`Vocabulary::word_costs`] gives them.
    pub word_costs: Vec<u32>,
}

impl Tokenizer {
    /// Loads a file, a folder's `tokenizer.json`, or that of a model on the Hugging Face hub.
    pub fn load(name: &str) -> Result<Self> {
        let path = locate(name).with_context(|| format!("cannot get --tokenizer {name}"))?;
        Self::read(&path, hub::own_cache().ok().as_deref())
            .with_context(|| format!("cannot use the tokenizer {}", path.display()))
    }

    fn read(path: &Path, cache: Option<&Path>) -> Result<Self> {
        let json = read_text(path, hub::MAX_MIB)?;
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((env!("CARGO_PKG_VERSION"), &json));
        let built = LazyLock::new(Box::new(move || build(&json).map_err(|error| error.to_string())) as _);
        let mut own = Self { built, cache: cache.map(|folder| (folder.to_owned(), key)), word_costs: Vec::new() };
        own.word_costs = own.with_cached_counts("words", |count| Vocabulary::word_costs(count));
        // Only a file that this version has built is in the cache, so a bad one is still refused here.
        if let Some(Err(error)) = LazyLock::get(&own.built) {
            bail!("it is not a Hugging Face tokenizer.json ({error})");
        }
        Ok(own)
    }

    /// Gives `work` a counter whose counts are kept under `name`, with their texts. So none may be the user's.
    pub fn with_cached_counts<T>(&self, name: &str, work: impl FnOnce(&dyn Fn(&str) -> u32) -> T) -> T {
        let path = self.cache.as_ref().map(|(folder, key)| folder.join(format!("{name}-{key:016x}.json")));
        let cached = path.as_ref().and_then(|path| serde_json::from_slice(&fs::read(path).ok()?).ok());
        let counts = RefCell::<HashMap<String, u16>>::new(cached.unwrap_or_default());
        let (known, count) = (counts.borrow().len(), |text: &str| self.count(text).unwrap_or(0) as u16);
        let result = work(&|text| (*counts.borrow_mut().entry(text.to_owned()).or_insert_with(|| count(text))).into());
        if let Some(path) = path.filter(|_| counts.borrow().len() > known && self.prepare().is_some()) {
            // Without the cache, the next start is only slower.
            let _ = hub::save(&path, &serde_json::to_vec(&counts).unwrap_or_default());
        }
        result
    }

    /// Builds the tokenizer now, so that it is not built during a run.
    pub fn prepare(&self) -> Option<&tokenizers::Tokenizer> {
        self.built.as_ref().ok()
    }

    pub fn count(&self, text: &str) -> Option<u32> {
        self.prepare()?.encode_fast(text, false).ok().map(|encoding| encoding.len() as u32)
    }
}

fn build(json: &str) -> tokenizers::Result<tokenizers::Tokenizer> {
    let mut tokenizer: tokenizers::Tokenizer = json.parse()?;
    tokenizer.with_padding(None).with_truncation(None)?;
    tokenizer.encode_fast("a trial", false)?;
    Ok(tokenizer)
}

fn locate(name: &str) -> Result<PathBuf> {
    let path = Path::new(name);
    if path.is_dir() {
        Ok(path.join("tokenizer.json"))
    } else if path.exists() {
        Ok(path.to_owned())
    } else if hub::is_model_name(name) {
        hub::tokenizer_file(name)
    } else {
        bail!("there is no such file or folder, and it is not a hub name like openai-community/gpt2")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every piece is unknown to it, so it counts the pieces that `pre_tokenizer` cuts.
    fn splitting_at(pre_tokenizer: &str) -> String {
        let model = r#"{"type":"WordLevel","vocab":{"?":0},"unk_token":"?"}"#;
        format!(r#"{{"added_tokens":[],"pre_tokenizer":{pre_tokenizer},"model":{model}}}"#)
    }

    #[test]
    fn a_known_file_is_built_only_to_count_and_a_changed_file_or_damaged_cache_is_not_trusted() {
        let (folder, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let path = folder.path().join("tokenizer.json");
        let read = || Tokenizer::read(&path, Some(cache.path()));
        fs::write(&path, splitting_at(r#"{"type":"WhitespaceSplit"}"#)).unwrap();
        let (first, second) = (read().unwrap(), read().unwrap());
        assert!(LazyLock::get(&second.built).is_none() && cache.path().read_dir().unwrap().count() == 1);
        assert_eq!((&second.word_costs, second.count("a b c")), (&vec![1; 512], Some(3)));

        fs::write(cache.path().read_dir().unwrap().next().unwrap().unwrap().path(), "[7]").unwrap();
        assert_eq!(read().unwrap().word_costs, first.word_costs);
        fs::write(&path, splitting_at("null")).unwrap();
        assert_eq!(read().unwrap().word_costs, [0; 512]);
        fs::write(&path, "{}").unwrap();
        assert!(read().is_err());
    }
}
