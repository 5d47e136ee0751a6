//! The security groups that this term looks after, and which of them are due for work. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    description::{Holder, ShortId},
    error::RetryableError,
    existing::ExistingRules,
    group::{Group, Refusal},
    progress::Progress,
    retry_queue::RetryQueue,
    rules::Needs,
    settings::Settings,
};
use crate::{
    aws::ec2::GroupId,
    model::{Instant, ObjectKey},
};

/// When a group is read again after its holders were written. EC2 has no compare-and-swap, so a write by
/// another cluster at the same moment may have undone that: usually at once, and at worst a call's timeout later.
const RECHECK_AFTER: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];

pub struct Groups {
    restricted_rules: bool,
    groups: BTreeMap<GroupId, Group>,
    /// For each binding, the groups that it needs, or has needed since its request was last met.
    by_binding: BTreeMap<ObjectKey, BTreeSet<GroupId>>,
    /// For each binding, the groups that keep a rule only because it might need it.
    kept_for: BTreeMap<ObjectKey, BTreeSet<GroupId>>,
    to_authorize: RetryQueue<GroupId>,
    to_revoke: RetryQueue<GroupId>,
    to_recheck: BTreeSet<(Instant, GroupId)>,
}

impl Groups {
    pub fn new(settings: &Settings) -> Self {
        Self {
            restricted_rules: settings.restricted_rules,
            groups: BTreeMap::new(),
            by_binding: BTreeMap::new(),
            kept_for: BTreeMap::new(),
            to_authorize: RetryQueue::new(&settings.retry),
            to_revoke: RetryQueue::new(&settings.retry),
            to_recheck: BTreeSet::new(),
        }
    }

    /// The binding now has `needs` in the groups `needed`, and nothing elsewhere.
    pub fn needs_changed(&mut self, key: &ObjectKey, needed: &BTreeSet<GroupId>, needs: Needs) {
        let needs = Arc::new(needs);
        let ids = self.by_binding.entry(key.clone()).or_default();
        ids.retain(|id| self.groups.contains_key(id));
        ids.extend(needed.iter().cloned());
        for id in ids.iter() {
            let group = self.groups.entry(id.clone()).or_insert_with(|| Group::new(self.restricted_rules));
            if group.set_needs(key, needed.contains(id).then_some(&needs)) {
                self.to_authorize.add(id);
            }
        }
    }

    pub fn request_met(&mut self, key: &ObjectKey) {
        self.release_spare_rules(key);
        if let Some(ids) = self.by_binding.get_mut(key) {
            ids.retain(|id| self.groups.get(id).is_some_and(|group| group.is_needed_by(key)));
        }
    }

    pub fn request_withdrawn(&mut self, key: &ObjectKey) {
        self.needs_changed(key, &BTreeSet::new(), Needs::default());
        self.release_spare_rules(key);
    }

    pub fn binding_resumed(&mut self, key: &ObjectKey) {
        for id in self.by_binding.get(key).into_iter().flatten() {
            self.to_authorize.add(id);
        }
    }

    pub fn binding_forgotten(&mut self, key: &ObjectKey) {
        self.request_withdrawn(key);
        self.by_binding.remove(key);
    }

    pub fn reread_due(&mut self) {
        for (id, group) in &mut self.groups {
            group.reread_due();
            self.to_authorize.add(id);
        }
        self.kept_for.clear();
    }

    /// A search has found a group in which an earlier leader may have left rules.
    pub fn group_found(&mut self, id: GroupId, existing: ExistingRules) {
        let mut group = Group::new(self.restricted_rules);
        group.was_read(existing);
        self.to_revoke.add(&id);
        self.groups.insert(id, group);
    }

    /// The same, but the group may be another cluster's. Targets that are left behind can still take hold of its rules.
    pub fn doubtful_group_found(&mut self, id: GroupId, existing: ExistingRules) {
        let mut group = Group::new(self.restricted_rules);
        group.was_read(existing);
        group.may_be_anothers();
        self.groups.insert(id, group);
    }

    /// Plans rechecks of the groups whose holders have been written, and starts those that are due.
    pub fn recheck_holders(&mut self) {
        let now = Instant::now();
        for (id, group) in &mut self.groups {
            if group.take_unchecked_holders() {
                self.to_recheck.retain(|(_, planned)| planned != id);
                self.to_recheck.extend(RECHECK_AFTER.map(|delay| (now + delay, id.clone())));
            }
        }
        for (_, id) in self.to_recheck.extract_if(.., |(due, _)| *due <= now) {
            self.to_authorize.add(&id);
            self.groups.entry(id).or_insert_with(|| Group::new(self.restricted_rules)).became_stale();
        }
    }

    /// The targets left behind in this target group need no rule any more.
    pub fn targets_released(&mut self, target_group: ShortId) {
        let holder = Holder::TargetsOf(target_group);
        for (id, group) in &mut self.groups {
            if group.release(&holder) {
                self.to_revoke.add(id);
            }
        }
    }

