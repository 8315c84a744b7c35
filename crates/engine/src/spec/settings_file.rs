//! A spec as a TOML file, whose keys are the long flags.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use tokenlag_core::secrets::Secrets;
use tokenlag_core::text::{listed, printable};
use tokenlag_formats::read_text;

use super::{Arity, Command, Key, RunSpec, keys};
use crate::store::{Folder, MANIFEST, SETTINGS, Saved};
use toml::{Table, Value};

const MAX_MIB: u64 = 16;
/// Keys that belong to one invocation. That includes labels, since a load is usually repeated on a changed server.
const NEVER_SAVED: [&str; 8] = ["out", "label", "tag", "json", "format", "dry-run", "shard", "start-at"];
const ALWAYS_SECRET: [&str; 3] = ["api-key", "header", "serve-cmd"];
/// Follows a key's name in a saved file's comment.
const LEFT_OUT: &str = " is left out, since it may hold a secret. Pass it again.";

impl RunSpec {
    /// Adds what a TOML file or a saved result has, except where this spec says otherwise.
    ///
    /// Keys of other commands are passed over, so that one file can serve several.
    pub fn over_file(mut self, path: &Path, command: Command) -> Result<Self> {
        let is_result = path.is_dir() || path.ends_with(MANIFEST);
        let file = match is_result {
            true if path.is_dir() => path.join(SETTINGS),
            true => path.with_file_name(SETTINGS),
            false => path.to_owned(),
        };
        let unset_keys = self.unset_keys(command);
        let read = || {
            // A step, an arm and merged shards have no settings file of their own.
            let has_only_manifest = is_result && !file.exists() && Folder::is_at(path);
            let base =
                if has_only_manifest { Self::of_saved(&Folder::open(path)?) } else { read_toml(&file, &unset_keys) }?;
            for key in &unset_keys {
                (key.field.copy)(&mut self, &base);
            }
            let spec = self;
            spec.expect_consistent(command).map_err(|error| anyhow!("{error} (in the flags or in the file)"))?;
            let sends_nothing = spec.output.dry_run || command == Command::Predict;
            ensure!(
                !is_result || sends_nothing || !spec.target.urls.is_empty() || !spec.study.vary.is_empty(),
                "its server was not saved, since the URL may hold a secret; name the server again"
            );
            if !sends_nothing {
                spec.expect_what_was_withheld(&file)?;
            }
            Ok(spec)
        };
        read().with_context(|| format!("cannot use {}", if file.exists() { &file } else { path }.display()))
    }

    /// Refuses to go on without the headers or the extra body of a saved result, whose requests would then differ.
    fn expect_what_was_withheld(&self, file: &Path) -> Result<()> {
        let text = read_text(file, MAX_MIB).unwrap_or_default();
        let is_left_out = |name: &str| text.lines().any(|line| line.trim() == format!("# {name}{LEFT_OUT}"));
        let saved = (!file.exists() || is_left_out("header"))
            .then(|| Saved::read(&Folder::open(&file.with_file_name(".")).ok()?).ok()?.into_settings())
            .flatten();
        let (header_names, extra_body) = saved.map(|own| (own.header_names, own.extra_body)).unwrap_or_default();
        let given_names = || self.target.headers.iter().filter_map(|header| header.split(':').next());
        let is_given = |name: &&String| given_names().any(|given| given.trim().eq_ignore_ascii_case(name));
        let missing: Vec<String> =
            header_names.iter().filter(|name| !is_given(name)).map(|name| printable(name)).collect();
        ensure!(
            missing.is_empty() && !(is_left_out("header") && self.target.headers.is_empty()),
            "its requests had headers, which are not saved; pass {} again with --header",
            if missing.is_empty() { "them".to_owned() } else { listed(missing.iter().map(String::as_str)) }
        );
        ensure!(
            self.target.extra_body.is_some() || !is_left_out("extra-body") && extra_body.is_none(),
            "its --extra-body was not saved, since it may hold a secret; pass it again, or pass --extra-body {{}}"
        );
        Ok(())
    }

    /// A file for `--config`, without the keys that hold a secret.
    pub(crate) fn to_toml(&self, withheld: &[&str], secrets: &Secrets) -> String {
        let mut text = "# To measure this again, pass this file or its folder to --config.\n".to_owned();
        for key in self.given().into_iter().filter(|key| !NEVER_SAVED.contains(&key.name)) {
            let (name, value) = (key.name, toml_value(key, self));
            let is_secret =
                ALWAYS_SECRET.contains(&name) || withheld.contains(&name) || secrets.appear_in(&value.to_string());
            text += &match is_secret {
                true => format!("# {name}{LEFT_OUT}\n"),
                false => format!("{name} = {value}\n"),
            };
        }
        text
    }
}

