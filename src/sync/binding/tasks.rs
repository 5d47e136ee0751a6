//! How a binding's requests to Kubernetes are going. `kube` decides which to make.

use tracing::{info, warn};

use super::{Bindings, TaskOutcome, TrackedBinding};
use crate::{
    cluster::{
        Error,
        binding::Binding,
        ledger::Ledger,
        requests::{Notice, NoticeReason},
    },
    model::{Instant, ObjectKey, Problem, Reason, Version},
    plan::Diff,
    schedule::{PERSISTENT, RetryRank},
    sync::{context::Context, outbox::KubeTask},
};

/// Events are best effort, and a binding keeps only its latest few.
const NOTICES_KEPT: usize = 4;

/// What this term knows of its own writes of the record.
#[derive(Debug, Default)]
pub struct RecordWrites {
    /// A write failed and may yet land, so the stored copy proves nothing.
    pub in_doubt: bool,
    /// The record may have been deleted after the write that is under way, whatever its reply shows.
    pub maybe_deleted: bool,
    /// A reply has shown the stored record, so a lagging watch hides nothing that the last leader wrote.
    pub was_seen: bool,
    /// When the last reply came.
    pub answered_at: Option<Instant>,
    /// The version that the last reply showed.
    version: Version,
}

impl RecordWrites {
    /// A relist can bring back a state that we have since overwritten, open intent and all.
    pub(super) fn seen_at(&mut self, version: Version) {
        self.in_doubt |= version < self.version;
    }

    fn ended(&mut self, outcome: &TaskOutcome, now: Instant) {
        self.answered_at = Some(now);
        match outcome {
            TaskOutcome::Done | TaskOutcome::HalfDone => {
                self.in_doubt = self.maybe_deleted;
                self.was_seen |= !self.maybe_deleted;
            }
            // A lost race leaves the doubt: the earlier write may be what it lost to, or may not.
            TaskOutcome::Lost => self.in_doubt |= self.maybe_deleted,
            TaskOutcome::Failed(_) => self.in_doubt = true,
        }
    }
}

impl Bindings {
    /// `diff` is that of the binding's group.
    pub fn task_started(&mut self, key: &ObjectKey, task: KubeTask, diff: Option<&Diff>, cx: &Context) {
        let Some(tracked) = self.all.get_mut(key) else { return };
        tracked.attempts.started(task, cx.now);
        match task {
            KubeTask::Snapshot => {
                let record = cx.index.stored_record(key).map(|stored| stored.version);
                tracked.term.snapshot.asked(diff, record);
            }
            KubeTask::Record => tracked.term.record.maybe_deleted = false,
            KubeTask::Event => {
                tracked.term.notices.pop_front();
            }
            _ => {}
        }
    }

    /// Its term is over, and the next must not inherit its doubt, its backoff or an Event about it.
    pub fn task_outlived_its_term(&mut self, key: &ObjectKey, task: KubeTask) {
        if let Some(tracked) = self.all.get_mut(key) {
            tracked.attempts.forget(task);
        }
    }

    /// `notices` are published if it is done.
    pub fn task_ended(
        &mut self,
        key: &ObjectKey,
        task: KubeTask,
        outcome: &TaskOutcome,
        notices: Vec<Notice>,
        cx: &Context,
    ) {
        let Some(tracked) = self.all.get_mut(key) else { return };
        tracked.attempts.ended(task, outcome, cx);
        match outcome {
            TaskOutcome::Done => {
                tracked.stop_failing(task);
                for notice in notices {
                    tracked.publish(notice);
                }
            }
            TaskOutcome::HalfDone => {}
            TaskOutcome::Lost => tracked.stop_failing(task),
            TaskOutcome::Failed(error) => tracked.report_failure(task, error),
        }
        let is_done = matches!(outcome, TaskOutcome::Done);
        match task {
            KubeTask::Finalizer | KubeTask::Binding | KubeTask::Snapshot => tracked.term.confirmed |= is_done,
            KubeTask::Ledger => tracked.time_ledger_recheck(outcome, cx),
            KubeTask::Record => tracked.term.record.ended(outcome, cx.now),
            KubeTask::Checkpoint => tracked.checkpoint_emptied = is_done,
            KubeTask::Status | KubeTask::Event => {}
        }
    }

    /// A reply has shown the record at this version.
    pub fn record_answered(&mut self, key: &ObjectKey, version: Version) {
        if let Some(tracked) = self.all.get_mut(key) {
            tracked.term.record.version = version;
        }
    }

