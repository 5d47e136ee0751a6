//! A group's next call: what it would be, what it waits for, and where it stands in the queues.

use std::time::Duration;

use super::{Chore, Engine, accounts::Places, group::Group};
use crate::{
    model::{Arn, Instant, Now, ObjectKey, Operation, Safeguard, Target},
    schedule::{ReadRank, WriteRank},
};

/// The write that a group would make now.
#[derive(Debug)]
pub struct Write {
    pub operation: Operation,
    pub targets: Vec<Target>,
    pub since: Instant,
    pub rank: WriteRank,
}

impl Engine {
    fn is_current_for(&self, group: &Group) -> bool {
        group.active.iter().all(|key| self.index.feeds.is_current(&key.namespace))
            || Safeguard::RelistGuard.is_removed()
    }

    /// Works out the next write from the state of this instant.
    pub(super) fn next_write(&self, group: &Group, now: Instant) -> Option<Write> {
        if self.duty.is_dry() || group.diff.is_empty() || group.in_flight.is_some() || group.zones.awaits_vpc {
            return None;
        }
        let (members, desired) = (group.members.trusted()?, self.desired_in(group));
        let (current, no_live_target) = (self.is_current_for(group), members.is_disjoint(&desired));
        let next = |quarantined: bool| {
            let allowed = |operation, target: &Target| {
                let is_time = match operation {
                    // An address takes a new QUIC id only once it is out under the old one.
                    Operation::Register => !target.has_place_in(members),
                    Operation::Deregister => current && !self.active(group).any(|(_, bound)| bound.holds(target, now)),
                };
                is_time
                    && group.diff.pending(operation).get(target).is_some_and(|since| self.is_our_turn(group, *since))
                    && group.refusals.allows(operation, target, now)
                    && group.refusals.is_quarantined(target) == quarantined
            };
            group.diff.next(allowed, no_live_target)
        };
        // Targets that were refused before come last, so that they hold nothing back.
        let (operation, since, mut targets) = next(false).or_else(|| next(true))?;
        // What a snapshot has confirmed does not wait for the rest, which steady change would keep renewing.
        let is_confirmed =
            |target: &Target| self.active(group).all(|(_, it)| self.is_confirmed(it, operation, *target, now));
        if targets.iter().any(is_confirmed) {
            targets.retain(is_confirmed);
        }
        let mut most = group.refusals.batch_limit(operation, &targets, now)?.min(*self.config.aws.batch_size as usize);
        if group.refusals.is_making_room() {
            // One old target stays until a new one is in.
            most = most.min(members.len().saturating_sub(1).max(1));
        }
        targets.truncate(most);
        // Work that AWS refuses goes to the back each time, so that it cannot hog the quota.
        let turn = since.max(group.refusals.last_refused_at().unwrap_or(since));
        let rank = if no_live_target && operation == Operation::Register && !group.refusals.are_many() {
            WriteRank::NoLiveTarget(turn)
        } else {
            let wrong =
                group.diff.pending(Operation::Register).len().max(group.diff.pending(Operation::Deregister).len());
            WriteRank::change(turn, wrong, desired.len())
        };
        Some(Write { operation, targets, since, rank })
    }

    /// What must happen in Kubernetes before `write` may leave.
    pub(super) fn obstacles(&self, arn: &Arn, group: &Group, write: &Write, now: Instant) -> Vec<(ObjectKey, Chore)> {
        let mut obstacles = Vec::new();
        for (key, bound) in self.active(group) {
            let Some(binding) = self.index.binding(key) else { continue };
            let intent_stored = self.own_record(key, binding).zip(self.term()).is_some_and(|(record, term)| {
                record.has_intent_of(term) && record.spec.target_group.as_ref().is_some_and(|group| group.arn == *arn)
            });
            // A write of the record that is under way, or of unknown fate, could be the one that closes it.
            let intent_stands = intent_stored && !bound.record_in_doubt && !bound.attempt(Chore::Record).is_running();
            let unproven = self.is_behind_record(key, bound)
                || !write.targets.iter().all(|target| self.is_confirmed(bound, write.operation, *target, now));
            let needs = [
                (Chore::Finalizer, !binding.has_finalizer()),
                (
                    Chore::Record,
                    group.is_owned_by(key) && !intent_stands && !binding.deleting && !Safeguard::Intent.is_removed(),
                ),
                // The last leader may have let it go, and then nothing would ever remove these targets.
                (Chore::Binding, binding.has_finalizer() && !bound.confirmed && !unproven),
                (Chore::Snapshot, unproven),
                (Chore::Ledger, group.shared && !bound.ledger_allows(write)),
            ];
            obstacles.extend(needs.into_iter().filter(|(_, needed)| *needed).map(|(chore, _)| (key.clone(), chore)));
        }
        obstacles
    }

