//! Which unwanted targets may stay once things have settled, by promises 7 and 8.

use super::{Sim, clock::ms, edits::added_by_hand, world::Kind};
use crate::model::{ObjectKey, Target, Targets};

impl Sim {
    /// Without its record, a process that starts now cannot tell what the binding has registered.
    pub(super) fn record_lost(&mut self, key: &ObjectKey) {
        let Some(app) = self.world.app_named(key) else { return };
        for group in self.world.apps[app].groups() {
            // Long enough for the writes of any leader that has not noticed.
            self.world.groups[group].unrecorded_until = self.now + ms(20_000);
            self.observe_members(group);
        }
    }

    pub(super) fn review_strays(&mut self, group: usize, members: &Targets) {
        let is_unrecorded =
            self.setup.assists || self.setup.beyond_limits || self.now < self.world.groups[group].unrecorded_until;
        let state = &mut self.world.groups[group];
        state.strays.retain(|target| members.contains(target));
        if is_unrecorded {
            state.strays.extend(members.difference(&state.foreign));
        }
    }

    /// Whether the app has a wanted target that works in the group that it names.
    pub(super) fn is_served(&self, app: usize) -> bool {
        let group = self.world.apps[app].group;
        let members = self.cloud.members(&self.world.groups[group].arn);
        let required = self.world.expected(group, false).required;
        let mut own = self.world.living(app).into_iter().filter(|target| required.contains(target));
        own.any(|target| members.contains(&target) && self.world.answers(group, &target))
    }

    /// Whether the app's binding is new, and finds only working targets of others in its group.
    pub(super) fn is_at_first_contact(&self, app: usize) -> bool {
        let group = self.world.apps[app].group;
        let state = &self.world.groups[group];
        let living = self.world.living(app);
        let members = self.cloud.members(&state.arn);
        let is_own = |member: &Target| self.world.expected(group, false).required.contains(member);
        self.world.apps[app].live_binding().is_some_and(|binding| binding.observed_generation.is_none())
            && state.kind != Kind::Shared
            && !members.iter().any(is_own)
            && members
                .iter()
                .any(|it| self.world.answers(group, it) && (!living.contains(it) || state.strays.contains(it)))
    }

    pub(super) fn may_stay(&self, group: usize, target: &Target) -> bool {
        let state = &self.world.groups[group];
        let works = self.world.answers(group, target);
        let bound = (0..self.world.apps.len()).filter(|app| self.world.apps[*app].live_binding().is_some());
        let mut served_here = false;
        for app in bound.filter(|app| self.world.apps[*app].has_named(group)) {
            let is_here = self.world.apps[app].group == group;
            let is_served = self.is_served(app);
            served_here |= is_here && is_served;
            // The old group of a move stays in sync, brake and all.
            if !is_served && (works || !is_here) && self.world.living(app).contains(target) {
                return true;
            }
        }
        // Only the audit is sure to find what a person has added.
        let is_unnoticed = !self.setup.audit && added_by_hand(state.kind).contains(target);
        state.strays.contains(target) && (works || !served_here || is_unnoticed || state.kind == Kind::Shared)
    }
}
