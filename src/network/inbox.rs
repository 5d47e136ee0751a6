//! The latest word on each binding. Every replica keeps it, so that a new leader starts with it.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::mpsc;

use super::{Update, Wish};
use crate::model::ObjectKey;

pub struct Inbox {
    updates: mpsc::UnboundedReceiver<Update>,
    /// Each with its revision.
    pub wishes: BTreeMap<ObjectKey, (u64, Wish)>,
    /// The bindings whose latest word has not been acted on.
    pub changed: BTreeSet<ObjectKey>,
    /// Bindings that were forgotten since this was last emptied. Only a leader collects them.
    pub forgotten: Option<BTreeSet<ObjectKey>>,
    pub complete: bool,
    /// Whether any binding has ever had networking. Until one has, EC2 is left alone.
    pub in_use: bool,
}

impl Inbox {
    pub fn new(updates: mpsc::UnboundedReceiver<Update>) -> Self {
        let (wishes, changed) = Default::default();
        Self { updates, wishes, changed, forgotten: None, complete: false, in_use: false }
    }

    /// Waits for an update and takes in all that there are. `false` means that no more will come.
    pub async fn wait(&mut self) -> bool {
        let Some(update) = self.updates.recv().await else { return false };
        self.apply(update);
        self.catch_up();
        true
    }

    pub fn catch_up(&mut self) {
        while let Ok(update) = self.updates.try_recv() {
            self.apply(update);
        }
    }

    pub fn has_news(&self) -> bool {
        !self.changed.is_empty() || self.forgotten.as_ref().is_some_and(|keys| !keys.is_empty())
    }

    /// The binding's wish, unless that is yet to be acted on.
    pub fn settled(&self, key: &ObjectKey) -> Option<&(u64, Wish)> {
        self.wishes.get(key).filter(|_| !self.changed.contains(key))
    }

    fn apply(&mut self, update: Update) {
        match update {
            Update::Wish { key, revision, wish } => {
                self.in_use = true;
                self.changed.insert(key.clone());
                self.wishes.insert(key, (revision, wish));
            }
            Update::Forget(key) => {
                self.wishes.remove(&key);
                self.changed.remove(&key);
                if let Some(forgotten) = &mut self.forgotten {
                    forgotten.insert(key);
                }
            }
            Update::Complete(complete) => self.complete = complete,
        }
    }
}
