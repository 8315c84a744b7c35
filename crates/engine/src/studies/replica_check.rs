//! The one short run that checks a predicted number of replicas, on those that were fitted.

use tokenlag_core::spec::length::Length;
use tokenlag_core::spec::limits::BURSTINESS;
use tokenlag_core::spec::settings::{Arrival, Pace, Settings};
use tokenlag_core::spec::workload::TooLong;
use tokenlag_core::text::three_digits;
use tokenlag_model::prediction::{Deployment, FleetSize, StandIn};
use tokenlag_model::scheduler::Balancer;

use crate::spec::{ArrivalProcess, RunSpec, WorkloadSpec};

/// It has about enough requests for ten to lie beyond P99, within these seconds.
const REQUESTS: f64 = 1000.0;
const SECONDS: [f64; 2] = [120.0, 300.0];
/// A shorter shared opening saves no server anything.
const MIN_PREFIX_TOKENS: f64 = 16.0;

/// It is at the likeliest count, where it can rule out the most of the range on either side.
pub fn replica_check(spec: &RunSpec, settings: &Settings, on: &Deployment, size: &FleetSize) -> Option<String> {
    let (model, policy, stand_in) = (on.bounds.model, on.policy(), size.stand_in?);
    let share = f64::from(model.fleet.count()) / f64::from(size.needed.replicas_estimate? - size.spare_replicas);
    let mut check = RunSpec { judging: spec.judging.clone(), ..RunSpec::default() };
    // No flag sends a part of a trace's times, or some turns of a conversation without the others.
    let is_divisible =
        spec.workload.trace.is_none() && (settings.workload.turns() == 1 || policy.keeps_conversations());
    let pace = match settings.load.pace {
        pace if pace.is_steady() && (is_divisible || share == 1.0) => {
            check.workload = own_workload(spec, on, share)?;
            pace
        }
        _ => {
            check.workload = standing_in(&stand_in);
            Pace::Open {
                rate: stand_in.requests_per_s,
                arrival: Arrival::Poisson,
                ramp_to: None,
                max_concurrency: None,
            }
        }
    };
    let load = &mut check.load;
    match pace {
        Pace::Open { rate, arrival, .. } => {
            load.rates = vec![three_digits(rate * share)];
            // A replica that gets every n-th arrival has gaps that are sums of n, which have n times the shape.
            let is_even = matches!(policy, Balancer::RoundRobin | Balancer::LeastLoaded);
            let thinned =
                |shape: f64| if is_even { shape / share } else { 1.0 / (1.0 - share.min(1.0) * (1.0 - 1.0 / shape)) };
            let shape = match arrival {
                Arrival::Constant => f64::INFINITY,
                Arrival::Poisson => thinned(1.0),
                Arrival::Gamma(shape) => thinned(shape),
            };
            load.arrival = (shape == f64::INFINITY && is_even).then_some(ArrivalProcess::Constant);
            load.burstiness = Some(shape).filter(|own| own.is_finite() && *own != 1.0);
            load.burstiness =
                load.burstiness.map(|own| three_digits(own).clamp(*BURSTINESS.start(), *BURSTINESS.end()));
        }
        other => load.concurrency = vec![(other.amount() * share).ceil() as u32],
    }
    let seconds = (REQUESTS / (stand_in.requests_per_s * share)).clamp(SECONDS[0], SECONDS[1]);
    load.duration_s = Some((seconds / 60.0).round() * 60.0);
    let url = &model.server.url;
    let target = if url.starts_with("http") { url } else { "URL" };
    check.target.model = Some(model.server.model.clone()).filter(|_| url.starts_with("http"));
    Some(check.command_line(&["run", target]))
}

fn own_workload(spec: &RunSpec, on: &Deployment, share: f64) -> Option<WorkloadSpec> {
    let mut workload = match spec.workload.sample {
        Some(_) => RunSpec::of_workload(on.bounds.model.workload.clone()).ok()?.workload,
        None => spec.workload.clone(),
    };
    if on.policy() == Balancer::Prefix {
        workload.prefix_groups = workload.prefix_groups.map(|groups| (f64::from(groups) * share).ceil() as u32);
    }
    Some(WorkloadSpec {
        context_tokens: None,
        too_long: workload.too_long.filter(|own| *own != TooLong::Send),
        ..workload
    })
}

fn standing_in(load: &StandIn) -> WorkloadSpec {
    let length = |[mean, deviation]: [f64; 2]| match [mean.max(1.0), deviation].map(|own| own.round() as u32) {
        [mean, 0] => vec![Length::Fixed(mean)],
        [mean, deviation] => vec![Length::Lognormal { mean, deviation }],
    };
    let [cached, _] = load.cached_tokens;
    WorkloadSpec {
        input_tokens: length(load.input_tokens),
        output_tokens: length(load.output_tokens),
        prefix_tokens: (cached >= MIN_PREFIX_TOKENS).then_some(cached.min(load.input_tokens[0] - 2.0) as u32),
        too_long: Some(TooLong::Clip),
        ..WorkloadSpec::default()
    }
}
