//! A fleet: what a fit found of it, and how many replicas a load needs.

use itertools::Itertools;
use tokenlag_core::spec::limits::MAX_REPLICAS;
use tokenlag_core::text::{count, counted, figure, round_figure};
use tokenlag_model::fitted_fleet::FittedFleet;
use tokenlag_model::model::ServerModel;
use tokenlag_model::prediction::{ByBalancer, FleetSize};
use tokenlag_model::scheduler::Balancer;

/// A replica under this share of the quickest one's speed is worth looking into.
const SLOW: f64 = 0.9;

/// Each finding with its subject. There are none for one engine.
pub fn findings(model: &ServerModel) -> Vec<(&'static str, String)> {
    let (fleet, Some(fitted)) = (&model.fleet, &model.fitted) else { return Vec::new() };
    let (replicas, ranks) = (fleet.count(), fitted.profile.scheduler.lockstep_ranks);
    let speeds = match fleet.replicas.last() {
        None => return Vec::new(),
        Some(slowest) if slowest.speed == 1.0 => "all as quick as each other".to_owned(),
        _ => format!("at speeds of {}", fleet.replicas.iter().map(|own| format!("{:.2}", own.speed)).join(", ")),
    };
    let lockstep =
        format!("{ranks} ranks take each step together, so a prefill on one stalls the streams of all {ranks}.");
    let balancer = match fleet.balancer {
        _ if replicas == ranks => {
            "Can't tell which rank gets a request. It is taken to be the least loaded, as in vLLM.".to_owned()
        }
        Some(Balancer::Random) => {
            "It chooses as if at random. A hash of the session or the connection looks the same.".to_owned()
        }
        Some(balancer) => format!("{}: {}.", balancer.name(), rule(balancer)),
        None => "Can't tell how it chooses, so ranges span from least-loaded to random. --balancer says.".to_owned(),
    };
    let replicas = format!("{replicas}, {speeds}. What follows is of one at full speed.");
    [("Replicas", replicas)]
        .into_iter()
        .chain((ranks > 1).then_some(("Lockstep", lockstep)))
        .chain([("Balancer", balancer)])
        .collect()
}

fn rule(balancer: Balancer) -> &'static str {
    match balancer {
        Balancer::RoundRobin => "replicas take requests in turn",
        Balancer::LeastLoaded => "the replica with the fewest requests takes the next",
        Balancer::Random => "any replica may take a request",
        Balancer::Session => "a conversation stays on one replica",
        Balancer::Prefix => "a request goes where its opening is cached",
    }
}

/// `None` unless some replica is much slower than another.
pub fn slow_replicas(fleet: &FittedFleet) -> Option<String> {
    let slow: Vec<_> = (1..).zip(&fleet.replicas).filter(|(_, own)| own.speed < SLOW).collect();
    let each = slow.iter().map(|(number, own)| format!("replica {number} at {:.2}", own.speed)).join(", ");
    (!slow.is_empty()).then(|| {
        format!(
            "{} of the {} replicas {} slow: {each} of the quickest one's speed. They are numbered by speed, so fit each \
             directly to see which host it is.",
            slow.len(),
            fleet.count(),
            if slow.len() == 1 { "is" } else { "are" }
        )
    })
}

/// As in "3 replicas behind a round-robin balancer".
pub fn layout(replicas: u32, balancer: Option<Balancer>) -> String {
    let balancer =
        balancer.map_or("a balancer of unknown policy".to_owned(), |own| format!("a {} balancer", own.name()));
    format!("{} behind {balancer}", counted(replicas.into(), "replica"))
}

pub fn price(amount: f64) -> String {
    if (1.0..1000.0).contains(&amount) { format!("{amount:.2}") } else { figure(amount) }
}

/// The decision first, then how sure it is and what it costs.
pub fn decision(size: &FleetSize, load: &str, slo: &str) -> Vec<String> {
    let Some(replicas) = size.needed.replicas_needed else {
        return vec![format!(
            "Not even {} replicas are predicted to meet {slo} at {load}.",
            count(MAX_REPLICAS.into())
        )];
    };
    let gpus = size.gpus_needed.map(|gpus| format!(" on {}", counted(gpus.into(), "GPU"))).unwrap_or_default();
    let spare = match size.spare_replicas {
        0 => String::new(),
        spare => format!(", including {spare} spare"),
    };
    let range = match (size.needed.replicas_range.ends(), size.needed.replicas_estimate) {
        ([Some(low), Some(high)], _) if low == high => {
            "The quickest and the slowest server that the fit allows both give that count".to_owned()
        }
        ([Some(low), Some(high)], Some(likeliest)) => {
            format!("That is the top of a range of {low} to {high}, in which {likeliest} is the likeliest")
        }
        ([low, _], _) => format!("It takes {} or more, and perhaps no number is enough", low.unwrap_or(1)),
    };
    let basis = if size.is_confirmed { ", by the model as your run at a replica's share corrected it" } else { "" };
    let cost = size.cost.map(|cost| {
        let [output, all] = [cost.per_million_output_tokens, cost.per_million_tokens].map(|own| price(own.unwrap_or(0.0)));
        format!("They cost {} an hour, which is {output} for a million output tokens, or {all} for a million of all tokens.", price(cost.per_hour))
    });
    let run = format!("Run {}{gpus} to meet {slo} at {load}{spare}.", counted(replicas.into(), "replica"));
    [run].into_iter().chain(cost).chain([format!("{range}{basis}.")]).collect()
}

/// Which is best, of balancers in the order of their merit.
pub fn best_balancer(all: &[ByBalancer]) -> Option<String> {
    let (best, others): (Vec<_>, Vec<_>) = all.iter().partition(|own| own.is_best);
    let names = |some: &[&ByBalancer]| some.iter().map(|own| own.balancer.name()).join(" and ");
    Some(match (&best[..], &others[..]) {
        ([], _) => return None,
        (_, []) => "No balancer is clearly better than another here.".to_owned(),
        ([only], _) => format!("The best balancer is {}: {}.", only.balancer.name(), rule(only.balancer)),
        _ => format!("The best balancers are {}, which are about equal.", names(&best)),
    })
}

/// A time from the start of a trace, as in "6:00".
pub fn clock(seconds: f64) -> String {
    match seconds.round() as u64 {
        whole if (seconds - whole as f64).abs() > 1e-6 => format!("{} s", round_figure(seconds)),
        whole if whole % 60 == 0 => format!("{}:{:02}", whole / 3600, whole / 60 % 60),
        whole => format!("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60),
    }
}
