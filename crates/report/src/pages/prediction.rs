//! The page of a prediction.

use std::collections::BTreeMap;

use serde_json::json;
use tokenlag_analysis::run::metric::Metric;
use tokenlag_analysis::run::verdict::Verdict;
use tokenlag_analysis::stats::{Distribution, PERCENTILES};
use tokenlag_core::text::{counted, figure, percent, round_figure};
use tokenlag_model::prediction::{AtLoad, PredictedCapacity, PredictedThroughput, Prediction};

use super::{settings, sizing, tone_of};
use crate::charts::{self, tail_of};
use crate::page::{Block, Caveat, Page, ShownFrom, Tile};
use crate::sheet::{Sheet, with_percentiles};
use crate::style::Tone;
use crate::table::{Columns, Table, cell, interval_cell, whole};
use crate::words;

pub const NOT_DESCRIBED: &str = "The model does not describe this server, so nothing is predicted.";
const PREDICTED: &str = "PREDICTED: these figures come from a model of the server. No load was sent.";

pub fn page(prediction: &Prediction) -> Page {
    let loads = || prediction.at_load.iter().chain(&prediction.steps);
    let has_fleet = prediction.replicas > 1 && prediction.plan.is_none();
    let layout = words::fleet::layout(prediction.replicas, prediction.balancer);
    let fleet = if has_fleet { format!(", as {layout}") } else { String::new() };
    let one_workload = loads().next().filter(|first| loads().all(|other| other.workload == first.workload));
    let workload = one_workload.map(|load| format!(", with {}", load.workload.describe())).unwrap_or_default();
    let mut page = Page {
        title: "Prediction".to_owned(),
        subject: format!("{}{fleet}{workload}.", prediction.server.describe()),
        caveats: vec![Caveat::Kind(PREDICTED.to_owned())],
        sheet: sheet(loads()),
        ..Page::default()
    };
    page.caveats.extend(super::caveats_of_whole(true, None, prediction.server.is_simulated()));
    if !prediction.describes {
        return not_described(page, &prediction.warnings);
    }
    let unit = loads().next().map_or("request", |load| load.workload.unit());
    settings::add_candidates(&mut page, prediction, unit);
    sizing::add(&mut page, prediction);
    match &prediction.at_load {
        // The count is the answer, and a fleet that is too small has no figures to add to it.
        Some(at_load) if prediction.size.is_some() && !at_load.sustainable && at_load.this_run.is_none() => {
            let most = at_load.load.saturates_per_s.map(|rate| format!(", past about {}/s", figure(rate)));
            let replicas = counted(prediction.replicas.into(), "replica");
            page.verdict
                .push(format!("With only {replicas}, the queue would keep growing{}.", most.unwrap_or_default()));
        }
        Some(at_load) => {
            let replicas = counted(prediction.replicas.into(), "replica");
            page.verdict.extend(prediction.size.as_ref().map(|_| format!("What follows is with {replicas}.")));
            add_load(&mut page, at_load);
        }
        None => {}
    }
    let curves = Block::charts(charts::prediction::curves(&prediction.steps));
    page.add(ShownFrom::Terminal, "Predicted latency in ms", [curves, Block::Table(steps_table(&prediction.steps))]);
    let mut warnings = prediction.warnings.clone();
    match &prediction.capacity {
        Some(capacity) => {
            add_capacity(&mut page, capacity, unit);
            warnings.extend(capacity.warnings.clone());
        }
        None if !prediction.steps.is_empty() => page.verdict.push(steps_sentence(&prediction.steps)),
        None => {}
    }
    if let Some(advice) = &prediction.advice {
        let unsaid = advice.bottleneck.filter(|_| prediction.capacity.is_none());
        page.verdict.extend(unsaid.map(words::headroom::bottleneck).into_iter().chain([advice.sentence.clone()]));
    }
    // Among several settings, the choice is the answer.
    let place = usize::from(prediction.candidates.is_empty()).min(page.verdict.len());
    page.verdict.splice(place..place, words::settings::chosen(prediction));
    if let Some(verdict) = prediction.verdict() {
        page.tone = tone_of(verdict);
    }
    for caution in loads().flat_map(|load| &load.warnings) {
        if !warnings.contains(caution) {
            warnings.push(caution.clone());
        }
    }
    page.add(ShownFrom::Terminal, "Warnings", [Block::Points(warnings)]);
    page
}

