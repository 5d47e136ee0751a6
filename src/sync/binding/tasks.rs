//! How a binding's requests to Kubernetes are going. `kube` decides which to make.

use std::time::Duration;

use strum::EnumCount;
use tracing::{info, warn};

use super::{Bindings, TrackedBinding};
use crate::{
    cluster::{
        Error,
        ledger::Ledger,
        requests::{Notice, NoticeReason},
    },
    model::{Instant, ObjectKey, Problem, Reason, Version},
    plan::Diff,
    schedule::{Backoff, Pace},
    sync::{context::Context, failures::PERSISTENT, outbox::KubeTask},
};

/// A request slower than this is taken to hang.
const SLOW: Duration = Duration::from_millis(500);
/// Events are best effort, and a binding keeps only its latest few.
const NOTICES_KEPT: usize = 4;

#[derive(Debug)]
pub enum TaskOutcome {
    Done,
    /// It was only the read that comes before a write, whose success says nothing of that write.
    HalfDone,
    /// The object had changed or gone, so the request did not do what it was for.
    Lost,
    Failed(Error),
}

#[derive(Clone, Copy, Debug, Default)]
struct Attempt {
    started: Option<Instant>,
    backoff: Backoff,
}

/// The state of each kind of task. It outlives a term, as the requests do.
#[derive(Debug, Default)]
pub struct Attempts([Attempt; KubeTask::COUNT]);

impl Attempts {
    pub fn is_running(&self, task: KubeTask) -> bool {
        self.0[task as usize].started.is_some()
    }

    pub fn is_backing_off(&self, task: KubeTask, now: Instant) -> bool {
        self.0[task as usize].backoff.waiting(now).is_some()
    }

    pub fn can_start(&self, task: KubeTask, now: Instant) -> bool {
        !self.is_running(task) && !self.is_backing_off(task, now)
    }

    pub fn any_is_running(&self) -> bool {
        self.0.iter().any(|attempt| attempt.started.is_some())
    }

    pub fn any_hangs(&self, now: Instant) -> bool {
        self.0.iter().filter_map(|attempt| attempt.started).any(|started| now - started > SLOW)
    }

    /// When each backoff that is still running ends.
    pub fn retry_times(&self, now: Instant) -> impl Iterator<Item = Instant> {
        self.0.iter().filter_map(move |attempt| attempt.backoff.waiting(now))
    }

    /// Returns how many attempts in a row have now come to nothing.
    fn ended(&mut self, task: KubeTask, outcome: &TaskOutcome, cx: &Context) -> u32 {
        let attempt = &mut self.0[task as usize];
        attempt.started = None;
        match outcome {
            TaskOutcome::Done => attempt.backoff = Backoff::default(),
            TaskOutcome::HalfDone => {}
            // No target waits on these, and a dead webhook can refuse thousands of them for good.
            TaskOutcome::Failed(_) if matches!(task, KubeTask::Checkpoint | KubeTask::Status | KubeTask::Event) => {
                attempt.backoff.fail(cx.now, Pace::Slow, &cx.config.retry);
            }
            TaskOutcome::Failed(_) | TaskOutcome::Lost => attempt.backoff.fail(cx.now, Pace::Quick, &cx.config.retry),
        }
        attempt.backoff.failures()
    }
}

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
        tracked.attempts.0[task as usize].started = Some(cx.now);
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
            tracked.attempts.0[task as usize] = Attempt::default();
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
        let failures = tracked.attempts.ended(task, outcome, cx);
        match outcome {
            TaskOutcome::Done => {
                tracked.unblock(task);
                for notice in notices {
                    tracked.publish(notice);
                }
            }
            TaskOutcome::HalfDone => {}
            TaskOutcome::Lost => tracked.unblock(task),
            TaskOutcome::Failed(error) => tracked.report_failure(task, error, failures),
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
    fn unblock(&mut self, task: KubeTask) {
        self.term.blocked.take_if(|(blocked, _)| *blocked == task);
    }

    /// The first failure is logged, and a lasting one that holds up writes becomes the binding's problem.
    fn report_failure(&mut self, task: KubeTask, error: &Error, failures: u32) {
        if failures == 1 {
            let request: &str = task.into();
            warn!(binding = self.key.to_string(), request, error = error.to_string(), "a Kubernetes request failed");
            let reason = match task {
                KubeTask::Finalizer if self.assignment.leaving => NoticeReason::FailedRemoveFinalizer,
                KubeTask::Finalizer => NoticeReason::FailedAddFinalizer,
                KubeTask::Status | KubeTask::Record => NoticeReason::FailedUpdateStatus,
                _ => return,
            };
            self.publish(Notice { reason, message: Problem::new(Reason::KubernetesError, error.to_string()).message });
        } else if failures >= PERSISTENT {
            let what = match task {
                KubeTask::Binding => "read the binding",
                KubeTask::Ledger => "use the ownership ConfigMap",
                KubeTask::Snapshot => "confirm a removal",
                _ => return,
            };
            self.term.blocked = Some((task, Problem::new(Reason::KubernetesError, format!("cannot {what}: {error}"))));
        }
    }

    fn publish(&mut self, notice: Notice) {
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
