//! Replicas behind a balancer, each with its own prefix cache.

use std::collections::BTreeSet;

use tokenlag_core::time::Nanos;

use super::balancer::{Incoming, Policy, ReplicaState};
use super::{Balancer, Gauges, Job, Model, PrefixCache, Token};

pub struct Fleet {
    /// Each serves `ranks` neighbouring replicas.
    engines: Vec<Box<dyn Model + Send>>,
    ranks: usize,
    replicas: Vec<ReplicaState>,
    policy: Box<dyn Policy + Send>,
    /// The next event of each engine that has one.
    events: BTreeSet<(Nanos, usize)>,
}

impl Fleet {
    /// There must be an engine. Each of its `ranks` is a replica, and gets a cache like `cache`.
    pub fn new(
        engines: Vec<Box<dyn Model + Send>>,
        ranks: u32,
        cache: &PrefixCache,
        policy: Box<dyn Policy + Send>,
    ) -> Self {
        let replica = |_| ReplicaState { cache: cache.another(), in_flight: 0 };
        let replicas = (0..engines.len() * ranks as usize).map(replica).collect();
        Self { engines, ranks: ranks as usize, replicas, policy, events: BTreeSet::new() }
    }

    pub fn of_one(engine: Box<dyn Model + Send>, cache: &PrefixCache) -> Self {
        Self::new(vec![engine], 1, cache, Balancer::RoundRobin.policy(0))
    }

    /// Gives `job` its replica, and what that has cached of its prompt. It must later be released.
    pub fn route(&mut self, job: Job, request: Incoming) -> Job {
        let place = self.policy.choose(request, &self.replicas);
        let replica = &mut self.replicas[place];
        replica.in_flight += 1;
        replica.cache.look_up_and_store(Job { replica: Some(place as u32), ..job }, request.prompt)
    }

    pub fn submit(&mut self, job: Job, at: Nanos) {
        self.change(self.engine_of(&job), |engine| engine.submit(job, at));
    }

    pub fn cancel(&mut self, job: &Job, at: Nanos) {
        self.change(self.engine_of(job), |engine| engine.cancel(job.id, at));
    }

    /// Call it for every job, once it has had its last token or been given up.
    pub fn release(&mut self, job: &Job, given_up_at: Option<Nanos>) {
        if let Some(replica) = job.replica {
            self.replicas[replica as usize].in_flight -= 1;
        }
        if let Some(at) = given_up_at {
            self.cancel(job, at);
        }
    }

    pub fn next_event(&self) -> Option<Nanos> {
        self.events.first().map(|&(at, _)| at)
    }

    pub fn advance(&mut self, emit: &mut dyn FnMut(Token)) {
        if let Some(&(_, engine)) = self.events.first() {
            self.change(engine, |engine| engine.advance(emit));
        }
    }

    pub fn gauges(&self) -> Gauges {
        Gauges::of_all(self.engines.iter().map(|engine| engine.gauges()))
    }

    fn engine_of(&self, job: &Job) -> usize {
        job.replica.unwrap_or(0) as usize / self.ranks
    }

    fn change(&mut self, place: usize, change: impl FnOnce(&mut dyn Model)) {
        let engine = &mut *self.engines[place];
        if let Some(at) = engine.next_event() {
            self.events.remove(&(at, place));
        }
        change(engine);
        self.events.extend(engine.next_event().map(|at| (at, place)));
    }
}
