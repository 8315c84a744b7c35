//! Which keys a spec has been given, and whether they go together.

use std::borrow::Cow;

use anyhow::{Result, bail};
use tokenlag_model::settings::Known;

use super::{Arity, Command, Key, RunSpec, keys};

impl Key {
    pub fn named(name: &str) -> Option<&'static Key> {
        keys().find(|key| key.name == name || key.aliases.contains(&name))
    }

    fn conflicts_with(&self, other: &Key) -> bool {
        self.conflicts.contains(&other.name) || other.conflicts.contains(&self.name)
    }
}

impl RunSpec {
    pub(super) fn given(&self) -> Vec<&'static Key> {
        keys().filter(|key| !(key.field.written)(self).is_empty()).collect()
    }

    /// A command of `words` and these flags, as it would be typed. Call it only on a spec that holds no secret.
    pub fn command_line(&self, words: &[&str]) -> String {
        // A shell reads `=` and `%` as they are, anywhere but in a command's first word.
        let quote = |word: &str| match shell_words::quote(&word.replace(['=', '%'], "_")) {
            Cow::Borrowed(_) => word.to_owned(),
            Cow::Owned(_) => shell_words::quote(word).into_owned(),
        };
        let flags = |key: &Key| {
            let flag = |value: String| match key.arity {
                Arity::Switch => format!("--{}", key.name),
                _ => format!("--{} {}", key.name, quote(&value)),
            };
            (key.field.written)(self).into_iter().map(flag).collect::<Vec<_>>()
        };
        let words = ["tokenlag"].iter().chain(words).map(|word| quote(word));
        Vec::from_iter(words.chain(self.given().into_iter().flat_map(flags))).join(" ")
    }

    /// The keys that a file may add: those that `command` has, unless they are given or conflict with one that is.
    pub(super) fn unset_keys(&self, command: Command) -> Vec<&'static Key> {
        let given = self.given();
        let is_open = |key: &&Key| !given.iter().any(|own| own.name == key.name || own.conflicts_with(key));
        keys().filter(|key| key.is_for(command)).filter(is_open).collect()
    }

    /// Refuses every key but the paths to read, `--known`, the GPUs, the price and the output keys. `why` starts the error.
    pub fn expect_only_output(&self, why: &str) -> Result<()> {
        match self.given().iter().find(|key| {
            !["url", "label", "tag", "known", "gpus", "price-per-hour"].contains(&key.name)
                && !key.is_for(Command::BuiltIn)
        }) {
            Some(key) => bail!("{why}, so --{} has no use; leave it out", key.name),
            None => Ok(()),
        }
    }

    /// Refuses keys that `command` lacks, that conflict, or that need another.
    pub fn expect_consistent(&self, command: Command) -> Result<()> {
        let given = self.given();
        for key in &given {
            let name = key.name;
            if !key.is_for(command) {
                bail!("--{name} is not for `{}`; leave it out", format!("{command:?}").to_lowercase());
            }
            if let Some(other) = given.iter().find(|other| key.conflicts.contains(&other.name)) {
                bail!("--{name} cannot be used with --{}; leave one out", other.name);
            }
        }
        let given = self.with_preset().given();
        for key in &given {
            // When a flag overrides a required key, as --dataset does a file's trace, that key's options are ignored.
            let is_settled =
                |needed: &Key| given.iter().any(|other| other.name == needed.name || other.conflicts_with(needed));
            if let Some(Key { name: needed, .. }) =
                key.requires.and_then(Key::named).filter(|needed| !is_settled(needed))
            {
                bail!("--{} needs --{needed}", key.name);
            }
        }
        Known::expect_distinct(&self.study.known).map_err(anyhow::Error::msg)
    }
}
