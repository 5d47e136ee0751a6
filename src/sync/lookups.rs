//! Groups and tags that a binding needs and the cache lacks.

use std::collections::{BTreeMap, BTreeSet};

use super::refusals::Failure;
use crate::{
    aws::{self, Action, ErrorKind, LOOKUP_BATCH, Topic},
    cluster::binding::Binding,
    config::Retry,
    model::{Access, Arn, GroupRef, Instant, ObjectKey, Problem, Reason},
    schedule::{Pace, Queue, ReadRank},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Question {
    pub group: GroupRef,
    pub topic: Topic,
    pub access: Access,
}

impl Question {
    pub fn new(binding: &Binding, topic: Topic, group: GroupRef) -> Self {
        Self { access: binding.access.clone(), topic, group }
    }
}

#[derive(Debug)]
struct Lookup {
    waiting: BTreeSet<ObjectKey>,
    rank: ReadRank,
    in_flight: bool,
    /// One missing group fails a whole batch, so the members of a refused batch go singly.
    alone: bool,
    failure: Failure,
    missing: Option<Problem>,
}

#[derive(Debug, Default)]
pub struct Lookups {
    entries: BTreeMap<Question, Lookup>,
    /// Holds no empty queue.
    ready: BTreeMap<Access, Queue<Question, ReadRank>>,
    resting: Queue<Question, Instant>,
}

impl Lookups {
    pub fn want(&mut self, question: &Question, key: &ObjectKey, rank: ReadRank) {
        let lookup = self.entries.entry(question.clone()).or_insert_with(|| Lookup {
            waiting: BTreeSet::new(),
            rank,
            in_flight: false,
            alone: false,
            failure: Failure::default(),
            missing: None,
        });
        lookup.waiting.insert(key.clone());
        if lookup.failure.backoff.failures() == 0 {
            lookup.rank = lookup.rank.min(rank);
            let rank = (!lookup.in_flight).then_some(lookup.rank);
            self.queue(question, rank, None);
        }
    }

    pub fn forget(&mut self, question: Option<&Question>, key: &ObjectKey) {
        if let Some((question, lookup)) = question.and_then(|it| Some((it, self.entries.get_mut(it)?))) {
            lookup.waiting.remove(key);
            if lookup.waiting.is_empty() {
                self.found(question);
            }
        }
    }

    /// Ends a lookup, and returns the bindings that were waiting for it.
    pub fn found(&mut self, question: &Question) -> BTreeSet<ObjectKey> {
        let Some(lookup) = self.entries.remove(question) else { return BTreeSet::new() };
        self.queue(question, None, None);
        lookup.waiting
    }

    fn queue(&mut self, question: &Question, rank: Option<ReadRank>, rest_until: Option<Instant>) {
        self.resting.set(question, rest_until);
        let ready = self.ready.entry(question.access.clone()).or_default();
        ready.set(question, rank);
        if ready.first().is_none() {
            self.ready.remove(&question.access);
        }
    }

    pub fn problem(&self, question: &Question) -> Option<&Problem> {
        let lookup = self.entries.get(question)?;
        lookup.missing.as_ref().or(lookup.failure.problem())
    }

    /// Whether some identity has asked for this group, and has had no answer of any kind.
    pub fn is_under_way(&self, arn: &Arn) -> bool {
        GroupRef::all(arn).into_iter().any(|group| {
            let first = Question { group, topic: Topic::Group, access: None };
            let mut asked =
                self.entries.range(&first..).take_while(|(it, _)| (&it.group, it.topic) == (&first.group, first.topic));
            asked.any(|(_, lookup)| lookup.failure.backoff.failures() == 0)
        })
    }

    pub fn waiting_for<'a>(&'a self, question: &Question) -> impl Iterator<Item = &'a ObjectKey> + use<'a> {
        self.entries.get(question).into_iter().flat_map(|lookup| &lookup.waiting)
    }

    /// One queue for each identity.
    pub fn queues(&self) -> impl Iterator<Item = &Queue<Question, ReadRank>> {
        self.ready.values()
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.resting.first().map(|(at, _)| at)
    }

    pub fn wake(&mut self, now: Instant) {
        while let Some(question) = self.resting.pop_through(now) {
            let refused = |lookup: &Lookup| lookup.missing.is_some() || lookup.failure.is_refusal();
            let rank = self.entries.get(&question).map(|it| if refused(it) { ReadRank::Retry(now) } else { it.rank });
            self.queue(&question, rank, None);
        }
    }

    /// Takes a lookup, with those close behind it that can share its call.
    pub fn start_batch(&mut self, first: &Question) -> Vec<GroupRef> {
        let shares = |question: &Question| self.entries.get(question).is_some_and(|lookup| !lookup.alone);
        let kind = |question: &Question| (question.topic, std::mem::discriminant(&question.group));
        let queued = self.ready.get(&first.access).into_iter().flat_map(Queue::iter).map(|(_, question)| question);
        let alike = queued
            .take(LOOKUP_BATCH)
            .filter(|it| *it == first || (shares(first) && shares(it) && kind(it) == kind(first)));
        let batch: Vec<Question> = alike.cloned().collect();
        for question in &batch {
            self.queue(question, None, None);
            self.entries.entry(question.clone()).and_modify(|lookup| lookup.in_flight = true);
        }
        batch.into_iter().map(|question| question.group).collect()
    }

    pub fn missing(&mut self, question: &Question, retry: &Retry, now: Instant) {
        let Some(lookup) = self.entries.get_mut(question) else { return };
        let place = if question.access.is_some() { "the role's account" } else { "this account" };
        let message = format!(
            "target group {} does not exist in {place} and this region: create it, or correct the binding",
            question.group.as_str()
        );
        (lookup.in_flight, lookup.alone) = (false, true);
        lookup.missing = Some(Problem::new(Reason::TargetGroupNotFound, message));
        lookup.failure.backoff.fail(now, Pace::Slow, retry);
        let until = lookup.failure.backoff.waiting(now);
        self.queue(question, None, until.or(Some(now)));
    }

    pub fn failed(&mut self, batch: &[Question], error: &aws::Error, action: Action, retry: &Retry, now: Instant) {
        // AWS calls an ARN of another account or region invalid.
        let some_missing = matches!(error.kind, ErrorKind::GroupNotFound | ErrorKind::Invalid);
        if let ([question], true) = (batch, some_missing) {
            return self.missing(question, retry, now);
        }
        for question in batch {
            let Some(lookup) = self.entries.get_mut(question) else { continue };
            lookup.in_flight = false;
            lookup.alone |= some_missing;
            if !some_missing && error.kind != ErrorKind::Throttled {
                lookup.missing = None;
                lookup.failure.record(error, action, retry, now);
            }
            let until = lookup.failure.backoff.waiting(now);
            self.queue(question, None, until.or(Some(now)));
        }
    }
}
