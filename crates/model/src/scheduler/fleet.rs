//! Servers behind a balancer, each with its own prefix cache.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tokenlag_core::time::Nanos;

use super::{Block, Job, Model, PrefixCache, Token};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Balancer {
    #[default]
    RoundRobin,
    /// To the replica with the fewest requests in flight.
    LeastLoaded,
}

pub struct Replica {
    pub model: Box<dyn Model + Send>,
    pub cache: PrefixCache,
}

pub struct Fleet {
    replicas: Vec<Replica>,
    balancer: Balancer,
    turn: usize,
    in_flight: Vec<u32>,
    /// The next event of each replica that has one.
    events: BTreeSet<(Nanos, usize)>,
}

/// A job as a replica took it.
#[derive(Clone, Copy)]
pub struct Routed {
    pub job: Job,
    replica: usize,
}

impl Fleet {
    /// There must be a replica.
    pub fn new(replicas: Vec<Replica>, balancer: Balancer) -> Self {
        Self { in_flight: vec![0; replicas.len()], replicas, balancer, turn: 0, events: BTreeSet::new() }
    }

    pub fn submit(&mut self, job: Job, prompt: &[Block], at: Nanos) -> Routed {
        let count = self.replicas.len();
        let in_turn = (self.turn..count).chain(0..self.turn);
        let replica = match self.balancer {
            Balancer::RoundRobin => self.turn,
            Balancer::LeastLoaded => in_turn.min_by_key(|&replica| self.in_flight[replica]).unwrap_or(0),
        };
        self.turn = (replica + 1) % count;
        self.in_flight[replica] += 1;
        let job = self.replicas[replica].cache.look_up_and_store(job, prompt);
        self.change(replica, |model| model.submit(job, at));
        Routed { job, replica }
    }

    /// Call it for every job, once it has had its last token or been given up.
    pub fn release(&mut self, routed: Routed, is_complete: bool) {
        self.in_flight[routed.replica] -= 1;
        if !is_complete {
            self.change(routed.replica, |model| model.cancel(routed.job.id));
        }
    }

    pub fn next_event(&self) -> Option<Nanos> {
        self.events.first().map(|&(at, _)| at)
    }

    pub fn advance(&mut self, emit: &mut dyn FnMut(Token)) {
        if let Some(&(_, replica)) = self.events.first() {
            self.change(replica, |model| model.advance(emit));
        }
    }

    fn change(&mut self, replica: usize, change: impl FnOnce(&mut dyn Model)) {
        let model = &mut *self.replicas[replica].model;
        if let Some(at) = model.next_event() {
            self.events.remove(&(at, replica));
        }
        change(model);
        self.events.extend(model.next_event().map(|at| (at, replica)));
    }
}
