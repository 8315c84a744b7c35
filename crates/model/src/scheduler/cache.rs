//! A prefix cache, which drops what was used least recently.

use foldhash::fast::RandomState;
use itertools::Itertools;
use schnellru::{LruMap, UnlimitedCompact};

use super::{Job, SharedPrefix};

pub const USUAL_CACHE_TOKENS: u64 = 8_000_000;

/// A part of a prompt.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// Stands for it and all that comes before it.
    pub key: u64,
    pub tokens: u32,
    /// The reply that is stored with it, if it is a conversation's history. Its next turn has the same key.
    pub reply_tokens: u32,
}

pub struct PrefixCache {
    /// The tokens that are held under each key.
    blocks: LruMap<u64, u32, UnlimitedCompact, RandomState>,
    held: u64,
    capacity: u64,
    block_size: u32,
}

impl PrefixCache {
    pub fn new(tokens: u64) -> Self {
        Self {
            blocks: LruMap::with_hasher(UnlimitedCompact, RandomState::default()),
            held: 0,
            capacity: tokens,
            block_size: 1,
        }
    }

    /// Makes hits whole multiples of `block_size` tokens.
    pub fn in_blocks_of(self, block_size: u32) -> Self {
        Self { block_size, ..self }
    }

    /// An empty one of the same size.
    pub fn another(&self) -> Self {
        Self::new(self.capacity).in_blocks_of(self.block_size)
    }

    /// How many tokens it has from the start of `prompt`.
    pub fn held_of(&self, prompt: &[Block]) -> u32 {
        self.hits(prompt).fold(0, |all, (_, held)| all.saturating_add(held))
    }

    /// The leading blocks of `prompt`, up to the first that is not held whole, with the tokens held of each.
    fn hits<'a>(&'a self, prompt: &'a [Block]) -> impl Iterator<Item = (&'a Block, u32)> {
        let held = |block: &'a Block| (block, self.blocks.peek(&block.key).map_or(0, |&own| own.min(block.tokens)));
        prompt.iter().map(held).take_while_inclusive(|(block, held)| *held == block.tokens)
    }

    /// Gives `job` with what the cache had of its prompt, and stores the rest. The last token is always computed.
    pub fn look_up_and_store(&mut self, mut job: Job, prompt: &[Block]) -> Job {
        if self.capacity == 0 {
            return job;
        }
        for (block, held) in self.hits(prompt) {
            job.cached_tokens = job.cached_tokens.saturating_add(held).min(job.prompt_tokens.saturating_sub(1));
            if held == block.tokens && block.reply_tokens == 0 {
                job.prefix = SharedPrefix { key: block.key, tokens: job.cached_tokens };
            }
        }
        let job = job.in_whole_blocks(self.block_size);
        // Backwards, so that a prompt's end is dropped before its start, without which it is of no use.
        for block in prompt.iter().rev() {
            let tokens = block.tokens.saturating_add(block.reply_tokens);
            self.held += u64::from(tokens);
            self.held -=
                self.blocks.get_or_insert(block.key, || 0).map_or(0, |held| std::mem::replace(held, tokens).into());
        }
        while self.held > self.capacity {
            self.held -= self.blocks.pop_oldest().map_or(self.held, |(_, tokens)| tokens.into());
        }
        job
    }
}
