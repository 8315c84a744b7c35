//! The limit on open files, which bounds the number of connections.

/// Raises the limit as far as the system allows, and returns it.
pub fn raise_open_files() -> u64 {
    // Where the limit can't be read, let the first refused socket report it.
    rlimit::increase_nofile_limit(u64::MAX).unwrap_or(u64::MAX)
}
