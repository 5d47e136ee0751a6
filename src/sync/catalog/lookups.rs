//! Groups and tags that a binding needs and the cache lacks.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    aws::{self, Action, ErrorKind, LOOKUP_BATCH, Topic},
    config::Retry,
    model::{Access, AccountId, Arn, GroupRef, Instant, ObjectKey, Problem, Reason},
    schedule::{Pace, Queue, ReadRank},
    sync::failures::Failures,
};

/// One thing to ask AWS about one group, as one identity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lookup {
    pub group: GroupRef,
    pub topic: Topic,
    pub access: Access,
}

#[derive(Debug)]
struct Entry {
    waiting: BTreeSet<ObjectKey>,
    rank: ReadRank,
    in_flight: bool,
    /// One missing group fails a whole batch, so the members of a refused batch go singly.
    alone: bool,
    failures: Failures,
    missing: Option<Problem>,
}

/// Only lookups of one queue can share a call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct QueueKey {
    access: Access,
    is_for_retries: bool,
}

/// Where a lookup waits.
enum Place {
    Nowhere,
    Ready(ReadRank),
    Resting(Instant),
}

#[derive(Debug, Default)]
pub struct Lookups {
    entries: BTreeMap<Lookup, Entry>,
    /// By the account of the role, if there is one. Holds no empty queue and no empty map.
    ready: BTreeMap<Option<AccountId>, BTreeMap<QueueKey, Queue<Lookup, ReadRank>>>,
    resting: Queue<Lookup, Instant>,
}

impl Lookups {
    pub fn problem(&self, lookup: &Lookup) -> Option<&Problem> {
        let entry = self.entries.get(lookup)?;
        entry.missing.as_ref().or(entry.failures.problem())
    }

    /// Whether some identity has asked for this group, and has had no answer of any kind.
    pub fn is_under_way(&self, arn: &Arn) -> bool {
        GroupRef::all(arn).into_iter().any(|group| {
            let first = Lookup { group, topic: Topic::Group, access: None };
            let is_alike = |lookup: &Lookup| lookup.group == first.group && lookup.topic == first.topic;
            let mut asked = self.entries.range(&first..).take_while(|(lookup, _)| is_alike(lookup));
            asked.any(|(_, entry)| entry.failures.backoff.failures() == 0)
        })
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue<Lookup, ReadRank>> {
        self.ready.values().flat_map(BTreeMap::values)
    }

    /// Those that have a lookup queued.
    pub fn identities(&self) -> impl Iterator<Item = &Access> {
        self.ready.values().flat_map(BTreeMap::keys).map(|key| &key.access)
    }

    /// The queues of the roles in an account, or given `None` those of tgsync's own identity.
    pub(super) fn queues_of(
        &self,
        account: &Option<AccountId>,
    ) -> impl Iterator<Item = &Queue<Lookup, ReadRank>> + use<'_> {
        self.ready.get(account).into_iter().flat_map(BTreeMap::values)
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.resting.first().map(|(at, _)| at)
    }

