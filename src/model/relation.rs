//! A many-to-many lookup with no allocation per key.

use std::collections::BTreeSet;

/// A set of pairs that can be searched by its left side.
///
/// `V::default()` must be the smallest `V`, as an empty name is.
#[derive(Debug)]
pub struct Relation<K, V>(BTreeSet<(K, V)>);

impl<K, V> Default for Relation<K, V> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord + Clone, V: Ord + Clone + Default> Relation<K, V> {
    pub fn insert(&mut self, key: &K, value: &V) {
        self.0.insert((key.clone(), value.clone()));
    }

    pub fn remove(&mut self, key: &K, value: &V) {
        self.0.remove(&(key.clone(), value.clone()));
    }

    pub fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        let key = key.clone();
        self.0.range((key.clone(), V::default())..).take_while(move |(left, _)| *left == key).map(|(_, value)| value)
    }
}
