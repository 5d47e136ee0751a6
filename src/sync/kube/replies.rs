//! Takes in what the API server answers to a binding's tasks.

use super::ledger;
use crate::{
    cluster::{ledger::Ledger, requests::Answer},
    model::ObjectKey,
    sync::{
        binding::{Bindings, TaskOutcome},
        context::Context,
        group::Groups,
    },
};

/// Passes the objects in an answer on to the index, the binding and its group.
pub fn take_in_reply(
    key: &ObjectKey,
    answer: Answer,
    cx: &mut Context,
    bindings: &mut Bindings,
    groups: &mut Groups,
) -> TaskOutcome {
    let applied = match answer {
        Answer::Record { applied, current } => {
            if let Some(stored) = &current {
                bindings.record_answered(key, stored.version);
            }
            // The index keeps nothing of a deleted record, so it could not tell that the reply is the older.
            if !bindings.get(key).is_some_and(|tracked| tracked.term.record.maybe_deleted) {
                cx.index.learn_record(key, current);
            }
            applied
        }
        Answer::Binding { applied, current } => {
            if let Some(binding) = current {
                cx.index.learn_binding(key, *binding);
            }
            applied
        }
        Answer::StatusWithoutConditions(binding) => {
            cx.index.learn_binding(key, *binding);
            bindings.crd_dropped_conditions();
            true
        }
        Answer::Ledger { applied, current } => return take_in_ledger(key, applied, current, cx, bindings, groups),
        Answer::Snapshot(snapshot) => {
            let group = bindings.get(key).and_then(|tracked| groups.get(tracked.arn()?));
            bindings.snapshot_answered(key, &snapshot, group.and_then(|group| group.members.known()), cx)
        }
        Answer::Done | Answer::Gate { .. } => true,
    };
    if applied { TaskOutcome::Done } else { TaskOutcome::Lost }
}

fn take_in_ledger(
    key: &ObjectKey,
    applied: bool,
    mut current: Ledger,
    cx: &Context,
    bindings: &mut Bindings,
    groups: &mut Groups,
) -> TaskOutcome {
    let Some(subject) = groups.of_binding(key, bindings, cx) else { return TaskOutcome::Lost };
    let known = subject.tracked.term.ledger.as_ref();
    let was_unknown = known.is_none();
    // Someone has deleted it under us. What it listed is still ours.
    if !applied
        && current.version.is_none()
        && let Some(known) = known
    {
        current.targets = known.targets.clone();
    }
    if let Some(arn) = subject.tracked.arn().cloned() {
        if current.version.is_some() && ledger::is_inherited(&current, subject) {
            current.targets = groups.ledger_inherited(&arn, &current.targets);
            current.is_inherited = true;
        } else if ledger::lists_a_stranger(&current, subject) {
            groups.read_required(&arn);
        }
    }
    bindings.ledger_answered(key, current);

    // Every failed write of a ledger is followed by a read, which must not reset the write's backoff.
    let has_more = groups.of_binding(key, bindings, cx).and_then(ledger::next_request).is_some();
    if !applied {
        TaskOutcome::Lost
    } else if was_unknown && has_more {
        TaskOutcome::HalfDone
    } else {
        TaskOutcome::Done
    }
}