    pub fn crd_dropped_conditions(&mut self) {
        self.term.crd_lacks_conditions = true;
    }

    /// Whether the binding's own status has room for conditions, as far as is known.
    pub fn can_have_conditions(&self, binding: &Binding) -> bool {
        !self.term.crd_lacks_conditions || !binding.conditions.is_empty()
    }

    pub fn record_deleted(&mut self, key: &ObjectKey) {
        if let Some(tracked) = self.all.get_mut(key) {
            tracked.term.record.maybe_deleted = true;
        }
    }

    /// A list sends no deletions.
    pub fn records_relisting(&mut self) {
        for tracked in self.all.values_mut() {
            tracked.term.record.maybe_deleted = true;
        }
    }

    pub fn ledger_answered(&mut self, key: &ObjectKey, ledger: Ledger) {
        if let Some(tracked) = self.all.get_mut(key) {
            tracked.term.ledger = Some(Box::new(ledger));
        }
    }
}

impl TrackedBinding {
    /// `None` unless the task's last attempt in this term failed.
    pub fn retry_rank(&self, task: KubeTask) -> Option<RetryRank> {
        self.term.failing.get(&task).and(self.attempts.backoff(task).rank())
    }

    /// Whether the task is unlikely to be done soon.
    pub fn is_stalled(&self, task: KubeTask, now: Instant) -> bool {
        self.term.failing.contains_key(&task)
            || self.attempts.hangs(task, now)
            || self.attempts.backoff(task).waiting(now).is_some()
    }

    /// Why the task keeps failing, if it does.
    pub fn problem_of(&self, task: KubeTask) -> Option<&Problem> {
        self.term.failing.get(&task)?.as_ref()
    }

    fn stop_failing(&mut self, task: KubeTask) {
        self.term.failing.remove(&task);
    }

    /// The first failure is logged, and a lasting one that holds up writes becomes the binding's problem.
    fn report_failure(&mut self, task: KubeTask, error: &Error) {
        let what = match task {
            KubeTask::Finalizer => Some("add the finalizer"),
            KubeTask::Binding => Some("read the binding"),
            KubeTask::Ledger => Some("use the ownership ConfigMap"),
            KubeTask::Snapshot => Some("confirm a removal"),
            KubeTask::Record => Some("write the TargetGroupSync"),
            KubeTask::Checkpoint | KubeTask::Status | KubeTask::Event => None,
        };
        let is_lasting = error.is_refusal() || self.attempts.backoff(task).failures() >= PERSISTENT;
        let problem = |what| Problem::new(Reason::KubernetesError, format!("cannot {what}: {error}"));
        if self.term.failing.insert(task, what.filter(|_| is_lasting).map(problem)).is_some() {
            return;
        }
        let request: &str = task.into();
        warn!(binding = self.key.to_string(), request, error = error.to_string(), "a Kubernetes request failed");
        let reason = match task {
            KubeTask::Finalizer if self.assignment.leaving => NoticeReason::FailedRemoveFinalizer,
            KubeTask::Finalizer => NoticeReason::FailedAddFinalizer,
            KubeTask::Status | KubeTask::Record => NoticeReason::FailedUpdateStatus,
            _ => return,
        };
        self.publish(Notice { reason, message: Problem::new(Reason::KubernetesError, error.to_string()).message });
    }

    pub(super) fn publish(&mut self, notice: Notice) {
        if notice.reason != NoticeReason::SuccessfullyReconciled {
            info!(binding = self.key.to_string(), detail = &*notice.message, "{}", <&str>::from(notice.reason));
        }
        if self.term.notices.len() == NOTICES_KEPT {
            self.term.notices.pop_front();
        }
        self.term.notices.push_back(notice);
    }

    /// A write that failed, or one of the last term, may land late. The ledger is read again after that.
    fn time_ledger_recheck(&mut self, outcome: &TaskOutcome, cx: &Context) {
        let lands_within = *cx.config.kubernetes.request_timeout * 2;
        if matches!(outcome, TaskOutcome::Failed(_)) {
            self.term.ledger = None;
            self.term.ledger_recheck = Some(cx.now + lands_within);
            return;
        }
        let last_term = cx.role.leadership().and_then(|leadership| leadership.succeeds);
        let recheck = self.term.ledger_recheck.max(last_term.map(|ended| ended + lands_within));
        self.term.ledger_recheck = recheck.filter(|at| *at > cx.now);
    }
}