pub(super) fn not_described(page: Page, warnings: &[String]) -> Page {
    let verdict = [NOT_DESCRIBED.to_owned()].into_iter().chain(warnings.iter().cloned()).collect();
    Page { verdict, tone: Tone::Doubtful, ..page }
}

fn add_load(page: &mut Page, at_load: &AtLoad) {
    let unit = at_load.workload.unit();
    let load = at_load.load.offered.describe(unit);
    let saturation =
        at_load.load.saturates_per_s.map(|rate| format!("It saturates at about {} {unit}s/s.", figure(rate)));
    if let Some(this_run) = &at_load.this_run {
        let heading = "Predicted for the very requests that `run` would send with these flags";
        page.add(ShownFrom::Terminal, heading, [Block::Table(latencies(&this_run.metrics))]);
    }
    let reported = at_load.this_run.as_ref().and_then(|run| run.throughput);
    let reported = reported.map(|own| format!("A run with these flags is predicted to report {}.", rates(own)));
    if !at_load.sustainable {
        page.verdict.push(format!(
            "The server is predicted not to sustain {load}: its queue would keep growing, or it would refuse requests. So the long run has no percentile."
        ));
        page.verdict.extend(saturation.into_iter().chain(reported));
        page.tone = Tone::Bad;
        return;
    }
    let load = if at_load.this_run.is_some() { format!("{load}, kept up for ever") } else { load };
    page.add(ShownFrom::Terminal, format!("Predicted latency at {load}"), [Block::Table(latencies(&at_load.metrics))]);
    let mut headline = Vec::new();
    for metric in [Metric::TtftFromDue, Metric::Tpot] {
        let tail = tail_of(at_load.objectives(), metric);
        let name = PERCENTILES[tail].0;
        let (own, label) =
            (&at_load.metrics[metric.key()], format!("{} {}", name.to_uppercase(), metric.since_sent().label()));
        let (value, range) = (cell(own.percentiles()[tail]), interval_cell(own.bounds(name)));
        headline.extend(own.p50.map(|_| format!("{label} is {value} ms ({range})")));
        page.tiles.push(Tile::new(format!("Predicted {label}"), value, "ms", format!("range {range}")));
    }
    page.verdict.extend((!headline.is_empty()).then(|| format!("At {load}, predicted {}.", headline.join(" and "))));
    let saturation = saturation.map(|sentence| format!(" {sentence}")).unwrap_or_default();
    page.verdict.extend(at_load.throughput.map(|all| format!("That is {}.{saturation}", rates(all))));
    page.verdict.extend(reported);
    if at_load.metrics[Metric::TtftFromDue.key()].bounds("p50").high.is_none() {
        page.verdict.push("The ranges have no upper end, since the real server may not sustain this load.".to_owned());
    }
    page.verdict.extend(at_load.slo.as_ref().map(|judged| {
        let (slo, share) = (judged.slo.describe(), percent(judged.attainment.unwrap_or(0.0)));
        let outcome = match judged.verdict {
            Verdict::Pass => format!("It is predicted to meet {slo}"),
            Verdict::Fail => format!("It is predicted to miss {slo}"),
            Verdict::Undecided => {
                format!("The model can't tell whether it meets {slo}, since a limit lies within a range")
            }
        };
        format!("{outcome}, and {share} of requests would meet every limit.")
    }));
}

fn rates(throughput: PredictedThroughput) -> String {
    let [requests, tokens] = [throughput.requests_per_s, throughput.output_tokens_per_s].map(figure);
    format!("{requests} requests/s and {tokens} output tokens/s")
}

fn latencies(metrics: &BTreeMap<String, Distribution>) -> Table {
    let mut table = Table::new(["ms", "P50", "P90", "P95", "P99"]);
    for metric in Metric::ALL {
        let Some(own) = metrics.get(metric.key()).filter(|own| own.count > 0) else { continue };
        if metric != Metric::TtftFromDue || own.p99 > metrics[Metric::Ttft.key()].p99.map(|ms| ms * 1.01) {
            table.add(metric.label(), own.percentiles().map(cell));
            table.add("  range", PERCENTILES.map(|(name, _)| interval_cell(own.bounds(name))));
        }
    }
    table
}

