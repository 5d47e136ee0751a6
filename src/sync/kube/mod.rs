//! A binding's requests to Kubernetes: its finalizer, record, ledger, status and Events, and the
//! checks that writes wait for.
//!
//! Only bindings are queued. Each request is worked out from the present state when it starts.

mod due;
mod holdings;
mod ledger;
mod notices;
mod record;
mod replies;

use due::{Due, Priority};
pub use replies::take_in_reply;
use strum::IntoEnumIterator;

use super::{
    binding::Bindings,
    context::Context,
    group::{BindingInGroup, Groups},
    outbox::{KubeJob, KubeTask, KubeWork, Outbox},
    rules::RuleRequests,
};
use crate::{
    cluster::requests::Ask,
    model::{Instant, ObjectKey},
    schedule::Queue,
};

#[derive(Debug, Default)]
pub struct KubeTasks {
    /// Bindings with a task that is due, and since when.
    queue: Queue<ObjectKey, (Priority, Instant)>,
    in_flight: usize,
}

/// The other parts, as the start of a task needs them.
pub struct TaskStart<'a> {
    pub cx: &'a Context,
    pub bindings: &'a mut Bindings,
    pub groups: &'a Groups,
    pub rules: &'a RuleRequests,
    pub out: &'a mut Outbox,
}

impl KubeTasks {
    pub fn is_queued(&self, key: &ObjectKey) -> bool {
        self.queue.rank(key).is_some()
    }

    pub fn has_urgent_task(&self) -> bool {
        self.queue.first().is_some_and(|((priority, _), _)| priority == Priority::Urgent)
    }

    /// Queues the binding if it has a task that is due.
    pub fn review(&mut self, subject: BindingInGroup, rules: &RuleRequests) {
        let due = KubeTask::iter().filter_map(|task| Due::of(task, subject, rules));
        let priority = due.map(|due| due.priority).min();
        let since = self.queue.rank(subject.key).map_or(subject.cx.now, |(_, since)| since);
        self.queue.set(subject.key, priority.map(|priority| (priority, since)));
    }

    pub fn binding_gone(&mut self, key: &ObjectKey) {
        self.queue.set(key, None);
    }

    pub fn request_ended(&mut self) {
        self.in_flight -= 1;
    }

    /// Starts the tasks of queued bindings, for as long as there is room.
    pub fn start_queued(&mut self, parts: &mut TaskStart) {
        while parts.cx.role.is_active()
            && let Some(((priority, _), key)) = self.queue.first()
        {
            if self.in_flight >= priority.most_in_flight() || (parts.cx.stopping && priority == Priority::Routine) {
                return;
            }
            let key = key.clone();
            self.queue.set(&key, None);
            for task in KubeTask::iter() {
                self.start(&key, task, Due::of, parts);
            }
        }
    }

    /// Starts a task that a write waits for, past the queue and its limits.
    pub fn start_prerequisite(&mut self, key: &ObjectKey, task: KubeTask, parts: &mut TaskStart) {
        self.start(key, task, Due::before_a_write, parts);
    }

    /// Starts the task, if `find` finds it due.
    fn start(
        &mut self,
        key: &ObjectKey,
        task: KubeTask,
        find: fn(KubeTask, BindingInGroup, &RuleRequests) -> Option<Due>,
        parts: &mut TaskStart,
    ) {
        let cx = parts.cx;
        let Some(subject) = parts.groups.of_binding(key, parts.bindings, cx) else { return };
        let Some(Due { ask, .. }) = find(task, subject, parts.rules) else { return };
        let notices = match &ask {
            Ask::PutRecord { record, .. } => notices::of_record(cx.index.record(key), record),
            Ask::ReportFailedCleanup(message) => vec![notices::of_failed_cleanup(message)],
            _ => Vec::new(),
        };
        let job = KubeJob {
            key: key.clone(),
            uid: subject.tracked.uid,
            role: cx.role.clone(),
            work: KubeWork::Task(task, notices),
        };
        let group = subject.tracked.arn().and_then(|arn| parts.groups.get(arn));
        parts.bindings.task_started(key, task, group.map(|group| &group.diff), cx);
        parts.out.kube.push((job, ask));
        self.in_flight += 1;
    }
}
