//! A binding's requests to Kubernetes. Each is worked out from the present state when it starts.

use std::time::Duration;

use strum::IntoEnumIterator;

use super::{Command, Engine, bound::Bound, record};
use crate::{
    api::binding::FINALIZER,
    cluster::{
        binding::Binding,
        ledger::LedgerAsk,
        requests::{Ask, Notice, NoticeReason},
    },
    model::{Instant, Name, Now, ObjectKey, Reason, Term, Uid},
    schedule::Backoff,
};

/// A request slower than this is taken to hang.
const SLOW: Duration = Duration::from_millis(500);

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
    pub started: Option<Instant>,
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
    /// The term in which it left.
    pub(super) term: Term,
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
            Chore::Snapshot => {
                let group = bound.arn().and_then(|arn| self.groups.get(arn));
                let writes = group.into_iter().flat_map(|group| group.diff.writes()).collect();
                bound.proof.asked(writes, self.index.stored_record(key).map(|stored| stored.version));
            }
            Chore::Record => bound.record_overtaken = false,
            Chore::Event => drop(bound.notices.pop_front()),
            _ => {}
        }
        bound.attempts[chore as usize].started = Some(now.mono);
        self.chores_in_flight += 1;
        let job = KubeJob {
            key: key.clone(),
            uid: bound.uid,
            term: leadership.term.clone(),
            subject: Subject::Chore(chore, notices),
        };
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
}
