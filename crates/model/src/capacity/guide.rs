//! A fitted model as the guide of a search: it estimates the capacity, and is corrected by each trial.
//!
//! A server that is slower by some factor is the model under that many times the load, with every time stretched by
//! it. So one curve of the model's latency against load serves for every correction.

use anyhow::Result;
use tokenlag_analysis::run::sample::Sample;
use tokenlag_analysis::stats::{mean, z_critical};
use tokenlag_analysis::studies::series::{Axis, CapacityEstimate};
use tokenlag_core::spec::settings::{Load, Settings};
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::spec::workload::Workload;
use tokenlag_core::time::MAX_SECONDS;

use super::calibration::{Calibration, Correction};
use super::curve::LatencyCurve;
use super::replayed::{Latencies, Replayed};
use crate::in_flight::most_in_flight;
use crate::prediction::{Deployment, Forecaster};

/// A trial is replayed this often to find the speed at which the model takes as long as the server did.
const REPLAYS: usize = 4;
const MAX_REPLAYED: usize = 30_000;
/// The model has no failures, so it can't replay a trial with a larger share of them.
const MAX_FAILED: f64 = 0.05;

pub struct Guide<'a> {
    forecaster: Forecaster<'a>,
    curve: LatencyCurve<'a>,
    trials: Vec<Replayed>,
    /// Where the latest estimate lay on the curve.
    latest: Option<f64>,
    /// The most requests in flight in any probe or trial.
    most_seen: u32,
    /// Whether the latest estimate was withheld, as it needs more than that.
    pub is_beyond_seen: bool,
}

impl<'a> Guide<'a> {
    pub fn new(forecaster: Forecaster<'a>, server: Deployment<'a>, base: &Settings, slo: &Slo, axis: Axis) -> Self {
        let base = Settings { timeout_s: MAX_SECONDS, ..base.clone() };
        let most_seen = server.bounds.fitted.probed.streams * server.replicas;
        Self {
            forecaster,
            curve: LatencyCurve::new(server, &base, slo, axis),
            trials: Vec::new(),
            latest: None,
            most_seen,
            is_beyond_seen: false,
        }
    }

    /// Takes the requests of a trial, in the order of its plan.
    pub fn learn(&mut self, load: &Load, workload: &Workload, measured: &[Sample]) -> Result<()> {
        let mut measured = measured[..measured.len().min(MAX_REPLAYED)].to_vec();
        measured.sort_by(|a, b| a.due_s.total_cmp(&b.due_s));
        let ([first, .., last], Some(..MAX_FAILED)) =
            (&measured[..], mean(measured.iter().map(|sample| f64::from(sample.is_failed()))))
        else {
            return Ok(());
        };
        self.most_seen = self.most_seen.max(most_in_flight(measured.iter().filter_map(Sample::flight_s)));
        let requests = Some(measured.iter().filter(|sample| sample.turn == 0).count() as u64);
        let log_time =
            |samples: &[Sample]| mean(samples.iter().filter_map(Sample::e2e_from_due_ms)).map_or(0.0, f64::ln);
        // Logarithms of a slowness that was tried, and of how much too long the model then took.
        let mut tried: Option<[f64; 2]> = None;
        let mut slowness = self.trials.last().map_or(0.0, |trial| trial.slowness.ln());
        for replay in 1..=REPLAYS {
            let amount = load.pace.amount() * self.stretch(slowness.exp());
            let pace = self.forecaster.with_load(&self.curve.settings, self.curve.axis, amount)?.load.pace;
            // Sessions that time cut short must be cut here too.
            let duration_s =
                load.duration_s.filter(|_| load.requests.is_none()).map(|seconds| seconds / slowness.exp());
            let settings = Settings {
                load: Load { pace, requests, duration_s, ..load.clone() },
                workload: workload.clone(),
                ..self.curve.settings.clone()
            };
            let simulated: Vec<Sample> = self
                .forecaster
                .replay(&settings, self.curve.deployment)?
                .samples()
                .copied()
                .take(measured.len())
                .collect();
            let excess = slowness + log_time(&simulated) - log_time(&measured);
            if replay == REPLAYS || excess.abs() < 0.01 {
                let pairs = measured
                    .iter()
                    .zip(simulated)
                    .map(|(measured, simulated)| [measured, &simulated].map(Latencies::of))
                    .collect();
                self.trials.push(Replayed { slowness: slowness.exp(), seconds: last.due_s - first.due_s, pairs });
                break;
            }
            // A slower server also queues more, so times grow at least as fast as the slowness.
            let usual = if self.curve.axis == Axis::Concurrency { 1.0 } else { 4.0 };
            let slope = tried.map_or(usual, |[before, its_excess]| (excess - its_excess) / (slowness - before));
            tried = Some([slowness, excess]);
            slowness -= (excess / slope.max(1.0)).clamp(-0.3, 0.3);
        }
        Ok(())
    }

