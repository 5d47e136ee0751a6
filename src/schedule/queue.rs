//! A priority queue whose entries can be moved and withdrawn.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
};

/// Each key is queued at most once. The lowest rank comes first, then the lowest key.
#[derive(Debug)]
pub struct Queue<K, R> {
    order: BTreeSet<(R, K)>,
    ranks: HashMap<K, R>,
}

impl<K, R> Default for Queue<K, R> {
    fn default() -> Self {
        Self { order: BTreeSet::new(), ranks: HashMap::new() }
    }
}

impl<K: Clone + Ord + Hash, R: Copy + Ord> Queue<K, R> {
    /// Queues, moves or, given `None`, withdraws a key.
    pub fn set(&mut self, key: &K, rank: Option<R>) {
        if self.rank(key) == rank {
            return;
        }
        if let Some(old) = self.ranks.remove(key) {
            self.order.remove(&(old, key.clone()));
        }
        if let Some(rank) = rank {
            self.ranks.insert(key.clone(), rank);
            self.order.insert((rank, key.clone()));
        }
    }

    pub fn rank(&self, key: &K) -> Option<R> {
        self.ranks.get(key).copied()
    }

    pub fn count(&self) -> usize {
        self.order.len()
    }

    pub fn first(&self) -> Option<(R, &K)> {
        self.iter().next()
    }

    pub fn iter(&self) -> impl Iterator<Item = (R, &K)> {
        self.order.iter().map(|(rank, key)| (*rank, key))
    }

    /// Takes the first key if its rank is `limit` or lower. With times as ranks: if it is due.
    pub fn pop_through(&mut self, limit: R) -> Option<K> {
        let (rank, key) = self.first()?;
        if rank > limit {
            return None;
        }
        let key = key.clone();
        self.set(&key, None);
        Some(key)
    }
}
