//! The objects of one kind, with relists applied in place.

use std::collections::HashMap;

use crate::model::{Name, ObjectKey};

/// A relist marks every row stale, refreshes those it meets and sweeps the rest, so that it
/// needs no second copy and can start over at any point.
#[derive(Debug)]
pub struct Table<T> {
    /// Rows are boxed, since up to half of a map is empty.
    namespaces: HashMap<Name, HashMap<Name, Box<Row<T>>>>,
}

#[derive(Debug)]
struct Row<T> {
    value: T,
    stale: bool,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { namespaces: HashMap::new() }
    }
}

impl<T> Table<T> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        Some(&self.namespaces.get(namespace)?.get(name)?.value)
    }

    /// The table's own copy of a name, whose text a clone shares.
    pub fn name(&self, namespace: &str, name: &str) -> Option<&Name> {
        Some(self.namespaces.get(namespace)?.get_key_value(name)?.0)
    }

    /// Stores or, given `None`, removes an object. Returns what was there.
    pub fn set(&mut self, key: &ObjectKey, value: Option<T>) -> Option<T> {
        let old = match value {
            Some(value) => {
                let rows = self.namespaces.entry(key.namespace.clone()).or_default();
                rows.insert(key.name.clone(), Box::new(Row { value, stale: false }))
            }
            None => {
                let rows = self.namespaces.get_mut(&key.namespace)?;
                let old = rows.remove(&key.name);
                if rows.is_empty() {
                    self.namespaces.remove(&key.namespace);
                }
                old
            }
        };
        old.map(|row| row.value)
    }

    pub fn rows(&self, namespace: &str) -> impl Iterator<Item = (&Name, &T)> + use<'_, T> {
        self.namespaces.get(namespace).into_iter().flatten().map(|(name, row)| (name, &row.value))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.namespaces.values().flat_map(HashMap::values).map(|row| &row.value)
    }

    pub fn keys(&self, namespace: &Name) -> impl Iterator<Item = ObjectKey> {
        let names = self.namespaces.get(namespace).into_iter().flat_map(HashMap::keys);
        names.map(|name| ObjectKey { namespace: namespace.clone(), name: name.clone() })
    }

    pub fn keys_where(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<ObjectKey> {
        let mut keys = Vec::new();
        for (namespace, rows) in &self.namespaces {
            let wanted = rows.iter().filter(|(_, row)| is_wanted(&row.value));
            keys.extend(wanted.map(|(name, _)| ObjectKey { namespace: namespace.clone(), name: name.clone() }));
        }
        keys
    }

    /// Starts a relist of one namespace, or of all.
    pub fn mark_stale(&mut self, only: Option<&Name>) {
        for (namespace, rows) in &mut self.namespaces {
            if only.is_none_or(|only| only == namespace) {
                for row in rows.values_mut() {
                    row.stale = true;
                }
            }
        }
    }

    /// The objects that a finished relist did not mention.
    pub fn stale_keys(&self, only: Option<&Name>) -> Vec<ObjectKey> {
        let relisted = self.namespaces.iter().filter(|(namespace, _)| only.is_none_or(|only| only == *namespace));
        relisted
            .flat_map(|(namespace, rows)| {
                let stale = rows.iter().filter(|(_, row)| row.stale);
                stale.map(|(name, _)| ObjectKey { namespace: namespace.clone(), name: name.clone() })
            })
            .collect()
    }
}
