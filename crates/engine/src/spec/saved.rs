//! The spec that repeats a saved run, from its `run.json`.

use anyhow::{Result, bail, ensure};
use tokenlag_core::plan::server::Server;
use tokenlag_core::secrets::REDACTED;
use tokenlag_core::spec::images::ImageCount;
use tokenlag_core::spec::settings::{Arrival, Load, Pace};
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::spec::workload::{Source, TooLong, Workload};

use super::{ArrivalProcess, ClassSpec, JudgingSpec, LoadSpec, Preset, RunSpec, TargetSpec, WorkloadSpec};
use crate::store::Folder;

impl RunSpec {
    pub(crate) fn of_workload(workload: Workload) -> Result<Self> {
        Ok(Self { workload: workload_spec(workload, None)?, ..Self::default() })
    }

    /// What held a secret is left out.
    pub(super) fn of_saved(folder: &Folder) -> Result<Self> {
        let manifest = folder.manifest()?;
        let (settings, servers) = (manifest.settings, manifest.servers);
        let is_whole = |text: &str| !text.contains(REDACTED);
        let destinations = settings.workload.destinations();
        // Servers are saved in one group for each destination. The run's URLs and model are those that no class
        // overrides.
        let groups = || servers.chunks((servers.len() / destinations.len()).max(1)).zip(&destinations);
        let usual = groups().find(|(_, own)| own.api.is_none()).or(groups().next()).map_or(&[][..], |(group, _)| group);
        let urls: Vec<String> = usual.iter().map(|server| server.url.clone()).collect();
        let unnamed: Vec<&Server> =
            groups().filter(|(_, own)| own.model.is_none()).flat_map(|(group, _)| group).collect();
        let common = unnamed.first().copied().filter(|first| unnamed.iter().all(|server| server.model == first.model));
        let target = TargetSpec {
            urls: if urls.iter().all(|url| is_whole(url)) { urls } else { Vec::new() },
            model: common.map(|server: &Server| server.model.clone()).filter(|model| is_whole(model)),
            extra_body: settings.extra_body.filter(|body| is_whole(&body.to_string())),
            stream: Some(settings.stream),
            timeout_s: Some(settings.timeout_s),
            fresh_connections: settings.fresh_connections,
            session_header: settings.session_header,
            max_total_tokens: settings.max_total_tokens,
            ..TargetSpec::default()
        };
        // Only what was chosen is kept, so that another --slo brings its own defaults.
        let preset = settings.slo.as_ref().and_then(|slo| Slo::parse(&format!("mlperf:{}", slo.preset.as_ref()?)).ok());
        let usual = preset.unwrap_or_else(Slo::unlimited);
        let salt = settings.has_fixed_salt.then_some(settings.workload.salt);
        let chosen = |field: fn(&Slo) -> f64| settings.slo.as_ref().map(field).filter(|&value| value != field(&usual));
        let judging = JudgingSpec {
            percentile: chosen(|slo| slo.percentile),
            confidence: chosen(|slo| slo.confidence),
            rule: settings.slo.as_ref().and_then(|slo| slo.rule),
            slo: settings.slo.clone().filter(|slo| !slo.is_by_class()),
            max_regression: Vec::new(),
        };
        Ok(Self {
            target,
            load: load_spec(&settings.load)?,
            workload: WorkloadSpec {
                tokenizer: settings.tokenizer,
                salt,
                ..workload_spec(settings.workload, settings.slo.as_ref())?
            },
            judging,
            hardware: settings.hardware,
            ..Self::default()
        })
    }
}

fn load_spec(load: &Load) -> Result<LoadSpec> {
    let mut spec = LoadSpec {
        requests: load.requests,
        duration_s: load.duration_s,
        warmup: Some(load.warmup),
        seed: Some(load.seed),
        cancel_share: load.cancel_share,
        verifies: load.verifies,
        ..LoadSpec::default()
    };
    match load.pace {
        Pace::Closed { concurrency } => spec.concurrency = vec![concurrency],
        Pace::Open { rate, arrival, ramp_to, max_concurrency } => {
            spec = LoadSpec { rates: vec![rate], ramp_to, max_concurrency, ..spec };
            match arrival {
                Arrival::Poisson => {}
                Arrival::Constant => spec.arrival = Some(ArrivalProcess::Constant),
                Arrival::Gamma(shape) => spec.burstiness = Some(shape),
            }
        }
        Pace::Trace { speed, max_concurrency } => spec = LoadSpec { speeds: vec![speed], max_concurrency, ..spec },
        Pace::Unstated => bail!("it was imported from a tool that did not save its load"),
    }
    Ok(spec)
}

fn workload_spec(workload: Workload, slo: Option<&Slo>) -> Result<WorkloadSpec> {
    let mut spec = WorkloadSpec {
        too_long: Some(workload.too_long),
        batch: workload.batch,
        // If a trace has images and the run had none, they were turned off with --images 0.
        images: match &workload.images {
            Some(images) => images.count,
            None => workload.source.file().and_then(|file| file.most_images).map(|_| ImageCount { min: 0, max: 0 }),
        },
        image_sizes: workload.images.iter().flat_map(|images| images.sizes.clone()).collect(),
        image_format: workload.images.as_ref().map(|images| images.format),
        prefix_tokens: workload.prefix.map(|prefix| prefix.tokens),
        prefix_groups: workload.prefix.map(|prefix| prefix.groups),
        turns: workload.conversation.map(|conversation| conversation.turns),
        turn_tokens: workload.conversation.and_then(|conversation| conversation.turn_tokens),
        think_time: workload.conversation.map(|conversation| conversation.think_time),
        preset: workload.preset.as_deref().and_then(|name| Preset::named(name).ok()),
        // Without --too-long, the size may be what that server listed, which may not hold for the next.
        context_tokens: workload.context_tokens.filter(|_| workload.too_long != TooLong::Send),
        ..WorkloadSpec::default()
    };
    let of_classes = ClassSpec::all_of(&workload, slo);
    match workload.source {
        Source::Synthetic { classes } if classes.len() == 1 && classes[0].is_plain() && of_classes[0].slo.is_none() => {
            spec.input_tokens = vec![classes[0].input_tokens];
            spec.output_tokens.extend(workload.work.is_generation().then_some(classes[0].output_tokens));
        }
        Source::Synthetic { .. } => spec.classes = of_classes,
        Source::Dataset { file, output_tokens, .. } => {
            spec.dataset = Some(file.path.into());
            spec.output_tokens.extend(output_tokens);
        }
        Source::Trace { file, from_s, to_s } => {
            spec.trace = Some(file.path.as_str().into());
            spec.window_s = Some((from_s, to_s));
            spec.block_tokens = file.block_tokens;
            spec.replay = file.replay;
            ensure!(
                spec.read_file(workload.work)?.is_some_and(|now| (now.facts.span_s - file.span_s).abs() < 1e-6),
                "{} has changed, or was read with --time-unit, which run.json does not hold; use the flags",
                file.path
            );
        }
    }
    Ok(spec.with_text(workload.text))
}
