//! A pod's labels, cut down to what a Service's selector can ask.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use serde::Deserialize;

/// A hash of each label, since the text of every pod's labels would double the size of the index.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct LabelSet(Box<[u64]>);

impl LabelSet {
    pub fn contains(&self, key: &str, value: &str) -> bool {
        self.0.contains(&hash(key, value))
    }
}

impl From<BTreeMap<String, String>> for LabelSet {
    fn from(labels: BTreeMap<String, String>) -> Self {
        Self(labels.iter().map(|(key, value)| hash(key, value)).collect())
    }
}

fn hash(key: &str, value: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((key, value))
}
