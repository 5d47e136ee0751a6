//! Spends the tokens: picks each call to AWS, most urgent first, at the moment that it can leave.

mod account;
mod checks;
mod reads;
mod round;
mod writes;

use std::collections::BTreeMap;

pub use account::Account;
use round::Round;

use super::{
    binding::Bindings,
    catalog::Catalog,
    context::Context,
    group::{Backlog, CallPlanner, Groups, NextCalls},
    lbc::Lbc,
    outbox::{AccountKey, AwsJob, KubeTask, Outbox, Purpose},
    worklist::Worklist,
};
use crate::{
    aws::{Call, ErrorKind, Source},
    config::Config,
    model::{Arn, Cursor, Instant, ObjectKey},
    schedule::{Audit, ReadRank, Removals, Served, Urgency, WriteRank},
};

#[derive(Debug)]
pub struct Scheduler {
    /// Each has its own buckets and queues, so that one account's backlog delays no other.
    accounts: BTreeMap<AccountKey, Account>,
    places: BTreeMap<Arn, Place>,
    audit: Audit,
}

/// Where a group queues.
#[derive(Debug, Default)]
struct Place {
    account: AccountKey,
    /// Since when its queued write or read has been waiting.
    waiting_since: Option<Instant>,
    /// Its part of the account's.
    owed_writes: usize,
}

/// The other parts, as a dispatch needs them.
pub struct Dispatch<'a> {
    pub cx: &'a Context,
    pub catalog: &'a mut Catalog,
    pub lbc: &'a Lbc,
    pub bindings: &'a Bindings,
    pub groups: &'a mut Groups,
    pub work: &'a mut Worklist,
    pub out: &'a mut Outbox,
    /// Requests to Kubernetes, of the kinds that writes wait for, that have had no answer for long.
    pub hanging_requests: usize,
}

impl Dispatch<'_> {
    fn planner(&self, arn: &Arn) -> Option<CallPlanner<'_>> {
        Some(CallPlanner { cx: self.cx, lbc: self.lbc, bindings: self.bindings, group: self.groups.get(arn)? })
    }
}

impl Scheduler {
    pub fn new(config: &Config, now: Instant) -> Self {
        Self {
            accounts: [(None, Account::new(&config.rate_limits, now))].into(),
            places: BTreeMap::new(),
            audit: Audit::new(*config.audit.interval, now),
        }
    }

