//! What separates a group from its desired set, and since when.

use std::collections::BTreeMap;

use crate::model::{Instant, Operation, Target, Targets};

/// Each pending target keeps the time at which it was first out of place.
#[derive(Debug, Default)]
pub struct Diff {
    register: BTreeMap<Target, Instant>,
    deregister: BTreeMap<Target, Instant>,
}

impl Diff {
    /// Brings the diff up to date. Targets that are newly out of place are dated `since`.
    pub fn update(&mut self, members: &Targets, desired: &Targets, since: Instant) {
        for (pending, from, lacking) in
            [(&mut self.register, desired, members), (&mut self.deregister, members, desired)]
        {
            let dated = |target: &Target| (*target, pending.get(target).copied().unwrap_or(since));
            *pending = from.difference(lacking).map(dated).collect();
        }
    }

    /// Moves registrations back to the dates that `earlier` has for their address and port.
    pub fn backdate(&mut self, earlier: &BTreeMap<Target, Instant>) {
        for (target, since) in &mut self.register {
            *since = earlier.get(&Target::new(target.id, target.port)).map_or(*since, |at| *at.min(since));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.register.is_empty() && self.deregister.is_empty()
    }

    /// Since when each target has been out of place.
    pub fn dates(&self) -> impl Iterator<Item = Instant> {
        self.register.values().chain(self.deregister.values()).copied()
    }

    pub fn pending(&self, operation: Operation) -> &BTreeMap<Target, Instant> {
        match operation {
            Operation::Register => &self.register,
            Operation::Deregister => &self.deregister,
        }
    }

    /// The next write: its operation, the age of its oldest target, and its targets, oldest first.
    ///
    /// A target is removed only after every registration at least as old has been made, so a
    /// replacement is in before what it replaces is out. Newer registrations do not hold it back,
    /// or steady churn would keep dead addresses for ever. With `register_first` they do.
    pub fn next(
        &self,
        allowed: impl Fn(Operation, &Target) -> bool,
        register_first: bool,
    ) -> Option<(Operation, Instant, Vec<Target>)> {
        let oldest_first = |operation| {
            let pending = self.pending(operation).iter().filter(|(target, _)| allowed(operation, target));
            let mut dated: Vec<_> = pending.map(|(target, since)| (*since, *target)).collect();
            dated.sort();
            dated
        };
        let (register, mut deregister) = (oldest_first(Operation::Register), oldest_first(Operation::Deregister));
        if let Some((oldest, _)) = register.first() {
            deregister.retain(|(since, _)| !register_first && since < oldest);
        }
        let (operation, batch) =
            if deregister.is_empty() { (Operation::Register, register) } else { (Operation::Deregister, deregister) };
        Some((operation, batch.first()?.0, batch.into_iter().map(|(_, target)| target).collect()))
    }
}
