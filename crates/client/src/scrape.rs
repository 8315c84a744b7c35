//! Reads a server's Prometheus metrics while a load runs, on a thread that nothing waits for.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use tokenlag_core::server_side::Reading;
use tokenlag_core::time::{MILLISECOND, Nanos, SECOND, to_s};
use tokenlag_net::now;
use url::Url;

use crate::target::Endpoint;
use crate::transport::Expect;

const SHORTEST_PAUSE: Nanos = 500 * MILLISECOND;
/// The pause grows to this share of the time so far, so that a long run has few readings.
const PAUSE_SHARE: Nanos = 500;
const TIMEOUT: Nanos = 3 * SECOND;
/// How long the last reading, which completes the counters, may hold up the end of a run.
const LAST_READING: Nanos = 100 * MILLISECOND;

/// A page of metrics. It holds secrets.
#[derive(Clone)]
pub struct MetricsPage {
    pub endpoint: Endpoint,
    pub url: Url,
}

pub struct Scraper {
    readings: Receiver<Reading>,
    threads: Vec<JoinHandle<()>>,
    /// When the threads must have stopped.
    end: Arc<AtomicI64>,
}

impl Scraper {
    /// The readings' times count from `origin`. A thread that can't be started only costs its readings.
    pub fn start(pages: &[MetricsPage], origin: Nanos) -> Self {
        let ((sender, readings), end) = (channel(), Arc::new(AtomicI64::new(Nanos::MAX)));
        let spawn = |(source, page): (u16, &MetricsPage)| {
            let (page, sender, end) = (page.clone(), sender.clone(), end.clone());
            Builder::new().name("scraper".to_owned()).spawn(move || follow(page, source, origin, &sender, &end)).ok()
        };
        Self { readings, threads: (0..).zip(pages).filter_map(spawn).collect(), end }
    }

    pub fn next_reading(&self) -> Option<Reading> {
        self.readings.try_recv().ok()
    }

    /// Some readings may still wait in [`Scraper::next_reading`].
    pub fn stop(&mut self) {
        self.end.store(now() + LAST_READING, Relaxed);
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Drop for Scraper {
    fn drop(&mut self) {
        self.stop();
    }
}

fn follow(mut page: MetricsPage, source: u16, origin: Nanos, sender: &Sender<Reading>, end: &AtomicI64) {
    let (request, mut has_worked, mut misses) = (page.endpoint.request(&page.url, None), false, 0);
    loop {
        let is_last = end.load(Relaxed) < Nanos::MAX;
        let give_up = || if has_worked { now() > end.load(Relaxed) } else { end.load(Relaxed) < Nanos::MAX };
        let Ok(Some(answer)) = page.endpoint.call(&request, Expect::Document, TIMEOUT, &give_up) else { return };
        match Reading::parse(&String::from_utf8_lossy(&answer.document)) {
            Some(reading) => {
                (has_worked, misses) = (true, 0);
                let _ = sender.send(Reading { at_s: to_s(answer.end - origin), source, ..reading });
            }
            // It answered, and has no such page.
            None if !has_worked && answer.seen.http_status.is_some_and(|status| !matches!(status, 429 | 502..=504)) => {
                return;
            }
            // A server too busy to answer is asked less often.
            None => misses = (misses + 1).min(6),
        }
        if is_last {
            return;
        }
        let pause = (SHORTEST_PAUSE << misses).max((now() - origin) / PAUSE_SHARE);
        std::thread::park_timeout(Duration::from_nanos(pause as u64));
    }
}
