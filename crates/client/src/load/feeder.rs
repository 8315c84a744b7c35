//! Prepares requests before they are due, so that no worker spends time building one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokenlag_core::plan::Planned;
use tokenlag_core::spec::class::Class;

use super::shared::{FollowUp, Job, Shared};
use super::{Encoder, RunConfig};

/// The most requests to prepare beyond one for each slot, and the most bytes that the queue may hold.
const JOBS_AHEAD: usize = 512;
const BYTES_AHEAD: usize = 32 << 20;
/// The higher limit on bytes that holds until each slot has its first request.
const FIRST_WAVE_BYTES: usize = 64 << 20;

pub struct Feeder {
    config: RunConfig,
    encoder: Encoder,
    shared: Arc<Shared>,
    /// The position of the first server of each class. One follows for each URL.
    first_servers: Vec<usize>,
    urls: usize,
}

impl Feeder {
    pub fn new(config: RunConfig, encoder: Encoder, shared: Arc<Shared>) -> Self {
        let workload = &config.settings.workload;
        let destinations = workload.destinations();
        let urls = config.servers.len() / destinations.len();
        let first_of =
            |class: &Class| urls * destinations.iter().take_while(|other| **other != class.destination).count();
        let first_servers = workload.source.classes().iter().map(first_of).collect();
        Self { config, encoder, shared, first_servers, urls }
    }

    pub fn run(mut self) {
        while !self.shared.cancelled.load(Relaxed) {
            std::thread::park();
            self.follow_up();
            self.fill();
        }
    }

    pub fn fill(&mut self) {
        let slots = self.config.settings.load.own_slots().unwrap_or(1) as usize;
        let shared = self.shared.clone();
        for (number, queue) in [&shared.warmup, &shared.measured].into_iter().enumerate() {
            let has_room = |(jobs, bytes): (usize, usize)| {
                bytes < if jobs < slots.min(JOBS_AHEAD) { FIRST_WAVE_BYTES } else { BYTES_AHEAD }
                    && jobs < slots + JOBS_AHEAD
            };
            while has_room(queue.backlog()) && !shared.cancelled.load(Relaxed) {
                self.follow_up();
                let next = self.config.requests[number].next().filter(|_| shared.plan_error.get().is_none());
                let Some(Ok(planned)) = next.map(|next| next.map_err(|fault| shared.plan_error.set(fault))) else {
                    queue.mark_exhausted();
                    break;
                };
                queue.push(self.prepare(planned));
            }
        }
    }

    /// For a caller that asks after every request.
    pub fn fill_if_low(&mut self) {
        if [&self.shared.warmup, &self.shared.measured].iter().any(|queue| queue.is_below(JOBS_AHEAD / 2)) {
            self.fill();
        }
    }

    pub fn follow_up(&self) {
        while let Some(FollowUp { planned, turn, reply, target, due, inbox }) = self.shared.follow_ups.pop() {
            let next = self.config.composer.later_turn(&planned, turn, &reply, &self.config.servers[target]);
            inbox.push((due, self.prepare(next)));
        }
    }

    /// The turns of a conversation share an index, and so stay with one server.
    fn prepare(&self, planned: Planned) -> Job {
        // A shard has every n-th index, which alone might always pick the same server.
        let stride = self.config.settings.load.shard.map_or(1, |shard| u64::from(shard.count));
        let turn = planned.index / stride + planned.index % stride;
        let first = self.first_servers.get(usize::from(planned.class)).unwrap_or(&0);
        let target = first + (turn % self.urls as u64) as usize;
        let (request, asked) = (self.encoder)(target, &planned);
        Job { planned, target, request, asked }
    }
}

impl Drop for Feeder {
    /// If the feeder crashes, the workers must not wait for it for ever.
    fn drop(&mut self) {
        self.shared.cancelled.store(true, Relaxed);
    }
}
