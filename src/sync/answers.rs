//! Takes in how a request to Kubernetes ended.

use tracing::{info, warn};

use super::{
    Engine,
    chores::{Attempt, Chore, KubeJob, Subject},
};
use crate::{
    cluster::{
        Error,
        requests::{Answer, Notice, NoticeReason},
    },
    model::{Now, ObjectKey, Problem, Reason, Uid},
    schedule::{Backoff, Pace},
};

/// Events are best effort, and a binding keeps only its latest few.
const NOTICES_KEPT: usize = 4;

impl Engine {
    pub(super) fn on_kube(&mut self, job: KubeJob, result: Result<Answer, Error>, now: Now) {
        let KubeJob { key, uid, term, subject } = job;
        let request = if let Subject::Chore(chore, _) = subject { chore.into() } else { "gate" };
        self.metrics.called_kube(request, result.is_ok());
        // Another replica may have led since, so a reply that outlives its term shows nothing.
        let result = if self.term() == Some(&term) { result } else { Err(Error::Fenced) };
        match subject {
            Subject::Chore(chore, notices) => self.on_chore(key, uid, (chore, notices), result, now),
            Subject::Gate(pod) => self.on_gate((key, pod), result, now.mono),
            Subject::Orphans => self.on_orphans(&key, result, now.mono),
        }
    }

    fn on_chore(
        &mut self,
        key: ObjectKey,
        uid: Uid,
        (chore, mut notices): (Chore, Vec<Notice>),
        result: Result<Answer, Error>,
        now: Now,
    ) {
        self.chores_in_flight -= 1;
        if matches!(result, Ok(Answer::Snapshot(_))) {
            // The snapshot is compared with the plan, which must be of everything seen so far.
            self.settle(now);
        }
        if self.bindings.get(&key).is_none_or(|bound| bound.uid != uid) {
            return;
        }
        // Its term is over, and the next must not inherit its doubt, its backoff or an Event about it.
        if matches!(result, Err(Error::Fenced)) {
            self.bindings.entry(key.clone()).and_modify(|bound| bound.attempts[chore as usize] = Attempt::default());
            self.dirty_bindings.insert(key);
            return;
        }
        let rereading = chore == Chore::Ledger && self.bindings.get(&key).is_some_and(|bound| bound.ledger.is_none());
        let outcome = result.map(|answer| self.absorb(&key, answer, now));
        // Every failed write of a ledger is followed by a read, whose success says nothing of the next write.
        let both = self.index.binding(&key).zip(self.bindings.get(&key));
        let unfinished =
            rereading && both.is_some_and(|(binding, bound)| self.ledger_request(&key, binding, bound).is_some());
        let (late, succeeds) =
            (*self.config.kubernetes.request_timeout * 2, self.leadership.as_ref().and_then(|it| it.succeeds));
        let Some(bound) = self.bindings.get_mut(&key) else { return };
        let attempt = &mut bound.attempts[chore as usize];
        attempt.started = None;
        match &outcome {
            Ok(true) if unfinished => {}
            Ok(true) => attempt.backoff = Backoff::default(),
            // No target waits on these, and a dead webhook can refuse thousands of them for good.
            Err(_) if matches!(chore, Chore::Checkpoint | Chore::Status | Chore::Event) => {
                attempt.backoff.fail(now.mono, Pace::Slow, &self.config.retry);
            }
            _ => attempt.backoff.fail(now.mono, Pace::Quick, &self.config.retry),
        }
        if !matches!(outcome, Ok(true)) {
            notices.clear();
        }
        if let Err(error) = &outcome
            && attempt.backoff.failures() == 1
        {
            warn!(
                binding = key.to_string(),
                request = <&str>::from(chore),
                error = error.to_string(),
                "a Kubernetes request failed"
            );
            let reason = match chore {
                Chore::Finalizer if bound.standing.leaving => Some(NoticeReason::FailedRemoveFinalizer),
                Chore::Finalizer => Some(NoticeReason::FailedAddFinalizer),
                Chore::Status | Chore::Record => Some(NoticeReason::FailedUpdateStatus),
                Chore::Binding | Chore::Snapshot | Chore::Ledger | Chore::Checkpoint | Chore::Event => None,
            };
            let message = Problem::new(Reason::KubernetesError, error.to_string()).message;
            notices.extend(reason.map(|reason| Notice { reason, message }));
        }
        match &outcome {
            Err(error)
                if matches!(chore, Chore::Binding | Chore::Snapshot | Chore::Ledger)
                    && attempt.backoff.failures() >= 3 =>
            {
                let what = match chore {
                    Chore::Binding => "read the binding",
                    Chore::Ledger => "use the ownership ConfigMap",
                    _ => "confirm a removal",
                };
                bound.blocked = Some((chore, Problem::new(Reason::KubernetesError, format!("cannot {what}: {error}"))));
            }
            Ok(_) if !unfinished => drop(bound.blocked.take_if(|(blocked, _)| *blocked == chore)),
            _ => {}
        }
        match chore {
            Chore::Ledger if outcome.is_err() => (bound.ledger, bound.ledger_recheck) = (None, Some(now.mono + late)),
            Chore::Ledger => {
                bound.ledger_recheck =
                    bound.ledger_recheck.max(succeeds.map(|at| at + late)).filter(|at| *at > now.mono);
            }
            // A lost race leaves the doubt: the earlier write may be what it lost to, or may not.
            Chore::Record if !matches!(outcome, Ok(false)) => {
                bound.record_in_doubt = outcome.is_err() || bound.record_overtaken
            }
            Chore::Record => bound.record_in_doubt |= bound.record_overtaken,
            Chore::Finalizer | Chore::Binding | Chore::Snapshot => bound.confirmed |= matches!(outcome, Ok(true)),
            Chore::Checkpoint => bound.checkpoint_emptied = matches!(outcome, Ok(true)),
            _ => {}
        }
        for notice in notices {
            if notice.reason != NoticeReason::SuccessfullyReconciled {
                info!(binding = key.to_string(), detail = &*notice.message, "{}", <&str>::from(notice.reason));
            }
            bound.notices.push_back(notice);
        }
        bound.notices.drain(..bound.notices.len().saturating_sub(NOTICES_KEPT));
        self.dirty_bindings.insert(key);
    }

    /// Returns whether the request did what it was for.
    fn absorb(&mut self, key: &ObjectKey, answer: Answer, now: Now) -> bool {
        match answer {
            Answer::Record { applied, current } => {
                if let Some((bound, stored)) = self.bindings.get_mut(key).zip(current.as_ref()) {
                    bound.record_version = stored.version;
                }
                // The index keeps nothing of a deleted record, so it could not tell that the reply is the older.
                if self.bindings.get(key).is_none_or(|bound| !bound.record_overtaken) {
                    self.index.learn_record(key, current);
                }
                applied
            }
            Answer::Binding { applied, current } => {
                current.into_iter().for_each(|binding| self.index.learn_binding(key, *binding));
                applied
            }
            Answer::Ledger { applied, current } => {
                self.on_ledger(key, applied, current);
                applied
            }
            Answer::Done | Answer::Gate { .. } => true,
            Answer::Snapshot(snapshot) => self.on_snapshot(key, &snapshot, now),
        }
    }
}
