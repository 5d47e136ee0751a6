//! How far a binding has got with leaving a group, in a move or a deletion.

use super::{BindingInGroup, Group, ownership::Ownership};
use crate::{
    model::{Arn, Health, ObjectKey, Reason, Safeguard},
    sync::binding::Say,
};

/// What is due in a move.
pub enum MoveStep {
    /// The new group takes over, and the old one is emptied.
    TakeOver,
    /// The binding has finished leaving this group.
    Drop(Arn),
}

impl BindingInGroup<'_> {
    pub fn move_step(&self) -> Option<MoveStep> {
        let (old, new) = (self.group?, self.second_group?);
        if !self.cx.role.is_active() {
            return None;
        }
        if self.tracked.seat_in(&new.arn).is_leaving() {
            return self.has_left(new).then(|| MoveStep::Drop(new.arn.clone()));
        }
        let may_take_over = self.is_served_by(new) || self.has_nothing_to_lose_in(old);
        (self.tracked.awaits_a_move() && may_take_over).then_some(MoveStep::TakeOver)
    }

    /// Whether a deleted binding has left no target behind that tgsync could still remove.
    pub fn has_cleaned_up(&self) -> bool {
        let assignment = &self.tracked.assignment;
        // Of a refused binding, no second group is ever emptied.
        let is_awaited = |group: &Group| self.say_in(group) != Say::None && !assignment.is_forbidden();
        if self.second_group.is_some_and(is_awaited) {
            return false;
        }
        if assignment.unresolved.as_ref().is_some_and(|problem| problem.reason == Reason::TargetGroupNotFound) {
            return true;
        }
        if assignment.claim.is_some() {
            return self.group.is_some_and(|group| self.has_left(group));
        }
        assignment.frozen.is_some() || self.tracked.term.dropped.is_some()
    }

    /// Whether a read has just shown one of the binding's wanted targets to be healthy there.
    fn is_served_by(&self, group: &Group) -> bool {
        let mut wanted = self.tracked.seat_in(&group.arn).desired().targets.iter();
        let is_healthy = |target| group.roster.get(target).is_some_and(|own| own.health == Some(Health::Healthy));
        (group.term.waits.health_is_fresh(self.cx.now) && wanted.any(is_healthy))
            || Safeguard::LastWorkingTargets.is_removed()
    }

    /// Whether the group is another's, has no target of ours, or has no load balancer.
    fn has_nothing_to_lose_in(&self, group: &Group) -> bool {
        if self.is_undecided_in(group) {
            return false;
        }
        if self.say_in(group) == Say::None {
            return true;
        }
        let mut members = group.roster.own().filter(|own| own.may_be_registered);
        let is_fresh = group.term.waits.health_is_fresh(self.cx.now);
        let is_being_filled = !group.diff.is_empty() && members.clone().next().is_none();
        group.is_certain() && !is_being_filled && members.all(|own| is_fresh && own.health == Some(Health::Unchecked))
    }

    fn is_undecided_in(&self, group: &Group) -> bool {
        self.tracked.assignment.undecided || matches!(group.ownership, Ownership::Undecided(_))
    }

    /// Whether a leaving binding has nothing more to remove from the group.
    fn has_left(&self, group: &Group) -> bool {
        if self.is_undecided_in(group) {
            return false;
        }
        if self.say_in(group) == Say::None {
            return group.ownership.managers().iter().all(|heir| self.has_handed_over(group, heir));
        }
        let is_emptied = if group.is_shared { self.is_out_of_shared(group) } else { group.is_in_sync() };
        self.tracked.seat_in(&group.arn).state().cleanup_began && is_emptied
    }

    /// Until the heir has its finalizer, and a record of the targets, it could go without cleaning up.
    fn has_handed_over(&self, group: &Group, heir: &ObjectKey) -> bool {
        let Some(binding) = self.cx.index.binding(heir) else { return false };
        let record = self.cx.own_record(heir);
        let mut inherited = group.roster.own().filter(|own| own.may_be_registered && !own.is_wanted());
        let is_recorded = group.is_shared
            || binding.deleting
            || inherited.all(|own| record.is_some_and(|record| record.vouches_for(&group.arn, &own.target)));
        binding.has_finalizer() && !self.cx.is_recorded_as(heir, Reason::Conflict) && is_recorded
    }

    fn is_out_of_shared(&self, group: &Group) -> bool {
        let (Some(ledger), Some(members)) = (&self.tracked.term.ledger, group.members.known()) else { return false };
        if !group.is_certain() || group.roster.own().any(|own| own.lacks_a_ledger) {
            return false;
        }
        if self.binding.deleting && self.second_group.is_none() {
            return ledger.targets.is_empty();
        }
        // One ledger serves both groups of a move.
        let of_sharers = group.desired(self.bindings);
        let is_a_sharers = |target| of_sharers.contains(target) || group.stays.contains_key(target);
        ledger.targets.iter().all(|target| !members.contains(target) || is_a_sharers(target))
    }
}
