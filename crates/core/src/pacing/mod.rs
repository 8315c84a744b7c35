//! What holds a request back or drops it, given how earlier ones ended.

pub mod backoff;
pub mod budget;
pub mod cancelling;
