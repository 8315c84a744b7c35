//! A random sample of a load's requests, and others like them to ask an idle server.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tokenlag_core::plan::{Marker, Planned};

/// The most that are kept, and that are asked at one time. So many clean replies show a defect in 1% to come from load.
const MAX_REQUESTS: usize = 1000;
/// Of the users' own prompts and histories, which are kept whole.
const MAX_GIVEN_TOKENS: u64 = 8_000_000;

#[derive(Default)]
pub struct Reservoir {
    /// By a hash of the index, so in random order.
    requests: BTreeMap<u64, Planned>,
    given_tokens: u64,
}

fn given_tokens(planned: &Planned) -> u64 {
    planned.given.as_ref().map_or(0, |_| u64::from(planned.input_tokens).max(1))
}

impl Reservoir {
    pub fn add(&mut self, planned: &Planned) {
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one(planned.request_index());
        if self.requests.len() < MAX_REQUESTS || self.requests.last_key_value().is_some_and(|(&last, _)| key < last) {
            self.given_tokens += given_tokens(planned);
            self.requests.insert(key, Planned { at_s: None, later_turns: Default::default(), ..planned.clone() });
        }
        while self.requests.len() > MAX_REQUESTS || self.given_tokens > MAX_GIVEN_TOKENS && self.requests.len() > 1 {
            self.given_tokens -= self.requests.pop_last().map_or(0, |(_, planned)| given_tokens(&planned));
        }
    }

    /// A synthetic request gets new words each time. Any other is asked once, since a greedy model would repeat itself.
    pub fn askable(&self) -> u64 {
        (if self.given_tokens > 0 || self.requests.is_empty() { self.requests.len() } else { MAX_REQUESTS }) as u64
    }

    pub fn requests(&self, salt: u64) -> Vec<Planned> {
        let renumbered = |(index, planned): (u64, &Planned)| {
            // A history holds the marker that it began with.
            let has_history = planned.given.is_some() && planned.turn > 0;
            let marker = if has_history { planned.marker } else { Some(Marker::new(salt, index)) };
            Planned { index, marker, ..planned.clone() }
        };
        (0..self.askable()).zip(self.requests.values().cycle()).map(renumbered).collect()
    }
}
