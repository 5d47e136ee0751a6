//! A binding's ledger: the ConfigMap that lists its targets in a shared group.
//!
//! A target is in the ledger from before it is registered until after it is out.

use crate::{
    cluster::ledger::{Ledger, LedgerAsk},
    model::{Target, Targets},
    sync::group::{BindingInGroup, Group},
};

/// What it takes to bring the ledger up to date.
pub fn next_request(subject: BindingInGroup) -> Option<LedgerAsk> {
    let BindingInGroup { binding, tracked, .. } = subject;
    let group = subject.managed_group().filter(|group| group.is_shared);
    let Some(ledger) = tracked.term.ledger.as_deref() else {
        let was_shared = subject.cx.own_record(subject.key).is_some_and(|record| record.spec.shared);
        let needs_cleanup = if binding.shared { binding.deleting } else { was_shared };
        return (group.is_some() || needs_cleanup).then_some(LedgerAsk::Get);
    };
    let release = ledger.held.then(|| LedgerAsk::Put(ledger.with(ledger.targets.clone(), false)));
    if !binding.shared {
        return release;
    }
    if binding.deleting && subject.has_cleaned_up() {
        // Targets that stay behind keep their ledger, for the binding that comes next.
        let group_is_gone = tracked.assignment.claim.is_none() && tracked.assignment.frozen.is_none();
        let is_spent = ledger.targets.is_empty() || group_is_gone;
        let exists = ledger.version.is_some() && !ledger.deleting;
        return release.or((is_spent && exists).then_some(LedgerAsk::Delete));
    }
    // Until the binding has its finalizer, it could vanish and leave the ledger's behind.
    if !binding.has_finalizer() {
        return None;
    }
    let group = group?;
    let still_in = ledger.targets.iter().filter(|target| !can_strike_off(target, subject, group));
    let targets: Targets = still_in.chain(&tracked.desired().targets).copied().collect();
    // The API server takes no new finalizer on an object that is being deleted.
    let held = ledger.held || !(ledger.deleting || binding.deleting);
    (targets != ledger.targets || held != ledger.held).then(|| LedgerAsk::Put(ledger.with(targets, held)))
}

/// Whether the target is certainly out of the group, or another binding answers for it.
fn can_strike_off(target: &Target, subject: BindingInGroup, group: &Group) -> bool {
    let mut sharers = group.managers(subject.bindings).filter(|sharer| sharer.key != *subject.key);
    let is_taken_over = sharers.any(|sharer| {
        sharer.desired().targets.contains(target)
            && sharer.term.ledger.as_ref().is_some_and(|ledger| ledger.targets.contains(target))
    });
    group.is_certain() && (is_taken_over || group.members.known().is_some_and(|members| !members.contains(target)))
}

/// What it takes to leave the ledger to LBC, which could not delete one that has tgsync's finalizer.
pub fn handing_back(subject: BindingInGroup) -> Option<LedgerAsk> {
    let Some(ledger) = subject.tracked.term.ledger.as_deref() else {
        let was_shared = subject.cx.own_record(subject.key).is_some_and(|record| record.spec.shared);
        return (subject.binding.shared || was_shared).then_some(LedgerAsk::Get);
    };
    ledger.held.then(|| LedgerAsk::Put(ledger.with(ledger.targets.clone(), false)))
}

/// Whether the next write would put a finalizer on the ledger of a binding that may be gone, where
/// it would stay for ever.
pub fn needs_binding_check(subject: BindingInGroup) -> bool {
    let term = &subject.tracked.term;
    !term.confirmed
        && term.ledger.as_ref().is_some_and(|ledger| !ledger.held)
        && matches!(next_request(subject), Some(LedgerAsk::Put(ledger)) if ledger.held)
}

/// Whether `current` newly lists a target that the group is not believed to hold. Only a read can
/// show that it may come off the list.
pub fn lists_a_stranger(current: &Ledger, subject: BindingInGroup) -> bool {
    let shared = subject.group.filter(|group| group.is_shared);
    let Some(members) = shared.and_then(|group| group.members.known()) else { return false };
    let was_listed = |target| subject.tracked.term.ledger.as_ref().is_some_and(|known| known.targets.contains(target));
    let mut unwanted = current.targets.difference(&subject.tracked.desired().targets);
    unwanted.any(|target| !was_listed(target) && !members.contains(target))
}
