//! The order in which ready connections are served.
//!
//! A chunk that waits unread until the next one arrives loses its stamp. When the thread can't keep up with all of
//! them, it keeps up with those that decide TTFT: connections that have had no output yet go first.

use std::collections::{BTreeMap, VecDeque};

use tokenlag_core::time::Nanos;

/// A connection with something to read or write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ready {
    pub key: usize,
    /// Whether the peer may have closed.
    pub closing: bool,
    /// When a poll last found it readable.
    pub readable_at: Option<Nanos>,
}

impl Ready {
    /// One that no poll reported.
    pub fn unpolled(key: usize, closing: bool) -> Self {
        Self { key, closing, readable_at: None }
    }

    fn merge(&mut self, later: Self) {
        self.closing |= later.closing;
        self.readable_at = later.readable_at;
    }
}

#[derive(Default)]
pub struct ReadyQueue {
    urgent: VecDeque<Ready>,
    this_round: VecDeque<Ready>,
    /// Kept apart, so that a round has an end however much arrives during it.
    next_round: BTreeMap<usize, Ready>,
    /// Indexed by key. Reading this from each connection would miss the CPU cache.
    awaiting_output: Vec<bool>,
}

impl ReadyQueue {
    pub fn set_awaiting_output(&mut self, key: usize, is_awaiting: bool) {
        self.awaiting_output.resize(self.awaiting_output.len().max(key + 1), false);
        self.awaiting_output[key] = is_awaiting;
    }

    pub fn awaits_output(&self, key: usize) -> bool {
        self.awaiting_output.get(key) == Some(&true)
    }

    pub fn add_urgent(&mut self, ready: Ready) {
        if !self.merge_if_deferred(ready) {
            self.urgent.push_back(ready);
        }
    }

    pub fn add(&mut self, ready: Ready) {
        if !self.merge_if_deferred(ready) {
            self.this_round.push_back(ready);
        }
    }

    /// Whether it is already deferred. If so, the two are merged. A flood of SSE comments must not jump ahead.
    fn merge_if_deferred(&mut self, ready: Ready) -> bool {
        self.next_round.get_mut(&ready.key).map(|deferred| deferred.merge(ready)).is_some()
    }

    pub fn defer(&mut self, ready: Ready) {
        self.next_round.entry(ready.key).or_insert(ready).merge(ready);
    }

    pub fn pop(&mut self) -> Option<Ready> {
        self.urgent.pop_front().or_else(|| self.this_round.pop_front())
    }

    pub fn peek(&self) -> Option<Ready> {
        self.urgent.front().or(self.this_round.front()).copied()
    }

    pub fn is_round_over(&self) -> bool {
        self.urgent.is_empty() && self.this_round.is_empty()
    }

    pub fn has_deferred(&self) -> bool {
        !self.next_round.is_empty()
    }

    /// Queues the deferred connections, ahead of those added since.
    pub fn begin_round(&mut self) {
        let waiting = std::mem::take(&mut self.next_round).into_values().rev();
        waiting.for_each(|ready| self.this_round.push_front(ready));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(ready_queue: &mut ReadyQueue) -> Vec<(usize, bool)> {
        std::iter::from_fn(|| ready_queue.pop()).map(|ready| (ready.key, ready.closing)).collect()
    }

    #[test]
    fn the_urgent_go_first_and_what_is_put_off_comes_once_in_the_next_round() {
        let (mut ready_queue, open) = (ReadyQueue::default(), |key| Ready::unpolled(key, false));
        ready_queue.add(open(1));
        ready_queue.defer(open(2));
        ready_queue.defer(open(2));
        ready_queue.add_urgent(open(2));
        ready_queue.add_urgent(open(3));
        assert_eq!(round(&mut ready_queue), [(3, false), (1, false)]);
        assert!(ready_queue.is_round_over() && ready_queue.has_deferred());

        ready_queue.add(open(4));
        ready_queue.add(Ready::unpolled(2, true));
        ready_queue.begin_round();
        assert_eq!(round(&mut ready_queue), [(2, true), (4, false)]);
    }
}
