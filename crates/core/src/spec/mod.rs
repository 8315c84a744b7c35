//! What a run is asked to do.

pub mod class;
pub mod file;
pub mod hardware;
pub mod images;
pub mod labels;
pub mod length;
pub mod limits;
pub mod sameness;
pub mod settings;
pub mod shard;
pub mod slo;
pub mod workload;
