//! The buckets and queues of each AWS account, so that one account's backlog delays no other.

use strum::EnumCount;

use super::{Engine, assist::CheckRank};
use crate::{
    config::RateLimits,
    model::{Access, AccountId, Arn, Instant},
    schedule::{Lane, Queue, Quota, ReadRank, WriteRank},
};

/// `None` is tgsync's own account.
pub type AccountKey = Option<AccountId>;

/// For each lane, since when its next call has been waiting for tokens.
pub type Starved = [Option<Instant>; Lane::COUNT];

/// A group's place in each queue.
#[derive(Default)]
pub struct Places {
    pub write: Option<WriteRank>,
    pub read: Option<ReadRank>,
    pub poll: Option<Instant>,
    pub check: Option<CheckRank>,
}

#[derive(Debug)]
pub struct Account {
    pub quota: Quota,
    pub writes: Queue<Arn, WriteRank>,
    pub reads: Queue<Arn, ReadRank>,
    /// Groups that a pod waits on, by when each is next due.
    pub polls: Queue<Arn, Instant>,
    pub next_poll: Instant,
    /// Groups with a change that another controller may or may not have made.
    pub checks: Queue<Arn, CheckRank>,
    /// Beside another controller, the time of the next read that nothing urgent waits for.
    pub next_leisurely: Instant,
    pub starved: Starved,
    /// The same, as of the round before.
    pub was_starved: Starved,
}

impl Account {
    pub fn new(limits: &RateLimits, now: Instant) -> Self {
        Self {
            quota: Quota::new(limits, now),
            writes: Queue::default(),
            reads: Queue::default(),
            polls: Queue::default(),
            next_poll: now,
            checks: Queue::default(),
            next_leisurely: now,
            starved: Starved::default(),
            was_starved: Starved::default(),
        }
    }

    pub fn queue(&mut self, arn: &Arn, Places { write, read, poll, check }: Places) {
        self.checks.set(arn, check);
        self.writes.set(arn, write);
        self.reads.set(arn, read);
        self.polls.set(arn, poll);
    }
}

impl Engine {
    /// A role in tgsync's own account draws on the same buckets as tgsync itself.
    pub(super) fn account_of(&self, access: &Access) -> AccountKey {
        access.as_ref().map(|role| &role.account).filter(|id| self.own_account.as_ref() != Some(id)).cloned()
    }

    pub(super) fn open_account(&mut self, access: &Access, now: Instant) -> AccountKey {
        let key = self.account_of(access);
        self.accounts.entry(key.clone()).or_insert_with(|| {
            let mut account = Account::new(&self.config.rate_limits, now);
            account.quota.take_over(now);
            account
        });
        key
    }
}