    /// Whether a read could be made sense of now.
    pub(super) fn is_readable(&self, group: &Group, now: Instant) -> bool {
        let knows_its_own =
            !group.shared || self.leadership.is_none() || self.active(group).all(|(_, it)| it.ledger.is_some());
        !group.active.is_empty()
            && self.is_in_focus(&group.bindings)
            && knows_its_own
            && group.read_failure.backoff.waiting(now).is_none()
    }

    fn next_read(&self, group: &Group, queued: Option<ReadRank>, now: Now) -> Option<ReadRank> {
        let recheck_at = group.members.recheck_at();
        if group.members.trusted().is_some() && recheck_at.is_none_or(|at| at > now.mono) {
            return None;
        }
        let ranks = self.active(group).filter_map(|(key, bound)| Some(bound.read_rank(self.index.binding(key)?, now)));
        let rank = match recheck_at {
            _ if group.read_failure.is_refusal() => ReadRank::Retry(now.mono),
            Some(_) => ReadRank::Recovery(now.mono),
            None => ranks.min()?,
        };
        // Waiting work keeps its place, unless it has just become more urgent.
        Some(queued.map_or(rank, |queued| queued.min(rank)))
    }

    /// A lost record may have held an intent. A read that nothing waits for is put off until one is enough.
    fn deferral(&self, group: &Group, read: Option<ReadRank>, now: Instant) -> Option<Instant> {
        let owner = self.index.binding(group.owner.as_ref()?)?;
        let can_wait = matches!(read, Some(ReadRank::First(_))) && owner.observed_generation.is_some();
        self.inherited_until().filter(|until| can_wait && *until > now)
    }

    pub(super) fn enqueue(&mut self, arn: &Arn, group: &mut Group, now: Now) {
        let backing_off = |(key, chore): (ObjectKey, Chore)| {
            self.bindings.get(&key).is_some_and(|bound| bound.attempt(chore).backoff.waiting(now.mono).is_some())
        };
        let write = self
            .next_write(group, now.mono)
            .filter(|it| !self.obstacles(arn, group, it, now.mono).into_iter().any(backing_off));
        let queued = self.accounts.get(&group.account).and_then(|account| account.reads.rank(arn));
        let readable = group.in_flight.is_none() && self.is_readable(group, now.mono);
        let check = self.check_rank(group).filter(|_| readable);
        // A check is a read too, and knows better when one is worth the quota.
        let read = self.next_read(group, queued, now);
        let read = read.filter(|rank| readable && (check.is_none() || matches!(rank, ReadRank::Recovery(_))));
        let deferred = self.deferral(group, read, now.mono);
        let read = read.filter(|_| deferred.is_none());
        let poll = self.next_poll(group, now.mono).filter(|_| readable && read.is_none());

        let before = std::mem::replace(&mut group.account, self.open_account(&group.access, now.mono));
        if before != group.account {
            self.accounts.entry(before).and_modify(|account| account.queue(arn, Places::default()));
        }
        let rank = write.as_ref().map(|write| write.rank);
        self.accounts
            .entry(group.account.clone())
            .and_modify(|account| account.queue(arn, Places { write: rank, read, poll, check }));
        group.waiting_since = write.map(|write| write.since).or(read.map(|_| group.waiting_since.unwrap_or(now.mono)));
        if !group.diff.pending(Operation::Deregister).is_empty() && !self.is_current_for(group) {
            self.paused.insert(arn.clone());
        }
        let timers = [
            group.awaits_rivals.then(|| now.mono + Duration::from_secs(1)),
            deferred,
            group.armed_until,
            group.members.recheck_at(),
            group.read_failure.backoff.waiting(now.mono),
            group.refusals.next_retry(now.mono),
        ];
        let timer = timers.into_iter().flatten().filter(|at| *at > now.mono && group.owner.is_some()).min();
        self.group_timers.set(arn, timer);
    }
}
