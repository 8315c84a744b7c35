//! How a balancer chooses a replica. To add a policy, write its [`Policy`] and give it a variant of [`Balancer`].

use std::cmp::Reverse;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{Block, PrefixCache};

/// A replica is passed over, whatever it has cached, once it has this many times the requests of the emptiest and
/// these more. Routers that follow prefixes all have such a bound, or a popular prefix would swamp one replica.
const OVERLOADED: (f64, f64) = (1.5, 8.0);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Balancer {
    #[default]
    RoundRobin,
    /// To the replica with the fewest requests in flight.
    LeastLoaded,
    Random,
    /// By a hash of the conversation, so that all its turns go to one replica.
    Session,
    /// To the replica that has most of the prompt cached, unless it is overloaded.
    Prefix,
}

/// What a balancer can know of a replica.
pub struct ReplicaState {
    pub cache: PrefixCache,
    pub in_flight: u32,
}

/// What it can know of a request.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub prompt: &'a [Block],
    /// The same for all turns of a conversation.
    pub session: u64,
}

pub trait Policy {
    fn choose(&mut self, request: Incoming, replicas: &[ReplicaState]) -> usize;
}

impl Balancer {
    pub const NAMED: [(&str, Self); 5] = [
        ("round-robin", Self::RoundRobin),
        ("least-loaded", Self::LeastLoaded),
        ("random", Self::Random),
        ("session", Self::Session),
        ("prefix", Self::Prefix),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    /// Whether a replica that falls behind is sent less.
    pub fn follows_load(self) -> bool {
        matches!(self, Self::LeastLoaded | Self::Prefix)
    }

    pub fn keeps_conversations(self) -> bool {
        matches!(self, Self::Session | Self::Prefix)
    }

    /// `seed` fixes what a real one leaves to chance, such as whose turn comes first.
    pub fn policy(self, seed: u64) -> Box<dyn Policy + Send> {
        let turns = RoundRobin { turn: seed as usize };
        match self {
            Self::RoundRobin => Box::new(turns),
            Self::LeastLoaded => Box::new(LeastLoaded(turns)),
            Self::Random => Box::new(Random(ChaCha8Rng::seed_from_u64(seed))),
            Self::Session => Box::new(Session { seed }),
            Self::Prefix => Box::new(Prefix(turns)),
        }
    }
}

struct RoundRobin {
    turn: usize,
}

impl RoundRobin {
    /// The replica with the least `cost`. Those that tie take turns.
    fn least<Cost: Ord>(&mut self, replicas: &[ReplicaState], cost: impl Fn(&ReplicaState) -> Cost) -> usize {
        let first = self.turn % replicas.len();
        let chosen = (first..replicas.len()).chain(0..first).min_by_key(|&place| cost(&replicas[place])).unwrap_or(0);
        self.turn = chosen + 1;
        chosen
    }
}

impl Policy for RoundRobin {
    fn choose(&mut self, _: Incoming, replicas: &[ReplicaState]) -> usize {
        let chosen = self.turn % replicas.len();
        self.turn = chosen + 1;
        chosen
    }
}

struct LeastLoaded(RoundRobin);

impl Policy for LeastLoaded {
    fn choose(&mut self, _: Incoming, replicas: &[ReplicaState]) -> usize {
        self.0.least(replicas, |replica| replica.in_flight)
    }
}

struct Random(ChaCha8Rng);

impl Policy for Random {
    fn choose(&mut self, _: Incoming, replicas: &[ReplicaState]) -> usize {
        self.0.random_range(0..replicas.len())
    }
}

struct Session {
    seed: u64,
}

impl Policy for Session {
    fn choose(&mut self, request: Incoming, replicas: &[ReplicaState]) -> usize {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.seed, request.session));
        (hash % replicas.len() as u64) as usize
    }
}

struct Prefix(RoundRobin);

impl Policy for Prefix {
    fn choose(&mut self, request: Incoming, replicas: &[ReplicaState]) -> usize {
        let (times, more) = OVERLOADED;
        let most = times * f64::from(replicas.iter().map(|replica| replica.in_flight).min().unwrap_or(0)) + more;
        self.0.least(replicas, |replica| {
            (f64::from(replica.in_flight) > most, Reverse(replica.cache.held_of(request.prompt)), replica.in_flight)
        })
    }
}
