//! A group's next calls: what each would be, what it waits for, and its rank in the queue.

mod read;
mod write;

use std::time::Duration;

use strum::IntoEnumIterator;
use write::Write;

use super::{Group, ownership::Ownership};
use crate::{
    model::{Instant, Operation, Safeguard},
    plan::Verdict,
    schedule::{CheckRank, Poll, ReadRank, Removals},
    sync::{
        binding::{Bindings, TrackedBinding},
        context::Context,
        lbc::Lbc,
        outbox::HoldReason,
    },
};

/// How often a group with no owner yet looks whether its rivals' lookups have ended.
const RIVAL_POLL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub enum NextCall<T> {
    #[default]
    Idle,
    Blocked(HoldReason),
    Ready(T),
}

impl<T> NextCall<T> {
    pub fn ready(&self) -> Option<&T> {
        match self {
            Self::Ready(call) => Some(call),
            Self::Idle | Self::Blocked(_) => None,
        }
    }
}

/// A group's place in each queue, and what it waits for.
#[derive(Debug, Default)]
pub struct NextCalls {
    pub write: NextCall<Write>,
    pub read: NextCall<ReadRank>,
    /// When to read the health of targets whose pods wait on a gate, or that decide whether others stay.
    pub poll: Option<Poll>,
    /// A read to see whether LBC has made a change.
    pub check: Option<CheckRank>,
    /// What it owes to stopping pods, whether or not it can write now.
    pub removals: Removals,
    /// How many writes it queues for: one for its registrations, and one for its removals.
    pub owed_writes: usize,
    pub(super) held_for: Option<HoldReason>,
    /// The write waits for a request that hangs or fails.
    pub(super) is_stalled: bool,
    pub(super) awaits_a_watch: bool,
    pub(super) plan_again_at: Option<Instant>,
}

/// Works out one group's next calls from the state of this instant.
#[derive(Clone, Copy)]
pub struct CallPlanner<'a> {
    pub cx: &'a Context,
    pub lbc: &'a Lbc,
    pub bindings: &'a Bindings,
    pub group: &'a Group,
}

impl<'a> CallPlanner<'a> {
    /// `queued_read` is the place that the group has in the read queue now.
    ///
    /// The skip rule takes effect here: a group that it skips joins no queue. Only the audit reads such a group.
    pub fn plan(&self, queued_read: Option<ReadRank>) -> NextCalls {
        let mut calls = match self.group.verdict {
            Some(Verdict::Pass(_)) => self.calls_of_a_pass(queued_read),
            Some(Verdict::Skip(_)) | None => NextCalls::default(),
        };
        calls.removals = self.group.removals();
        if calls.write.ready().is_some_and(|write| !write.rank.is_retry()) {
            calls.owed_writes = Operation::iter().filter(|it| !self.group.diff.pending(*it).is_empty()).count();
        }
        calls.held_for = self.held_for(&calls);
        calls.awaits_a_watch = !self.group.diff.pending(Operation::Deregister).is_empty() && !self.view_is_current();
        calls.plan_again_at = self.next_timer(&calls);
        calls
    }

    fn calls_of_a_pass(&self, queued_read: Option<ReadRank>) -> NextCalls {
        let mut calls = NextCalls { write: self.wanted_write(), ..NextCalls::default() };
        let is_registering = calls.write.ready().is_some_and(|write| write.operation == Operation::Register);
        if let Some(why) = calls.write.ready().and_then(|write| self.stalled_for(write)) {
            calls.write = NextCall::Blocked(why);
            calls.is_stalled = true;
        }
        if self.group.in_flight.is_some() || !self.can_read() {
            return calls;
        }
        calls.check = self.check();
        calls.read = self.read(queued_read, calls.check.is_some());
        if calls.read.ready().is_none() {
            calls.poll = self.poll(is_registering);
        }
        // Any read serves every purpose. After a failure the next is a retry, whatever it is for.
        if let Some(retry) = self.group.term.read_failures.backoff.rank()
            && (calls.read.ready().is_some() || calls.poll.is_some() || calls.check.is_some())
        {
            (calls.read, calls.poll, calls.check) = (NextCall::Ready(ReadRank::Retry(retry)), None, None);
        }
        calls
    }

    fn managers(&self) -> impl Iterator<Item = &'a TrackedBinding> + Clone + use<'a> {
        self.group.managers(self.bindings)
    }

    fn view_is_current(&self) -> bool {
        self.managers().all(|tracked| self.cx.index.feeds.is_current(&tracked.key.namespace))
            || Safeguard::RelistGuard.is_removed()
    }

    /// What keeps the group from matching its endpoints, other than the quota.
    fn held_for(&self, calls: &NextCalls) -> Option<HoldReason> {
        match (&calls.write, &calls.read) {
            (NextCall::Ready(write), _) => write.prerequisites.first().map(|prerequisite| prerequisite.why),
            (NextCall::Blocked(why), _) | (NextCall::Idle, NextCall::Blocked(why)) => Some(*why),
            (NextCall::Idle, _) if self.group.awaits_replacements() => Some(HoldReason::LastWorkingTargets),
            (NextCall::Idle, _) if !self.group.roster.foreign().is_empty() => Some(HoldReason::ForeignTargets),
            (NextCall::Idle, _) => self
                .group
                .seats(self.bindings)
                .any(|seat| seat.desired().braking.is_some())
                .then_some(HoldReason::Brake),
        }
    }

    /// When the plan would change for time's sake alone.
    fn next_timer(&self, calls: &NextCalls) -> Option<Instant> {
        let Self { cx, group, .. } = *self;
        let mut timers = vec![
            group.term.intent_until,
            group.members.recheck_at(),
            group.term.read_failures.backoff.waiting(cx.now),
            group.term.refusals.next_retry(cx.now),
            group.term.waits.health_goes_stale_at(),
        ];
        match group.ownership {
            Ownership::Abandoned => return None,
            Ownership::Undecided(_) => timers.push(Some(cx.now + RIVAL_POLL)),
            Ownership::Frozen(_) | Ownership::Sole(_) | Ownership::Shared { .. } => {}
        }
        if matches!(calls.read, NextCall::Blocked(HoldReason::EarlierTerm)) {
            timers.push(cx.earlier_writes_show_at());
        }
        timers
            .into_iter()
            .flatten()
            .chain(group.deadline_timers())
            .chain(group.late_times())
            .filter(|at| *at > cx.now)
            .min()
    }
}
