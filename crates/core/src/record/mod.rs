//! What happened: a reply as it arrives, the record of a request, and the manifest of a run.

mod broken_text;
mod choice;
mod defect;
pub mod finished;
pub mod manifest;
pub mod reading;
mod reasoning_state;
pub mod reply;
mod reply_text;
mod request;
mod think_tags;
mod tpot;

pub use defect::{Defect, DefectCounts, UnmeasuredReplies};
pub use request::{Outcome, Record, TokenSource, Turn};
pub use tpot::TOLERATED_TPOT_ERROR;
