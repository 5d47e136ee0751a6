//! A binding, read together with the group that it claims.

use super::Group;
use crate::{
    cluster::binding::Binding,
    model::{ObjectKey, Targets},
    sync::{
        binding::{Bindings, Say, TrackedBinding},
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
    /// The group that it is moving to, or has just moved from.
    pub second_group: Option<&'a Group>,
}

impl<'a> BindingInGroup<'a> {
    /// Its group, if it keeps that in sync.
    pub fn managed_group(&self) -> Option<&'a Group> {
        self.group.filter(|group| self.say_in(group) == Say::Full)
    }

    /// The group that it is moving to, if it is filling that.
    pub fn filled_group(&self) -> Option<&'a Group> {
        self.second_group.filter(|it| self.tracked.awaits_a_move() && self.say_in(it) == Say::Full)
    }

    pub(super) fn say_in(&self, group: &Group) -> Say {
        if group.ownership.is_a_manager(self.key) { self.tracked.seat_in(&group.arn).say() } else { Say::None }
    }

    /// Those of its groups that it writes to, if only to take dead targets out.
    pub fn written_groups(&self) -> impl Iterator<Item = &'a Group> + Clone + use<'a> {
        let subject = *self;
        self.group.into_iter().chain(self.second_group).filter(move |group| subject.say_in(group) != Say::None)
    }

    pub fn has_a_pending_write(&self) -> bool {
        self.group.into_iter().chain(self.second_group).any(|group| !group.diff.is_empty())
    }

    /// Whether its group holds what it wants, whatever those that share the group wait for.
    pub fn is_in_sync(&self) -> bool {
        self.managed_group().is_some_and(|group| {
            group.is_certain()
                && self.oldest_change_in(group).is_none()
                && !group.is_first_contact
                && !group.awaits_replacements()
        })
    }

    /// Its group, if its record is the one that holds the members and the intent.
    pub fn owned_group(&self) -> Option<&'a Group> {
        self.group.filter(|group| group.ownership.owner() == Some(self.key))
    }

    /// What its group is believed to hold.
    pub fn members(&self) -> Option<&'a Targets> {
        self.group?.members.known()
    }

    /// Whether it claims the group that its spec names, and has no other.
    pub fn is_settled_in_its_group(&self) -> bool {
        self.tracked.arn().is_some_and(|arn| self.binding.names(arn)) && self.second_group.is_none()
    }

    /// The binding that keeps this one from the group that it names.
    pub fn rival(&self) -> Option<&'a ObjectKey> {
        let group = self.second_group.filter(|_| self.tracked.awaits_a_move()).or(self.group)?;
        if group.is_shared && self.tracked.assignment.shares {
            return None;
        }
        group.ownership.owner().filter(|owner| *owner != self.key)
    }
}
