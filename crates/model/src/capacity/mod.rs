//! The highest load that meets an SLO: by the model, by trials, and by both.
//!
//! A [`Search`] chooses each trial, a [`SequentialTest`] judges it, a [`Guide`] corrects the fitted model by it, and
//! [`answer`] gives the result. The engine's `studies/search_driver.rs` is the loop that sends the trials.

mod answer;
mod bisection;
mod calibration;
mod ceiling;
mod curve;
mod drift;
mod estimate;
mod guide;
mod replayed;
mod search;
mod sequential;
mod trial;
mod trial_curves;

pub use answer::answer;
pub use bisection::{Bisection, ROUGH_GUESS};
pub use calibration::{Calibration, Correction};
pub use ceiling::Ceiling;
pub use curve::LatencyCurve;
pub use drift::LONE_REPEATS;
pub use estimate::bracket;
pub use guide::Guide;
pub use replayed::{Latencies, Replayed};
pub use search::{Baseline, Search};
pub use sequential::SequentialTest;
