//! Unwanted targets that stay a little longer, since the slice controller may be halfway through a change.

use std::{collections::BTreeMap, time::Duration};

use super::TrackedBinding;
use crate::{
    model::{Instant, Target, TargetType},
    plan::{Backend, Desired},
};

/// How long the slice controller is given to follow a renamed Service port.
const RENAME_GRACE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Grace {
    /// Targets that may be moving between slices, and until when they are kept.
    moving: BTreeMap<Target, Instant>,
    /// Until when the targets of [`Desired::portless`] endpoints are kept.
    portless_until: Option<Instant>,
}

impl Grace {
    pub fn expire(&mut self, now: Instant) {
        self.moving.retain(|_, until| *until > now);
    }

    pub fn ports_changed(&mut self, new: &Desired, now: Instant) {
        if new.portless.is_empty() {
            self.portless_until = None;
        } else {
            self.portless_until.get_or_insert(now + RENAME_GRACE);
        }
    }

    /// Slices are written one by one, so an endpoint that moves is briefly in none.
    pub fn targets_changed(&mut self, old: &Desired, new: &Desired, target_type: Option<TargetType>, until: Instant) {
        let lost_a_slice = old.slices.iter().any(|slice| new.slice(slice.uid).is_none());
        if new.backend != Backend::Found || !(new.slices.len() > 1 || lost_a_slice) {
            return;
        }
        for target in old.targets.difference(&new.targets) {
            let is_still_listed = target_type == Some(TargetType::Ip) && new.excludes(target.id);
            if !is_still_listed {
                self.moving.insert(*target, until);
            }
        }
    }

    pub fn timers(&self) -> impl Iterator<Item = Instant> {
        self.moving.values().copied().chain(self.portless_until)
    }
}

impl TrackedBinding {
    /// Whether an unwanted target is to stay for now, as its absence may be passing.
    pub fn gives_grace_to(&self, target: &Target, now: Instant) -> bool {
        let is_moving = self.grace.moving.get(target).is_some_and(|until| *until > now);
        let is_portless = target.address().is_some_and(|address| self.indexed.portless.binary_search(&address).is_ok());
        is_moving || (is_portless && self.grace.portless_until.is_some_and(|until| until > now))
    }
}
