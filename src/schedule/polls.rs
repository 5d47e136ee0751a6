//! The order of the reads of health, when more are due than their share of the quota allows.

use super::Queue;
use crate::model::{Arn, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Poll {
    pub due: Instant,
    /// When the newest of the waits that it is for began.
    pub since: Instant,
    pub last_read: Option<Instant>,
}

impl Poll {
    /// How likely it is to bring news. The longer a wait has lasted, the longer it is likely to go on.
    fn promise(&self, now: Instant) -> f64 {
        let unread = now - self.last_read.map_or(self.since, |at| at.max(self.since));
        unread.as_secs_f64() / (now - self.since).as_secs_f64().max(1.0).powi(2)
    }
}

/// Polls go by turns to the group that is longest overdue, and to the most promising.
#[derive(Debug, Default)]
pub struct PollQueue {
    polls: Queue<Arn, Poll>,
    last_was_by_age: bool,
}

impl PollQueue {
    pub fn set(&mut self, arn: &Arn, poll: Option<Poll>) {
        self.polls.set(arn, poll);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.polls.first().map(|(poll, _)| poll.due)
    }

    pub fn due(&self, now: Instant) -> impl Iterator<Item = (Poll, &Arn)> {
        self.polls.iter().take_while(move |(poll, _)| poll.due <= now)
    }

    /// Chooses the group for a poll that is leaving.
    pub fn take_turn(&mut self, now: Instant) -> Option<Arn> {
        self.last_was_by_age = !self.last_was_by_age;
        let chosen = if self.last_was_by_age {
            self.due(now).next()
        } else {
            self.due(now).max_by(|(a, _), (b, _)| a.promise(now).total_cmp(&b.promise(now)))
        };
        chosen.map(|(_, arn)| arn.clone())
    }
}
