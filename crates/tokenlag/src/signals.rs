//! Ctrl-C and SIGTERM ask the command to stop and save.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// While set, a signal ends the process at once.
static IMPATIENT: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn catch() -> std::io::Result<()> {
    IMPATIENT.store(true, Ordering::Relaxed);
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, 128 + signal, IMPATIENT.clone())?;
        flag::register_usize(signal, RECEIVED.clone(), signal as usize)?;
    }
    // A file size limit then fails the write, as a full disk does, and does not kill the process.
    #[cfg(unix)]
    flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    Ok(())
}

/// Call it once there is something to save. Until then a signal ends the process at once.
pub fn defer() {
    IMPATIENT.store(false, Ordering::Relaxed);
}

pub fn received() -> Option<u8> {
    Some(RECEIVED.load(Ordering::Relaxed) as u8).filter(|&signal| signal != 0)
}

/// Sleeps for `span`, or until a signal. Returns whether it slept it all.
pub fn sleep(span: Duration) -> bool {
    let start = Instant::now();
    while received().is_none() && start.elapsed() < span {
        std::thread::sleep(span.saturating_sub(start.elapsed()).min(Duration::from_millis(50)));
    }
    received().is_none()
}
