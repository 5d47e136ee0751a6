//! Sends the reads that show whether LBC has made a change.

use std::time::Duration;

use super::round::{Round, TICK};
use crate::{
    aws::Call,
    model::{Arn, Instant},
    schedule::{Lane, Urgency},
    sync::{group::Group, outbox::Purpose},
};

const SLOWEST_CHECK: Duration = Duration::from_secs(60);
/// Any step can change whose turn it is. A long queue is looked over at this pace, and not at each step.
const CHECKS_PER_MILLISECOND: usize = 16;

/// When a group is next to be checked.
struct CheckTimes {
    /// From then on a write would follow, so the read is urgent.
    due: Option<Instant>,
    /// From then on it may be read at leisure, to see how far LBC has got.
    at_leisure: Instant,
    /// It has differed for so long that it must not crowd out newer changes.
    is_chronic: bool,
}

impl Round<'_, '_> {
    /// Reads the groups whose turn has come. Returns the one to read if there is time to spare.
    pub fn send_due_checks(&mut self) -> Option<Arn> {
        let now = self.parts.cx.now;
        if self.account.next_look_at_checks > now {
            self.parts.out.wake_at(self.account.next_look_at_checks);
            return None;
        }
        let pause = Duration::from_millis((self.account.checks.count() / CHECKS_PER_MILLISECOND) as u64);
        self.account.next_look_at_checks = now + pause;
        let (due, spare_time_check) = self.sort_checks();
        // A read that is far ahead of its write is out of date by then.
        let mut room = self.account.quota.lookahead(now).saturating_sub(self.account.writes.first_attempts());
        if self.account.checks.first().is_some_and(|(rank, _)| !rank.can_wait) {
            room = room.max(1);
        }
        let all_fit = due.len() <= room;
        for arn in due.into_iter().take(room) {
            let ticket = self.admit(Lane::Read, Urgency::Foreground)?;
            self.send_for_group(Call::Members(arn), Purpose::Check, ticket);
        }
        if !all_fit {
            self.parts.out.wake_at(now + TICK);
            return None;
        }
        spare_time_check
    }

    pub fn send_check_at_leisure(&mut self, arn: Arn) {
        // Another read of this round may have taken its place.
        if self.account.checks.rank(&arn).is_some()
            && let Some(ticket) = self.admit_at_leisure(Urgency::Background)
        {
            self.send_for_group(Call::Members(arn), Purpose::Check, ticket);
        }
    }

    /// The checks that are due, and the first of those that may be made at leisure.
    fn sort_checks(&mut self) -> (Vec<Arn>, Option<Arn>) {
        let now = self.parts.cx.now;
        let mut due = Vec::new();
        let mut first_recent = None;
        let mut chronic = Vec::new();
        for (rank, arn) in self.account.checks.iter() {
            let Some(group) = self.parts.groups.get(arn) else { continue };
            let times = self.check_times(group, rank.since);
            if times.due.is_some_and(|due| due <= now) {
                due.push(arn.clone());
            } else if times.at_leisure <= now && times.is_chronic {
                chronic.push((times.at_leisure, arn));
            } else if times.at_leisure <= now {
                first_recent.get_or_insert(arn);
            }
            for time in times.due.into_iter().chain([times.at_leisure]).filter(|time| *time > now) {
                self.parts.out.wake_at(time);
            }
        }
        let longest_unread = chronic.into_iter().min().map(|(_, arn)| arn);
        (due, first_recent.or(longest_unread).cloned())
    }

    fn check_times(&self, group: &Group, since: Instant) -> CheckTimes {
        let (cx, lbc) = (self.parts.cx, self.parts.lbc);
        let turn = lbc.turn(&group.term.lbc, since, cx);
        let mut gap = *cx.config.lbc.grace / 2;
        if turn.is_none() {
            // A change that will never be ours may stay for good.
            gap = ((cx.now - since) / 4).min(SLOWEST_CHECK).max(gap);
        }
        let may_write = !group.diff.is_empty() || group.members.known().is_none();
        CheckTimes {
            due: if may_write { turn } else { None },
            at_leisure: lbc.grace_ends(since).max(group.read_at.map_or(since, |at| at + gap)),
            is_chronic: gap == SLOWEST_CHECK && group.term.lbc.unchecked_change().is_none(),
        }
    }
}
