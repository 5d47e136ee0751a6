//! Work that is due now, or again after a failure.

use std::collections::{BTreeMap, BTreeSet};

use super::Setback;
use crate::{
    config,
    model::{Instant, Problem},
    schedule::Backoff,
};

/// A job stays on the agenda until it is `done`.
pub struct Agenda<K> {
    jobs: BTreeMap<K, Job>,
    order: BTreeSet<(Instant, K)>,
}

struct Job {
    due: Instant,
    backoff: Backoff,
    problem: Option<Problem>,
}

impl<K: Clone + Ord> Agenda<K> {
    pub fn new() -> Self {
        Self { jobs: BTreeMap::new(), order: BTreeSet::new() }
    }

    /// Makes the job due now. One that is due already keeps its place.
    pub fn add(&mut self, key: &K) {
        let now = Instant::now();
        self.change(key, |job| job.due = job.due.min(now));
    }

    pub fn failed(&mut self, key: &K, setback: Setback, retry: &config::Retry) {
        let now = Instant::now();
        self.change(key, |job| {
            job.backoff.fail(now, setback.pace, retry);
            job.due = job.backoff.waiting(now).unwrap_or(now);
            job.problem = Some(setback.problem);
        });
    }

    pub fn done(&mut self, key: &K) {
        if let Some(job) = self.jobs.remove(key) {
            self.order.remove(&(job.due, key.clone()));
        }
    }

    /// Up to `limit` jobs that are due, the longest-waiting first.
    pub fn due(&self, limit: usize) -> Vec<K> {
        let now = Instant::now();
        self.order.iter().take_while(|(due, _)| *due <= now).take(limit).map(|(_, key)| key.clone()).collect()
    }

    pub fn next(&self) -> Option<Instant> {
        self.order.first().map(|(due, _)| *due)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.jobs.keys()
    }

    pub fn contains(&self, key: &K) -> bool {
        self.jobs.contains_key(key)
    }

    /// Why the job's last try failed.
    pub fn problem(&self, key: &K) -> Option<&Problem> {
        self.jobs.get(key)?.problem.as_ref()
    }

    fn change(&mut self, key: &K, change: impl FnOnce(&mut Job)) {
        let new = || Job { due: Instant::now(), backoff: Backoff::default(), problem: None };
        let job = self.jobs.entry(key.clone()).or_insert_with(new);
        self.order.remove(&(job.due, key.clone()));
        change(job);
        self.order.insert((job.due, key.clone()));
    }
}
