//! A queue whose owners take turns, so that one with a long backlog delays each other by one entry.

use std::{collections::BTreeMap, fmt::Debug, hash::Hash};

use super::Queue;

/// An entry that belongs to somebody.
pub trait Owned: Clone + Ord + Hash {
    type Owner: Clone + Ord + Hash + Debug;

    fn owner(&self) -> &Self::Owner;
}

#[derive(Debug)]
pub struct FairQueue<K: Owned> {
    /// Holds no empty queue.
    by_owner: BTreeMap<K::Owner, Queue<K, u64>>,
    owners: Queue<K::Owner, u64>,
    /// The number of the last place given out.
    last_place: u64,
}

impl<K: Owned> Default for FairQueue<K> {
    fn default() -> Self {
        Self { by_owner: BTreeMap::new(), owners: Queue::default(), last_place: 0 }
    }
}

impl<K: Owned> FairQueue<K> {
    pub fn is_empty(&self) -> bool {
        self.by_owner.is_empty()
    }

    /// An entry that is queued already keeps its place.
    pub fn push(&mut self, key: &K) {
        self.last_place += 1;
        let owner = key.owner();
        let queue = self.by_owner.entry(owner.clone()).or_default();
        queue.set(key, queue.rank(key).or(Some(self.last_place)));
        self.owners.set(owner, self.owners.rank(owner).or(Some(self.last_place)));
    }

    pub fn remove(&mut self, key: &K) {
        let Some(queue) = self.by_owner.get_mut(key.owner()) else { return };
        queue.set(key, None);
        if queue.first().is_none() {
            self.by_owner.remove(key.owner());
            self.owners.set(key.owner(), None);
        }
    }

    /// Takes the first entry of the first owner, who then goes to the back.
    pub fn pop(&mut self) -> Option<K> {
        let (_, owner) = self.owners.first()?;
        let key = self.by_owner.get(owner)?.first()?.1.clone();
        self.last_place += 1;
        self.owners.set(key.owner(), Some(self.last_place));
        self.remove(&key);
        Some(key)
    }
}
