//! Results and progress as people see them.

mod curve;
pub mod live;
pub mod run;
pub mod series;
mod table;
pub mod terminal;
