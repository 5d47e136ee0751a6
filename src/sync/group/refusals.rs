//! What to send next after AWS has failed or refused a group's writes.
//!
//! A batch is all or nothing and its error need not name the culprit, so a refused batch is
//! halved until the bad target is alone. That one is retried slowly, by itself.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    aws::{self, Action, ErrorKind},
    model::{Instant, Name, Operation, Problem, Reason, Target, Targets},
    plan::Diff,
    schedule::{PERSISTENT, Pace, RetryRank},
    sync::{context::Context, failures::Failures},
};

#[derive(Debug, Default)]
pub struct Refusals {
    /// Indexed by [`Operation`].
    operations: [Failures; 2],
    quarantine: BTreeMap<Target, Failures>,
    search: Option<Search>,
    /// The group is at its quota and has targets to remove, which go first.
    make_room: bool,
    /// AWS had no room for the last registration, and nothing has been removed since.
    is_full: bool,
    /// Where AWS has had no room since the last write that succeeded. A balancer has a quota for each zone.
    full_zones: BTreeSet<Option<Name>>,
    /// The pending registrations in other zones, which wait for none of that.
    may_have_room: Targets,
    /// Targets were removed from a full group, and none has been registered since.
    has_made_room: bool,
    /// When AWS last refused targets that it had not refused before.
    last_refused_at: Option<Instant>,
    last_failed_at: Option<Instant>,
}

/// The search for a bad target that AWS did not name.
#[derive(Clone, Copy, Debug)]
struct Search {
    operation: Operation,
    batch_size: usize,
    last_batch_passed: bool,
}

impl Refusals {
    pub fn allows(&self, operation: Operation, target: &Target, now: Instant) -> bool {
        // An operation that keeps failing no longer holds back the other one.
        let failures = &self.operations[operation as usize];
        let set_aside = failures.problem().is_some() && failures.backoff.waiting(now).is_some();
        let quarantined = self.quarantine.get(target).is_some_and(|it| it.backoff.waiting(now).is_some());
        let lacks_room = self.make_room && operation == Operation::Register;
        self.may_have_room.contains(target) || (!set_aside && !quarantined && !lacks_room)
    }

    /// Such targets are written only when no others are due.
    pub fn keeps_failing(&self, operation: Operation, target: &Target) -> bool {
        let fails_as_a_whole = self.operations[operation as usize].problem().is_some();
        self.is_quarantined(target) || (fails_as_a_whole && !self.may_have_room.contains(target))
    }

    fn is_quarantined(&self, target: &Target) -> bool {
        self.quarantine.contains_key(target)
    }

    /// `None` unless the last attempt to write this target failed, or the last of its operation.
    pub fn retry_rank(&self, operation: Operation, target: &Target) -> Option<RetryRank> {
        if self.may_have_room.contains(target) {
            return None;
        }
        let of_target = self.quarantine.get(target).and_then(|failures| failures.backoff.rank());
        of_target.max(self.operations[operation as usize].backoff.rank())
    }

    /// The same among other groups, where a group has one turn for all its refused targets.
    pub fn group_retry_rank(&self, operation: Operation, target: &Target) -> Option<RetryRank> {
        let rank = self.retry_rank(operation, target)?;
        let lasting = self.last_failed_at.filter(|_| self.is_quarantined(target));
        Some(lasting.map_or(rank, |failed_at| RetryRank::Lasting { due: rank.due().max(failed_at) }))
    }

    pub fn is_full(&self) -> bool {
        self.is_full && self.may_have_room.is_empty()
    }

    pub fn knows_a_full_zone(&self) -> bool {
        !self.full_zones.is_empty()
    }

    /// `pending` has the zone of each pending registration.
    pub fn found_no_room_for(&mut self, target: &Target, pending: &BTreeMap<Target, Option<Name>>) {
        self.full_zones.extend(pending.get(target).cloned());
        self.may_have_room.clear();
        self.look_for_room(pending);
    }

    pub fn look_for_room(&mut self, pending: &BTreeMap<Target, Option<Name>>) {
        let elsewhere = pending.iter().filter(|(it, zone)| !self.full_zones.contains(zone) && !self.is_quarantined(it));
        let elsewhere: Targets = elsewhere.map(|(target, _)| *target).collect();
        if self.may_have_room.is_empty() && !elsewhere.is_empty() {
            self.search = None;
        }
        self.may_have_room = elsewhere;
    }

    fn forget_full_zones(&mut self) {
        self.full_zones.clear();
        self.may_have_room.clear();
    }

    pub fn has_made_room(&self) -> bool {
        self.has_made_room
    }

    /// Lack of room is all that is wrong.
    pub fn is_only_full(&self) -> bool {
        self.is_full
            && self.quarantine.is_empty()
            && self.operations[Operation::Deregister as usize].problem().is_none()
    }

