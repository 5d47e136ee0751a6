//! One account's backlog of removals that have a deadline, as any replica sees it.

use std::time::Duration;

use super::Queue;
use crate::model::{Arn, Instant};

/// A removal starts at least this long before its deadline, for the record that precedes it and for the call.
pub const MARGIN: Duration = Duration::from_secs(2);
/// After so long without a removal, holding evictions back helps nobody.
const STALLED_AFTER: Duration = Duration::from_secs(30);

/// A group's earliest deadlines.
#[derive(Clone, Copy, Debug, Default)]
pub struct Removals {
    /// Of the targets that are to go now.
    pub waiting: Option<Instant>,
    /// Of its last working targets, which use their time.
    pub kept: Option<Instant>,
}

#[derive(Debug)]
pub struct DrainBacklog {
    waiting: Queue<Arn, Instant>,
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
            (Some(before), after) => (after.is_none_or(|after| after > before), false),
            (None, after) => (false, after.is_some() && self.waiting().next().is_none()),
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

    fn waiting(&self) -> impl Iterator<Item = Instant> {
        self.waiting.iter().map(|(due, _)| due).skip_while(|due| Some(*due) < self.progressed_at)
    }

    pub fn contains(&self, arn: &Arn) -> bool {
        self.waiting.rank(arn).is_some() || self.kept.rank(arn).is_some()
    }

    /// How many groups compete with a removal that is due at `deadline`.
    pub fn groups_until(&self, deadline: Instant) -> usize {
        self.waiting().count() + self.kept.iter().take_while(|(due, _)| *due <= deadline).count()
    }

    pub fn is_stalled(&self, now: Instant) -> bool {
        self.waiting().next().is_some() && now - self.waiting_since >= STALLED_AFTER
    }

    /// How long before a deadline its removal must start, if all the others were to go first.
    pub fn lead(&self, writes_per_second: f64) -> Duration {
        let others = (self.waiting().count() + self.kept.count()).saturating_sub(1);
        MARGIN + Duration::from_secs_f64(others as f64 / writes_per_second)
    }

    /// Whether the removals need all the time that is left until the next deadline.
    pub fn is_pressed(&self, writes_per_second: f64, now: Instant) -> bool {
        self.waiting().find(|due| *due > now).is_some_and(|due| now + self.lead(writes_per_second) >= due)
    }

    /// The group whose kept targets are due first.
    pub fn first_kept(&self) -> Option<(Instant, &Arn)> {
        self.kept.first()
    }

    /// Its kept targets are to go now.
    pub fn give_up(&mut self, arn: &Arn, now: Instant) {
        let waiting = self.waiting.rank(arn).or(self.kept.rank(arn));
        self.set(arn, Removals { waiting, kept: None }, now);
    }
}