    /// The target groups whose targets hold rules.
    pub fn kept_target_groups(&self) -> BTreeSet<ShortId> {
        let ids = self.groups.values().flat_map(Group::target_holders).filter_map(|holder| match holder {
            Holder::TargetsOf(id) => Some(id.clone()),
            _ => None,
        });
        ids.collect()
    }

    pub fn authorize_finished(&mut self, id: &GroupId, result: Result<(), RetryableError>) {
        match result {
            Ok(()) => self.to_authorize.remove(id),
            Err(error) => self.to_authorize.failed(id, error),
        }
        // New rules may have replaced old ones, and a read may have shown some that nobody needs.
        if self.groups.get(id).is_some_and(|group| !group.is_stale()) {
            self.to_revoke.add(id);
        }
    }

    /// A group that is already queued is left as it is, so that its backoff holds.
    pub fn rules_found_missing(&mut self, id: &GroupId) {
        if !self.to_authorize.contains(id) {
            self.to_authorize.add(id);
        }
    }

    /// Rules were revoked from a full group, so what it refused is worth trying again at once.
    pub fn room_made(&mut self, id: &GroupId) {
        self.to_authorize.add(id);
    }

    /// The group is looked at again once the binding's needs are known.
    pub fn rule_kept_for(&mut self, key: ObjectKey, id: &GroupId) {
        self.kept_for.entry(key).or_default().insert(id.clone());
    }

    pub fn revoke_succeeded(&mut self, id: &GroupId) {
        self.to_revoke.remove(id);
        if self.groups.get(id).is_some_and(Group::is_idle) {
            self.groups.remove(id);
            self.to_authorize.remove(id);
        }
    }

    pub fn revoke_failed(&mut self, id: &GroupId, error: RetryableError) {
        self.to_revoke.failed(id, error);
    }

    pub fn get(&self, id: &GroupId) -> Option<&Group> {
        self.groups.get(id)
    }

    pub fn get_mut(&mut self, id: &GroupId) -> Option<&mut Group> {
        self.groups.get_mut(id)
    }

    pub fn due_to_authorize(&self, limit: usize) -> Vec<GroupId> {
        self.to_authorize.due().take(limit).collect()
    }

    pub fn due_to_revoke(&self) -> Vec<GroupId> {
        self.to_revoke.due().collect()
    }

    pub fn next_authorize(&self) -> Option<Instant> {
        self.to_authorize.next_due()
    }

    pub fn next_recheck(&self) -> Option<Instant> {
        self.to_recheck.first().map(|(due, _)| *due)
    }

    pub fn next_revoke(&self) -> Option<Instant> {
        self.to_revoke.next_due()
    }

    /// Whether EC2 has found fault with the binding's rules in any group.
    pub fn has_bad_rules(&self, key: &ObjectKey) -> bool {
        let mut groups = self.ids_of(key).filter_map(|id| self.groups.get(id));
        groups.any(|group| matches!(group.refusal(key), Some(Refusal::BadRules(_))))
    }

    /// Whether a group has no room for the binding's rules.
    pub fn has_no_room_for(&self, key: &ObjectKey) -> bool {
        let mut groups = self.ids_of(key).filter_map(|id| self.groups.get(id));
        groups.any(|group| group.refusal(key).is_some_and(Refusal::is_group_full))
    }

    /// Done when all of the binding's groups let its traffic in.
    pub fn authorize_progress(&self, key: &ObjectKey) -> Progress {
        Progress::of_all(self.ids_of(key).map(|id| self.authorize_progress_in(id, key)))
    }

    /// Done when none of the binding's groups is waiting to have rules revoked.
    pub fn revoke_progress(&self, key: &ObjectKey) -> Progress {
        Progress::of_all(self.ids_of(key).map(|id| self.to_revoke.progress(id)))
    }

    pub fn overall_revoke_progress(&self) -> Progress {
        self.to_revoke.overall_progress()
    }

    fn authorize_progress_in(&self, id: &GroupId, key: &ObjectKey) -> Progress {
        let Some(group) = self.groups.get(id) else { return Progress::Done };
        if group.admits(key) {
            Progress::Done
        } else if let Some(refusal) = group.refusal(key) {
            Progress::Failed(refusal.problem().clone())
        } else if let Some(problem) = self.to_authorize.problem(id) {
            Progress::Failed(problem.clone())
        } else {
            Progress::Pending
        }
    }

    pub fn ids(&self) -> Vec<GroupId> {
        self.groups.keys().cloned().collect()
    }

    pub fn ids_of(&self, key: &ObjectKey) -> impl Iterator<Item = &GroupId> {
        self.by_binding.get(key).into_iter().flatten()
    }

    /// Lets go of the rules that were kept for the binding's sake, beyond its present needs.
    fn release_spare_rules(&mut self, key: &ObjectKey) {
        for id in self.by_binding.get(key).into_iter().flatten() {
            if let Some(group) = self.groups.get_mut(id)
                && group.release_previous_needs(key)
            {
                self.to_revoke.add(id);
            }
        }
        for id in self.kept_for.remove(key).unwrap_or_default() {
            self.to_revoke.add(&id);
        }
    }
}
