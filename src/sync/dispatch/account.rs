//! The buckets and queues of one AWS account.

use std::time::Duration;

use strum::EnumCount;

use crate::{
    config::RateLimits,
    model::{Arn, Instant},
    schedule::{CheckRank, Lane, Queue, Quota, ReadRank, Ticket, Urgency, WriteRank},
    sync::group::NextCalls,
};

/// For each lane, since when its next call has been waiting for tokens.
type Starved = [Option<Instant>; Lane::COUNT];

#[derive(Debug)]
pub struct Account {
    pub quota: Quota,
    pub writes: Queue<Arn, WriteRank>,
    pub reads: Queue<Arn, ReadRank>,
    /// Groups that a pod waits on, by when each is next due.
    pub polls: Queue<Arn, Instant>,
    pub(super) next_poll: Instant,
    /// Groups with a change that LBC may or may not have made.
    pub(super) checks: Queue<Arn, CheckRank>,
    /// Beside LBC, the time of the next read that nothing urgent waits for.
    pub(super) next_at_leisure: Instant,
    starved: Starved,
    /// The same, as of the round before. A wait ends unmeasured if a round asks for no token.
    was_starved: Starved,
}

impl Account {
    pub(super) fn new(limits: &RateLimits, now: Instant) -> Self {
        Self {
            quota: Quota::new(limits, now),
            writes: Queue::default(),
            reads: Queue::default(),
            polls: Queue::default(),
            next_poll: now,
            checks: Queue::default(),
            next_at_leisure: now,
            starved: Starved::default(),
            was_starved: Starved::default(),
        }
    }

    pub(super) fn enqueue(&mut self, arn: &Arn, calls: &NextCalls) {
        self.writes.set(arn, calls.write.ready().map(|write| write.rank));
        self.reads.set(arn, calls.read.ready().copied());
        self.polls.set(arn, calls.poll);
        self.checks.set(arn, calls.check);
    }

    pub(super) fn dequeue(&mut self, arn: &Arn) {
        self.enqueue(arn, &NextCalls::default());
    }

    pub(super) fn begin_round(&mut self) {
        self.was_starved = std::mem::take(&mut self.starved);
    }

    /// Takes a call's tokens, and says how long it has waited for them. An error is the time to ask again.
    pub(super) fn admit(&mut self, lane: Lane, urgency: Urgency, now: Instant) -> Result<(Ticket, Duration), Instant> {
        let this_round = self.starved[lane as usize].take();
        let since = self.was_starved[lane as usize].take().or(this_round).unwrap_or(now);
        let admitted = self.quota.admit(lane, urgency, now);
        if admitted.is_err() {
            self.starved[lane as usize] = Some(since);
        }
        admitted.map(|ticket| (ticket, now - since))
    }
}