    pub fn is_making_room(&self) -> bool {
        self.make_room
    }

    /// How many of `targets` the next call may carry, or `None` if it is too soon for one. First attempts come first.
    pub fn batch_limit(&self, operation: Operation, targets: &[Target], now: Instant) -> Option<usize> {
        let most = self.search.filter(|it| it.operation == operation).map_or(usize::MAX, |it| it.batch_size);
        let in_other_zones = targets.iter().take_while(|target| self.may_have_room.contains(target)).count();
        if in_other_zones > 0 {
            return Some(in_other_zones.min(most));
        }
        if self.operations[operation as usize].backoff.waiting(now).is_some() {
            return None;
        }
        Some(if targets.iter().any(|target| self.is_quarantined(target)) { 1 } else { most })
    }

    pub fn succeeded(&mut self, operation: Operation) {
        self.operations[operation as usize] = Failures::default();
        self.has_made_room = operation == Operation::Deregister && (self.has_made_room || self.is_full);
        self.is_full = false;
        self.forget_full_zones();
        if let Some(search) = self.search.as_mut().filter(|search| search.operation == operation) {
            // Two good batches in a row mean that whatever was wrong is behind us.
            if search.last_batch_passed {
                search.batch_size = search.batch_size.saturating_mul(2);
            }
            search.last_batch_passed = true;
        }
        let register = &mut self.operations[Operation::Register as usize];
        let was_full = register.problem().is_some_and(|problem| problem.reason == Reason::TargetsRefused);
        if operation == Operation::Deregister && (was_full || self.make_room) {
            *register = Failures::default();
            self.make_room = false;
            self.search = None;
        }
    }

    pub fn failed(&mut self, operation: Operation, batch: &[Target], error: &aws::Error, diff: &Diff, cx: &Context) {
        let action = Action::from(operation);
        self.last_failed_at = Some(cx.now);
        if error.kind.pace() == Pace::Slow && !batch.iter().any(|target| self.is_quarantined(target)) {
            self.refused_afresh(cx.now);
        }
        if !matches!(error.kind, ErrorKind::Invalid | ErrorKind::TooManyTargets) {
            self.forget_full_zones();
        }
        self.is_full |= error.kind == ErrorKind::TooManyTargets && batch.len() == 1;
        let culprits = culprits(batch, error);
        let can_remove = |target| self.allows(Operation::Deregister, target, cx.now);
        let can_make_room = diff.pending(Operation::Deregister).keys().any(can_remove) && self.may_have_room.is_empty();
        match error.kind {
            ErrorKind::Invalid if !culprits.is_empty() => {
                self.search = None;
                for target in culprits {
                    self.quarantine.entry(target).or_default().record(error, action, &cx.config.retry, cx.now);
                }
            }
            ErrorKind::Invalid | ErrorKind::TooManyTargets if batch.len() > 1 => {
                self.search = Some(Search { operation, batch_size: batch.len() / 2, last_batch_passed: false });
            }
            ErrorKind::TooManyTargets if can_make_room => self.make_room = true,
            _ => self.operations[operation as usize].record(error, action, &cx.config.retry, cx.now),
        }
    }

    /// Forgets the failures of work that is no longer pending.
    pub fn keep_pending(&mut self, diff: &Diff) {
        if diff.is_empty() {
            *self = Self::default();
            return;
        }
        let register = diff.pending(Operation::Register);
        let deregister = diff.pending(Operation::Deregister);
        self.quarantine.retain(|target, _| register.contains_key(target) || deregister.contains_key(target));
        self.is_full &= !register.is_empty();
        self.make_room &= deregister.keys().any(|target| !self.quarantine.contains_key(target));
        for operation in [Operation::Register, Operation::Deregister] {
            if diff.pending(operation).is_empty() {
                self.operations[operation as usize] = Failures::default();
            }
        }
    }

    pub fn refused_afresh(&mut self, now: Instant) {
        self.last_refused_at = Some(now);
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
        if let Some(problem) = self.operations.iter().find_map(Failures::problem) {
            return Some(problem.clone());
        }
        let (target, failures) = self.quarantine.first_key_value()?;
        let why = &failures.problem()?.message;
        // With no count, the message stays the same while more are found, which saves a record write for each.
        let message = format!("AWS refuses {target}, and perhaps other pending targets: {why}");
        Some(Problem::new(Reason::TargetsRefused, message))
    }
}

/// The targets of a refused batch that the error is about, as far as can be told.
pub(super) fn culprits(batch: &[Target], error: &aws::Error) -> Vec<Target> {
    if batch.len() == 1 {
        return batch.to_vec();
    }
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && !".:-".contains(c);
    let words: Vec<&str> = error.message.split(is_separator).map(|word| word.trim_end_matches('.')).collect();
    batch.iter().filter(|target| words.contains(&target.id.to_string().as_str())).copied().collect()
}
