//! Whether a task is due for a binding, and the request that it would make.

use super::{ledger, record, status};
use crate::{
    api::{binding::FINALIZER, record::Record},
    cluster::requests::StatusChange,
    cluster::{ledger::LedgerAsk, requests::Ask},
    model::Reason,
    sync::{
        context::KubeWrites,
        group::BindingInGroup,
        outbox::{KubeTask, Priority},
        problem::problem,
        rules::RuleRequests,
    },
};

pub struct Due {
    pub priority: Priority,
    pub ask: Ask,
}

impl Due {
    fn urgent(ask: Ask) -> Self {
        Self { priority: Priority::Urgent, ask }
    }

    fn routine(ask: Ask) -> Self {
        Self { priority: Priority::Routine, ask }
    }

    /// The task's request, unless it is running, backing off or not needed.
    pub fn of(task: KubeTask, subject: BindingInGroup, rules: &RuleRequests) -> Option<Self> {
        let is_allowed = match subject.cx.policy.kube_writes {
            KubeWrites::All => true,
            KubeWrites::RecordOnly => matches!(task, KubeTask::Snapshot | KubeTask::Record),
            KubeWrites::HandingBack => {
                matches!(task, KubeTask::Snapshot | KubeTask::Record | KubeTask::Ledger | KubeTask::Status)
            }
            KubeWrites::Nothing => task == KubeTask::Ledger,
        };
        let tracked = subject.tracked;
        if tracked.assignment.is_another_installs() || !tracked.attempts.can_start(task, subject.cx.now) {
            return None;
        }
        // The write that needs it has left its queue, and returns once this succeeds.
        if tracked.retry_rank(task).is_some()
            && subject.has_a_pending_write()
            && let Some(due) = check(task, subject)
        {
            return Some(due);
        }
        if !is_allowed {
            return None;
        }
        match task {
            KubeTask::Finalizer => finalizer(subject, rules),
            KubeTask::Binding => ledger::needs_binding_check(subject).then(|| Self::urgent(Ask::GetBinding)),
            KubeTask::Snapshot => snapshot_before_record(subject, rules),
            KubeTask::Ledger => ledger(subject),
            KubeTask::Record => record(subject, rules),
            KubeTask::Checkpoint => checkpoint(subject, rules),
            KubeTask::Status => status(subject, rules),
            KubeTask::Event => {
                let notice = subject.tracked.term.notices.front()?;
                Some(Self { priority: Priority::Event, ask: Ask::Publish(notice.clone()) })
            }
        }
    }

    /// The same, for a task that a write waits for. That alone makes a check due.
    pub fn before_a_write(task: KubeTask, subject: BindingInGroup, rules: &RuleRequests) -> Option<Self> {
        if !subject.tracked.attempts.can_start(task, subject.cx.now) {
            return None;
        }
        check(task, subject).or_else(|| Self::of(task, subject, rules))
    }
}

/// `None` unless the task only reads, to confirm a write.
fn check(task: KubeTask, subject: BindingInGroup) -> Option<Due> {
    match task {
        KubeTask::Binding => Some(Due::urgent(Ask::GetBinding)),
        KubeTask::Snapshot => snapshot(subject),
        _ => None,
    }
}

fn finalizer(subject: BindingInGroup, rules: &RuleRequests) -> Option<Due> {
    let binding = subject.binding;
    let others = binding.finalizers.iter().filter(|finalizer| ***finalizer != *FINALIZER).cloned();
    let over = binding.version;
    if !binding.deleting && !binding.has_finalizer() && subject.written_groups().next().is_some() {
        let finalizers = others.chain([FINALIZER.into()]).collect();
        return Some(Due::routine(Ask::SetFinalizers { finalizers, over }));
    }
    if binding.deleting && binding.has_finalizer() && may_let_go(subject, rules) {
        return Some(Due::urgent(Ask::SetFinalizers { finalizers: others.collect(), over }));
    }
    None
}

