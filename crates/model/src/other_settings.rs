//! The fitted server under other settings, and the one change that would raise its capacity most.

use anyhow::Result;
use tokenlag_analysis::studies::series::Axis;
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::spec::slo::Slo;

use crate::capacity::LatencyCurve;
use crate::model::{Fitted, ServerModel};
use crate::parallel::each;
use crate::prediction::{Advice, Change, Deployment, Ratio};
use crate::predictor::Predictor;
use crate::settings::{Known, Setting, SettingValue, Source};

/// A smaller gain is not worth a restart, and is within the noise between two.
pub const LEAST_GAIN: f64 = 1.05;
/// A later change must beat an earlier one by this, so that the smaller of two like changes is advised.
const CLEARLY_MORE: f64 = 1.03;
/// The changes that are tried, as factors on a limit.
const FACTORS: [f64; 4] = [2.0, 0.5, 4.0, 0.25];
/// No engine is run with fewer tokens a step.
const LEAST_BUDGET: u64 = 128;

/// The model with no change, and with each that is worth trying.
pub struct Changes {
    unchanged: ServerModel,
    each: Vec<(Known, ServerModel)>,
}

impl ServerModel {
    /// Its saved runs are left out, since they were of the old settings.
    pub fn with_settings(&self, settings: &[Known]) -> Self {
        let mut own = Self { measured_loads: Vec::new(), confirming_runs: Vec::new(), ..self.clone() };
        let Some(Fitted { profile, findings, probed, .. }) = &mut own.fitted else { return own };
        let scheduler = &mut profile.scheduler;
        for &Known(setting, value) in settings {
            let (exactly, count) = (SettingValue::exactly(value, Source::Known), value as u32);
            match setting {
                Setting::MaxNumSeqs => (scheduler.max_num_seqs, findings.max_num_seqs) = (Some(count), exactly.into()),
                Setting::MaxNumBatchedTokens => {
                    probed.step_tokens = probed.step_tokens.or(scheduler.max_num_batched_tokens);
                    (scheduler.max_num_batched_tokens, findings.max_num_batched_tokens) = (Some(count), exactly.into());
                }
                Setting::KvCacheTokens => (scheduler.kv_tokens, findings.kv_tokens) = (Some(value), exactly.into()),
                Setting::BlockSize => scheduler.block_size = count,
                Setting::StreamInterval => scheduler.stream_interval = count,
                Setting::Replicas => continue,
            }
            own.server_settings.insert(setting, exactly);
        }
        own
    }
}

impl Changes {
    pub fn of(model: &ServerModel, fitted: &Fitted) -> Self {
        let (findings, scheduler) = (&fitted.findings, fitted.profile.scheduler);
        let limits = [
            (Setting::MaxNumSeqs, findings.max_num_seqs),
            (Setting::MaxNumBatchedTokens, findings.max_num_batched_tokens),
        ];
        let mut changes = Vec::new();
        for (factor, (setting, limit)) in itertools::iproduct!(FACTORS, limits) {
            // A limit that was not reached can only be lowered, to a round number.
            let reached = (factor < 1.0).then(|| limit.at_least.next_power_of_two());
            changes.extend(limit.value.or(reached).map(|value| Known(setting, (value as f64 * factor) as u64)));
        }
        changes.extend(scheduler.kv_tokens.map(|tokens| Known(Setting::KvCacheTokens, 2 * tokens)));
        changes.extend((scheduler.stream_interval > 1).then_some(Known(Setting::StreamInterval, 1)));
        // vLLM does not start with more streams than tokens in a step.
        let can_start = |&Known(setting, value): &Known| match setting {
            Setting::MaxNumSeqs => scheduler.max_num_batched_tokens.is_none_or(|tokens| value <= tokens.into()),
            Setting::MaxNumBatchedTokens => value >= LEAST_BUDGET.max(scheduler.max_num_seqs.unwrap_or(0).into()),
            _ => true,
        };
        let allowed = changes.into_iter().filter(can_start).filter(|own| own.0.allowed().contains(&own.1));
        Self {
            unchanged: model.with_settings(&[]),
            each: allowed.map(|own| (own, model.with_settings(&[own]))).collect(),
        }
    }
}

impl<'a> Predictor<'a> {
    /// `on` has the model that the `changes` are of.
    pub fn advice(
        &self,
        changes: &'a Changes,
        on: Deployment<'a>,
        settings: &Settings,
        slo: &Slo,
        axis: Axis,
    ) -> Result<Advice> {
        let unchanged = self.on(on.with_model(&changes.unchanged)).for_list();
        let (now, forecaster) = (unchanged.capacity(settings, slo, axis)?, &unchanged.forecaster);
        let (full, within) = forecaster.loads(settings, axis, unchanged.fleet)?;
        let (mut to_beat, mut best) = (now.estimate.map_or(*within.start(), |load| load * LEAST_GAIN), None);
        // One simulation rules most of them out.
        let promising = each(changes.each.iter().filter(|_| !now.is_unbounded), |change| {
            let mut curve = LatencyCurve::new(on.with_model(&change.1), settings, slo, axis);
            Ok(curve.meets(forecaster, to_beat)?.then_some((change, curve)))
        })?;
        for (change, mut curve) in promising.into_iter().flatten() {
            if curve.meets(forecaster, to_beat)?
                && let Some(load) =
                    curve.capacity(forecaster, to_beat.max(full / 2.0), &[])?.filter(|&own| own >= to_beat)
            {
                (to_beat, best) = (load * CLEARLY_MORE, Some(change));
            }
        }
        let mut change = None;
        if let Some((Known(setting, value), model)) = best {
            let changed = unchanged.on(on.with_model(model)).capacity(settings, slo, axis)?;
            let (from, gain) = (on.bounds.model.server_settings.get(setting), Ratio::between(&now, &changed));
            let (from, gain) = (from.and_then(|own| own.value), gain.map(Ratio::with_range));
            change = Some(Change { setting: *setting, from, value: *value, gain, flag: None });
        }

        Ok(Advice { bottleneck: now.bottleneck.filter(|_| !now.is_unbounded), change, sentence: String::new() })
    }
}