    pub(super) fn waiting_for<'a>(&'a self, lookup: &Lookup) -> impl Iterator<Item = &'a ObjectKey> + use<'a> {
        self.entries.get(lookup).into_iter().flat_map(|entry| &entry.waiting)
    }

    pub(super) fn want(&mut self, lookup: &Lookup, key: &ObjectKey, rank: ReadRank) {
        let entry = self.entries.entry(lookup.clone()).or_insert_with(|| Entry {
            waiting: BTreeSet::new(),
            rank,
            in_flight: false,
            alone: false,
            failures: Failures::default(),
            missing: None,
        });
        entry.waiting.insert(key.clone());
        if entry.failures.backoff.failures() == 0 {
            entry.rank = entry.rank.min(rank);
            let place = if entry.in_flight { Place::Nowhere } else { Place::Ready(entry.rank) };
            self.move_to(lookup, place);
        }
    }

    pub(super) fn forget(&mut self, lookup: &Lookup, key: &ObjectKey) {
        let Some(entry) = self.entries.get_mut(lookup) else { return };
        entry.waiting.remove(key);
        if entry.waiting.is_empty() {
            self.found(lookup);
        }
    }

    /// Ends a lookup, and returns the bindings that were waiting for it.
    pub(super) fn found(&mut self, lookup: &Lookup) -> BTreeSet<ObjectKey> {
        let Some(entry) = self.entries.remove(lookup) else { return BTreeSet::new() };
        self.move_to(lookup, Place::Nowhere);
        entry.waiting
    }

    pub(super) fn wake(&mut self, now: Instant) {
        while let Some(lookup) = self.resting.pop_through(now) {
            let Some(entry) = self.entries.get(&lookup) else { continue };
            let rank = entry.failures.backoff.rank().map_or(entry.rank, ReadRank::Retry);
            self.move_to(&lookup, Place::Ready(rank));
        }
    }

    /// Takes a lookup, with those close behind it that can share its call.
    pub(super) fn start_batch(&mut self, first: &Lookup) -> Vec<GroupRef> {
        let shares = |lookup: &Lookup| self.entries.get(lookup).is_some_and(|entry| !entry.alone);
        let kind = |lookup: &Lookup| (lookup.topic, std::mem::discriminant(&lookup.group));
        let joins =
            |lookup: &&Lookup| *lookup == first || (shares(first) && shares(lookup) && kind(lookup) == kind(first));
        let queue = self.queues_of(&account_of_role(&first.access)).find(|queue| queue.rank(first).is_some());
        let queued = queue.into_iter().flat_map(Queue::iter).map(|(_, lookup)| lookup);
        let batch: Vec<Lookup> = queued.take(LOOKUP_BATCH).filter(joins).cloned().collect();
        for lookup in &batch {
            self.move_to(lookup, Place::Nowhere);
            if let Some(entry) = self.entries.get_mut(lookup) {
                entry.in_flight = true;
            }
        }
        batch.into_iter().map(|lookup| lookup.group).collect()
    }

    pub(super) fn missing(&mut self, lookup: &Lookup, retry: &Retry, now: Instant) {
        let Some(entry) = self.entries.get_mut(lookup) else { return };
        let account = if lookup.access.is_some() { "the role's account" } else { "this account" };
        let message = format!(
            "target group {} does not exist in {account} and this region: create it, or correct the binding",
            lookup.group.as_str()
        );
        entry.in_flight = false;
        entry.alone = true;
        entry.missing = Some(Problem::new(Reason::TargetGroupNotFound, message));
        entry.failures.backoff.fail(now, Pace::Slow, retry);
        let until = entry.failures.backoff.waiting(now).unwrap_or(now);
        self.move_to(lookup, Place::Resting(until));
    }

    pub(super) fn failed(&mut self, batch: &[Lookup], error: &aws::Error, action: Action, retry: &Retry, now: Instant) {
        // AWS calls an ARN of another account or region invalid.
        let some_missing = matches!(error.kind, ErrorKind::GroupNotFound | ErrorKind::Invalid);
        if some_missing && let [lookup] = batch {
            return self.missing(lookup, retry, now);
        }
        for lookup in batch {
            let Some(entry) = self.entries.get_mut(lookup) else { continue };
            entry.in_flight = false;
            if some_missing {
                entry.alone = true;
            } else if error.kind != ErrorKind::Throttled {
                entry.missing = None;
                entry.failures.record(error, action, retry, now);
            }
            let until = entry.failures.backoff.waiting(now).unwrap_or(now);
            self.move_to(lookup, Place::Resting(until));
        }
    }

    fn move_to(&mut self, lookup: &Lookup, place: Place) {
        let (rank, rest_until) = match place {
            Place::Nowhere => (None, None),
            Place::Ready(rank) => (Some(rank), None),
            Place::Resting(until) => (None, Some(until)),
        };
        self.resting.set(lookup, rest_until);
        let account = account_of_role(&lookup.access);
        let queues = self.ready.entry(account.clone()).or_default();
        for is_for_retries in [false, true] {
            let key = QueueKey { access: lookup.access.clone(), is_for_retries };
            let queue = queues.entry(key.clone()).or_default();
            queue.set(lookup, rank.filter(|rank| rank.is_retry() == is_for_retries));
            if queue.first().is_none() {
                queues.remove(&key);
            }
        }
        if queues.is_empty() {
            self.ready.remove(&account);
        }
    }
}

fn account_of_role(access: &Access) -> Option<AccountId> {
    access.as_ref().map(|role| role.account.clone())
}
