//! A binding, read together with the group that it claims.

use super::{Group, ownership::Ownership};
use crate::{
    cluster::binding::Binding,
    model::{ObjectKey, Reason, Targets},
    sync::{
        binding::{Bindings, TrackedBinding},
        context::Context,
    },
};

#[derive(Clone, Copy)]
pub struct BindingInGroup<'a> {
    pub cx: &'a Context,
    /// All of them, for the others of its group.
    pub bindings: &'a Bindings,
    pub key: &'a ObjectKey,
    /// The object in Kubernetes.
    pub binding: &'a Binding,
    pub tracked: &'a TrackedBinding,
    pub group: Option<&'a Group>,
}

impl<'a> BindingInGroup<'a> {
    /// Its group, if its targets count there.
    pub fn managed_group(&self) -> Option<&'a Group> {
        self.group.filter(|group| group.ownership.managers().contains(self.key))
    }

    /// Its group, if its record is the one that holds the members and the intent.
    pub fn owned_group(&self) -> Option<&'a Group> {
        self.group.filter(|group| group.ownership.owner() == Some(self.key))
    }

    /// What its group is believed to hold.
    pub fn members(&self) -> Option<&'a Targets> {
        self.group?.members.known()
    }

    /// The older binding that keeps this one from its group.
    pub fn rival(&self) -> Option<&'a ObjectKey> {
        let group = self.group?;
        if group.is_shared && self.binding.shared {
            return None;
        }
        group.ownership.owner().filter(|owner| *owner != self.key)
    }

    /// Whether a leaving binding has nothing more to remove.
    fn has_left(&self) -> bool {
        let Some(group) = self.group else { return false };
        if self.tracked.assignment.undecided || matches!(group.ownership, Ownership::Undecided(_)) {
            return false;
        }
        if self.managed_group().is_none() {
            // Until the heir has its finalizer and its record, it too could go without cleaning up.
            let has_taken_over = |heir| {
                self.cx.index.binding(heir).is_some_and(Binding::has_finalizer)
                    && !self.cx.is_recorded_as(heir, Reason::Conflict)
            };
            return group.ownership.managers().iter().all(has_taken_over);
        }
        let is_emptied = if group.is_shared {
            group.is_certain() && self.tracked.term.ledger.as_ref().is_some_and(|ledger| ledger.targets.is_empty())
        } else {
            group.is_in_sync()
        };
        self.tracked.cleanup_began && is_emptied
    }

    /// Whether it names another group, and has finished leaving this one.
    pub fn has_moved_out(&self) -> bool {
        self.cx.role.is_active() && self.tracked.assignment.leaving && !self.binding.deleting && self.has_left()
    }

    /// Whether a deleted binding has left no target behind that tgsync could still remove.
    pub fn has_cleaned_up(&self) -> bool {
        let assignment = &self.tracked.assignment;
        if assignment.unresolved.as_ref().is_some_and(|problem| problem.reason == Reason::TargetGroupNotFound) {
            return true;
        }
        if assignment.claim.is_some() {
            return self.has_left();
        }
        assignment.frozen.is_some() || self.tracked.term.dropped.is_some()
    }
}
