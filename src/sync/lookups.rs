//! Groups that a binding names and the cache lacks.

use std::collections::{BTreeMap, BTreeSet};

use super::refusals::Failure;
use crate::{
    aws::{self, Action, ErrorKind, LOOKUP_BATCH},
    config::Retry,
    model::{GroupRef, Instant, ObjectKey, Problem, Reason},
    schedule::{Pace, Queue, ReadRank},
};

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
    entries: BTreeMap<GroupRef, Lookup>,
    ready: Queue<GroupRef, ReadRank>,
    resting: Queue<GroupRef, Instant>,
}

pub fn not_found(reference: &GroupRef) -> Problem {
    let message = format!(
        "target group {} does not exist in this account and region: create it, or correct the binding",
        reference.as_str()
    );
    Problem::new(Reason::TargetGroupNotFound, message)
}

impl Lookups {
    pub fn want(&mut self, reference: &GroupRef, key: &ObjectKey, rank: ReadRank) {
        let lookup = self.entries.entry(reference.clone()).or_insert_with(|| Lookup {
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
            self.ready.set(reference, (!lookup.in_flight).then_some(lookup.rank));
        }
    }

    pub fn forget(&mut self, reference: Option<&GroupRef>, key: &ObjectKey) {
        if let Some((reference, lookup)) = reference.and_then(|it| Some((it, self.entries.get_mut(it)?))) {
            lookup.waiting.remove(key);
            if lookup.waiting.is_empty() {
                self.found(reference);
            }
        }
    }

    /// Ends a lookup, and returns the bindings that were waiting for it.
    pub fn found(&mut self, reference: &GroupRef) -> BTreeSet<ObjectKey> {
        self.ready.set(reference, None);
        self.resting.set(reference, None);
        self.entries.remove(reference).map(|lookup| lookup.waiting).unwrap_or_default()
    }

    pub fn problem(&self, reference: &GroupRef) -> Option<&Problem> {
        let lookup = self.entries.get(reference)?;
        lookup.missing.as_ref().or(lookup.failure.problem())
    }

    pub fn waiting_for(&self, reference: &GroupRef) -> impl Iterator<Item = &ObjectKey> {
        self.entries.get(reference).into_iter().flat_map(|lookup| &lookup.waiting)
    }

    pub fn queue(&self) -> &Queue<GroupRef, ReadRank> {
        &self.ready
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.resting.first().map(|(at, _)| at)
    }

    pub fn wake(&mut self, now: Instant) {
        while let Some(reference) = self.resting.pop_through(now) {
            if let Some(lookup) = self.entries.get(&reference) {
                let refused = lookup.missing.is_some() || lookup.failure.is_refusal();
                self.ready.set(&reference, Some(if refused { ReadRank::Retry(now) } else { lookup.rank }));
            }
        }
    }

    /// Takes the most urgent lookup, with those close behind it that can share its call.
    pub fn start_batch(&mut self) -> Vec<GroupRef> {
        let shares = |reference: &GroupRef| self.entries.get(reference).is_some_and(|lookup| !lookup.alone);
        let mut queued = self.ready.iter().map(|(_, reference)| reference).take(LOOKUP_BATCH);
        let Some(first) = queued.next() else { return Vec::new() };
        let alike = |other: &&GroupRef| {
            shares(first) && shares(other) && std::mem::discriminant(first) == std::mem::discriminant(*other)
        };
        let batch: Vec<GroupRef> = std::iter::once(first).chain(queued.filter(alike)).cloned().collect();
        for reference in &batch {
            self.ready.set(reference, None);
            self.entries.entry(reference.clone()).and_modify(|lookup| lookup.in_flight = true);
        }
        batch
    }

    pub fn missing(&mut self, reference: &GroupRef, retry: &Retry, now: Instant) {
        let Some(lookup) = self.entries.get_mut(reference) else { return };
        (lookup.in_flight, lookup.alone) = (false, true);
        lookup.missing = Some(not_found(reference));
        lookup.failure.backoff.fail(now, Pace::Slow, retry);
        self.ready.set(reference, None);
        self.resting.set(reference, lookup.failure.backoff.waiting(now).or(Some(now)));
    }

    pub fn failed(&mut self, batch: &[GroupRef], error: &aws::Error, retry: &Retry, now: Instant) {
        // AWS calls an ARN of another account or region invalid.
        if let ([reference], ErrorKind::GroupNotFound | ErrorKind::Invalid) = (batch, error.kind) {
            return self.missing(reference, retry, now);
        }
        let split = batch.len() > 1 && matches!(error.kind, ErrorKind::GroupNotFound | ErrorKind::Invalid);
        for reference in batch {
            let Some(lookup) = self.entries.get_mut(reference) else { continue };
            lookup.in_flight = false;
            lookup.alone |= split;
            if !split && error.kind != ErrorKind::Throttled {
                lookup.missing = None;
                lookup.failure.record(error, Action::DescribeTargetGroups, retry, now);
            }
            self.resting.set(reference, lookup.failure.backoff.waiting(now).or(Some(now)));
        }
    }
}
