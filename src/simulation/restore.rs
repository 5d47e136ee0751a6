//! etcd is restored from a snapshot.
//!
//! Only tgsync's own objects go back. Kubelets and controllers are taken to have put the rest right again
//! by the time the API server answers, so that the world stays the truth.

use std::collections::BTreeMap;

use strum::IntoEnumIterator;

use super::{
    Sim, checker::Promise, clock::Time, elector::lease_key, faults::Fault, network::Peer, script::PROMPT, watches::Feed,
};
use crate::{
    cluster::{lease::Lease, ledger::Ledger, objects::StoredRecord},
    model::{ObjectKey, Version},
};

pub struct Backup {
    time: Time,
    version: Version,
    ledgers: BTreeMap<ObjectKey, Ledger>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restored {
    /// For a storm, in which no process may live to notice.
    LeaseOnly,
    RecordsToo,
}

impl Sim {
    pub(super) fn back_up(&self) -> Backup {
        Backup { time: self.now, version: self.api.version, ledgers: self.api.ledgers.clone() }
    }

    pub(super) fn restore(&mut self, backup: Backup, restored: Restored) {
        let (newest, keeps_counting) = (self.api.version, self.random.bool());
        note!(self, "*** etcd goes back to {:.3?}, and keeps counting: {keeps_counting}", backup.time);
        // A restore outlasts any deadline.
        let until = self.soon(2000..6000).max(self.checker.last_deadline());
        let link = &mut self.weather.links[Peer::Kubernetes as usize];
        link.down = link.down.max(until);
        self.weather.lasts_until(until);
        self.api.restores += 1;
        for id in self.living() {
            for feed in Feed::iter() {
                self.lose_watch(id, feed, newest);
            }
        }
        if !keeps_counting {
            self.api.version = backup.version;
        }

        let lease = self.api.leases.as_of(backup.time).get(&lease_key()).map(|it| Lease::clone(it));
        self.commit(&lease_key(), lease.as_ref().map_or(backup.version, |it| it.version), lease);
        self.checker.lease_deleted();
        if restored == Restored::RecordsToo {
            self.restore_records(&backup);
        }
        self.renumber();
    }

    fn restore_records(&mut self, backup: &Backup) {
        let old = self.api.records.as_of(backup.time).into_owned();
        for key in self.api.records.keys().into_iter().chain(old.keys().cloned()) {
            let stored = old.get(&key).map(|it| StoredRecord::clone(it));
            self.commit(&key, stored.as_ref().map_or(backup.version, |it| it.version), stored);
        }
        self.api.ledgers = backup.ledgers.clone();
    }

    /// No object may have a version that the store has yet to reach.
    fn renumber(&mut self) {
        for key in self.api.records.keys() {
            let version = self.api.next_version();
            if let Some(stored) = self.api.records.get(&key).filter(|it| it.version >= version) {
                self.commit(&key, version, Some(StoredRecord { version, ..stored.clone() }));
            }
        }
        for key in self.api.ledgers.keys().cloned().collect::<Vec<_>>() {
            let version = self.api.next_version();
            self.api.ledgers.entry(key).and_modify(|ledger| ledger.version = Some(version));
        }
        for app in 0..self.world.apps.len() {
            self.edit_binding(app, |_| {});
        }
        for key in self.world.pods.keys().cloned().collect::<Vec<_>>() {
            self.edit_pod(&key, |_| {});
        }
    }

    /// A closing scene. Afterwards the endpoints are as the restored record has them, and the group is not.
    pub(super) fn restored_etcd(&mut self) {
        note!(self, "=== restored etcd");
        self.mend_first_app();
        let (group, pods) = (self.world.apps[0].group, self.running_pods(0));
        let backup = self.back_up();
        self.world.free_addresses.clear();
        let added = self.add_pod(0, true);
        self.edit_pod(&pods[0], |pod| pod.containers_ready = false);
        self.run_for(PROMPT * 3);

        self.restore(backup, Restored::RecordsToo);
        self.edit_pod(&pods[0], |pod| pod.containers_ready = true);
        if let Some(added) = added {
            self.delete_pod(&added);
        }
        self.run_until(self.weather.clears_at);
        if self.random.bool() {
            let patience = self.random.u64(..8000);
            self.run_for(patience);
            self.end_leader(Fault::Kill);
        }
        self.run_for(30_000);
        self.expect_members_of(group, &pods, Promise::Convergence, "after etcd was restored");
        self.check_settled();
    }
}
