//! The API server's storage: one run of resourceVersions, and a history of each kind.
//!
//! An object is kept in the form that a replica's parser gives it, so it is parsed once for all.

use std::{borrow::Cow, collections::BTreeMap, rc::Rc};

use serde_json::{Value, json};

use super::{Sim, clock::Time, watches::Watched};
use crate::{
    cluster::{
        binding::Binding,
        lease::Lease,
        ledger::Ledger,
        node::Node,
        objects::{Compact, Service, Slice, StoredRecord},
        pod::Pod,
    },
    model::{ObjectKey, Uid, Version},
};

#[derive(Default)]
pub struct Api {
    pub version: Version,
    /// A request that was under way at a restore of etcd dies with its server.
    pub restores: u32,
    uids: u128,
    pub bindings: Store<Binding>,
    pub records: Store<StoredRecord>,
    pub services: Store<Service>,
    pub slices: Store<Slice>,
    pub pods: Store<Pod>,
    pub nodes: Store<Node>,
    pub leases: Store<Lease>,
    /// By binding. Nothing watches them.
    pub ledgers: BTreeMap<ObjectKey, Ledger>,
}

impl Api {
    pub fn next_version(&mut self) -> Version {
        self.version.0 += 1;
        self.version
    }

    pub fn next_uid(&mut self) -> Uid {
        self.uids += 1;
        Uid::from_u128(self.uids)
    }
}

pub struct Store<T> {
    objects: BTreeMap<ObjectKey, Rc<T>>,
    pub history: Vec<Entry<T>>,
}

pub struct Entry<T> {
    pub time: Time,
    pub version: Version,
    pub key: ObjectKey,
    before: Option<Rc<T>>,
    pub after: Option<Rc<T>>,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), history: Vec::new() }
    }
}

impl<T> Store<T> {
    pub fn get(&self, key: &ObjectKey) -> Option<&T> {
        self.objects.get(key).map(Rc::as_ref)
    }

    pub fn version(&self, key: &ObjectKey) -> Option<Version> {
        self.history.iter().rfind(|entry| entry.key == *key).map(|entry| entry.version)
    }

    pub fn keys(&self) -> Vec<ObjectKey> {
        self.objects.keys().cloned().collect()
    }

    pub fn as_of(&self, time: Time) -> Cow<'_, BTreeMap<ObjectKey, Rc<T>>> {
        let mut objects = Cow::Borrowed(&self.objects);
        for entry in self.history.iter().rev().take_while(|entry| entry.time > time) {
            replace(objects.to_mut(), &entry.key, entry.before.clone());
        }
        objects
    }
}

fn replace<T>(objects: &mut BTreeMap<ObjectKey, T>, key: &ObjectKey, object: Option<T>) -> Option<T> {
    match object {
        Some(object) => objects.insert(key.clone(), object),
        None => objects.remove(key),
    }
}

impl Sim {
    /// Stores or deletes an object, and sends the event on its way.
    pub(super) fn commit<T: Watched>(&mut self, key: &ObjectKey, version: Version, object: Option<T>) {
        let store = T::store(&mut self.api);
        let after = object.map(Rc::new);
        let before = replace(&mut store.objects, key, after.clone());
        if before.is_some() || after.is_some() {
            store.history.push(Entry { time: self.now, version, key: key.clone(), before, after });
            self.announce::<T>();
        }
    }

    pub(super) fn put<T: Watched + Compact>(&mut self, key: &ObjectKey, mut object: Value) {
        let version = self.api.next_version();
        let metadata = &mut object["metadata"];
        metadata["namespace"] = json!(key.namespace);
        metadata["name"] = json!(key.name);
        metadata["resourceVersion"] = json!(version);
        let (_, object) = T::from_json(&object.to_string()).expect("the world's objects parse");
        self.commit(key, version, Some(object));
    }

    pub(super) fn delete<T: Watched>(&mut self, key: &ObjectKey) {
        let version = self.api.next_version();
        self.commit::<T>(key, version, None);
    }
}
