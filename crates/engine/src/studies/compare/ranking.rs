//! The measured and predicted figures that each side is ranked by.

use anyhow::{Context, Result, ensure};
use tokenlag_analysis::run::throughput::Throughput;
use tokenlag_analysis::studies::compare::ranking::{BoundedEstimate, Point, RankingInput};
use tokenlag_analysis::studies::series::{Axis, SeriesSummary};
use tokenlag_core::spec::slo::Slo;
use tokenlag_core::spec::workload::Workload;
use tokenlag_model::model::ServerModel;
use tokenlag_model::prediction::{AtLoad, Prediction};

use super::side::{Cell, Side};
use crate::Engine;
use crate::spec::RunSpec;
use crate::studies::fit::expect_modelled;

impl Engine<'_> {
    /// Also adds the predictions' warnings to `side`. `owner` is the model that `workload` came from, if any.
    pub(super) fn ranking_input<'a>(
        self,
        side: &'a mut Side,
        workload: &Workload,
        owner: Option<&ServerModel>,
        slo: Option<&Slo>,
    ) -> Result<RankingInput<'a>> {
        let mut predictions = Vec::new();
        for model in &side.models {
            expect_modelled(workload).with_context(|| format!("cannot rank {} on this workload", side.facts.name))?;
            let mut spec = match owner {
                Some(owner) => RunSpec::default().with_workload_of(owner).0,
                None => RunSpec::of_workload(workload.clone())?,
            };
            // Otherwise each model would add the prefix and turns that it was fitted with.
            spec.workload.prefix_tokens.get_or_insert(0);
            spec.workload.turns.get_or_insert(1);
            spec.judging.slo = slo.cloned();
            let prediction =
                self.predict_without_advice(model, &spec).and_then(|own| Ok((predicted(model, &own, workload)?, own)));
            predictions.push(prediction.with_context(|| format!("cannot predict for {}", side.facts.name))?);
        }
        for (_, prediction) in &predictions {
            for caution in prediction.warnings.iter().chain(prediction.capacity.iter().flat_map(|own| &own.warnings)) {
                side.facts.cautions.extend((!side.facts.cautions.contains(caution)).then(|| caution.clone()));
            }
        }
        let side = &*side;
        let takes_all = side.has_one_workload();
        let is_of_workload =
            |cell: &&Cell| takes_all || cell.runs[0].summary.workload.describe() == workload.describe();
        let cells: Vec<&Cell> = side.cells.iter().filter(is_of_workload).collect();
        let steps = || predictions.iter().flat_map(|(_, own)| &own.steps);
        let busiest = cells.iter().flat_map(|cell| &cell.runs).max_by_key(|run| run.summary.all.requests.ok);
        let searched: Option<Vec<BoundedEstimate>> =
            side.searches.iter().map(|(_, search)| searched(search, slo?)).collect();
        Ok(RankingInput {
            name: side.name().to_owned(),
            points: cells.iter().flat_map(|cell| cell.points.clone()).chain(steps().filter_map(point)).collect(),
            found: searched.into_iter().flatten().chain(predictions.iter().map(|(amount, _)| *amount)).collect(),
            is_predicted: !predictions.is_empty(),
            cells: cells.iter().map(|cell| &cell.runs[..]).collect(),
            has_series: side.has_series,
            throughput: busiest.map(|run| run.summary.throughput.clone()).or(steps().find_map(throughput)),
            hardware: side.hardware,
        })
    }
}

/// A search's own answer, if it is one in requests a second and for this SLO.
fn searched(search: &SeriesSummary, slo: &Slo) -> Option<BoundedEstimate> {
    let (capacity, step) = (search.capacity.as_ref()?, &search.representative_step()?.summary);
    let turns = step.workload.mean_turns();
    (capacity.over == Axis::Rate && step.slo.as_ref()?.description == slo.describe())
        .then(|| BoundedEstimate::searched(capacity).map(|rate| Some(rate * turns), false))
}

fn predicted(model: &ServerModel, prediction: &Prediction, workload: &Workload) -> Result<BoundedEstimate> {
    ensure!(model.fitted.is_some(), "its model does not describe the server; compare a sweep of it");
    ensure!(
        prediction.capacity.as_ref().is_none_or(|own| own.over == Axis::Rate),
        "a trace has no rate to rank by; compare sweeps of it"
    );
    let rate = match &prediction.capacity {
        Some(capacity) => match capacity.estimate {
            Some(rate) if capacity.is_unbounded => {
                BoundedEstimate::within(Some(rate), [Some(capacity.range.low), None].into())
            }
            Some(rate) => BoundedEstimate::estimated(rate, capacity.range),
            None => BoundedEstimate::within(None, [None, Some(capacity.range.high)].into()),
        },
        None => {
            let saturation = |step: &AtLoad| step.load.saturates_per_s.zip(step.load.saturates_range);
            let (rate, range) = prediction.steps.iter().find_map(saturation).context("its load is no rate")?;
            BoundedEstimate::estimated(rate, range)
        }
    };
    Ok(rate.map(|rate| Some(rate * workload.mean_turns()), false))
}

fn point(step: &AtLoad) -> Option<Point> {
    let rate = step.throughput.map(|_| step.load.offered.amount() * step.workload.mean_turns())?;
    Some(Point::predicted(step.load.offered, rate, step.slo.as_ref().map(|slo| slo.verdict), step.metrics.clone()))
}

fn throughput(step: &AtLoad) -> Option<Throughput> {
    let rates = step.throughput?;
    Some(Throughput {
        requests_per_s: Some(rates.requests_per_s),
        inputs_per_s: None,
        // The prompts of later turns are not known here.
        input_tokens_per_s: (step.workload.turns() == 1).then(|| rates.requests_per_s * step.workload.mean_tokens()[0]),
        output_tokens_per_s: Some(rates.output_tokens_per_s),
        per_user_tokens_per_s: None,
    })
}