fn toml_value(key: &Key, spec: &RunSpec) -> Value {
    let absolute = |text: String| match Path::new(&text).canonicalize() {
        Ok(path) if key.is_path => path.display().to_string(),
        _ => text,
    };
    let mut texts: Vec<String> = (key.field.written)(spec).into_iter().map(absolute).collect();
    match texts.len() {
        _ if key.arity == Arity::Switch => true.into(),
        1 => texts.remove(0).into(),
        _ => texts.into(),
    }
}

/// Any known key may be there, but only the values of `wanted` are read.
fn read_toml(path: &Path, wanted: &[&Key]) -> Result<RunSpec> {
    let text = read_text(path, MAX_MIB)?.replace("\r\n", "\n").replace('\r', "\n");
    // The parser's own message quotes the line, which may hold a key.
    let line_at = |offset: usize| text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
    let table: Table = toml::from_str(&text)
        .map_err(|error| anyhow!("line {}: {}", line_at(error.span().map_or(0, |span| span.start)), error.message()))?;
    let mut spec = RunSpec::default();
    for (written, value) in flatten(table) {
        let names_it = |line: &str| line.trim_start().trim_start_matches(['"', '[']).starts_with(&written);
        let line = || text.lines().position(names_it).map_or(1, |place| place + 1);
        let name = written.to_lowercase().replace('_', "-");
        let Some(key) = Key::named(&name) else {
            let similarity = |known: &str| strsim::jaro(known, &name);
            let nearest = keys().map(|key| key.name).max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
            bail!("line {}: there is no setting `{written}`; did you mean `{}`?", line(), nearest.unwrap_or_default());
        };
        if wanted.iter().any(|wanted| wanted.name == key.name) {
            set(&mut spec, key, value, path).with_context(|| format!("line {}: `{written}`", line()))?;
        }
    }
    for dataset in spec.workload.classes.iter_mut().flat_map(|class| &mut class.dataset) {
        *dataset = beside(path, dataset);
    }
    Ok(spec)
}

/// `name` relative to the settings file's folder if that exists, and otherwise unchanged.
fn beside(file: &Path, name: &Path) -> PathBuf {
    Some(file.with_file_name(name)).filter(|path| path.exists()).unwrap_or(name.to_owned())
}

/// Sections such as `[load]` only group keys.
fn flatten(table: Table) -> Vec<(String, Value)> {
    let is_setting = |key: &str| {
        ["extra", "header", "class", "tag"].iter().any(|start| key.to_lowercase().starts_with(start)) || key == "slo"
    };
    let entries = |(key, value): (String, Value)| match value {
        Value::Table(section) if !is_setting(&key) => flatten(section),
        value => vec![(key, value)],
    };
    table.into_iter().flat_map(entries).collect()
}

fn set(spec: &mut RunSpec, key: &Key, value: Value, file: &Path) -> Result<()> {
    for text in texts_of(key, value)? {
        key.set(spec, if key.is_path { beside(file, text.as_ref()) } else { text.into() })?;
    }
    Ok(())
}

