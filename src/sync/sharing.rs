//! Shared groups: a target is in a binding's ledger from before it is registered until after it is out.

use super::{Chore, Engine, bound::Bound, group::Group, next::Write};
use crate::{
    cluster::{
        binding::Binding,
        ledger::{Ledger, LedgerAsk},
    },
    model::{ObjectKey, Operation, Target, Targets},
};

impl Bound {
    pub(super) fn ledger_allows(&self, write: &Write) -> bool {
        // A write of the ledger that is under way may be taking these very targets off it.
        let ledger = self.ledger.as_ref().filter(|_| !self.attempt(Chore::Ledger).is_running());
        let mut wanted = write.targets.iter().filter(|target| self.desired().targets.contains(target));
        ledger.is_some_and(|it| {
            write.operation == Operation::Deregister || wanted.all(|target| it.targets.contains(target))
        })
    }
}

impl Engine {
    /// The targets of a shared group that are this cluster's business, once every ledger is read.
    pub(super) fn ours_in(&self, group: &Group) -> Option<Targets> {
        if !group.shared || group.active.is_empty() {
            return None;
        }
        let mut ours = self.desired_in(group).into_owned();
        if let Some(tracked) = &group.vigil.ours {
            ours.extend(tracked);
            return Some(ours);
        }
        for (_, bound) in self.active(group) {
            ours.extend(&bound.ledger.as_ref()?.targets);
        }
        Some(ours)
    }

    pub(super) fn ledger_request(&self, key: &ObjectKey, binding: &Binding, bound: &Bound) -> Option<LedgerAsk> {
        let group = self.managed_group(key, bound).filter(|group| group.shared);
        let Some(ledger) = bound.ledger.as_deref() else {
            let was_shared = self.own_record(key, binding).is_some_and(|record| record.spec.shared);
            let needed = group.is_some() || (binding.shared && binding.deleting) || (was_shared && !binding.shared);
            return needed.then_some(LedgerAsk::Get);
        };
        let release = ledger.held.then(|| LedgerAsk::Put(ledger.with(ledger.targets.clone(), false)));
        if !binding.shared {
            return release;
        }
        if binding.deleting && self.has_cleaned_up(key, bound) {
            // Targets that stay behind keep their ledger, for the binding that comes next.
            let spent =
                ledger.targets.is_empty() || (bound.standing.claim.is_none() && bound.standing.frozen.is_none());
            return release.or((spent && ledger.version.is_some() && !ledger.deleting).then_some(LedgerAsk::Delete));
        }
        // Until the binding has its finalizer, it could vanish and leave the ledger's behind.
        let group = group.filter(|_| binding.has_finalizer())?;
        let is_out = |target: &Target| {
            let taken_over = |(other, sharer): (&ObjectKey, &Bound)| {
                other != key
                    && sharer.desired().targets.contains(target)
                    && sharer.ledger.as_ref().is_some_and(|it| it.targets.contains(target))
            };
            group.is_certain()
                && (group.members.known().is_some_and(|it| !it.contains(target)) || self.active(group).any(taken_over))
        };
        let still_in = ledger.targets.iter().filter(|target| !is_out(target));
        let targets: Targets = still_in.chain(&bound.desired().targets).copied().collect();
        // The API server takes no new finalizer on an object that is being deleted.
        let held = ledger.held || !(ledger.deleting || binding.deleting);
        (targets != ledger.targets || held != ledger.held).then(|| LedgerAsk::Put(ledger.with(targets, held)))
    }

    /// Takes in the ledger as the API server has it.
    pub(super) fn on_ledger(&mut self, key: &ObjectKey, applied: bool, mut current: Ledger) {
        let Some(bound) = self.bindings.get_mut(key) else { return };
        // Someone has deleted it under us. What it listed is still ours.
        if let Some(known) = bound.ledger.as_ref().filter(|_| !applied && current.version.is_none()) {
            current.targets = known.targets.clone();
        }
        // It lists a target that the belief lacks. Only a read can show that it may come off the list.
        if let Some(group) = bound.arn().and_then(|arn| self.groups.get_mut(arn)).filter(|group| group.shared) {
            let is_news = |target: &&Target| bound.ledger.as_ref().is_none_or(|known| !known.targets.contains(target));
            let mut strangers = current.targets.difference(&bound.desired().targets).filter(is_news);
            if strangers.any(|target| group.members.known().is_some_and(|members| !members.contains(target))) {
                group.members.require_read();
            }
        }
        bound.ledger = Some(Box::new(current));
    }
}
