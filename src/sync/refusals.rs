//! What to send next after AWS has failed or refused a group's writes.
//!
//! A batch is all or nothing and its error need not name the culprit, so a refused batch is
//! halved until the bad target is alone. That one is retried slowly, by itself.

use std::collections::BTreeMap;

use crate::{
    aws::{self, Action, ErrorKind},
    config::Retry,
    model::{Instant, Operation, Problem, Reason, Target},
    plan::Diff,
    schedule::{Backoff, Pace},
};

/// Failures in a row after which they are reported, and no longer hold back the other operation.
const PERSISTENT: u32 = 3;

/// The recent failures of one kind of call.
#[derive(Debug, Default)]
pub struct Failure {
    pub backoff: Backoff,
    problem: Option<(Pace, Problem)>,
}

impl Failure {
    pub fn record(&mut self, error: &aws::Error, action: Action, retry: &Retry, now: Instant) {
        self.backoff.fail(now, error.kind.pace(), retry);
        self.problem = Some((error.kind.pace(), error.problem(action)));
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self.problem, Some((Pace::Slow, _)))
    }

    /// The problem, once it is more than a hiccup.
    pub fn problem(&self) -> Option<&Problem> {
        let (_, problem) = self.problem.as_ref()?;
        (self.is_refusal() || self.backoff.failures() >= PERSISTENT).then_some(problem)
    }
}

#[derive(Debug, Default)]
pub struct Refusals {
    operations: [Failure; 2],
    quarantine: BTreeMap<Target, Failure>,
    /// The batch size of a search that is under way, and whether its last batch went through.
    search: Option<(usize, bool)>,
    /// The group is at its quota and has targets to remove, which go first.
    make_room: bool,
    last_refused_at: Option<Instant>,
}

impl Refusals {
    pub fn allows(&self, operation: Operation, target: &Target, now: Instant) -> bool {
        let failure = &self.operations[operation as usize];
        let set_aside = failure.problem().is_some() && failure.backoff.waiting(now).is_some();
        let quarantined = self.quarantine.get(target).is_some_and(|it| it.backoff.waiting(now).is_some());
        !(set_aside || quarantined || (self.make_room && operation == Operation::Register))
    }

    pub fn is_quarantined(&self, target: &Target) -> bool {
        self.quarantine.contains_key(target)
    }

    pub fn is_making_room(&self) -> bool {
        self.make_room
    }

    /// How many of `targets` the next call may carry, or `None` if it is too soon for one.
    pub fn batch_limit(&self, operation: Operation, targets: &[Target], now: Instant) -> Option<usize> {
        let searching = self.search.filter(|_| !self.make_room);
        let limit = match targets.iter().any(|target| self.is_quarantined(target)) {
            true => 1,
            false => searching.map_or(usize::MAX, |(size, _)| size),
        };
        self.operations[operation as usize].backoff.waiting(now).is_none().then_some(limit)
    }

    pub fn succeeded(&mut self, operation: Operation) {
        self.operations[operation as usize] = Failure::default();
        // Two good batches in a row mean that whatever was wrong is behind us.
        self.search = self.search.map(|(size, good)| (if good { size.saturating_mul(2) } else { size }, true));
        let register = &mut self.operations[Operation::Register as usize];
        let was_full = register.problem().is_some_and(|problem| problem.reason == Reason::TargetsRefused);
        if operation == Operation::Deregister && (was_full || self.make_room) {
            *register = Failure::default();
            (self.make_room, self.search) = (false, None);
        }
    }

    pub fn failed(
        &mut self,
        write: (Operation, &[Target]),
        error: &aws::Error,
        diff: &Diff,
        retry: &Retry,
        now: Instant,
    ) {
        let (operation, batch) = write;
        let action = Action::from(operation);
        if error.kind.pace() == Pace::Slow {
            self.last_refused_at = Some(now);
        }
        let words: Vec<&str> =
            error.message.split(|c: char| !(c.is_ascii_alphanumeric() || ".:-".contains(c))).collect();
        let named = |target: &&Target| {
            let id = target.id.to_string();
            batch.len() == 1 || words.iter().any(|word| word.trim_end_matches('.') == id)
        };
        let culprits: Vec<&Target> = batch.iter().filter(named).collect();
        let removable =
            diff.pending(Operation::Deregister).keys().any(|it| self.allows(Operation::Deregister, it, now));
        match error.kind {
            ErrorKind::Invalid if !culprits.is_empty() => {
                self.search = None;
                for target in culprits {
                    self.quarantine.entry(*target).or_default().record(error, action, retry, now);
                }
            }

            ErrorKind::Invalid | ErrorKind::TooManyTargets if batch.len() > 1 => {
                self.search = Some((batch.len() / 2, false));
            }
            ErrorKind::TooManyTargets if removable => self.make_room = true,
            _ => self.operations[operation as usize].record(error, action, retry, now),
        }
    }

    /// Forgets the failures of work that is no longer pending.
    pub fn keep_pending(&mut self, diff: &Diff) {
        let (register, deregister) = (diff.pending(Operation::Register), diff.pending(Operation::Deregister));
        self.quarantine.retain(|target, _| register.contains_key(target) || deregister.contains_key(target));
        self.make_room &= deregister.keys().any(|target| !self.quarantine.contains_key(target));
        for (failure, pending) in self.operations.iter_mut().zip([register, deregister]) {
            if pending.is_empty() {
                *failure = Failure::default();
            }
        }
        if diff.is_empty() {
            *self = Self::default();
        }
    }

    pub fn last_refused_at(&self) -> Option<Instant> {
        self.last_refused_at
    }

    /// So much has been refused that the next attempt is no emergency.
    pub fn are_many(&self) -> bool {
        self.quarantine.len() >= PERSISTENT as usize
    }

    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.operations.iter().chain(self.quarantine.values()).filter_map(|it| it.backoff.waiting(now)).min()
    }

    pub fn problem(&self) -> Option<Problem> {
        self.operations.iter().find_map(Failure::problem).cloned().or_else(|| {
            let (target, failure) = self.quarantine.first_key_value()?;
            let message = format!(
                "AWS refuses {} target(s). For {target}: {}",
                self.quarantine.len(),
                failure.problem()?.message
            );
            Some(Problem::new(Reason::TargetsRefused, message))
        })
    }
}
