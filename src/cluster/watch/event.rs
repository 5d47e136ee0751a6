//! What a watch reports.

use super::Epoch;
use crate::model::{ObjectKey, Version};

#[derive(Debug)]
pub enum Event<T> {
    /// A list starts, or starts over.
    Relisting,
    Listed(ObjectKey, T),
    /// The list is complete: whatever it did not mention is gone.
    Relisted,
    Applied(ObjectKey, T),
    Deleted(ObjectKey, Version),
    /// The watch is connected.
    Live,
    Failed,
    /// It failed for lack of the right to watch.
    Forbidden,
    /// A list has shown changes that the watch should have brought. Only lists bring news until `Delivering`.
    Withholding,
    Delivering,
    /// The cluster has gone back to an earlier state, so no version from before means anything. A list follows.
    Rewound(Epoch),
}

impl<T> Event<T> {
    /// The object that it is about, if any.
    pub fn key(&self) -> Option<&ObjectKey> {
        match self {
            Self::Listed(key, _) | Self::Applied(key, _) | Self::Deleted(key, _) => Some(key),
            _ => None,
        }
    }
}
