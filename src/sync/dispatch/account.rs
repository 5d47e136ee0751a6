//! The buckets and queues of one AWS account.

use std::time::Duration;

use strum::EnumCount;

use crate::{
    config::RateLimits,
    model::{Arn, Instant},
    schedule::{
        CheckRank, DrainBacklog, Lane, PollQueue, Queue, Quota, ReadRank, SHARE_OF_REMOVALS, Ticket, Urgency,
        WriteQueue,
    },
    sync::{context::Context, group::NextCalls},
};

const UNUSED_AFTER: Duration = Duration::from_secs(60);

/// For each lane, since when its next call has been waiting for tokens.
type Starved = [Option<Instant>; Lane::COUNT];

#[derive(Debug)]
pub struct Account {
    pub quota: Quota,
    pub writes: WriteQueue,
    pub drain: DrainBacklog,
    reads: Queue<Arn, ReadRank>,
    retried_reads: Queue<Arn, ReadRank>,
    pub polls: PollQueue,
    pub(super) next_poll: Instant,
    /// Groups with a change that LBC may or may not have made.
    pub(super) checks: Queue<Arn, CheckRank>,
    /// A long queue of checks is not looked over again before then.
    pub(super) next_look_at_checks: Instant,
    /// Beside LBC, the time of the next read that nothing urgent waits for.
    pub(super) next_at_leisure: Instant,
    /// How many groups queue here.
    pub(super) groups: usize,
    /// How many writes its queued groups need at the least.
    pub(super) owed_writes: usize,
    last_asked: Instant,
    starved: Starved,
    /// The same, as of the round before. A wait ends unmeasured if a round asks for no token.
    was_starved: Starved,
}

impl Account {
    pub(super) fn new(limits: &RateLimits, now: Instant) -> Self {
        Self {
            quota: Quota::new(limits, now),
            writes: WriteQueue::default(),
            drain: DrainBacklog::new(now),
            reads: Queue::default(),
            retried_reads: Queue::default(),
            polls: PollQueue::default(),
            next_poll: now,
            checks: Queue::default(),
            next_look_at_checks: now,
            next_at_leisure: now,
            groups: 0,
            owed_writes: 0,
            last_asked: now,
            starved: Starved::default(),
            was_starved: Starved::default(),
        }
    }

    /// How many removals a second it can count on. LBC spends from the same bucket, and knows no deadline.
    pub fn removal_rate(&self, cx: &Context) -> f64 {
        let share = if cx.policy.runs_beside_lbc { SHARE_OF_REMOVALS / 2.0 } else { SHARE_OF_REMOVALS };
        self.quota.rate(Lane::Write, cx.now) * share
    }

    /// First attempts, and retries.
    pub fn read_queues(&self) -> [&Queue<Arn, ReadRank>; 2] {
        [&self.reads, &self.retried_reads]
    }

    /// No group is in it, and its buckets have long been full.
    pub(super) fn is_unused(&self, now: Instant) -> bool {
        self.groups == 0 && self.quota.is_idle() && now - self.last_asked > UNUSED_AFTER
    }

    pub(super) fn enqueue(&mut self, arn: &Arn, calls: &NextCalls) {
        self.writes.set(arn, calls.write.ready().map(|write| write.rank));
        let read = calls.read.ready().copied();
        self.reads.set(arn, read.filter(|rank| !rank.is_retry()));
        self.retried_reads.set(arn, read.filter(|rank| rank.is_retry()));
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
        self.last_asked = now;
        let this_round = self.starved[lane as usize].take();
        let since = self.was_starved[lane as usize].take().or(this_round).unwrap_or(now);
        let admitted = self.quota.admit(lane, urgency, now);
        if admitted.is_err() {
            self.starved[lane as usize] = Some(since);
        }
        admitted.map(|ticket| (ticket, now - since))
    }
}