pub fn steps_table(steps: &[AtLoad]) -> Table {
    let lengths = |step: &AtLoad| step.workload.mean_tokens().map(whole).join("/");
    let lengths_vary = steps.iter().any(|step| lengths(step) != lengths(&steps[0]));
    let mut table = Columns::new(steps, "load", |step| step.load.offered.label());
    table.add_if_any("in/out", |step| lengths_vary.then(|| lengths(step)));
    table.add("tokens/s", |step| step.throughput.map_or("overload".to_owned(), |all| whole(all.output_tokens_per_s)));
    for metric in [Metric::TtftFromDue, Metric::Tpot] {
        let tail = tail_of(steps.iter().take(1).flat_map(AtLoad::objectives), metric);
        let (name, key) = (PERCENTILES[tail].0, metric.key());
        table
            .add(format!("{} P50", metric.abbreviation()), |step| cell(step.metrics[key].p50))
            .add(name.to_uppercase(), |step| cell(step.metrics[key].percentiles()[tail]))
            .add("range", |step| {
                step.metrics[key].p50.map_or(cell(None), |_| interval_cell(step.metrics[key].bounds(name)))
            });
    }
    let word = |verdict| match verdict {
        Verdict::Pass => "meets",
        Verdict::Fail => "misses",
        Verdict::Undecided => "unsure",
    };
    table.add_if_any("SLO", |step| Some(word(step.slo.as_ref()?.verdict).to_owned())).finish()
}

fn steps_sentence(steps: &[AtLoad]) -> String {
    let sustained = steps.iter().filter(|step| step.sustainable).count() as u64;
    let meeting = steps.iter().filter_map(|step| step.slo.as_ref()).filter(|judged| judged.verdict == Verdict::Pass);
    let slo =
        steps[0].slo.as_ref().map(|judged| format!(", and to meet {} at {}", judged.slo.describe(), meeting.count()));
    let loads = counted(steps.len() as u64, "load");
    format!("The server is predicted to sustain {sustained} of these {loads}{}.", slo.unwrap_or_default())
}

fn add_capacity(page: &mut Page, capacity: &PredictedCapacity, unit: &str) {
    let (slo, [low, high]) = (capacity.slo.describe(), capacity.range.ends().map(round_figure));
    let describe = |load: f64| words::load::load(capacity.over, load, unit);
    page.verdict.push(match capacity.estimate {
        Some(load) if capacity.is_unbounded => {
            format!("The server is predicted to meet {slo} at every load that was tried, up to {}.", describe(load))
        }
        Some(load) => {
            format!("The server is predicted to meet {slo} up to {} (range {low} to {high}).", describe(load))
        }
        None if capacity.range.high > 0.0 => {
            let most = describe(capacity.range.high);
            format!("The server is predicted to miss {slo} at any load, but may meet it up to {most}.")
        }
        None => format!("The server is predicted to miss {slo} at any load, even with no other request."),
    });
    page.verdict.extend(capacity.bottleneck.filter(|_| !capacity.is_unbounded).map(words::headroom::bottleneck));
    page.tiles.extend(capacity.estimate.filter(|_| !capacity.is_unbounded).map(|load| {
        Tile::new("Predicted capacity", round_figure(load), "", format!("{}; range {low} to {high}", describe(load)))
    }));
}

pub fn sheet<'a>(loads: impl IntoIterator<Item = &'a AtLoad>) -> Sheet {
    let row = |at_load: &AtLoad| {
        let [input_tokens, output_tokens] = at_load.workload.mean_tokens();
        let row = json!({
            "predicted": true,
            "load": at_load.load.offered.describe(at_load.workload.unit()),
            "load_amount": at_load.load.offered.amount(),
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "sustainable": at_load.sustainable,
            "requests_per_s": at_load.throughput.map(|all| all.requests_per_s),
            "output_tokens_per_s": at_load.throughput.map(|all| all.output_tokens_per_s),
            "slo": at_load.slo.as_ref().map(|judged| judged.verdict),
            "attainment": at_load.slo.as_ref().and_then(|judged| judged.attainment),
        });
        with_percentiles(row, &at_load.metrics)
    };
    Sheet(loads.into_iter().map(row).collect())
}
