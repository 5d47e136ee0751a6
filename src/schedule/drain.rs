//! One account's backlog of removals that have a deadline, as any replica sees it.

use std::time::Duration;

use super::Queue;
use crate::model::{Arn, Instant};

/// A removal starts at least this long before its deadline, for the record that precedes it and for the call.
pub const MARGIN: Duration = Duration::from_secs(2);
/// After so long without a removal, holding evictions back helps nobody.
const STALLED_AFTER: Duration = Duration::from_secs(30);
/// A removal that is later than this says nothing about those of other groups.
const HOPELESS_AFTER: Duration = Duration::from_secs(90);

/// The deadlines of one group's targets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Removals {
    /// Of those that are to go now.
    pub waiting: Option<Deadlines>,
    /// The earliest of its last working targets, which use their time.
    pub kept: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadlines {
    last: Instant,
    first: Instant,
}

impl Deadlines {
    pub fn of(all: impl Iterator<Item = Instant> + Clone) -> Option<Self> {
        Some(Self { first: all.clone().min()?, last: all.max()? })
    }

    /// One that can still be met.
    fn next(self, now: Instant) -> Option<Instant> {
        [self.first, self.last].into_iter().find(|due| *due > now)
    }
}

#[derive(Debug)]
pub struct DrainBacklog {
    waiting: Queue<Arn, Deadlines>,
    kept: Queue<Arn, Instant>,
    /// When a removal last succeeded. Those that were late by then have been passed over, and no longer count.
    progressed_at: Option<Instant>,
    waiting_since: Instant,
}

impl DrainBacklog {
    pub fn new(now: Instant) -> Self {
        Self { waiting: Queue::default(), kept: Queue::default(), progressed_at: None, waiting_since: now }
    }

    pub fn set(&mut self, arn: &Arn, removals: Removals, now: Instant) {
        let (has_progressed, is_first) = match (self.waiting.rank(arn), removals.waiting) {
            (Some(before), after) => (after.is_none_or(|after| after.first > before.first), false),
            (None, after) => (false, after.is_some() && self.waiting(now).next().is_none()),
        };
        if has_progressed {
            self.progressed_at = Some(now);
        }
        if has_progressed || is_first {
            self.waiting_since = now;
        }
        self.waiting.set(arn, removals.waiting);
        self.kept.set(arn, removals.kept);
    }

    fn waiting(&self, now: Instant) -> impl Iterator<Item = Deadlines> {
        let is_written_off = move |it: &Deadlines| Some(it.last) < self.progressed_at || it.last + HOPELESS_AFTER < now;
        self.waiting.iter().map(|(deadlines, _)| deadlines).skip_while(is_written_off)
    }

    fn next_deadline(&self, now: Instant) -> Option<Instant> {
        self.waiting(now).filter_map(|it| it.next(now)).min()
    }

    /// How many groups compete with a removal that is due at `deadline`.
    pub fn groups_until(&self, deadline: Instant, now: Instant) -> usize {
        self.waiting(now).count() + self.kept.iter().take_while(|(due, _)| *due <= deadline).count()
    }

    /// Whether a removal that is due at `deadline` could join a call that the group is to make anyway.
    pub fn has_a_call_for(&self, arn: &Arn, deadline: Instant, now: Instant) -> bool {
        self.waiting.rank(arn).is_some_and(|it| it.last > now) || self.kept.rank(arn).is_some_and(|due| due <= deadline)
    }

    pub fn is_stalled(&self, now: Instant) -> bool {
        self.waiting(now).next().is_some() && now - self.waiting_since >= STALLED_AFTER
    }

    /// Whether a removal has all but run out of time. Only this tells a standby that AWS throttles the leader.
    pub fn is_behind(&self, now: Instant) -> bool {
        self.next_deadline(now).is_some_and(|due| due < now + MARGIN)
    }

    /// How long before a deadline its removal must start, if all the others were to go first.
    pub fn lead(&self, writes_per_second: f64, now: Instant) -> Duration {
        let others = (self.waiting(now).count() + self.kept.count()).saturating_sub(1);
        MARGIN + Duration::from_secs_f64(others as f64 / writes_per_second)
    }

    /// Whether the removals need all the time that is left until the next deadline.
    pub fn is_pressed(&self, writes_per_second: f64, now: Instant) -> bool {
        self.next_deadline(now).is_some_and(|due| now + self.lead(writes_per_second, now) >= due)
    }

    pub fn is_under_way(&self, now: Instant) -> bool {
        self.next_deadline(now).is_some() || self.first_kept().is_some()
    }

    /// The group whose kept targets are due first.
    pub fn first_kept(&self) -> Option<(Instant, &Arn)> {
        self.kept.first()
    }

    /// Its kept targets are to go now.
    pub fn give_up(&mut self, arn: &Arn, now: Instant) {
        let waiting = self.waiting.rank(arn).or(Deadlines::of(self.kept.rank(arn).into_iter()));
        self.set(arn, Removals { waiting, kept: None }, now);
    }
}
