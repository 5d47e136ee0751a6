//! The bindings and groups that have to be looked at again, now or later.

use std::collections::BTreeSet;

use crate::{
    model::{Arn, Instant, ObjectKey},
    schedule::Queue,
};

pub enum Work {
    Replan(ObjectKey),
    Refresh(Arn),
}

#[derive(Debug, Default)]
pub struct Worklist {
    bindings: BTreeSet<ObjectKey>,
    groups: BTreeSet<Arn>,
    binding_timers: Queue<ObjectKey, Instant>,
    group_timers: Queue<Arn, Instant>,
    /// Groups whose removals wait for a watch to come back.
    awaiting_watches: BTreeSet<Arn>,
}

impl Worklist {
    pub fn replan(&mut self, key: &ObjectKey) {
        self.bindings.insert(key.clone());
    }

    pub fn replan_all<'a>(&mut self, keys: impl IntoIterator<Item = &'a ObjectKey>) {
        self.bindings.extend(keys.into_iter().cloned());
    }

    /// Replaces the binding's timer.
    pub fn replan_at(&mut self, key: &ObjectKey, time: Option<Instant>) {
        self.binding_timers.set(key, time);
    }

    pub fn will_replan(&self, key: &ObjectKey) -> bool {
        self.bindings.contains(key)
    }

    pub fn refresh(&mut self, arn: &Arn) {
        self.groups.insert(arn.clone());
    }

    pub fn will_refresh(&self, arn: &Arn) -> bool {
        self.groups.contains(arn)
    }

    /// Replaces the group's timer.
    pub fn refresh_at(&mut self, arn: &Arn, time: Option<Instant>) {
        self.group_timers.set(arn, time);
    }

    pub fn refresh_when_a_watch_returns(&mut self, arn: &Arn) {
        self.awaiting_watches.insert(arn.clone());
    }

    pub fn watch_returned(&mut self) {
        self.groups.append(&mut self.awaiting_watches);
    }

    pub fn group_removed(&mut self, arn: &Arn) {
        self.awaiting_watches.remove(arn);
        self.group_timers.set(arn, None);
    }

    pub fn fire_timers(&mut self, now: Instant) {
        while let Some(key) = self.binding_timers.pop_through(now) {
            self.bindings.insert(key);
        }
        while let Some(arn) = self.group_timers.pop_through(now) {
            self.groups.insert(arn);
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        let of_bindings = self.binding_timers.first().map(|(at, _)| at);
        let of_groups = self.group_timers.first().map(|(at, _)| at);
        of_bindings.into_iter().chain(of_groups).min()
    }

    /// Bindings come first, so that each has joined its group before any group chooses its owner.
    pub fn pop(&mut self) -> Option<Work> {
        match self.bindings.pop_first() {
            Some(key) => Some(Work::Replan(key)),
            None => self.groups.pop_first().map(Work::Refresh),
        }
    }
}
