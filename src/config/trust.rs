//! Whose Leases tgsync obeys. One that a tenant could have written must not stop it for everybody.

use super::{Config, tenancy::Rule};
use crate::model::{Name, ObjectKey};

/// The default trusts every namespace.
#[derive(Clone, Debug, Default)]
pub struct LeaseTrust {
    tenants: Vec<Rule>,
    /// These are the operators', though a rule may cover them.
    exempt: Vec<Name>,
}

impl LeaseTrust {
    pub fn includes(&self, namespace: &Name) -> bool {
        self.exempt.contains(namespace) || !self.tenants.iter().any(|rule| rule.covers(namespace))
    }
}

impl Config {
    /// `own` is tgsync's Lease.
    pub fn lease_trust(&self, own: &ObjectKey) -> LeaseTrust {
        let mut exempt = vec![own.namespace.clone(), "kube-system".into()];
        exempt.extend(self.lbc.lease_namespace.as_ref().map(|namespace| namespace.0.clone()));
        LeaseTrust { tenants: if self.tenancy.enabled { self.tenancy.rules.clone() } else { Vec::new() }, exempt }
    }

    /// Whether a Lease of LBC's name counts as LBC's in this namespace.
    pub fn heeds_lbc_in(&self, namespace: &Name, own: &ObjectKey) -> bool {
        let looks_there = self.lbc.lease_namespace.as_ref().is_none_or(|only| only.0 == *namespace);
        looks_there && self.lease_trust(own).includes(namespace)
    }
}