/// TOML's own tables, lists and booleans stand for the values that a flag takes as text.
fn texts_of(key: &Key, value: Value) -> Result<Vec<String>> {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let pairs = |table: &Table| table.iter().map(|(name, value)| format!("{name}={}", plain(value))).join(",");
    let plain_or_pairs = |value: &Value| value.as_table().map_or(plain(value), pairs);
    Ok(match value {
        Value::Boolean(is_on) if key.arity == Arity::Switch => vec![is_on.to_string()],
        _ if key.arity == Arity::Switch => bail!("it must be true or false"),
        Value::Boolean(is_on) => vec![if is_on { "on" } else { "off" }.to_owned()],
        Value::Table(table) if key.name == "extra-body" => vec![serde_json::to_string(&table)?],
        Value::Table(table) if key.name == "header" => {
            table.iter().map(|(name, value)| format!("{name}: {}", plain(value))).collect()
        }
        Value::Table(table) if key.name == "tag" => {
            table.iter().map(|(name, value)| format!("{name}={}", plain(value))).collect()
        }
        Value::Table(table) if key.name == "class" => {
            table.iter().map(|(name, class)| format!("{name}:{}", plain_or_pairs(class))).collect()
        }
        Value::Array(items) if key.name == "slo" => vec![items.iter().map(plain).join(",")],
        Value::Array(items) => {
            ensure!(items.len() == 1 || key.arity != Arity::One, "it takes one value, not a list");
            items.iter().map(plain_or_pairs).collect()
        }
        value => vec![plain_or_pairs(&value)],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A value for each key that is saved, in two sets since some conflict.
    const EXAMPLES: &str = "url=a:1 url=b:2 vary=model=a,b every=90s timezone=Europe/Paris listen=9464 model=m \
        api=ollama api-key-env=KEY extra-body={\"n\":1} stream=off timeout=1.5m wait=0 fresh-connections=true \
        ca-cert=/ insecure=true no-probe=true quote-errors=true max-total-tokens=9 metrics-url=a:1/m no-server-metrics=true \
        concurrency=1,2 rate=0.1,1e-7 ramp-to=0 speed=2 arrival=gamma burstiness=0.3 max-concurrency=3 requests=7 \
        duration=450ms warmup=3s seed=18446744073709551615 workers=2 max-rate=9 known=max-num-seqs=8 \
        over=speed block=4 input-tokens=5-9,normal:50:3 \
        replicas=3 balancer=least-loaded verdict-rule=count target-rate=40 no-fit=true \
        batch=8 images=0-2 image-size=64x32,100 image-format=png \
        cancel=30% verify=true text=code session-header=X-Id length-scale=0.5 max-idle=2s bodies=true trace-field=input=a.b,time=t \
        output-tokens=7 class=a:weight=0.1,input=9 class=b:output=lognormal:9:2 \
        class=c:model=m:1,api=rerank,dataset=/,batch=3,images=1,e2e.p90=1s,errors=1% dataset=/ trace=/ window=1m.. \
        time-unit=ns block-tokens=16 too-long=clip context-tokens=99 prefix-tokens=4 prefix-groups=2 turns=3 \
        turn-tokens=5 think-time=1s..1m,5%:2m preset=inferencex \
        tokenizer=a/b salt=1 slo=mlperf:deepseek-r1,ttft=0.07s,max-gap=1us \
        percentile=p99.9 confidence=90% budget=1h max-regression=ttft=7%,failures=0.1% weight-size=16GB \
        gpus=8 gpu-metrics-url=a:2 spare=1 plan-every=1h fit=/ prometheus=a:3 selector=job=\"a\" from=2h \
        to=2027-01-28T18:00Z set=np=1,2 try=a=b,c try=d=e \
        kv-bytes-per-token=128KiB memory-bandwidth=2TB/s price-per-hour=$2.5 input-price=0 output-price=0.15";

    #[test]
    fn every_saved_key_is_read_back_as_it_was() {
        let mut spec = RunSpec::default();
        for (name, text) in EXAMPLES.split_whitespace().filter_map(|pair| pair.split_once('=')) {
            Key::named(name).unwrap().set(&mut spec, text).unwrap();
        }
        let saved = keys().filter(|key| !NEVER_SAVED.contains(&key.name) && !ALWAYS_SECRET.contains(&key.name));
        let saved: Vec<&Key> = saved.collect();
        assert_eq!(spec.given().len(), saved.len(), "a key has no example");

        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, spec.to_toml(&[], &Secrets::default())).unwrap();
        let again = read_toml(file.path(), &saved).unwrap();
        for key in saved {
            assert_eq!((key.field.written)(&again), (key.field.written)(&spec), "{}", key.name);
        }
        assert_eq!(again.judging.slo, spec.judging.slo);
        assert_eq!(again.judging.max_regression, spec.judging.max_regression);
        assert_eq!(again.workload.classes, spec.workload.classes);
        assert_eq!((again.workload.time_unit_s, again.load.duration_s), (Some(1e-9), Some(0.45)));
    }

    #[test]
    fn a_flag_pushes_out_the_keys_that_it_replaces_whatever_they_hold() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "base_urls = ['a:1']\ntimeout = 'to be decided'\ntrace = 't.csv'\nwindow = '1m'\nseed = 3";
        std::fs::write(&file, text).unwrap();
        let mut typed = RunSpec::default();
        typed.target.timeout_s = Some(5.0);
        typed.workload.dataset = Some("prompts.txt".into());
        let spec = typed.over_file(file.path(), Command::Run).unwrap();
        assert_eq!((spec.target.timeout_s, spec.workload.trace, spec.load.seed), (Some(5.0), None, Some(3)));
        assert_eq!(spec.target.urls, ["a:1"]);
    }

    #[test]
    fn keys_name_only_keys() {
        for name in keys().flat_map(|key| key.conflicts.iter().copied().chain(key.requires)) {
            assert!(keys().any(|key| key.name == name), "{name}");
        }
    }
}
