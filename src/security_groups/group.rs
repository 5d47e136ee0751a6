//! Who needs what in one security group, beside what the group has. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use super::{
    cleanup::Cleanup,
    description::{Holder, Holders},
    existing::ExistingRules,
    rules::{self, Needs, Ports, RuleSet},
};
use crate::{
    aws::ec2::{Described, Rule},
    model::{ObjectKey, Problem},
};

#[derive(Debug)]
pub struct Group {
    restricted_rules: bool,
    existing: ExistingRules,
    /// True until the group is read, and whenever `existing` is in doubt.
    stale: bool,
    needs: BTreeMap<ObjectKey, Arc<Needs>>,
    /// What bindings needed before. It stays until their new needs are met, so that an edit drops no traffic.
    previous_needs: BTreeMap<ObjectKey, RuleSet>,
    refusals: BTreeMap<ObjectKey, Refusal>,
    /// The rules that this term made. Whom the others were made for, it cannot know.
    made_this_term: RuleSet,
    /// The rules that this term has given to targets left behind, whether or not EC2 shows that yet.
    kept: BTreeSet<(Rule, Holder)>,
    /// Targets left behind that need no rule any more, and are still to be taken off theirs.
    released: Holders,
    has_unchecked_holders: bool,
    /// Nothing has shown that this cluster uses the group, so none of its rules is surplus.
    may_be_anothers: bool,
    reported_orphans: RuleSet,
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
            made_this_term: RuleSet::new(),
            kept: BTreeSet::new(),
            released: Holders::new(),
            has_unchecked_holders: false,
            may_be_anothers: false,
            reported_orphans: RuleSet::new(),
        }
    }

    /// Sets or ends a binding's needs, and says whether they changed.
    pub fn set_needs(&mut self, key: &ObjectKey, needs: Option<&Arc<Needs>>) -> bool {
        if self.needs.get(key) == needs {
            return false;
        }
        let old = match needs {
            Some(needs) => self.needs.insert(key.clone(), needs.clone()),
            None => self.needs.remove(key),
        };
        self.may_be_anothers = false;
        self.refusals.remove(key);
        if let Some(old) = old {
            for rule in &old.rules {
                let still_needed = needs.is_some_and(|new| new.rules.contains(rule));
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
        self.forget_spent_releases();
    }

    pub fn may_be_anothers(&mut self) {
        self.may_be_anothers = true;
    }

    pub fn became_stale(&mut self) {
        self.stale = true;
    }

    /// A release that has not been carried out by now is out of date, and is worked out afresh.
    pub fn reread_due(&mut self) {
        self.stale = true;
        self.released.clear();
        // Once EC2 shows this holder, only a person can take it out, and that must last.
        let marked = self.existing.marked();
        let is_pinned = |rule: &Rule| marked.get(rule).is_some_and(|it| it.is_held_by(&Holder::UnknownTargets));
        self.kept.retain(|(rule, _)| !is_pinned(rule));
    }

    pub fn rules_authorized(&mut self, rules: &[Described]) {
        self.existing.written(rules);
        self.made_this_term.extend(rules.iter().map(|(rule, _)| rule.clone()));
    }

    pub fn rules_revoked(&mut self, rules: &[Described]) {
        self.existing.revoked(rules);
        self.made_this_term.retain(|rule| !rules.iter().any(|(revoked, _)| revoked == rule));
    }

    pub fn holders_written(&mut self, rules: &[Described]) {
        self.existing.written(rules);
        self.has_unchecked_holders = true;
        self.forget_spent_releases();
    }

    /// Says whether holders have been written since this was last called.
    pub fn take_unchecked_holders(&mut self) -> bool {
        mem::take(&mut self.has_unchecked_holders)
    }

    /// Targets have been left behind that need these rules.
    pub fn keep(&mut self, holder: &Holder, rules: RuleSet) {
        self.released.remove(holder);
        self.kept.extend(rules.into_iter().map(|rule| (rule, holder.clone())));
    }

    /// Those targets need no rule any more. Says whether they held one here.
    pub fn release(&mut self, holder: &Holder) -> bool {
        let held_one = self.target_holders().any(|it| it == holder);
        if held_one {
            self.kept.retain(|(_, it)| it != holder);
            self.released.insert(holder.clone());
        }
        held_one
    }

    /// The same target group may have targets left behind again, by another install.
    fn forget_spent_releases(&mut self) {
        self.released.retain(|holder| self.existing.ours().any(|(_, marked)| marked.is_held_by(holder)));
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
        let mut wanted = self.merged();
        wanted.extend(self.needs_with(Ports::Exact).cloned());
        wanted
    }

    fn merged(&self) -> RuleSet {
        rules::merge(self.needs_with(Ports::MayMerge), self.restricted_rules)
    }

    fn needs_with(&self, ports: Ports) -> impl Iterator<Item = &Rule> {
        self.needs.values().filter(move |needs| needs.ports == ports).flat_map(|needs| &needs.rules)
    }

    /// The part of `wanted` that each binding is to have authorized.
    pub fn wanted_by_binding(&self) -> Vec<(ObjectKey, Vec<Rule>)> {
        let merged = self.merged();
        let part = |needs: &Needs| {
            // A need that is not wanted as it is has been merged into a range.
            let in_ranges: Vec<_> = needs.rules.difference(&merged).collect();
            let serves =
                |rule: &&Rule| needs.rules.contains(rule) || in_ranges.iter().any(|need| rules::covers(rule, need));
            match needs.ports {
                Ports::Exact => needs.rules.iter().cloned().collect(),
                Ports::MayMerge => merged.iter().filter(serves).cloned().collect(),
            }
        };
        self.needs.iter().map(|(key, needs)| (key.clone(), part(needs))).collect()
    }

    /// Whether the existing rules let in all that the binding needs.
    pub fn admits(&self, key: &ObjectKey) -> bool {
        self.needs.get(key).is_none_or(|needs| needs.rules.iter().all(|need| self.existing.admits(need)))
    }

    /// Whether the rule lets in some of what the binding needs, or needed before an edit.
    pub fn carries_traffic_of(&self, key: &ObjectKey, rule: &Rule) -> bool {
        let present = self.needs.get(key).map(|needs| &needs.rules);
        present.into_iter().chain(self.previous_needs.get(key)).flatten().any(|need| rules::overlaps(rule, need))
    }

    /// The marked rules that this cluster's bindings may be counting on.
    pub fn relied_on(&self) -> Vec<Rule> {
        let wanted = self.wanted();
        let relied_on = self.existing.marked().iter().filter(|(rule, marked)| {
            self.existing.is_ours(rule) || marked.is_held_by(&Holder::Unnamed) || wanted.contains(rule)
        });
        relied_on.map(|(rule, _)| rule.clone()).collect()
    }

    pub fn was_made_this_term(&self, rule: &Rule) -> bool {
        self.made_this_term.contains(rule)
    }

    /// The holders that existing rules should name and do not.
    pub fn missing_holders(&self) -> BTreeSet<(Rule, Holder)> {
        let at_risk = self.wanted().into_iter().chain(self.stand_ins()).filter(|rule| self.existing.is_at_risk(rule));
        let mut missing: BTreeSet<_> = at_risk.map(|rule| (rule, self.existing.us())).collect();
        for (rule, holder) in &self.kept {
            let Some(marked) = self.existing.marked().get(rule) else { continue };
            if marked.is_held_by(&Holder::UnknownTargets) {
                continue;
            }
            if !marked.is_held_by(holder) {
                missing.insert((rule.clone(), holder.clone()));
            }
            // Only a cluster that holds the rule looks whether the targets are still there.
            if !self.existing.is_ours(rule) {
                missing.insert((rule.clone(), self.existing.us()));
            }
        }
        missing
    }

    /// The wider rules that let in the traffic of bindings for whose own rules the group has no room.
    fn stand_ins(&self) -> impl Iterator<Item = Rule> {
        let without_room = self.needs.iter().filter(|(key, _)| self.refusal(key).is_some_and(Refusal::is_group_full));
        let unmet = without_room.flat_map(|(_, needs)| &needs.rules).filter(|need| self.existing.lacks(need));
        unmet.filter_map(|need| self.existing.marked().keys().find(|rule| rules::covers(rule, need)).cloned())
    }

    /// The targets left behind that hold rules of ours, with repeats.
    pub fn target_holders(&self) -> impl Iterator<Item = &Holder> {
        self.kept_rules().map(|(_, holder)| holder)
    }

    /// Our rules that neither a binding wants as they are, nor targets left behind hold.
    pub fn surplus(&self) -> Vec<Rule> {
        let mut surplus = self.existing.surplus(&self.wanted());
        let kept: BTreeSet<_> = self.kept_rules().map(|(rule, _)| rule).collect();
        surplus.retain(|rule| !kept.contains(rule) && !self.may_be_anothers);
        surplus
    }

    fn kept_rules(&self) -> impl Iterator<Item = (&Rule, &Holder)> {
        let in_ec2 = self.existing.ours().flat_map(|(rule, marked)| marked.holders().map(move |holder| (rule, holder)));
        let all = in_ec2.chain(self.kept.iter().map(|(rule, holder)| (rule, holder)));
        all.filter(|(_, holder)| holder.is_targets() && !self.released.contains(holder))
    }

    /// The unwanted rules that stay only because nobody knows who made them. Each is returned once in a term.
    pub fn take_unreported_orphans(&mut self) -> Vec<Rule> {
        let wanted = self.wanted();
        let bare = self.existing.marked().iter().filter(|(_, marked)| marked.holders().eq([&Holder::Unnamed]));
        let orphans = bare.map(|(rule, _)| rule).filter(|rule| !wanted.contains(rule) && !self.existing.is_ours(rule));
        orphans.filter(|rule| self.reported_orphans.insert((*rule).clone())).cloned().collect()
    }

    /// The writes that give up these rules, and finish the releases.
    pub fn cleanup(&self, given_up: &[Rule]) -> Cleanup {
        Cleanup::plan(&self.existing, given_up, &self.released)
    }

    /// Nothing here is needed or left to clean up.
    pub fn is_idle(&self) -> bool {
        let is_needed = !self.needs.is_empty() || !self.previous_needs.is_empty() || !self.kept.is_empty();
        !self.stale && !is_needed && !self.has_unchecked_holders && !self.existing.has_ours()
    }
}
