//! Who needs what in one security group, beside what the group has. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use super::rules::{self, ExistingRules, RuleSet};
use crate::{
    aws::ec2::Rule,
    model::{ObjectKey, Problem},
};

#[derive(Debug)]
pub struct Group {
    restricted_rules: bool,
    existing: ExistingRules,
    /// True until the group is read, and whenever `existing` is in doubt.
    stale: bool,
    needs: BTreeMap<ObjectKey, Arc<RuleSet>>,
    /// What bindings needed before. It stays until their new needs are met, so that an edit drops no traffic.
    previous_needs: BTreeMap<ObjectKey, RuleSet>,
    refusals: BTreeMap<ObjectKey, Refusal>,
}

/// Why EC2 would not take one binding's rules.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// Nothing is wrong with the rules, but the group is at its quota.
    GroupFull(Problem),
    BadRules(Problem),
}

impl Refusal {
    pub fn problem(&self) -> &Problem {
        match self {
            Self::GroupFull(problem) | Self::BadRules(problem) => problem,
        }
    }

    pub fn is_group_full(&self) -> bool {
        matches!(self, Self::GroupFull(_))
    }
}

impl Group {
    pub fn new(restricted_rules: bool) -> Self {
        Self {
            restricted_rules,
            existing: ExistingRules::default(),
            stale: true,
            needs: BTreeMap::new(),
            previous_needs: BTreeMap::new(),
            refusals: BTreeMap::new(),
        }
    }

    /// Sets or ends a binding's needs, and says whether they changed.
    pub fn set_needs(&mut self, key: &ObjectKey, needs: Option<&Arc<RuleSet>>) -> bool {
        if self.needs.get(key) == needs {
            return false;
        }
        let old = match needs {
            Some(needs) => self.needs.insert(key.clone(), needs.clone()),
            None => self.needs.remove(key),
        };
        self.refusals.remove(key);
        if let Some(old) = old {
            for rule in old.iter() {
                let still_needed = needs.is_some_and(|new| new.contains(rule));
                if !still_needed {
                    self.previous_needs.entry(key.clone()).or_default().insert(rule.clone());
                }
            }
        }
        true
    }

    /// Says whether the binding had any.
    pub fn release_previous_needs(&mut self, key: &ObjectKey) -> bool {
        self.previous_needs.remove(key).is_some()
    }

    pub fn was_read(&mut self, existing: ExistingRules) {
        self.existing = existing;
        self.stale = false;
    }

    pub fn became_stale(&mut self) {
        self.stale = true;
    }

    pub fn rules_authorized(&mut self, rules: Vec<Rule>) {
        self.existing.authorized(rules);
    }

    pub fn rules_revoked(&mut self, rules: &[Rule]) {
        self.existing.revoked(rules);
    }

    pub fn binding_served(&mut self, key: &ObjectKey) {
        self.refusals.remove(key);
    }

    pub fn binding_refused(&mut self, key: ObjectKey, refusal: Refusal) {
        self.refusals.insert(key, refusal);
    }

    pub fn existing(&self) -> &ExistingRules {
        &self.existing
    }

    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// The bindings that need rules here.
    pub fn bindings(&self) -> impl Iterator<Item = &ObjectKey> {
        self.needs.keys()
    }

    pub fn is_needed_by(&self, key: &ObjectKey) -> bool {
        self.needs.contains_key(key)
    }

    pub fn previous_needs(&self) -> &BTreeMap<ObjectKey, RuleSet> {
        &self.previous_needs
    }

    pub fn refusal(&self, key: &ObjectKey) -> Option<&Refusal> {
        self.refusals.get(key)
    }

    /// Whether some binding is waiting for room.
    pub fn is_full(&self) -> bool {
        self.refusals.values().any(Refusal::is_group_full)
    }

    /// The needs of all bindings, merged into the rules that the group should have.
    pub fn wanted(&self) -> RuleSet {
        rules::merge(self.needs.values().flat_map(|needs| needs.iter()), self.restricted_rules)
    }

    /// Those of `wanted` that have to be authorized for this binding's sake.
    pub fn missing_for(&self, key: &ObjectKey, wanted: &RuleSet) -> Vec<Rule> {
        let Some(needs) = self.needs.get(key) else { return Vec::new() };
        // A need that is not wanted as it is has been merged into a range.
        let serves = |rule: &Rule| {
            needs.contains(rule) || needs.iter().any(|need| !wanted.contains(need) && rules::covers(rule, need))
        };
        wanted.iter().filter(|rule| serves(rule) && self.existing.lacks(rule)).cloned().collect()
    }

    /// Whether the existing rules let in all that the binding needs.
    pub fn admits(&self, key: &ObjectKey) -> bool {
        self.needs.get(key).is_none_or(|needs| needs.iter().all(|need| self.existing.admits(need)))
    }

    /// Nothing here is needed or left to revoke.
    pub fn is_idle(&self) -> bool {
        !self.stale && self.needs.is_empty() && self.previous_needs.is_empty() && !self.existing.has_marked()
    }
}
