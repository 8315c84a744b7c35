//! A map that forgets its oldest entries, so that memory does not grow with a file or a run.

use foldhash::HashMap;

/// It holds at least the latest `size` keys that were used, and at most twice that.
pub struct RecentMap<V> {
    size: usize,
    newer: HashMap<u64, V>,
    older: HashMap<u64, V>,
}

impl<V> RecentMap<V> {
    pub fn new(size: usize) -> Self {
        Self { size, newer: HashMap::default(), older: HashMap::default() }
    }

    pub fn get(&self, key: u64) -> Option<&V> {
        self.newer.get(&key).or_else(|| self.older.get(&key))
    }

    pub fn insert(&mut self, key: u64, value: V) {
        if self.newer.len() >= self.size {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_are_kept_and_the_oldest_are_not() {
        let mut recent = RecentMap::new(3);
        (0..7).for_each(|key| recent.insert(key, key));
        assert_eq!(Vec::from_iter((0..7).filter_map(|key| recent.get(key).copied())), [3, 4, 5, 6]);
    }
}
