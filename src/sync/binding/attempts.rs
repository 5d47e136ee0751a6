//! Which of a binding's requests to Kubernetes are under way, and which are backing off.

use crate::{
    cluster::Error,
    model::Instant,
    schedule::{Backoff, HANGS_AFTER, Pace},
    sync::{context::Context, outbox::KubeTask},
};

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
struct Progress {
    started: Option<Instant>,
    backoff: Backoff,
}

/// It outlives a term, as the requests do. A binding at rest has none.
#[derive(Debug, Default)]
pub struct Attempts(Vec<(KubeTask, Progress)>);

impl Attempts {
    pub fn is_running(&self, task: KubeTask) -> bool {
        self.of(task).started.is_some()
    }

    pub fn hangs(&self, task: KubeTask, now: Instant) -> bool {
        self.of(task).started.is_some_and(|started| started + HANGS_AFTER <= now)
    }

    pub fn backoff(&self, task: KubeTask) -> Backoff {
        self.of(task).backoff
    }

    pub fn can_start(&self, task: KubeTask, now: Instant) -> bool {
        !self.is_running(task) && self.backoff(task).waiting(now).is_none()
    }

    pub fn any_is_running(&self) -> bool {
        self.0.iter().any(|(_, attempt)| attempt.started.is_some())
    }

    /// When each backoff that is still running ends.
    pub fn retry_times(&self, now: Instant) -> impl Iterator<Item = Instant> {
        self.0.iter().filter_map(move |(_, attempt)| attempt.backoff.waiting(now))
    }

    pub(super) fn started(&mut self, task: KubeTask, now: Instant) {
        self.set(task, Progress { started: Some(now), backoff: self.backoff(task) });
    }

    pub(super) fn ended(&mut self, task: KubeTask, outcome: &TaskOutcome, cx: &Context) {
        let pace = match outcome {
            TaskOutcome::Done => return self.forget(task),
            TaskOutcome::HalfDone => None,
            // No target waits on these, and a dead webhook can refuse thousands of them for good.
            TaskOutcome::Failed(_) if matches!(task, KubeTask::Checkpoint | KubeTask::Status | KubeTask::Event) => {
                Some(Pace::Slow)
            }
            TaskOutcome::Failed(error) if error.is_refusal() => Some(Pace::Moderate),
            TaskOutcome::Failed(_) | TaskOutcome::Lost => Some(Pace::Quick),
        };
        let mut backoff = self.backoff(task);
        if let Some(pace) = pace {
            backoff.fail(cx.now, pace, &cx.config.retry);
        }
        self.set(task, Progress { started: None, backoff });
    }

    pub(super) fn forget(&mut self, task: KubeTask) {
        self.0.retain(|(it, _)| *it != task);
        self.0.shrink_to_fit();
    }

    fn of(&self, task: KubeTask) -> Progress {
        self.0.iter().find(|(it, _)| *it == task).map(|(_, attempt)| *attempt).unwrap_or_default()
    }

    fn set(&mut self, task: KubeTask, attempt: Progress) {
        self.0.retain(|(it, _)| *it != task);
        self.0.push((task, attempt));
    }
}
