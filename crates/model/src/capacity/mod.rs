//! The highest load that meets an SLO: by the model, by trials, and by both.

mod boundary;
mod calibration;
mod estimate;
mod search;
mod sequential;
mod trial;
mod trial_curves;

pub use boundary::Boundary;
pub use calibration::{Calibration, Correction, Replayed};
pub use estimate::estimate;
pub use search::{Baseline, Search};
pub use sequential::SequentialTest;
