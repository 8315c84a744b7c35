//! Predictions: what they hold, how simulations become figures with ranges, and the search for a boundary.

mod boundary;
mod calibration;
mod likeness;
mod simulation;
mod summary;

pub use boundary::Boundary;
pub use calibration::{Calibration, Correction, Replayed};
pub use likeness::{Lean, Likeness, Reach};
pub use simulation::{Simulation, metrics};
pub use summary::{
    AtLoad, FitSummary, OfferedLoad, PredictedCapacity, PredictedThroughput, PredictedVerdict, Prediction, ThisRun,
};
