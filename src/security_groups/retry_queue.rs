//! Jobs that are due now, or again after a failure.

use std::collections::{BTreeMap, BTreeSet};

use super::{error::RetryableError, progress::Progress};
use crate::{
    config,
    model::{Instant, Problem},
    schedule::Backoff,
};

/// A job stays in the queue until it is removed, however often it is handed out.
pub struct RetryQueue<K> {
    retry: config::Retry,
    jobs: BTreeMap<K, Job>,
    by_due_time: BTreeSet<(Instant, K)>,
}

struct Job {
    due: Instant,
    backoff: Backoff,
    /// Why the last try failed.
    problem: Option<Problem>,
}

impl Job {
    fn new(due: Instant) -> Self {
        Self { due, backoff: Backoff::default(), problem: None }
    }
}

impl<K: Clone + Ord> RetryQueue<K> {
    pub fn new(retry: &config::Retry) -> Self {
        Self { retry: retry.clone(), jobs: BTreeMap::new(), by_due_time: BTreeSet::new() }
    }

    /// Makes the job due now, even if it is backing off. One that is due already keeps its place.
    pub fn add(&mut self, key: &K) {
        let now = Instant::now();
        let mut job = self.take(key).unwrap_or_else(|| Job::new(now));
        job.due = job.due.min(now);
        self.put(key, job);
    }

    pub fn failed(&mut self, key: &K, error: RetryableError) {
        let now = Instant::now();
        let mut job = self.take(key).unwrap_or_else(|| Job::new(now));
        job.backoff.fail(now, error.pace, &self.retry);
        job.due = job.backoff.waiting(now).unwrap_or(now);
        job.problem = Some(error.problem);
        self.put(key, job);
    }

    pub fn remove(&mut self, key: &K) {
        self.take(key);
    }

    /// The jobs that are due, the longest-waiting first.
    pub fn due(&self) -> impl Iterator<Item = K> {
        let now = Instant::now();
        self.by_due_time.iter().take_while(move |(due, _)| *due <= now).map(|(_, key)| key.clone())
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.by_due_time.first().map(|(due, _)| *due)
    }

    pub fn contains(&self, key: &K) -> bool {
        self.jobs.contains_key(key)
    }

    /// Why the job's last try failed.
    pub fn problem(&self, key: &K) -> Option<&Problem> {
        self.jobs.get(key)?.problem.as_ref()
    }

    pub fn progress(&self, key: &K) -> Progress {
        let Some(job) = self.jobs.get(key) else { return Progress::Done };
        match &job.problem {
            Some(problem) => Progress::Failed(problem.clone()),
            None => Progress::Pending,
        }
    }

    pub fn overall_progress(&self) -> Progress {
        Progress::of_all(self.jobs.keys().map(|key| self.progress(key)))
    }

    fn take(&mut self, key: &K) -> Option<Job> {
        let job = self.jobs.remove(key)?;
        self.by_due_time.remove(&(job.due, key.clone()));
        Some(job)
    }

    fn put(&mut self, key: &K, job: Job) {
        self.by_due_time.insert((job.due, key.clone()));
        self.jobs.insert(key.clone(), job);
    }
}
