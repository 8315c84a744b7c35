//! How many copies of a server a load needs.

use serde::Serialize;

use crate::stats::Interval;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Replicas {
    /// The count to run, which is the top of the range. `None` if no number was found to be enough.
    pub replicas_needed: Option<u32>,
    /// The likeliest count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas_estimate: Option<u32>,
    pub replicas_range: Interval<Option<u32>>,
}
