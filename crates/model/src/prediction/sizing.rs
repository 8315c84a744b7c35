//! What a prediction says of a fleet: how many replicas, in which hours, and behind which balancer.

use serde::Serialize;
use tokenlag_analysis::run::explain::Cost;
use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::studies::replicas::Replicas;
use tokenlag_core::spec::hardware::HardwareAndPrices;
use tokenlag_core::spec::slo::Slo;

use super::{AtLoad, PredictedCapacity, StandIn};
use crate::scheduler::Balancer;

/// Balancers whose figures typically differ by less than this, as a logarithm, are as good as each other.
const ALIKE: f64 = 0.05;

/// Every count includes the spares, and is of replicas as quick as the quickest that was fitted.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct FleetSize {
    #[serde(flatten)]
    pub needed: Replicas,
    pub spare_replicas: u32,
    /// These two are of `replicas_needed`, if the GPUs and the price were given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus_needed: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    /// Whether a run near one replica's share of this load has corrected the model.
    pub is_confirmed: bool,
    /// A command that loads the fitted replicas as the balancer would load each of the likeliest count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas_check: Option<String>,
    #[serde(skip)]
    pub stand_in: Option<StandIn>,
}

/// The replicas for each window of a trace.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct WindowPlan {
    pub every_s: f64,
    pub slo: Slo,
    pub spare_replicas: u32,
    pub windows: Vec<PlannedWindow>,
    /// These three are null if no number is enough in some window.
    pub peak_replicas: Option<u32>,
    /// With each window's replicas, and with the peak's throughout.
    pub scaled: Option<Usage>,
    pub fixed: Option<Usage>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PlannedWindow {
    /// From the start of the trace.
    pub from_s: f64,
    pub to_s: f64,
    /// The turns of a session count in the window in which it began.
    pub requests: u64,
    /// The count to run, and the likeliest.
    pub replicas_needed: Option<u32>,
    pub replicas_estimate: Option<u32>,
}

/// Over a whole trace.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Usage {
    pub replica_hours: f64,
    pub gpu_hours: Option<f64>,
    pub cost: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ByBalancer {
    pub balancer: Balancer,
    /// Whether it is the best, or can't be told from that.
    pub is_best: bool,
    #[serde(flatten)]
    pub at_load: Option<AtLoad>,
    #[serde(flatten)]
    pub size: Option<FleetSize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<PredictedCapacity>,
}

impl WindowPlan {
    /// `hardware` gives the GPUs and the price of so many replicas.
    pub fn of(
        every_s: f64,
        slo: Slo,
        spare_replicas: u32,
        windows: Vec<PlannedWindow>,
        hardware: impl Fn(u32) -> HardwareAndPrices,
    ) -> Self {
        let counts: Option<Vec<u32>> = windows.iter().map(|window| window.replicas_needed).collect();
        let peak_replicas = counts.as_ref().and_then(|all| all.iter().copied().max());
        let usage = |counts: Vec<u32>| {
            let total = |of: &dyn Fn(u32) -> Option<f64>| {
                counts
                    .iter()
                    .zip(&windows)
                    .map(|(&own, at)| Some(of(own)? * (at.to_s - at.from_s) / 3600.0))
                    .sum::<Option<f64>>()
            };
            Usage {
                replica_hours: total(&|replicas| Some(replicas.into())).unwrap_or(0.0),
                gpu_hours: total(&|replicas| hardware(replicas).gpus.map(f64::from)),
                cost: total(&|replicas| hardware(replicas).price_per_hour),
            }
        };
        let [scaled, fixed] = [counts, peak_replicas.map(|peak| vec![peak; windows.len()])].map(|own| own.map(usage));
        Self { every_s, slo, spare_replicas, windows, peak_replicas, scaled, fixed }
    }
}

impl ByBalancer {
    /// Lower is better: the replicas needed, and then the logarithm of its typical latency or of one over its capacity.
    fn merit(&self) -> (u32, f64) {
        let latency = |load: &AtLoad| {
            let figures = [Metric::TtftFromDue, Metric::Tpot].map(|metric| &load.metrics[metric.key()]);
            let logs: Vec<f64> = figures.iter().flat_map(|own| [own.p50, own.p99]).flatten().map(f64::ln).collect();
            (!logs.is_empty()).then(|| logs.iter().sum::<f64>() / logs.len() as f64)
        };
        let by_capacity = self.capacity.as_ref().and_then(|own| Some(-own.estimate?.ln()));
        let replicas = self.size.as_ref().and_then(|size| size.needed.replicas_needed).unwrap_or(u32::MAX);
        (replicas, by_capacity.or(self.at_load.as_ref().and_then(latency)).unwrap_or(f64::MAX))
    }

    /// Puts the best first, and marks it and those that are as good.
    pub fn rank(all: &mut [Self]) {
        all.sort_by(|a, b| a.merit().partial_cmp(&b.merit()).unwrap_or(std::cmp::Ordering::Equal));
        let Some((fewest, least)) = all.first().map(Self::merit) else { return };
        for own in all {
            own.is_best = own.merit().0 == fewest && own.merit().1 - least < ALIKE;
        }
    }
}
