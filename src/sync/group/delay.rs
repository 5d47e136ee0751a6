//! Whether a binding's change is served within moments. Only one that is not is worth reporting.

use std::time::Duration;

use super::{BindingInGroup, Group, NextCalls};
use crate::{
    model::{Instant, Operation, Timestamp},
    sync::{context::Context, outbox::HoldReason},
};

const MOMENT: Duration = Duration::from_secs(2);
/// An estimate that is overrun by this much is made anew.
const LEEWAY: Duration = Duration::from_secs(10);
/// The cause of a delay, when no other is known. It is never worth a write in place of another.
pub const VAGUE_DELAY: &str = "a change waits for its turn, or for an answer from AWS or the API server";

/// The writes that the quota must serve until a group is in sync, its own included.
#[derive(Clone, Copy, Debug)]
pub struct Backlog {
    writes: usize,
    pub ends_at: Timestamp,
    pub(super) outdated_at: Instant,
}

impl Backlog {
    /// `None` if that takes only a moment.
    pub fn new(writes: usize, wait: Duration, cx: &Context) -> Option<Self> {
        let ends_at = cx.wall.checked_add(wait).ok()?;
        (wait > MOMENT).then_some(Self { writes, ends_at, outdated_at: cx.now + wait + LEEWAY })
    }
}

impl Group {
    /// Keeps the backlog as it stood when the group joined it. `current` is the one that it would join now.
    pub(super) fn update_backlog(&mut self, current: Option<Backlog>, calls: &NextCalls, now: Instant) {
        let goes_on = calls.owed_writes > 0 || calls.held_for == Some(HoldReason::CallInFlight);
        self.backlog = self.backlog.filter(|earlier| goes_on && earlier.outdated_at > now).or(current);
    }

    /// Keeps track of how long its members have been unknown. Returns when that turns late, if it is yet to.
    pub(super) fn update_unread(&mut self, cx: &Context) -> Option<Instant> {
        let is_unread = cx.role.is_active() && self.members.known().is_none();
        self.term.unread_since = is_unread.then(|| self.term.unread_since.unwrap_or(cx.now));
        self.term.unread_since.map(|since| since + MOMENT).filter(|late_at| *late_at > cx.now)
    }

    /// Whether its members have been unknown for more than a moment, so that a change may be waiting unseen.
    pub fn is_read_late(&self, now: Instant) -> bool {
        self.term.unread_since.is_some_and(|since| since + MOMENT <= now)
    }

    /// When each pending change turns late.
    pub(super) fn late_times(&self) -> impl Iterator<Item = Instant> {
        self.diff.dates().map(|since| since + MOMENT)
    }
}

impl BindingInGroup<'_> {
    /// The date of its oldest pending change. Most changes of a shared group concern only one of its bindings.
    pub fn oldest_change_in(&self, group: &Group) -> Option<Instant> {
        let ledger = self.tracked.term.ledger.as_ref().filter(|_| group.is_shared && !group.diff.is_empty());
        let Some(ledger) = ledger else { return group.diff.dates().min() };
        let wanted = &self.tracked.seat_in(&group.arn).desired().targets;
        let additions = wanted.iter().filter_map(|target| group.diff.pending(Operation::Register).get(target));
        let removals = ledger.targets.iter().filter_map(|target| group.diff.pending(Operation::Deregister).get(target));
        additions.chain(removals).min().copied()
    }

    /// Whether a change of its own has waited for more than a moment.
    pub fn is_late_in(&self, group: &Group) -> bool {
        self.oldest_change_in(group).is_some_and(|since| since + MOMENT <= self.cx.now)
    }

    /// Why a change of its own takes more than a moment, if it does or will.
    pub fn why_delayed_in(&self, group: &Group) -> Option<String> {
        self.oldest_change_in(group)?;
        if let Some(Backlog { writes, ends_at, .. }) = group.backlog {
            return Some(format!(
                "a change waits in a backlog of {writes} writes for AWS's quota, until about {ends_at:.0}"
            ));
        }
        let why = group.term.held_for.and_then(HoldReason::lasting_cause);
        self.is_late_in(group).then(|| why.map_or(VAGUE_DELAY.into(), |why| format!("a change waits because {why}")))
    }
}
