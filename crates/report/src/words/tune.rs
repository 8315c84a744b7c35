//! What a tuning plans, does and finds.

use tokenlag_analysis::studies::series::SeriesSummary;
use tokenlag_core::text::{counted, round_figure, span};
use tokenlag_model::prediction::Estimate;
use tokenlag_model::tune::{Candidate, Ranking, Role, Start, Status, TuneManifest, TuneSummary};

use super::load::load;
use super::settings::gain;

/// More are left to the table.
const MAX_NAMED: usize = 4;

pub fn with_range(Estimate { estimate, range }: Estimate) -> String {
    format!("{} ({} to {})", round_figure(estimate), round_figure(range.low), round_figure(range.high))
}

fn minutes(seconds: f64) -> String {
    span(if seconds > 120.0 { (seconds / 60.0).round() * 60.0 } else { seconds.round() })
}

pub fn plan(ranking: &Ranking, [search_s, likely_s]: [f64; 2], budget_s: f64) -> Vec<String> {
    let (all, starts) =
        (counted(ranking.combinations.len() as u64, "combination"), counted(ranking.likely_starts() as u64, "start"));
    let outside = ranking.manifest.tried.iter().filter(|own| !matches!(own.role, Role::Modelled(_)));
    let outside =
        outside.map(|own| format!("The model can't speak for {}, so each of its values gets a fit.", own.list.name));
    let plan = format!(
        "Plan: {all}, likely in {starts} with a search of {} each. That takes about {}, and at most {}.",
        span(search_s),
        minutes(likely_s),
        span(budget_s)
    );
    let own = format!("Your own settings are taken to be the first of each list: {}.", ranking.combinations[0]);
    [plan, own].into_iter().chain(outside).collect()
}

pub fn resuming(manifest: &TuneManifest) -> String {
    format!("Going on after {}.", counted(manifest.starts.len() as u64, "start"))
}

pub fn starting(ranking: &Ranking, candidate: usize, contenders: usize, left_s: f64) -> String {
    let predicted = ranking.predicted(candidate).map(|own| format!(", predicted at {}", with_range(own)));
    format!(
        "Start {}: {}{}. {contenders} of {} could still be the best, and {} is left.",
        ranking.manifest.starts.len() + 1,
        ranking.combinations[candidate],
        predicted.unwrap_or_default(),
        ranking.combinations.len(),
        minutes(left_s)
    )
}

pub fn started(start: &Start, search: Option<&SeriesSummary>) -> String {
    match (&start.failure, search.and_then(|own| own.capacity.as_ref())) {
        (Some(failure), _) => format!("That start failed: {}.", failure.cause),
        (_, Some(capacity)) => capacity.sentence.clone(),
        _ => "That start was cut short, and does not count.".to_owned(),
    }
}

fn named(summary: &TuneSummary, is_named: impl Fn(&Candidate) -> bool) -> Option<String> {
    let mut all =
        Vec::from_iter(summary.candidates.iter().filter(|own| is_named(own)).map(|own| own.settings.to_string()));
    let more = all.split_off(all.len().min(MAX_NAMED)).len();
    all.extend((more > 0).then(|| format!("and {more} more")));
    (!all.is_empty()).then(|| all.join("; "))
}

/// The answer first.
pub fn sentences(summary: &TuneSummary) -> Vec<String> {
    let (slo, own) = (summary.slo.as_ref().map(|own| own.describe()).unwrap_or_default(), &summary.candidates[0]);
    let per_gpu = if summary.is_per_gpu { " for each GPU" } else { "" };
    let mut all = Vec::new();
    match summary.best.as_ref().zip(summary.candidates.iter().find(|own| own.status == Status::Best)) {
        Some((best, Candidate { measured: Some(Estimate { estimate, range }), is_lower_bound, .. })) => {
            let (so_far, [low, high]) = (if summary.partial { " so far" } else { "" }, range.ends().map(round_figure));
            let most = load(summary.over, *estimate, summary.workload.unit());
            let range = if *is_lower_bound { "or more".to_owned() } else { format!("range {low} to {high}") };
            all.extend(own.ties_with_best.then(|| format!("No settings{so_far} are clearly better than your own.")));
            all.push(format!("The best settings{per_gpu}{so_far} are {}. A search with them puts the capacity for {slo} at about {most} ({range}).",
                best.settings
            ));
            all.push(match best.gain {
                _ if own.status == Status::Best => "Those are your own settings.".to_owned(),
                Some(times) => {
                    format!("Against your own, {}, they change capacity{per_gpu} by {}.", own.settings, gain(times))
                }
                None if own.status == Status::Failed => "Your own failed, so there is no gain to give.".to_owned(),
                None => format!("Your own, {}, met it at no load.", own.settings),
            });
        }
        _ if summary.candidates.iter().all(|own| own.measured.is_none()) => {
            all.push("No start of the server was measured.".to_owned())
        }
        _ => all.push(format!("No settings that were tried meet {slo} at any load.")),
    }
    all.extend(
        named(summary, |own| own.ties_with_best).map(|names| format!("These can't be told from the best: {names}.")),
    );
    let has_wrong_replies = |own: &Candidate| own.failure.as_ref().is_some_and(|failure| failure.has_wrong_replies);
    all.extend(
        named(summary, has_wrong_replies).map(|names| format!("Replies went wrong under load with these: {names}.")),
    );
    let failed = named(summary, |own| own.status == Status::Failed && !has_wrong_replies(own));
    all.extend(failed.map(|names| format!("These failed: {names}.")));
    all.extend(super::verification::all_clear(summary.verification.as_ref()));
    all.extend(
        named(summary, |own| own.status == Status::Untried)
            .map(|names| format!("These could still be the best: {names}.")),
    );
    let (starts, combinations) =
        (counted(summary.launches as u64, "start"), counted(summary.candidates.len() as u64, "combination"));
    all.push(format!("It took {starts} for {combinations}, and {}.", minutes(summary.seconds)));
    all
}
