//! What each binding gives new pods. The engine publishes it, so that no pod has to wait for the engine.

use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use crate::{
    model::{Name, ObjectKey},
    sync::Injection,
};

/// Clones share one table.
#[derive(Clone, Default)]
pub struct Injections(Arc<RwLock<BTreeMap<ObjectKey, Injection>>>);

/// What one pod gets from all the bindings that select it.
#[derive(Default)]
pub struct ForPod {
    pub gates: Vec<Name>,
    pub sleep: Option<Duration>,
}

impl Injections {
    pub fn update(&self, changes: Vec<(ObjectKey, Option<Injection>)>) {
        for (key, injection) in changes {
            let mut table = self.0.write().unwrap_or_else(PoisonError::into_inner);
            match injection {
                Some(injection) => table.insert(key, injection),
                None => table.remove(&key),
            };
        }
    }

    pub(super) fn for_pod(&self, namespace: &Name, labels: &BTreeMap<String, String>) -> ForPod {
        let table = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let first = ObjectKey { namespace: namespace.clone(), name: Name::default() };
        let mut found = ForPod::default();
        for (key, injection) in table.range(first..).take_while(|(key, _)| key.namespace == *namespace) {
            if injection.selector.iter().all(|(label, value)| labels.get(label) == Some(value)) {
                found.gates.extend(injection.has_a_gate.then(|| key.name.clone()));
                found.sleep = found.sleep.max(Some(injection.sleep));
            }
        }
        found
    }
}
