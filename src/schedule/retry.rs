//! The one rule for work that has failed, whatever the queue: retries together get a small share of the calls.

use std::{cmp::Reverse, num::NonZeroU32};

use super::Bucket;
use crate::model::Instant;

/// Failures in a row after which they are more than a hiccup.
pub const PERSISTENT: u32 = 3;
const AT_ONCE: NonZeroU32 = NonZeroU32::new(2).unwrap();

/// A place among the retries. A hiccup goes ahead of lasting failures, and those take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RetryRank {
    /// The newest goes first, since those before it in a long queue are likelier to be a common fault's.
    Hiccup {
        failures: u32,
        due: Reverse<Instant>,
    },
    Lasting {
        due: Instant,
    },
}

impl RetryRank {
    pub fn new(failures: u32, due: Instant) -> Self {
        if failures < PERSISTENT { Self::Hiccup { failures, due: Reverse(due) } } else { Self::Lasting { due } }
    }

    pub fn due(self) -> Instant {
        match self {
            Self::Hiccup { due: Reverse(due), .. } | Self::Lasting { due } => due,
        }
    }
}

/// Only retries that fail count against the share, so work resumes at full speed after an outage.
#[derive(Debug)]
pub struct RetryShare(Bucket);

impl RetryShare {
    pub fn new(per_second: f64, now: Instant) -> Self {
        Self(Bucket::new(per_second, AT_ONCE, now))
    }

    /// How many retries may leave now.
    pub fn room(&self, now: Instant) -> usize {
        (1..=AT_ONCE.get()).filter(|count| self.0.ready_at(*count, now) <= now).count()
    }

    /// The first moment, `now` or later, at which one may leave.
    pub fn ready_at(&self, now: Instant) -> Instant {
        self.0.ready_at(1, now)
    }

    pub fn retry_left(&mut self, now: Instant) {
        self.0.take(now);
    }

    pub fn retry_succeeded(&mut self, now: Instant) {
        self.0.give_back(now);
    }
}
