//! A binding's requests to Kubernetes: its finalizer, record, ledger, status and Events, and the
//! checks that writes wait for.
//!
//! Only tasks are queued. Each request is worked out from the present state when it starts.

mod due;
mod holdings;
mod ledger;
mod notices;
mod record;
mod replies;
mod status;

use std::collections::BTreeMap;

use due::Due;
pub use replies::take_in_reply;
use strum::{EnumCount, IntoEnumIterator};

use super::{
    binding::Bindings,
    context::Context,
    group::{BindingInGroup, Groups},
    outbox::{KubeJob, KubeTask, KubeWork, Outbox, Priority},
    rules::RuleRequests,
};
use crate::{
    cluster::requests::Ask,
    model::{Instant, Name, ObjectKey},
    schedule::{Attempt, Owned, Pool, Slot},
};

/// By [`Priority`]. Adopting thousands of bindings must not flood the API server.
const POOL_SIZES: [usize; Priority::COUNT] = [32, 6, 4];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct QueuedTask {
    binding: ObjectKey,
    task: KubeTask,
}

/// Quotas and webhooks go by namespace, and so does trouble.
impl Owned for QueuedTask {
    type Owner = Name;

    fn owner(&self) -> &Name {
        &self.binding.namespace
    }
}

#[derive(Debug)]
pub struct KubeTasks {
    pools: [Pool<QueuedTask>; Priority::COUNT],
    /// Each binding's tasks that are in those pools. Holds no empty list.
    queued: BTreeMap<ObjectKey, Vec<(KubeTask, Priority)>>,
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
    pub fn new(now: Instant) -> Self {
        Self { pools: POOL_SIZES.map(|size| Pool::new(size, now)), queued: BTreeMap::new() }
    }

    pub fn is_queued(&self, key: &ObjectKey) -> bool {
        self.queued.contains_key(key)
    }

    /// Other than those that have failed before.
    pub fn has_urgent_task(&self) -> bool {
        self.pools[Priority::Urgent as usize].has_a_first_attempt()
    }

    pub fn hanging_urgent_requests(&self, now: Instant) -> usize {
        self.pools[Priority::Urgent as usize].hanging(now)
    }

    /// Queues the binding's tasks that are due, and no others.
    pub fn review(&mut self, subject: BindingInGroup, rules: &RuleRequests) {
        let due: Vec<_> =
            KubeTask::iter().filter_map(|task| Some((task, Due::of(task, subject, rules)?.priority))).collect();
        self.dequeue(subject.key, |queued| !due.contains(queued));
        for (task, priority) in &due {
            let queued = QueuedTask { binding: subject.key.clone(), task: *task };
            self.pools[*priority as usize].enqueue(&queued, subject.tracked.retry_rank(*task));
        }
        if !due.is_empty() {
            self.queued.insert(subject.key.clone(), due);
        }
    }

    pub fn binding_gone(&mut self, key: &ObjectKey) {
        self.dequeue(key, |_| true);
    }

    pub fn request_ended(&mut self, priority: Priority, slot: Slot, has_failed: bool, now: Instant) {
        self.pools[priority as usize].ended(slot, has_failed, now);
    }

    /// Starts queued tasks, for as long as there is room.
    pub fn start_queued(&mut self, parts: &mut TaskStart) {
        if !parts.cx.role.is_active() {
            return;
        }
        self.start_from(Priority::Urgent, parts);
        if !parts.cx.stopping {
            self.start_from(Priority::Routine, parts);
            self.start_from(Priority::Event, parts);
        }
    }

    /// Starts a task that a write waits for, past the queue and its limits.
    pub fn start_prerequisite(&mut self, key: &ObjectKey, task: KubeTask, parts: &mut TaskStart) {
        self.start(key, task, (Priority::Urgent, Attempt::First), Due::before_a_write, parts);
    }

    fn start_from(&mut self, priority: Priority, parts: &mut TaskStart) {
        loop {
            match self.pools[priority as usize].pop(parts.cx.now) {
                Ok((QueuedTask { binding, task }, attempt)) => {
                    self.dequeue(&binding, |(queued, _)| *queued == task);
                    self.start(&binding, task, (priority, attempt), Due::of, parts);
                }
                Err(Some(later)) => return parts.out.wake_at(later),
                Err(None) => return,
            }
        }
    }

    fn dequeue(&mut self, key: &ObjectKey, is_chosen: impl Fn(&(KubeTask, Priority)) -> bool) {
        let Some(queued) = self.queued.get_mut(key) else { return };
        for (task, priority) in queued.extract_if(.., |it| is_chosen(it)) {
            self.pools[priority as usize].dequeue(&QueuedTask { binding: key.clone(), task });
        }
        if queued.is_empty() {
            self.queued.remove(key);
        }
    }

    /// Starts the task, if `find` finds it due.
    fn start(
        &mut self,
        key: &ObjectKey,
        task: KubeTask,
        (priority, attempt): (Priority, Attempt),
        find: fn(KubeTask, BindingInGroup, &RuleRequests) -> Option<Due>,
        parts: &mut TaskStart,
    ) {
        let cx = parts.cx;
        let Some(subject) = parts.groups.of_binding(key, parts.bindings, cx) else { return };
        let Some(Due { mut ask, .. }) = find(task, subject, parts.rules) else { return };
        if let Ask::PutRecord { record, .. } = &mut ask {
            record.history = record::history(subject);
        }
        let notices = match &ask {
            Ask::PutRecord { record, .. } => notices::of_record(cx.index.record(key), record),
            Ask::SetStatus { change, .. } => notices::of_status(subject.binding, change),
            _ => Vec::new(),
        };
        let slot = self.pools[priority as usize].started(attempt, cx.now);
        let job = KubeJob {
            key: key.clone(),
            uid: subject.tracked.uid,
            role: cx.role.clone(),
            work: KubeWork::Task { task, notices, priority, slot },
        };
        let group = subject.tracked.arn().and_then(|arn| parts.groups.get(arn));
        parts.bindings.task_started(key, task, group.map(|group| &group.diff), cx);
        parts.out.kube.push((job, ask));
    }
}