    /// `None` if the model has no capacity, that is past all it knows, or the trials show that it does not describe the
    /// server.
    pub fn estimate(&mut self) -> Result<Option<CapacityEstimate>> {
        let Some(calibration) = Calibration::of(&self.curve.deployment.bounds, &self.curve.slo, &self.trials) else {
            return Ok(None);
        };
        let Some(load) = self.capacity(&calibration.moved([0.0; 2]))? else { return Ok(None) };
        self.is_beyond_seen = self.may_pass_a_limit(load);
        if self.is_beyond_seen {
            return Ok(None);
        }
        let errors = z_critical(self.curve.slo.alpha() / 2.0);
        let mut reach = |errors: f64| {
            let moved =
                [self.capacity(&calibration.moved([errors, 0.0]))?, self.capacity(&calibration.moved([0.0, errors]))?];
            // The two errors are independent. Where one leaves no capacity, it is taken to leave a third.
            let [by_speed, by_tails] = moved.map(|own| own.map_or(3.0, |own| own / load).ln());
            anyhow::Ok(by_speed.hypot(by_tails).exp())
        };
        let range = [load / reach(errors)?, load * reach(-errors)?].into();
        Ok(Some(CapacityEstimate { load, range, is_modelled: true }))
    }

    /// Whether `load` needs more streams than were ever seen, of a server whose batch limit is unknown.
    fn may_pass_a_limit(&self, load: f64) -> bool {
        let (profile, workload) = (&self.curve.deployment.bounds.fitted.profile, &self.curve.settings.workload);
        let [input, output] = workload.mean_tokens();
        let reply_s = output * profile.costs.decode(1.0, input) / profile.scheduler.tokens_per_step;
        let least_in_flight = match self.curve.axis {
            Axis::Rate => load * workload.mean_turns() * reply_s,
            Axis::Concurrency => load * reply_s / (reply_s + workload.mean_think_s()),
            Axis::Speed => return false,
        };
        profile.scheduler.max_num_seqs.is_none() && least_in_flight > self.most_seen.into()
    }

    /// The factor on the load that makes the model act like a server with this `slowness`.
    fn stretch(&self, slowness: f64) -> f64 {
        if self.curve.axis == Axis::Concurrency { 1.0 } else { slowness }
    }

    fn capacity(&mut self, correction: &Correction) -> Result<Option<f64>> {
        let (full, within) = self.forecaster.loads(&self.curve.settings, self.curve.axis, self.curve.deployment)?;
        let factors: Vec<f64> = correction.tails.iter().map(|tail| tail * correction.slowness).collect();
        let found = self.curve.capacity(&self.forecaster, self.latest.unwrap_or(full * 0.75), &factors)?;
        let found = found.filter(|load| load < within.end());
        self.latest = found.or(self.latest);
        let is_whole = self.curve.axis == Axis::Concurrency;
        Ok(found.map(|load| if is_whole { load + 0.5 } else { load / self.stretch(correction.slowness) }))
    }
}
