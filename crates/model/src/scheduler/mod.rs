//! When each token is produced. A model has no clock of its own, so it runs as well on a simulated one.

mod balancer;
mod batching;
mod cache;
mod costs;
mod decoding;
mod fixed;
mod fleet;
mod hardware;
mod profile;
mod rank;
mod speed;
mod uneven;

pub use balancer::{Balancer, Incoming};
pub use batching::Batching;
pub use cache::{Block, PrefixCache, USUAL_CACHE_TOKENS};
pub use costs::{Costs, Curve, Work};
pub use fleet::Fleet;
pub use hardware::Hardware;
pub use profile::{Admission, Mixing, Profile, Scheduler};
pub use speed::Speed;
pub use uneven::Unevenness;

use tokenlag_core::time::Nanos;

/// The cached start of a prompt, which other prompts may have too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SharedPrefix {
    pub key: u64,
    pub tokens: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Job {
    pub id: u64,
    pub prompt_tokens: u32,
    /// The part of the prompt that needs no prefill.
    pub cached_tokens: u32,
    /// It is part of `cached_tokens`.
    pub prefix: SharedPrefix,
    /// At least one.
    pub output_tokens: u32,
    /// The one that a balancer chose, if any did. Each rank counts as a replica.
    pub replica: Option<u32>,
}

impl Job {
    /// Without the cached tokens that fill only a part of a block.
    pub fn in_whole_blocks(mut self, block_size: u32) -> Self {
        self.cached_tokens -= self.cached_tokens % block_size;
        self.prefix.tokens = self.prefix.tokens.min(self.cached_tokens);
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token {
    pub job: u64,
    /// Counting from one.
    pub number: u32,
    pub at: Nanos,
    /// When the job left the queue.
    pub started: Nanos,
    /// The longest wait for a chunk since the first, if the tokens between were not emitted.
    pub max_gap: Option<Nanos>,
}

/// Which of a reply's tokens are emitted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reporting {
    EveryToken,
    /// They give all of its figures, at a small part of the cost.
    FirstAndLast,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauges {
    pub running: usize,
    pub waiting: usize,
    /// From zero to one.
    pub kv_cache_use: f64,
}

impl Gauges {
    /// Of engines of one size.
    fn of_all(each: impl ExactSizeIterator<Item = Self>) -> Self {
        let count = each.len() as f64;
        each.fold(Self::default(), |all, own| Self {
            running: all.running + own.running,
            waiting: all.waiting + own.waiting,
            kv_cache_use: all.kv_cache_use + own.kv_cache_use / count,
        })
    }
}

pub trait Model {
    fn submit(&mut self, job: Job, at: Nanos);

    fn cancel(&mut self, job: u64, at: Nanos);

    /// When [`Model::advance`] next has something to do.
    fn next_event(&self) -> Option<Nanos>;

    /// Moves on to the next event and emits its tokens.
    fn advance(&mut self, emit: &mut dyn FnMut(Token));

    fn gauges(&self) -> Gauges;
}
