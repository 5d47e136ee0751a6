//! A binding's ledger: the ConfigMap that lists its targets in a shared group.
//!
//! A target is in the ledger from before it is registered until after it is out.

use crate::{
    cluster::ledger::{Ledger, LedgerAsk},
    model::{Target, Targets},
    plan::Own,
    sync::{
        binding::Seat,
        group::{BindingInGroup, Group},
    },
};

/// What it takes to bring the ledger up to date.
pub fn next_request(subject: BindingInGroup) -> Option<LedgerAsk> {
    let BindingInGroup { binding, tracked, .. } = subject;
    let groups = subject.written_groups().filter(|group| group.is_shared);
    let is_sharing = groups.clone().next().is_some();
    let Some(ledger) = tracked.term.ledger.as_deref() else {
        let was_shared = subject.cx.own_record(subject.key).is_some_and(|record| record.spec.shared);
        let needs_cleanup = if tracked.assignment.shares { binding.deleting } else { was_shared };
        return (is_sharing || needs_cleanup).then_some(LedgerAsk::Get);
    };
    let release = ledger.held.then(|| LedgerAsk::Put(ledger.with(binding.uid, ledger.targets.clone(), false)));
    if !tracked.assignment.shares {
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
    if !binding.has_finalizer() || !is_sharing {
        return None;
    }
    let is_out = |target: &Target| groups.clone().all(|group| can_strike_off(target, subject, group));
    let mut targets = Targets::new();
    for group in groups.clone() {
        targets.extend(&tracked.seat_in(&group.arn).desired().targets);
        if group.ownership.owner() == Some(subject.key) {
            targets.extend(group.roster.own().filter(|own| own.lacks_a_ledger).map(|own| own.target));
        }
    }
    let leaving: Vec<Target> = ledger.targets.difference(&targets).filter(|target| !is_out(target)).copied().collect();
    targets.extend(leaving);
    // The API server takes no new finalizer on an object that is being deleted.
    let held = ledger.held || !(ledger.deleting || binding.deleting);
    let is_outdated = targets != ledger.targets || held != ledger.held || ledger.is_inherited;
    is_outdated.then(|| LedgerAsk::Put(ledger.with(binding.uid, targets, held)))
}

/// Whether the target is certainly out of the group, or another binding answers for it.
fn can_strike_off(target: &Target, subject: BindingInGroup, group: &Group) -> bool {
    let mut sharers = group.seats(subject.bindings).filter(|sharer| sharer.tracked.key != *subject.key);
    let takes_it_over = |sharer: Seat| {
        sharer.desired().targets.contains(target)
            && sharer.tracked.term.ledger.as_ref().is_some_and(|ledger| ledger.targets.contains(target))
    };
    let is_out = group.members.known().is_some_and(|members| !members.contains(target));
    let is_wanted = group.roster.get(target).is_some_and(Own::is_wanted);
    group.is_certain() && (is_out || (is_wanted && sharers.any(takes_it_over)))
}

/// What it takes to leave the ledger to LBC, which could not delete one that has tgsync's finalizer.
pub fn handing_back(subject: BindingInGroup) -> Option<LedgerAsk> {
    let Some(ledger) = subject.tracked.term.ledger.as_deref() else {
        let was_shared = subject.cx.own_record(subject.key).is_some_and(|record| record.spec.shared);
        return (subject.binding.shared || was_shared).then_some(LedgerAsk::Get);
    };
    ledger.held.then(|| LedgerAsk::Put(ledger.with(subject.binding.uid, ledger.targets.clone(), false)))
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

/// Whether a ledger that has just been read is another binding's, as one from a backup is. Its name does not tell.
pub fn is_inherited(current: &Ledger, subject: BindingInGroup) -> bool {
    let binding = subject.binding;
    subject.tracked.assignment.shares
        && !binding.has_been_served()
        && current.written_for != Some(binding.uid)
        && !current.targets.is_empty()
}
