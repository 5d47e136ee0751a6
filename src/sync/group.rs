//! One target group, the unit of work: who owns it, what it holds, and its place in the queues.

use super::{
    Engine,
    bound::Bound,
    refusals::{Failure, Refusals},
};
use crate::{
    model::{Arn, Instant, Now, ObjectKey, Operation, Target},
    plan::{self, Diff, Members, Verdict},
    schedule::{ReadRank, WriteRank},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InFlight {
    Read,
    Write,
}

#[derive(Debug, Default)]
pub struct Group {
    /// Every binding that names this group. Only the owner's targets count.
    pub bindings: Vec<ObjectKey>,
    pub owner: Option<ObjectKey>,
    pub members: Members,
    pub diff: Diff,
    /// At most one call at a time, so that a read never overlaps a write.
    pub in_flight: Option<InFlight>,
    /// A write is near, or just past. The intent stays open until then.
    pub armed_until: Option<Instant>,
    /// A snapshot in this term found the index right about this group, after so many watch outages.
    pub vouched: Option<u64>,
    /// The read that a cleanup starts with has been asked for.
    cleaning: bool,
    pub refusals: Refusals,
    pub read_failure: Failure,
    pub drift_streak: i32,
    pub verdict: Option<Verdict>,
    /// Since when the queued work has been waiting.
    pub waiting_since: Option<Instant>,
}

/// The write that a group would make now.
#[derive(Debug)]
pub struct Write {
    pub operation: Operation,
    pub targets: Vec<Target>,
    pub since: Instant,
    pub rank: WriteRank,
}

impl Group {
    pub fn wants_intent(&self, now: Instant) -> bool {
        self.in_flight == Some(InFlight::Write)
            || self.members.recheck_at().is_some()
            || self.armed_until.is_some_and(|until| until > now)
    }

    /// The members are known for certain, and are the desired ones.
    pub fn is_in_sync(&self) -> bool {
        self.members.trusted().is_some()
            && self.members.recheck_at().is_none()
            && self.diff.is_empty()
            && self.in_flight != Some(InFlight::Write)
    }

    pub fn is_owned_by(&self, key: &ObjectKey) -> bool {
        self.owner.as_ref() == Some(key)
    }

    pub fn end_term(&mut self) {
        self.members.disown();
        self.armed_until = None;
        self.vouched = None;
        self.refusals = Refusals::default();
        self.read_failure = Failure::default();
    }
}

impl Engine {
    pub(super) fn group_of(&self, bound: &Bound) -> Option<&Group> {
        self.groups.get(bound.arn()?).map(Box::as_ref)
    }

    /// Whether a leaving binding has nothing more to remove.
    pub(super) fn has_left(&self, key: &ObjectKey, bound: &Bound) -> bool {
        let Some(group) = self.group_of(bound) else { return false };
        if group.is_owned_by(key) {
            return bound.frozen.is_some() || (group.cleaning && group.is_in_sync());
        }
        // An heir without the finalizer could vanish too, and then nobody would clean up.
        self.active_owner(group).is_none_or(|(heir, _)| self.index.binding(heir).is_some_and(|it| it.has_finalizer()))
    }

    /// Brings a group's diff, queue entries and timer up to date, and its bindings' chores.
    pub(super) fn refresh(&mut self, arn: &Arn, now: Now) {
        let Some(mut group) = self.groups.remove(arn) else { return };
        let owner = self.pick_owner(&group.bindings);
        match &owner {
            Some(owner) => self.update_group(arn, &mut group, owner, now),
            None => group.owner = None,
        }
        self.enqueue(arn, &mut group, now);
        // An abandoned group is kept while a call is out, so that a new binding cannot overlap it.
        if owner.is_none() && group.in_flight.is_none() {
            self.paused.remove(arn);
            return self.audit.remove(arn);
        }
        let bindings = group.bindings.clone();
        self.groups.insert(arn.clone(), group);
        for key in &bindings {
            let moved = self.bindings.get(key).is_some_and(|bound| bound.leaving && self.has_left(key, bound))
                && self.index.binding(key).is_some_and(|binding| !binding.deleting)
                && self.leadership.is_some();
            let Some(bound) = self.bindings.get_mut(key) else { continue };
            bound.record_is_news = false;
            if moved {
                bound.dropped = Some(arn.clone());
                self.dirty_bindings.insert(key.clone());
            }
            self.review(key, now);
        }
    }

    /// The oldest binding keeps the group. One that is leaving hands it over, targets and all,
    /// to the next that can sync it.
    fn pick_owner(&self, keys: &[ObjectKey]) -> Option<ObjectKey> {
        let candidates = keys.iter().filter_map(|key| {
            // Creation times are whole seconds. In a tie, whoever holds the group keeps it.
            let newcomer = self.index.record(key).is_none_or(|record| record.status.targets.is_none());
            Some(((self.index.binding(key)?.created_at, newcomer, key), self.bindings.get(key)?))
        });
        let oldest = candidates.clone().min_by_key(|(age, _)| *age)?;
        let heir = candidates.filter(|(_, bound)| !bound.leaving).min_by_key(|(age, _)| *age);
        let ((.., key), _) = heir.filter(|(_, bound)| bound.frozen.is_none()).unwrap_or(oldest);
        Some(key.clone())
    }

    fn update_group(&mut self, arn: &Arn, group: &mut Group, owner: &ObjectKey, now: Now) {
        let (leading, settled_at) = (self.leadership.is_some(), now.mono + self.settle_time());
        let Some((binding, bound)) = self.index.binding(owner).zip(self.bindings.get_mut(owner)) else { return };
        let record = self.index.record(owner).filter(|record| {
            record.spec.binding_uid == binding.uid && record.spec.target_group.as_ref().is_some_and(|it| it.arn == *arn)
        });
        let new_owner = group.owner.replace(owner.clone()).as_ref() != Some(owner);

        if group.members.is_firsthand() {
            match record {
                // Another term wrote it after we took over, and so may have written to AWS too.
                Some(_) if bound.record_is_news => group.members.doubt(settled_at),
                None if bound.record_is_news => group.members.forget(),
                _ => {}
            }
        } else if !leading || new_owner || bound.record_is_news {
            // A checkpoint means that the other controller has been at work since the record.
            match record.filter(|_| !binding.checkpointed).and_then(|record| record.status.targets.as_ref()) {
                Some(targets) => group.members = Members::recorded(targets.iter().copied().collect()),
                None => group.members.forget(),
            }
            // A deletion is its own intent: in a namespace that is going, no record can be written.
            if binding.deleting || record.is_some_and(|record| record.status.intent.is_some()) {
                group.members.doubt(settled_at);
            }
            group.drift_streak = record.map_or(0, |record| record.status.drift_streak);
            group.cleaning = false;
        }
        if bound.leaving && !group.cleaning {
            group.members.require_read();
        }
        group.cleaning = bound.leaving;

        match group.members.known().filter(|_| bound.frozen.is_none()) {
            Some(members) => {
                let since = bound.changed_at.take().unwrap_or(now.mono);
                group.diff.update(members, &bound.desired().targets, since);
            }
            None => group.diff = Diff::default(),
        }
        group.refusals.keep_pending(&group.diff);
        group.verdict =
            bound.frozen.is_none().then(|| plan::verdict(binding, arn, self.index.record(owner), bound.desired()));
        if let Some(verdict) = group.verdict.filter(|_| std::mem::take(&mut bound.unjudged) && leading) {
            self.metrics.judged(verdict);
        }
    }

    /// The owner, if it may touch the group.
    pub(super) fn active_owner<'a>(&'a self, group: &'a Group) -> Option<(&'a ObjectKey, &'a Bound)> {
        let key = group.owner.as_ref()?;
        Some((key, self.bindings.get(key).filter(|bound| bound.frozen.is_none())?.as_ref()))
    }

    /// Works out the next write from the state of this instant.
    pub(super) fn next_write(&self, group: &Group, now: Instant) -> Option<Write> {
        let (key, bound) = self.active_owner(group).filter(|_| group.in_flight.is_none())?;
        let (members, desired) = (group.members.trusted()?, &bound.desired().targets);
        let current = self.index.feeds.is_current(&key.namespace);
        let no_live_target = members.is_disjoint(desired);
        let next = |quarantined: bool| {
            let allowed = |operation, target: &Target| {
                group.refusals.allows(operation, target, now)
                    && group.refusals.is_quarantined(target) == quarantined
                    && (operation == Operation::Register || (current && !bound.holds(target, now)))
            };
            group.diff.next(allowed, no_live_target)
        };
        // Targets that were refused before come last, so that they hold nothing back.
        let (operation, since, mut targets) = next(false).or_else(|| next(true))?;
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

    fn next_read(&self, arn: &Arn, group: &Group, now: Now) -> Option<ReadRank> {
        let (key, bound) = self.active_owner(group).filter(|_| group.in_flight.is_none())?;
        let recheck_at = group.members.recheck_at();
        let needed = group.members.trusted().is_none() || recheck_at.is_some_and(|at| at <= now.mono);
        if !needed || group.read_failure.backoff.waiting(now.mono).is_some() {
            return None;
        }
        let rank = match recheck_at {
            _ if group.read_failure.is_refusal() => ReadRank::Retry(now.mono),
            Some(_) => ReadRank::Recovery(now.mono),
            None => bound.read_rank(self.index.binding(key)?, now),
        };
        // Waiting work keeps its place, unless it has just become more urgent.
        Some(self.reads.rank(arn).map_or(rank, |queued| queued.min(rank)))
    }

    fn enqueue(&mut self, arn: &Arn, group: &mut Group, now: Now) {
        let stuck = |write: &Write| {
            let owner = self.active_owner(group).map(|(_, bound)| bound);
            let mut obstacles = self.obstacles(arn, group, write).into_iter();
            obstacles.any(|chore| owner.is_some_and(|bound| bound.attempt(chore).backoff.waiting(now.mono).is_some()))
        };
        let write = self.next_write(group, now.mono).filter(|write| !stuck(write));
        let read = self.next_read(arn, group, now);
        self.writes.set(arn, write.as_ref().map(|write| write.rank));
        self.reads.set(arn, read);
        group.waiting_since = write.map(|write| write.since).or(read.map(|_| group.waiting_since.unwrap_or(now.mono)));
        let current = group.owner.as_ref().is_none_or(|key| self.index.feeds.is_current(&key.namespace));
        if !current && !group.diff.pending(Operation::Deregister).is_empty() {
            self.paused.insert(arn.clone());
        }
        let timers = [
            group.armed_until,
            group.members.recheck_at(),
            group.read_failure.backoff.waiting(now.mono),
            group.refusals.next_retry(now.mono),
        ];
        let timer = timers.into_iter().flatten().filter(|at| *at > now.mono && group.owner.is_some()).min();
        self.group_timers.set(arn, timer);
    }
}
