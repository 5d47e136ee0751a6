//! The recent failures of one kind of call to AWS.

use crate::{
    aws::{self, Action},
    config::Retry,
    model::{Instant, Problem},
    schedule::{Backoff, PERSISTENT, Pace},
};

#[derive(Debug, Default)]
pub struct Failures {
    pub backoff: Backoff,
    last: Option<(Pace, Problem)>,
}

impl Failures {
    pub fn record(&mut self, error: &aws::Error, action: Action, retry: &Retry, now: Instant) {
        self.backoff.fail(now, error.kind.pace(), retry);
        self.last = Some((error.kind.pace(), error.problem(action)));
    }

    /// The last was a refusal, which waiting will not mend.
    pub fn is_refusal(&self) -> bool {
        matches!(self.last, Some((Pace::Slow, _)))
    }

    /// The problem, once it is worth reporting.
    pub fn problem(&self) -> Option<&Problem> {
        let (_, problem) = self.last.as_ref()?;
        (self.is_refusal() || self.backoff.failures() >= PERSISTENT).then_some(problem)
    }
}