/// Whether a deleted binding has left nothing behind: no target, no ledger and no rule.
fn may_let_go(subject: BindingInGroup, rules: &RuleRequests) -> bool {
    subject.tracked.term.record.was_seen
        && subject.has_cleaned_up()
        && ledger::next_request(subject).is_none()
        && rules.are_withdrawn(subject.key)
}

fn snapshot(subject: BindingInGroup) -> Option<Due> {
    subject.bindings.snapshot_request(subject.tracked, subject.members(), subject.cx).map(Due::urgent)
}

/// A record that is ahead of the index is evidence, and is not overwritten unchecked.
fn snapshot_before_record(subject: BindingInGroup, rules: &RuleRequests) -> Option<Due> {
    if !subject.tracked.is_behind_record(subject.cx) || record::update(subject, rules).is_none() {
        return None;
    }
    snapshot(subject)
}

fn ledger(subject: BindingInGroup) -> Option<Due> {
    if ledger::needs_binding_check(subject) {
        return None;
    }
    if subject.tracked.term.ledger_recheck.is_some_and(|at| at <= subject.cx.now) {
        return Some(Due::routine(Ask::Ledger(LedgerAsk::Get)));
    }
    if subject.cx.policy.kube_writes == KubeWrites::HandingBack {
        return ledger::handing_back(subject).map(|ask| Due::routine(Ask::Ledger(ask)));
    }
    let ask = ledger::next_request(subject)?;
    let is_allowed = matches!(ask, LedgerAsk::Get) || subject.cx.policy.kube_writes == KubeWrites::All;
    is_allowed.then(|| Due::urgent(Ask::Ledger(ask)))
}

fn record(subject: BindingInGroup, rules: &RuleRequests) -> Option<Due> {
    let index = &subject.cx.index;
    // The last leader may have recorded targets, or a second group, that the cleanup would miss.
    if subject.binding.deleting {
        let is_due = subject.cx.policy.kube_writes == KubeWrites::All && !subject.tracked.term.record.was_seen;
        return is_due.then(|| Due::urgent(Ask::GetRecord));
    }
    if subject.tracked.is_behind_record(subject.cx) {
        return None;
    }
    let record = Box::new(record::update(subject, rules)?);
    let has_intent = |record: &Record| record.status.intent.is_some() || record.second_group().is_some();
    let opens_or_closes_intent = has_intent(&record) || index.record(subject.key).is_some_and(has_intent);
    let ask = Ask::PutRecord { record, over: index.stored_record(subject.key).map(|stored| stored.version) };
    Some(if opens_or_closes_intent { Due::urgent(ask) } else { Due::routine(ask) })
}

/// LBC's checkpoint is emptied only once the record is good again, as the checkpoint is what shows
/// that it was not. And only once, or a controller that is still running would be fought for it.
fn checkpoint(subject: BindingInGroup, rules: &RuleRequests) -> Option<Due> {
    if !subject.binding.checkpointed || subject.tracked.checkpoint_emptied {
        return None;
    }
    subject.managed_group()?.members.known()?;
    record::if_current(subject, rules)?;
    Some(Due::routine(Ask::EmptyCheckpoint))
}

fn status(subject: BindingInGroup, rules: &RuleRequests) -> Option<Due> {
    let change = if subject.cx.policy.kube_writes == KubeWrites::HandingBack {
        status::handing_back(subject)
    } else if subject.binding.deleting {
        failed_cleanup(subject, rules)
    } else {
        status::update(subject, rules)
    };
    Some(Due::routine(Ask::SetStatus { change: change?, over: subject.binding.version }))
}

fn failed_cleanup(subject: BindingInGroup, rules: &RuleRequests) -> Option<StatusChange> {
    if subject.binding.ready_with(Reason::FailedCleanup).is_some() || may_let_go(subject, rules) {
        return None;
    }
    let problem = problem(subject, rules).filter(|it| !matches!(it.reason, Reason::Conflict | Reason::Paused))?;
    Some(status::of_failed_cleanup(subject, problem.message))
}
