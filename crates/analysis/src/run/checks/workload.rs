//! Does the dataset or trace suit the run? These can be told beforehand too.

use strum::{IntoStaticStr, VariantNames};
use tokenlag_core::spec::settings::Settings;
use tokenlag_core::spec::workload::{Source, TooLong, Workload};

#[derive(Clone, Debug, PartialEq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum WorkloadFinding {
    UnusedFields { path: String, fields: Vec<String>, is_trace: bool },
    RowsTooLong { too_long: u64, rows: u64, context_tokens: u32, handling: TooLong },
    TurnsTooLong { from_turn: usize, context_tokens: u32, handling: TooLong },
    DatasetRepeats { rows: u64, used: u64 },
}

/// Gravest first, when `sent` requests or conversations are taken from `workload`.
pub fn detect(Settings { workload, load, .. }: &Settings, sent: u64) -> Vec<WorkloadFinding> {
    let repeats = dataset_repeats(workload, sent).filter(|_| !load.marks_repeats);
    [unused_fields(workload), rows_too_long(workload), turns_too_long(workload), repeats]
        .into_iter()
        .flatten()
        .collect()
}

fn unused_fields(workload: &Workload) -> Option<WorkloadFinding> {
    let file = workload.files().find(|file| !file.unused_fields.is_empty())?;
    let is_trace = matches!(workload.source, Source::Trace { .. });
    Some(WorkloadFinding::UnusedFields { path: file.path.clone(), fields: file.unused_fields.clone(), is_trace })
}

fn rows_too_long(workload: &Workload) -> Option<WorkloadFinding> {
    let file = workload.files().find(|file| file.too_long_rows > 0)?;
    Some(WorkloadFinding::RowsTooLong {
        too_long: file.too_long_rows,
        rows: file.rows,
        context_tokens: workload.context_tokens?,
        handling: workload.too_long,
    })
}

fn turns_too_long(workload: &Workload) -> Option<WorkloadFinding> {
    let context = workload.context_tokens?;
    let turn = 2 + workload.mean_turn_tokens().skip(1).position(|tokens| tokens > context.into())?;
    // A dataset's conversations may all end sooner.
    if workload.too_long == TooLong::Send && workload.source.file().is_some() {
        return None;
    }
    Some(WorkloadFinding::TurnsTooLong { from_turn: turn, context_tokens: context, handling: workload.too_long })
}

fn dataset_repeats(workload: &Workload, sent: u64) -> Option<WorkloadFinding> {
    let own = match &workload.source {
        Source::Dataset { first_row, .. } => workload.usable_rows().zip(Some(first_row + sent)),
        _ => None,
    };
    let of_classes = workload.class_datasets().map(|(class, own)| {
        (workload.usable_in(&own.file), own.first_row + (sent as f64 * workload.share_of(class)) as u64)
    });
    let (rows, used) = of_classes.chain(own).find(|(rows, used)| used > rows)?;
    Some(WorkloadFinding::DatasetRepeats { rows, used })
}
