//! Tells from the Lease that etcd has been restored from a snapshot.
//!
//! The Lease changes several times a second, so a restore always takes it back, even one that lets the
//! versions run on. But only the replica that reads it first sees that. It tells the others by a count in the Lease.
//! Each record bears that count too, which shows whether it is from before the latest restore.

use crate::{
    cluster::{lease::Lease, watch::Epoch},
    model::RewindCount,
};

#[derive(Debug, Default)]
pub struct RewindTracker {
    /// What the Lease should show. `None` until one has been seen.
    count: Option<RewindCount>,
    /// The latest epoch that the Lease's watch has announced.
    epoch: Epoch,
    /// The Lease has shown a rewind, and the watch has yet to announce the new epoch.
    awaits_epoch: bool,
}

impl RewindTracker {
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn count(&self) -> Option<RewindCount> {
        self.count
    }

    pub fn awaits_epoch(&self) -> bool {
        self.awaits_epoch
    }

    /// Returns whether `lease` shows a rewind. `went_back` if it is older than one that was seen before it was read.
    pub fn is_shown_by(&mut self, lease: &Lease, went_back: bool) -> bool {
        let known = *self.count.get_or_insert(lease.rewinds);
        if lease.rewinds <= known && !went_back {
            return false;
        }
        self.count = Some(lease.rewinds.max(known.next()));
        self.awaits_epoch = true;
        true
    }

    /// This replica may have made the Lease itself, and so never have seen another.
    pub fn claimed(&mut self, lease: &Lease) {
        self.count.get_or_insert(lease.rewinds);
    }

    pub fn epoch_began(&mut self, epoch: Epoch) {
        let was_noticed_by_a_watch = !std::mem::take(&mut self.awaits_epoch);
        if was_noticed_by_a_watch {
            self.count = self.count.map(RewindCount::next);
        }
        self.epoch = epoch;
    }

    /// The count for a write over this Lease, if that lacks it.
    pub fn owed_to(&self, lease: Option<&Lease>) -> Option<RewindCount> {
        self.count.filter(|count| *count > lease.map(|lease| lease.rewinds).unwrap_or_default())
    }
}
