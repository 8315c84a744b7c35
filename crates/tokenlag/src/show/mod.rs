//! Results and progress as people see them.

pub mod live;
pub mod run;
mod table;
pub mod terminal;
