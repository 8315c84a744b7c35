//! The parts of a prediction's page that size a fleet: the count, the balancers, and a trace's windows.

use serde_json::json;
use tokenlag_analysis::run::metric::Metric;
use tokenlag_core::text::{count, counted, figure, span, whole_percent};
use tokenlag_model::prediction::{AtLoad, ByBalancer, FleetSize, PlannedWindow, Prediction, Usage, WindowPlan};

use crate::charts;
use crate::page::{Block, Page, ShownFrom, Tile};
use crate::sheet::Sheet;
use crate::table::{Columns, Table, cell};
use crate::words::fleet::{best_balancer, clock, decision, price};

/// A terminal shows a plan of more windows only by its totals.
const MAX_TERMINAL_WINDOWS: usize = 100;
const BAR_WIDTH: u32 = 30;

pub(super) fn add(page: &mut Page, prediction: &Prediction) {
    if let Some((size, at_load)) = prediction.size.as_ref().zip(prediction.at_load.as_ref()) {
        add_size(page, size, at_load);
    }
    if let Some(plan) = &prediction.plan {
        add_plan(page, plan);
    }
    page.verdict.extend(best_balancer(&prediction.balancers));
    page.add(ShownFrom::Terminal, "By balancer, with times in ms", [Block::Table(balancers(&prediction.balancers))]);
}

fn add_size(page: &mut Page, size: &FleetSize, at_load: &AtLoad) {
    let slo = at_load.slo.as_ref().map(|judged| judged.slo.describe()).unwrap_or_default();
    page.verdict.extend(decision(size, &at_load.load.offered.describe(at_load.workload.unit()), &slo));
    let range = size.needed.replicas_range.ends().map(|end| end.map_or("?".to_owned(), |own| count(own.into())));
    let replicas = size.needed.replicas_needed.map(|own| count(own.into()));
    page.tiles.extend(replicas.map(|own| Tile::new("Replicas to run", own, "", format!("range {}", range.join("–")))));
    page.tiles.extend(size.gpus_needed.map(|gpus| Tile::new("GPUs", count(gpus.into()), "", "for those replicas")));
    page.tiles.extend(size.cost.map(|cost| {
        let note = format!("{} for a million output tokens", price(cost.per_million().unwrap_or(0.0)));
        Tile::new("Cost", price(cost.per_hour), "an hour", note)
    }));
    if let Some(command) = size.replicas_check.as_ref().filter(|_| !size.is_confirmed) {
        let how = "This run loads each fitted replica as the balancer would. Then give `tokenlag fit` this fit's folder \
            and the run's, and predict from the new fit.";
        page.add(
            ShownFrom::Markdown,
            "To confirm the count",
            [Block::Text(how.to_owned()), Block::Command(command.clone())],
        );
    }
}

fn balancers(all: &[ByBalancer]) -> Table {
    let mut table = Columns::new(all, "balancer", |own| own.balancer.name().to_owned());
    table.add_if_any("replicas needed", |own| Some(count(own.size.as_ref()?.needed.replicas_needed?.into())));
    table.add_figures("capacity", |own| own.capacity.as_ref()?.estimate);
    table.add_figures("saturates at", |own| own.at_load.as_ref()?.load.saturates_per_s);
    add_latencies(&mut table, |own| own.at_load.as_ref());
    table.finish()
}

/// P50 and P99 of TTFT and TPOT, for the rows that are of one load.
pub(super) fn add_latencies<Row>(table: &mut Columns<&Row>, at_load: fn(&Row) -> Option<&AtLoad>) {
    for metric in [Metric::TtftFromDue, Metric::Tpot] {
        table.add_figures(format!("{} P50", metric.abbreviation()), |row| at_load(row)?.metrics[metric.key()].p50);
        table.add_figures("P99", |row| at_load(row)?.metrics[metric.key()].p99);
    }
}

fn add_plan(page: &mut Page, plan: &WindowPlan) {
    let heading = format!("Replicas to run, for each {} from the start of the trace", span(plan.every_s));
    let shown_from = if plan.windows.len() <= MAX_TERMINAL_WINDOWS { ShownFrom::Terminal } else { ShownFrom::Markdown };
    page.add(shown_from, heading, [Block::charts(charts::prediction::windows(plan)), Block::Table(windows(plan))]);
    let row = |window: &PlannedWindow| {
        let mut row = json!(window);
        row["predicted"] = true.into();
        row
    };
    page.sheet = Sheet(plan.windows.iter().map(row).collect());
    let (slo, peak) = (plan.slo.describe(), plan.windows.iter().find(|own| own.replicas_needed == plan.peak_replicas));
    let from = peak.map(|window| clock(window.from_s)).unwrap_or_default();
    let (Some(peak), Some(scaled), Some(fixed)) = (plan.peak_replicas, &plan.scaled, &plan.fixed) else {
        return page
            .verdict
            .push(format!("No number of replicas is predicted to meet {slo} in the window from {from}."));
    };
    let fewest = plan.windows.iter().filter_map(|window| window.replicas_needed).min().unwrap_or(peak);
    let spare = if plan.spare_replicas > 0 { format!(" with {} lost", plan.spare_replicas) } else { String::new() };
    page.verdict.push(format!(
        "To meet {slo}{spare}, run {} at the peak, first from {from}, and {fewest} when it is quietest.",
        counted(peak.into(), "replica")
    ));
    let unit = if scaled.gpu_hours.is_some() { "GPU hours" } else { "replica hours" };
    let hours = |usage: &Usage| figure(usage.gpu_hours.unwrap_or(usage.replica_hours));
    let saving = whole_percent(1.0 - scaled.replica_hours / fixed.replica_hours);
    page.verdict.push(format!(
        "Scaling to each window takes {} {unit} against {} for a fixed fleet, which saves {saving}.",
        hours(scaled),
        hours(fixed)
    ));
    page.verdict.extend(
        scaled.cost.zip(fixed.cost).map(|(own, all)| format!("That costs {} against {}.", price(own), price(all))),
    );
    page.verdict
        .push("A replica must be ready before its window begins, and the time to start it is not counted.".to_owned());
    page.tiles.push(Tile::new("Peak", count(peak.into()), "replicas", format!("from {from}")));
    page.tiles.push(Tile::new("Scaled", hours(scaled), unit, format!("{saving} saved")));
    page.tiles.push(Tile::new("Fixed", hours(fixed), unit, "at the peak throughout"));
}

fn windows(plan: &WindowPlan) -> Table {
    let whole = |replicas: Option<u32>| replicas.map_or(cell(None), |own| count(own.into()));
    let most = plan.windows.iter().filter_map(|window| window.replicas_needed).max().unwrap_or(0).max(BAR_WIDTH);
    let bar = |window: &&PlannedWindow| {
        let (length, widest) = (window.replicas_needed.unwrap_or(0), plan.peak_replicas.unwrap_or(most));
        let [length, width] = [length, widest].map(|own| (own * BAR_WIDTH).div_ceil(most) as usize);
        format!("{:·<width$}", "█".repeat(length))
    };
    Columns::new(&plan.windows, "from", |window| clock(window.from_s))
        .add("req/s", |window| figure(window.requests as f64 / (window.to_s - window.from_s)))
        .add("likeliest", |window| whole(window.replicas_estimate))
        .add("to run", |window| whole(window.replicas_needed))
        .add("", bar)
        .finish()
}
