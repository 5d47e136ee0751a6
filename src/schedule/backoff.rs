//! Doubling delays between attempts.

use std::time::Duration;

use super::RetryRank;
use crate::{config, model::Instant};

const LONGEST_MODERATE_DELAY: Duration = Duration::from_secs(60);

/// How soon a failure is likely to pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// An outage, which ends by itself.
    Quick,
    /// Kubernetes refuses a request that targets or pods wait for.
    Moderate,
    /// Any other refusal, which lasts until somebody fixes its cause.
    Slow,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    pub fn fail(&mut self, now: Instant, pace: Pace, retry: &config::Retry) {
        let (first, longest) = match pace {
            Pace::Quick => (Duration::from_millis(100), *retry.outage_max_delay),
            Pace::Moderate => (Duration::from_secs(1), LONGEST_MODERATE_DELAY.min(*retry.refusal_max_delay)),
            Pace::Slow => (Duration::from_secs(1), *retry.refusal_max_delay),
        };
        self.until = Some(now + (first * 2u32.pow(self.failures.min(20))).min(longest));
        self.failures = self.failures.saturating_add(1);
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// `None` until something has failed.
    pub fn rank(&self) -> Option<RetryRank> {
        Some(RetryRank::new(self.failures, self.until?))
    }

    /// The end of the delay, if it is still running.
    pub fn waiting(&self, now: Instant) -> Option<Instant> {
        self.until.filter(|until| *until > now)
    }
}
