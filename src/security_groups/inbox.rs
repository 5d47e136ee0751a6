//! Each binding's latest request. Every replica keeps them, so that a new leader can start at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use tokio::sync::mpsc;

use super::messages::{RuleRequest, Update};
use crate::model::ObjectKey;

pub struct Inbox {
    updates: mpsc::UnboundedReceiver<Update>,
    latest: BTreeMap<ObjectKey, Received>,
    /// The bindings whose latest request the worker has not taken yet.
    changed: BTreeSet<ObjectKey>,
    /// The bindings that the worker has yet to forget. `None` on a standby, where nothing would empty it.
    forgotten: Option<BTreeSet<ObjectKey>>,
    complete: bool,
    ever_used: bool,
}

pub struct Received {
    pub revision: u64,
    pub request: RuleRequest,
}

/// A binding is in both sets if it was forgotten and then came back.
pub struct Changes {
    pub forgotten: BTreeSet<ObjectKey>,
    pub changed: BTreeSet<ObjectKey>,
}

impl Inbox {
    pub fn new(updates: mpsc::UnboundedReceiver<Update>) -> Self {
        Self {
            updates,
            latest: BTreeMap::new(),
            changed: BTreeSet::new(),
            forgotten: None,
            complete: false,
            ever_used: false,
        }
    }

    /// A new worker knows nothing, so every request is new to it.
    pub fn term_started(&mut self) {
        self.changed = self.latest.keys().cloned().collect();
        self.forgotten = Some(BTreeSet::new());
    }

    pub fn term_ended(&mut self) {
        self.forgotten = None;
    }

    /// Waits for an update and takes in all that there are. `false` means that no more will come.
    pub async fn wait(&mut self) -> bool {
        let Some(update) = self.updates.recv().await else { return false };
        self.apply(update);
        self.catch_up();
        true
    }

    /// Takes in the updates that have arrived, without waiting.
    pub fn catch_up(&mut self) {
        while let Ok(update) = self.updates.try_recv() {
            self.apply(update);
        }
    }

    pub fn take_changes(&mut self) -> Changes {
        self.catch_up();
        Changes {
            forgotten: self.forgotten.as_mut().map(mem::take).unwrap_or_default(),
            changed: mem::take(&mut self.changed),
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty() || self.forgotten.as_ref().is_some_and(|keys| !keys.is_empty())
    }

    /// Whether every binding in scope has been heard of. If not, any rule may still be needed.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// Whether any binding has ever had networking. Until one has, EC2 is left alone.
    pub fn was_ever_used(&self) -> bool {
        self.ever_used
    }

    pub fn networking_seen(&mut self) {
        self.ever_used = true;
    }

    pub fn latest(&self, key: &ObjectKey) -> Option<&RuleRequest> {
        Some(&self.latest.get(key)?.request)
    }

    /// The binding's latest request, but only if the worker has taken it.
    pub fn taken(&self, key: &ObjectKey) -> Option<&Received> {
        if self.changed.contains(key) {
            return None;
        }
        self.latest.get(key)
    }

    pub fn bindings(&self) -> impl Iterator<Item = &ObjectKey> {
        self.latest.keys()
    }

    /// The requests that the worker has not taken yet.
    pub fn waiting(&self) -> impl Iterator<Item = (&ObjectKey, &RuleRequest)> {
        self.changed.iter().filter_map(|key| Some((key, self.latest(key)?)))
    }

    fn apply(&mut self, update: Update) {
        match update {
            Update::Request { key, revision, request } => {
                // A binding whose spec is invalid asks to keep its rules without knowing whether it has any.
                self.ever_used |= !matches!(request, RuleRequest::Keep(_));
                self.changed.insert(key.clone());
                self.latest.insert(key, Received { revision, request });
            }
            Update::Forget(key) => {
                self.latest.remove(&key);
                self.changed.remove(&key);
                if let Some(forgotten) = &mut self.forgotten {
                    forgotten.insert(key);
                }
            }
            Update::Complete(complete) => self.complete = complete,
        }
    }
}
