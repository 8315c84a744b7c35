//! The highest load that meets an SLO: by the model, by trials, and by both.

mod boundary;
mod calibration;
mod ceiling;
mod curve;
mod estimate;
mod guide;
mod search;
mod sequential;
mod trial;
mod trial_curves;

pub use boundary::Boundary;
pub use ceiling::Ceiling;
pub use curve::LatencyCurve;
pub use estimate::estimate;
pub use guide::Guide;
pub use search::{Baseline, Search};
pub use sequential::SequentialTest;
