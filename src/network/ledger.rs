//! Who needs what in one security group, beside what the group has. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use super::rules::{self, Present, Rules};
use crate::{
    ec2::Rule,
    model::{ObjectKey, Problem},
};

#[derive(Debug, Default)]
pub struct Ledger {
    pub present: Present,
    /// False until the group is read, and whenever `present` is in doubt.
    pub fresh: bool,
    pub needs: BTreeMap<ObjectKey, Arc<Rules>>,
    /// What bindings needed before, which stays until their new needs are met.
    pub former: BTreeMap<ObjectKey, Rules>,
    pub refusals: BTreeMap<ObjectKey, Refusal>,
}

/// Why EC2 would not take one binding's rules.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub problem: Problem,
    /// Nothing is wrong with the rules, but the group is at its quota.
    pub for_room: bool,
}

impl Ledger {
    /// Sets or ends a binding's needs, and says whether they changed.
    pub fn set(&mut self, key: &ObjectKey, needs: Option<&Arc<Rules>>) -> bool {
        if self.needs.get(key) == needs {
            return false;
        }
        let old = match needs {
            Some(needs) => self.needs.insert(key.clone(), needs.clone()),
            None => self.needs.remove(key),
        };
        self.refusals.remove(key);
        let dropped = old.iter().flat_map(|old| old.iter()).filter(|rule| needs.is_none_or(|new| !new.contains(rule)));
        for rule in dropped {
            self.former.entry(key.clone()).or_default().insert(rule.clone());
        }
        true
    }

    pub fn wanted(&self, restricted: bool) -> Rules {
        rules::merge(self.needs.values().flat_map(|needs| needs.iter()), restricted)
    }

    /// Those of `wanted` that have to be authorized for this binding's sake.
    pub fn lacking(&self, key: &ObjectKey, wanted: &Rules) -> Vec<Rule> {
        let Some(needs) = self.needs.get(key) else { return Vec::new() };
        let serves = |rule: &Rule| {
            needs.contains(rule) || needs.iter().any(|need| !wanted.contains(need) && rules::covers(rule, need))
        };
        wanted.iter().filter(|rule| serves(rule) && self.present.lacks(rule)).cloned().collect()
    }

    pub fn admits(&self, key: &ObjectKey) -> bool {
        self.needs.get(key).is_none_or(|needs| needs.iter().all(|need| self.present.admits(need)))
    }

    pub fn lacks_room_for(&self, key: &ObjectKey) -> bool {
        self.refusals.get(key).is_some_and(|refusal| refusal.for_room)
    }

    /// Nothing here is needed or left to revoke.
    pub fn is_idle(&self) -> bool {
        self.fresh && self.needs.is_empty() && self.former.is_empty() && !self.present.has_marked()
    }
}
