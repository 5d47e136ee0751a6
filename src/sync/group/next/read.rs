//! A group's next read: to learn its members, for a pod's gate, or to check on LBC.

use std::time::Duration;

use super::{CallPlanner, NextCall};
use crate::{
    model::Instant,
    schedule::{CheckRank, Poll, ReadRank},
    sync::{binding::TrackedBinding, outbox::HoldReason},
};

/// After waiting this long, a pod's group is polled this many times less often.
const SLOWER_POLLS: [(Duration, u32); 2] = [(Duration::from_secs(600), 15), (Duration::from_secs(120), 5)];

impl CallPlanner<'_> {
    /// Whether a read is allowed now, and could be made sense of.
    pub fn can_read(&self) -> bool {
        let Self { cx, group, .. } = *self;
        let is_in_focus = cx.policy.focus.as_ref().is_none_or(|focus| group.bindings.contains(focus));
        let lacks_a_ledger =
            group.is_shared && cx.role.is_active() && self.managers().any(|tracked| tracked.term.ledger.is_none());
        let is_backing_off = group.term.read_failures.backoff.waiting(cx.now).is_some();
        group.is_managed() && is_in_focus && !lacks_a_ledger && !is_backing_off
    }

    /// A read of members that are unknown or in doubt.
    pub(super) fn read(&self, queued: Option<ReadRank>, has_check: bool) -> NextCall<ReadRank> {
        let Self { cx, group, .. } = *self;
        let recheck_at = group.members.recheck_at();
        if group.members.trusted().is_some() && recheck_at.is_none_or(|at| at > cx.now) {
            return NextCall::Idle;
        }
        let of_binding = |tracked: &TrackedBinding| Some(tracked.read_rank(cx.index.binding(&tracked.key)?, cx));
        let rank = if recheck_at.is_some() {
            ReadRank::Recovery(cx.now)
        } else if let Some(since) = group.diff.dates().min() {
            ReadRank::Change(since)
        } else {
            let Some(rank) = self.managers().filter_map(of_binding).min() else { return NextCall::Idle };
            rank
        };
        // Waiting work keeps its place, unless it has just become more urgent.
        match queued.filter(|queued| !queued.is_retry()).map_or(rank, |queued| queued.min(rank)) {
            recovery @ ReadRank::Recovery(_) => NextCall::Ready(recovery),
            // A check is a read too, and knows better when one is worth the quota.
            _ if has_check => NextCall::Idle,
            ReadRank::First(_) if self.may_have_lost_an_intent() => NextCall::Blocked(HoldReason::EarlierTerm),
            rank => NextCall::Ready(rank),
        }
    }

    /// A lost record may have held an intent. A read that nothing waits for is put off until one is enough.
    fn may_have_lost_an_intent(&self) -> bool {
        let owner = self.group.ownership.owner().and_then(|key| self.cx.index.binding(key));
        let was_served = owner.is_some_and(|owner| owner.has_been_served());
        was_served && self.cx.earlier_writes_show_at().is_some_and(|at| at > self.cx.now)
    }

    /// The next read of health, for a gate or for targets that stay.
    pub(super) fn poll(&self, is_registering: bool) -> Option<Poll> {
        let Self { cx, group, .. } = *self;
        let waits = &group.term.waits;
        // The health of a new target says nothing before it is registered.
        let of_waits = waits.next_poll(group.read_at, cx).zip(waits.since()).filter(|_| !is_registering);
        let polls = self.gate_poll().into_iter().chain(of_waits);
        let (due, since) = polls.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        Some(Poll { due, since: since.max(group.term.registered_at.unwrap_or(since)), last_read: group.read_at })
    }

    /// When the group is next to be read for a pod's sake, and since when the newest pod has waited.
    /// Only a registered target can turn healthy.
    fn gate_poll(&self) -> Option<(Instant, Instant)> {
        let Self { cx, lbc, group, .. } = *self;
        let members = group.members.trusted()?;
        let gated = group.seats(self.bindings).flat_map(|seat| seat.gated_pods());
        let waiting_since = gated.filter(|pod| pod.is_registered(members)).map(|pod| pod.since);
        let newest = waiting_since.clone().max()?;
        let turn = lbc.gate_turn(&group.term.lbc, waiting_since.min()?, cx)?;
        let slowdown = SLOWER_POLLS.iter().find(|(after, _)| cx.now - newest > *after).map_or(1, |(_, factor)| *factor);
        let due = group.read_at.map_or(newest, |at| at + *cx.config.gates.poll_interval * slowdown);
        Some((due.max(turn), newest))
    }

    /// The group's place among the checks, if it has a change that is not yet ours to write.
    pub(super) fn check(&self) -> Option<CheckRank> {
        let Self { cx, lbc, group, .. } = *self;
        if !cx.policy.runs_beside_lbc {
            return None;
        }
        let progress = &group.term.lbc;
        let waiting = group.diff.dates().filter(|since| !lbc.is_our_turn(progress, *since, cx));
        let since = waiting.chain(progress.unchecked_change()).min()?;
        Some(CheckRank { can_wait: !progress.is_urgent(), since })
    }
}
