//! What separates a group from its desired set, and since when.

use std::collections::BTreeMap;

use crate::model::{Instant, Operation, Target, Targets};

/// Each pending target keeps the time at which it was first out of place.
#[derive(Debug, Default)]
pub struct Diff {
    register: BTreeMap<Target, Instant>,
    deregister: BTreeMap<Target, Instant>,
    /// Registrations that wait for their pod to be seen. Dated by its arrival, they would be newer
    /// than the removal of what they replace, and so would follow it.
    awaited: BTreeMap<Target, Instant>,
}

impl Diff {
    /// Brings the diff up to date. Targets that are newly out of place, or newly `awaited`, are dated `since`.
    pub fn update(&mut self, members: &Targets, desired: &Targets, awaited: &Targets, since: Instant) {
        let old = std::mem::take(self);
        // Which node an endpoint stood for is not known, so a new one takes the oldest date that fits.
        let arrived = old.awaited.iter().filter(|(target, _)| !awaited.contains(target)).map(|(_, at)| at).min();
        let arriving = |target: &Target| {
            // The QUIC id comes with the pod.
            let place = target.place();
            let registering = old.register.range(place..).next().filter(|(it, _)| it.place() == place);
            let listed = if target.address().is_some() { old.awaited.get(&place) } else { arrived };
            (*target, registering.map(|(_, at)| at).or(listed).copied().unwrap_or(since))
        };
        let leaving = |target: &Target| (*target, old.deregister.get(target).copied().unwrap_or(since));
        self.register = desired.difference(members).map(arriving).collect();
        self.awaited = awaited.difference(members).map(arriving).collect();
        self.deregister = members.difference(desired).map(leaving).collect();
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

    /// Every pending write, one target at a time.
    pub fn writes(&self) -> impl Iterator<Item = (Operation, Target)> {
        let register = self.register.keys().map(|target| (Operation::Register, *target));
        register.chain(self.deregister.keys().map(|target| (Operation::Deregister, *target)))
    }

    /// The next write: its operation, the age of its oldest target, and its targets, oldest first.
    ///
    /// A target is removed only after every registration at least as old has been made, so a
    /// replacement is in before what it replaces is out. Newer registrations do not hold it back,
    /// or steady churn would keep dead addresses for ever. With `register_first` they do.
    /// No registration holds back a removal that `goes_first`.
    pub fn next(
        &self,
        allowed: impl Fn(Operation, &Target) -> bool,
        goes_first: impl Fn(&Target) -> bool,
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
            deregister.retain(|(since, target)| goes_first(target) || (!register_first && since < oldest));
        }
        deregister.sort_by_key(|(_, target)| !goes_first(target));
        let (operation, batch) =
            if deregister.is_empty() { (Operation::Register, register) } else { (Operation::Deregister, deregister) };
        let since = batch.iter().map(|(since, _)| *since).min()?;
        Some((operation, since, batch.into_iter().map(|(_, target)| target).collect()))
    }
}
