//! A binding's requests to Kubernetes. Each is worked out from the present state when it starts.

use std::time::Duration;

use strum::IntoEnumIterator;
use tracing::{info, warn};

use super::{Command, Engine, bound::Bound, record};
use crate::{
    api::binding::FINALIZER,
    cluster::{
        binding::Binding,
        ledger::LedgerAsk,
        requests::{Answer, Ask, Notice, NoticeReason},
        watch::Error,
    },
    model::{Instant, Name, Now, ObjectKey, Problem, Reason, Uid},
    schedule::{Backoff, Pace},
};

/// A request slower than this is taken to hang.
const SLOW: Duration = Duration::from_millis(500);
/// Events are best effort, and a binding keeps only its latest few.
const NOTICES_KEPT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Chore {
    Finalizer,
    /// Looks whether the binding still exists.
    Binding,
    Snapshot,
    Ledger,
    Record,
    Checkpoint,
    Status,
    Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Haste {
    /// Intents, ledgers and deletions.
    Urgent,
    Routine,
}

impl Haste {
    /// Adopting thousands of bindings must not flood the API server, nor delay an intent.
    fn most_in_flight(self) -> usize {
        match self {
            Self::Urgent => 32,
            Self::Routine => 6,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Attempt {
    started: Option<Instant>,
    pub backoff: Backoff,
}

impl Attempt {
    pub fn is_running(&self) -> bool {
        self.started.is_some()
    }

    pub fn is_slow(&self, now: Instant) -> bool {
        self.started.is_some_and(|started| now - started > SLOW)
    }

    fn can_start(&self, now: Instant) -> bool {
        !self.is_running() && self.backoff.waiting(now).is_none()
    }
}

#[derive(Debug)]
pub struct KubeJob {
    pub key: ObjectKey,
    /// Of the binding, or for a gate of the pod.
    pub uid: Uid,
    pub(super) subject: Subject,
}

#[derive(Debug)]
pub(super) enum Subject {
    /// With the events to publish if it succeeds.
    Chore(Chore, Vec<Notice>),
    Gate(Name),
    /// Whether the binding that some gates name really does not exist.
    Orphans,
}

impl Engine {
    /// Queues a binding if it has chores, and sets its timer.
    pub(super) fn review(&mut self, key: &ObjectKey, now: Now) {
        self.review_rules(key);
        self.review_gates(key, now);
        let Some(bound) = self.bindings.get(key) else { return };
        let haste = Chore::iter().filter_map(|chore| Some(self.due(key, bound, chore, now)?.0)).min();
        let since = self.chores.rank(key).map_or(now.mono, |(_, since)| since);
        self.binding_timers.set(key, bound.next_timer(&self.config.brake, now.mono));
        self.chores.set(key, haste.map(|haste| (haste, since)));
    }

    pub(super) fn start_chores(&mut self, now: Now) {
        while let Some(((haste, _), key)) = self.chores.first().filter(|_| self.leadership.is_some()) {
            if self.chores_in_flight >= haste.most_in_flight() || (self.stopping && haste == Haste::Routine) {
                return;
            }
            let key = key.clone();
            self.chores.set(&key, None);
            for chore in Chore::iter() {
                if self.bindings.get(&key).is_some_and(|bound| self.due(&key, bound, chore, now).is_some()) {
                    self.start_chore(&key, chore, now);
                }
            }
        }
    }

    /// Starts a chore at once, unless it is running, backing off or not needed.
    pub(super) fn start_chore(&mut self, key: &ObjectKey, chore: Chore, now: Now) {
        let Some((bound, leadership)) = self.bindings.get(key).zip(self.leadership.as_ref()) else { return };
        let ask = match chore {
            Chore::Binding => bound.attempt(chore).can_start(now.mono).then_some(Ask::GetBinding),
            Chore::Snapshot if bound.attempt(chore).can_start(now.mono) => self.snapshot_request(key, bound),
            _ => self.due(key, bound, chore, now).map(|(_, ask)| ask),
        };
        let Some((ask, bound)) = ask.zip(self.bindings.get_mut(key)) else { return };
        let notices = match &ask {
            Ask::PutRecord { record, .. } => record::notices(self.index.record(key), record),
            Ask::ReportFailedCleanup(message) => {
                vec![Notice { reason: NoticeReason::FailedCleanup, message: message.clone() }]
            }
            _ => Vec::new(),
        };
        match chore {
            Chore::Snapshot => bound.proof.asked(),
            Chore::Record => bound.record_overtaken = false,
            Chore::Event => drop(bound.notices.pop_front()),
            _ => {}
        }
        bound.attempts[chore as usize].started = Some(now.mono);
        self.chores_in_flight += 1;
        let job = KubeJob { key: key.clone(), uid: bound.uid, subject: Subject::Chore(chore, notices) };
        self.commands.push(Command::Kube(job, ask, leadership.fence.clone()));
    }

    fn due(&self, key: &ObjectKey, bound: &Bound, chore: Chore, now: Now) -> Option<(Haste, Ask)> {
        let binding = self
            .index
            .binding(key)
            .filter(|_| self.duty.includes(chore) && bound.attempt(chore).can_start(now.mono))?;
        let recorded = || {
            let current =
                self.own_record(key, binding).filter(|record| record.spec.binding_generation == binding.generation);
            current.filter(|_| self.record_update(key, bound, now).is_none())
        };
        // A finalizer on the ledger of a binding that is gone would stay for ever.
        let takes_hold = || {
            bound.ledger.as_ref().is_some_and(|ledger| !ledger.held)
                && matches!(self.ledger_request(key, binding, bound), Some(LedgerAsk::Put(ledger)) if ledger.held)
        };
        let routine = |ask| Some((Haste::Routine, ask));
        match chore {
            Chore::Finalizer => self.finalizer_change(key, binding, bound),
            // A record that is ahead of the index is evidence, and is not overwritten unchecked.
            Chore::Snapshot if !self.is_behind_record(key, bound) => None,
            Chore::Snapshot => self
                .record_update(key, bound, now)
                .and(self.snapshot_request(key, bound))
                .map(|ask| (Haste::Urgent, ask)),
            Chore::Binding if !bound.confirmed && takes_hold() => Some((Haste::Urgent, Ask::GetBinding)),
            Chore::Ledger if !bound.confirmed && takes_hold() => None,
            Chore::Ledger if bound.ledger_recheck.is_some_and(|at| at <= now.mono) => {
                routine(Ask::Ledger(LedgerAsk::Get))
            }
            Chore::Ledger => self
                .ledger_request(key, binding, bound)
                .filter(|ask| !self.duty.is_dry() || matches!(ask, LedgerAsk::Get))
                .map(|ask| (Haste::Urgent, Ask::Ledger(ask))),
            Chore::Record if self.is_behind_record(key, bound) => None,
            Chore::Record => {
                let record = Box::new(self.record_update(key, bound, now)?);
                let stored = self.index.record(key);
                let intent = record.status.intent.is_some() || stored.is_some_and(|it| it.status.intent.is_some());
                let over = self.index.stored_record(key).map(|stored| stored.version);
                Some((if intent { Haste::Urgent } else { Haste::Routine }, Ask::PutRecord { record, over }))
            }
            // Only once the record is good again, as the checkpoint is what shows that it was not.
            // And only once, or a controller that is still running would be fought for it.
            Chore::Checkpoint if binding.checkpointed && !bound.checkpoint_emptied => {
                self.managed_group(key, bound)?.members.known()?;
                recorded().and(routine(Ask::EmptyCheckpoint))
            }
            Chore::Status if binding.deleting => {
                let problem = self
                    .problem(key, bound)
                    .filter(|_| !binding.cleanup_failed && !self.may_release(key, binding, bound))?;
                (problem.reason != Reason::Conflict)
                    .then_some(Ask::ReportFailedCleanup(problem.message))
                    .and_then(routine)
            }
            Chore::Status if binding.observed_generation != Some(binding.generation) => {
                self.group_of(bound)
                    .filter(|group| group.is_in_sync() && bound.rules.as_ref().is_none_or(|it| it.are_settled()))?;
                let ready = recorded().filter(|record| record.status.intent.is_none())?.ready()?;
                let done = [Reason::Synced, Reason::BackendNotFound, Reason::NoEligibleNodes]
                    .into_iter()
                    .any(|it| ready.has_reason(it));
                done.then_some(Ask::SetObservedGeneration(binding.generation)).and_then(routine)
            }
            Chore::Event => bound.notices.front().cloned().map(Ask::Publish).and_then(routine),
            Chore::Binding | Chore::Checkpoint | Chore::Status => None,
        }
    }

    fn finalizer_change(&self, key: &ObjectKey, binding: &Binding, bound: &Bound) -> Option<(Haste, Ask)> {
        let others = binding.finalizers.iter().filter(|finalizer| ***finalizer != *FINALIZER).cloned();
        let manages = self.managed_group(key, bound).is_some();
        let (haste, finalizers) = match (binding.deleting, binding.has_finalizer()) {
            (false, false) if manages => (Haste::Routine, others.chain([FINALIZER.into()]).collect()),
            (true, true) if self.may_release(key, binding, bound) => (Haste::Urgent, others.collect()),
            _ => return None,
        };
        Some((haste, Ask::SetFinalizers { finalizers, over: binding.version }))
    }

    /// Whether a deleted binding has left no target behind that tgsync could still remove.
    pub(super) fn has_cleaned_up(&self, key: &ObjectKey, bound: &Bound) -> bool {
        let standing = &bound.standing;
        let no_group =
            standing.unresolved.as_ref().is_some_and(|problem| problem.reason == Reason::TargetGroupNotFound);
        no_group
            || if standing.claim.is_some() {
                self.has_left(key, bound)
            } else {
                standing.frozen.is_some() || bound.dropped.is_some()
            }
    }

    fn may_release(&self, key: &ObjectKey, binding: &Binding, bound: &Bound) -> bool {
        self.has_cleaned_up(key, bound)
            && self.ledger_request(key, binding, bound).is_none()
            && bound.rules.as_ref().is_none_or(|rules| rules.are_withdrawn())
    }

    pub(super) fn on_kube(&mut self, KubeJob { key, uid, subject }: KubeJob, result: Result<Answer, Error>, now: Now) {
        let request = if let Subject::Chore(chore, _) = subject { chore.into() } else { "gate" };
        self.metrics.called_kube(request, result.is_ok());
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
        if self.bindings.get(&key).is_none_or(|bound| bound.uid != uid) {
            return;
        }
        // Its term is over, and the next must not inherit its doubt, its backoff or an Event about it.
        if matches!(result, Err(Error::Fenced)) {
            self.bindings.entry(key.clone()).and_modify(|bound| bound.attempts[chore as usize] = Attempt::default());
            self.dirty_bindings.insert(key);
            return;
        }
        if chore == Chore::Snapshot {
            // The snapshot is compared with the plan, which must be of everything seen so far.
            self.settle(now);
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
            Answer::Done => true,
            Answer::Snapshot(snapshot) => self.on_snapshot(key, &snapshot, now),
        }
    }
}