    pub fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.accounts.values()
    }

    pub fn account_of(&self, arn: &Arn) -> Option<(&AccountKey, &Account)> {
        self.accounts.get_key_value(&self.places.get(arn)?.account)
    }

    pub fn audit(&self) -> &Audit {
        &self.audit
    }

    pub fn waiting_since(&self, arn: &Arn) -> Option<Instant> {
        self.places.get(arn)?.waiting_since
    }

    pub fn queued_read(&self, arn: &Arn) -> Option<ReadRank> {
        let account = self.accounts.get(&self.places.get(arn)?.account)?;
        account.read_queues().into_iter().find_map(|queue| queue.rank(arn))
    }

    fn open_account(&mut self, key: &AccountKey, cx: &Context) -> &mut Account {
        self.accounts.entry(key.clone()).or_insert_with(|| {
            // Another replica may have been using its quota until now.
            let mut account = Account::new(&cx.config.rate_limits, cx.now);
            account.quota.take_over(cx.now);
            account
        })
    }

    /// Puts a group in the queues of `account` for these calls, and takes it out of all others.
    pub fn enqueue(&mut self, arn: &Arn, account: AccountKey, calls: &NextCalls, cx: &Context) {
        let former = self.places.get(arn).map(|place| place.account.clone());
        if former.as_ref() != Some(&account) {
            self.leave_account(arn, cx.now);
            self.open_account(&account, cx).groups += 1;
        }
        let owed_before = self.places.get(arn).map_or(0, |place| place.owed_writes);
        let queues = self.open_account(&account, cx);
        queues.owed_writes = queues.owed_writes - owed_before + calls.owed_writes;
        queues.enqueue(arn, calls);
        queues.drain.set(arn, calls.removals, cx.now);
        let place = self.places.entry(arn.clone()).or_insert_with(|| {
            self.audit.rest(arn, cx.now);
            Place::default()
        });
        place.account = account;
        place.owed_writes = calls.owed_writes;
        place.waiting_since = match (calls.write.ready(), calls.read.ready()) {
            (Some(write), _) => Some(write.since),
            (None, Some(_)) => place.waiting_since.or(Some(cx.now)),
            (None, None) => None,
        };
    }

    /// What stands between a group that has just queued for a write and its being in sync.
    pub fn backlog_before(&self, arn: &Arn, calls: &NextCalls, cx: &Context) -> Option<Backlog> {
        let (_, account) = self.account_of(arn)?;
        let writes = match calls.write.ready().filter(|write| !write.rank.is_retry())?.rank {
            WriteRank::NoLiveTarget(_) | WriteRank::Deadline(_) if calls.owed_writes == 1 => account.writes.urgent(),
            _ => account.owed_writes,
        };
        Backlog::new(writes, account.quota.time_for_writes(writes, cx.now), cx)
    }

    fn leave_account(&mut self, arn: &Arn, now: Instant) {
        if let Some(place) = self.places.get_mut(arn)
            && let Some(account) = self.accounts.get_mut(&place.account)
        {
            account.owed_writes -= std::mem::take(&mut place.owed_writes);
            account.dequeue(arn);
            account.drain.set(arn, Removals::default(), now);
            account.groups -= 1;
        }
    }

    pub fn group_removed(&mut self, arn: &Arn, now: Instant) {
        self.leave_account(arn, now);
        self.places.remove(arn);
        self.audit.remove(arn);
    }

    /// Any read counts as the group's audit.
    pub fn group_read(&mut self, arn: &Arn, sent: Instant) {
        self.audit.rest(arn, sent);
    }

    pub fn audit_throttled(&mut self, arn: &Arn) {
        self.audit.repeat(arn);
    }

    /// A standby follows the leader's audit, to go on from the same place.
    pub fn cursor_moved(&mut self, cursor: Cursor, now: Instant) {
        self.audit.follow(cursor, now);
    }

    pub fn call_ended(&mut self, job: &AwsJob, error: Option<ErrorKind>, now: Instant) {
        let served = match error {
            Some(ErrorKind::Throttled) => Served::Throttled,
            Some(kind) if kind.is_ambiguous() => Served::Unknown,
            _ => Served::Yes,
        };
        if let Some(account) = self.accounts.get_mut(&job.account) {
            account.quota.settle(job.ticket, served, now);
            if error.is_none() {
                account.quota.succeeded(job.ticket, now);
            }
        }
    }

    pub fn term_began(&mut self, cx: &Context) {
        for account in self.accounts.values_mut() {
            account.quota.take_over(cx.now);
            if account.drain.is_under_way(cx.now) {
                account.quota.take_over_in_a_drain(cx.now);
            }
        }
        // The last leader's final writes may not show in a read yet.
        self.audit.pause_until(cx.now + *cx.config.aws.read_lag);
    }

    /// Sends every call that the tokens allow, in the order of urgency below.
    ///
    /// Returns the tasks that the writes at the head of the queues are waiting for.
    pub fn dispatch(&mut self, parts: &mut Dispatch) -> Vec<(ObjectKey, KubeTask)> {
        let cx = parts.cx;
        let is_active = cx.role.is_active();
        self.accounts.retain(|key, account| key.is_none() || !account.is_unused(cx.now));
        for access in parts.catalog.lookups().identities() {
            self.open_account(&parts.catalog.account_of(access), cx);
        }
        let mut prerequisites = Vec::new();
        for (key, account) in &mut self.accounts {
            account.begin_round();
            let mut round = Round { parts, key, account };
            // Only an election has any use for the answer.
            if key.is_none() && !cx.policy.is_dry() {
                round.send_probe();
            }
            if is_active {
                round.give_up_kept_targets();
                prerequisites.extend(round.send_writes());
                let spare_time_check = round.send_due_checks();
                round.send_reads(|rank| matches!(rank, ReadRank::Recovery(_) | ReadRank::Change(_)));
                round.send_reads(ReadRank::is_retry);
                round.send_gate_polls();
                if let Some(arn) = spare_time_check {
                    round.send_check_at_leisure(arn);
                }
            }
            if key.is_none() {
                round.send_vpc_lookups();
                if cx.policy.does_background_work {
                    round.send_page(Source::Tagging);
                }
                round.send_page(Source::Describe);
            }
            if is_active {
                round.send_reads(|rank| !rank.is_retry());
            }
        }
        if !is_active {
            return prerequisites;
        }
        if cx.config.audit.enabled && cx.policy.does_background_work {
            self.send_audits(parts);
        }
        if let Some(at) = parts.catalog.lookups().next_wake() {
            parts.out.wake_at(at);
        }
        prerequisites
    }

    fn send_audits(&mut self, parts: &mut Dispatch) {
        let cx = parts.cx;
        loop {
            let arn = match self.audit.next(cx.now) {
                Ok(arn) => arn,
                Err(Some(later)) => return parts.out.wake_at(later),
                Err(None) => return,
            };
            // A group that is frozen, or that is to be read anyway, loses its turn.
            let is_auditable = |planner: &CallPlanner| planner.group.members.trusted().is_some() && planner.can_read();
            let Some(planner) = parts.planner(&arn).filter(is_auditable) else {
                self.audit.rest(&arn, cx.now);
                continue;
            };
            // The reply to the call in flight brings the next round.
            if planner.group.in_flight.is_some() {
                return;
            }
            let Some(Place { account: key, .. }) = self.places.get(&arn) else { return };
            let Some(account) = self.accounts.get_mut(key) else { return };
            let mut round = Round { parts, key, account };
            let Some(ticket) = round.admit_at_leisure(Urgency::Background) else { return };
            self.audit.advance(&arn, cx.now);
            self.audit.pause_until(cx.now + round.read_gap(cx.config.audit.read_percent.share()));
            round.send_for_group(Call::Members(arn), Purpose::Audit, ticket);
        }
    }
}
