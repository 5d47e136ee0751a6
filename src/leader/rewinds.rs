//! Tells from the Lease that etcd has been restored from a snapshot.
//!
//! The Lease changes several times a second, so a restore always takes it back, even one that lets the
//! versions run on. But only the replica that reads it first sees that. It tells the others by a count in the Lease.
//! Each record bears that count too, which shows whether it is from before the latest restore.
//!
//! The news goes round like this. The elector reports `News::Rewound`, or a watch finds the versions behind it.
//! Either starts a new epoch in `cluster::watch::Rewinds`. Every watch then sends `Event::Rewound` and lists again.
//! The elector claims nothing until its own watch and the engine's pulse both show that epoch.

use k8s_openapi::jiff::SignedDuration;

use crate::{
    cluster::{lease::Lease, watch::Epoch},
    model::{RewindCount, Version},
};

/// No restore is quicker than this, and no failover slower.
const SHORTEST_RESTORE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, Default)]
pub struct RewindTracker {
    /// The first Lease that this process saw, until it claims.
    first_seen: Option<Version>,
    /// What the Lease should show. `None` until one has been seen.
    count: Option<RewindCount>,
    /// The latest epoch that the Lease's watch has announced.
    epoch: Epoch,
    /// The Lease has shown a rewind, and the watch has yet to announce the new epoch.
    awaits_epoch: bool,
    /// The Lease is known only from the list after a rewind. An API server that was not restarted answers that from
    /// its old cache, so an older Lease shows nothing new.
    rests_on_a_list: bool,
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
    pub fn notice_in(&mut self, lease: &Lease, went_back: bool) -> bool {
        if self.count.is_none() {
            self.first_seen = Some(lease.version);
        }
        let known = *self.count.get_or_insert(lease.rewinds);
        let went_back = went_back && !self.rests_on_a_list;
        if lease.rewinds <= known && !went_back {
            return false;
        }
        self.count = Some(lease.rewinds.max(known.next()));
        self.awaits_epoch = true;
        true
    }

    /// A reply or an event has shown the Lease, which this replica may have made itself.
    pub fn confirmed(&mut self, lease: &Lease) {
        self.count.get_or_insert(lease.rewinds);
        self.rests_on_a_list = false;
    }

    /// A Lease that was held when this process started, and has long been left, may be from a snapshot. Nobody can
    /// tell that from a crash of every replica, so it counts as a rewind. The lists are new enough as they are.
    pub fn claimed(&mut self, before: &Lease, after: &Lease) {
        let is_as_found = self.first_seen.take() == Some(before.version);
        let times = before.written_at.zip(after.written_at);
        let was_long_left = times.is_some_and(|(left_at, now)| now.duration_since(left_at) > SHORTEST_RESTORE);
        if is_as_found && before.holder.is_some() && was_long_left {
            self.count = self.count.max(Some(before.rewinds.next()));
        }
    }

    pub fn epoch_began(&mut self, epoch: Epoch) {
        let was_noticed_by_a_watch = !std::mem::take(&mut self.awaits_epoch);
        if was_noticed_by_a_watch {
            self.count = self.count.map(RewindCount::next);
        }
        self.epoch = epoch;
        self.rests_on_a_list = true;
    }

    /// The count for a write over this Lease, if that lacks it.
    pub fn owed_to(&self, lease: Option<&Lease>) -> Option<RewindCount> {
        self.count.filter(|count| *count > lease.map(|lease| lease.rewinds).unwrap_or_default())
    }
}
