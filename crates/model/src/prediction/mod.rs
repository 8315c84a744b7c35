//! Predictions: what they hold, and how simulations become figures with ranges.

mod forecaster;
mod likeness;
mod simulation;
mod summary;

pub use forecaster::{Deployment, Forecaster, RunLoop, is_steady, meets};
pub use likeness::{Lean, Likeness, Reach};
pub use simulation::{Simulation, judged_ms, metrics};
pub use summary::{
    AtLoad, FitSummary, OfferedLoad, PredictedCapacity, PredictedThroughput, PredictedVerdict, Prediction, ThisRun,
};
