//! The background audit's rota: every group in ARN order, from a cursor that outlives a leader.

use std::{collections::BTreeSet, ops::Bound, time::Duration};

use super::Queue;
use crate::model::{Arn, Cursor, Instant};

#[derive(Debug)]
pub struct Audit {
    interval: Duration,
    /// Groups read within the last interval, by when that ends.
    resting: Queue<Arn, Instant>,
    due: BTreeSet<Arn>,
    /// A group whose audit was throttled. It keeps its turn.
    owed: Option<Arn>,
    cursor: Option<Cursor>,
    not_before: Instant,
}

impl Audit {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self { interval, resting: Queue::default(), due: BTreeSet::new(), owed: None, cursor: None, not_before: now }
    }

    /// The group is new, or has just been read for any reason.
    pub fn rest(&mut self, arn: &Arn, now: Instant) {
        self.remove(arn);
        self.resting.set(arn, Some(now + self.interval));
    }

    pub fn remove(&mut self, arn: &Arn) {
        self.due.remove(arn);
        self.resting.set(arn, None);
        if self.owed.as_ref() == Some(arn) {
            self.owed = None;
        }
    }

    /// AWS throttled the group's audit, so it goes next.
    pub fn repeat(&mut self, arn: &Arn) {
        self.owed = Some(arn.clone());
    }

    pub fn pause_until(&mut self, time: Instant) {
        self.not_before = self.not_before.max(time);
    }

    pub fn cursor(&self) -> Option<&Cursor> {
        self.cursor.as_ref()
    }

    /// How many groups await their turn.
    pub fn backlog(&self) -> usize {
        self.due.len()
    }

    /// The group whose turn it is, or else when to ask again.
    pub fn next(&mut self, now: Instant) -> Result<Arn, Option<Instant>> {
        self.wake(now);
        match self.owed.as_ref().or_else(|| self.in_turn().next()) {
            Some(arn) if now >= self.not_before => Ok(arn.clone()),
            Some(_) => Err(Some(self.not_before)),
            None => Err(self.resting.first().map(|(at, _)| at)),
        }
    }

    /// Moves the cursor onto a group that is being audited.
    pub fn advance(&mut self, arn: &Arn, now: Instant) {
        if self.owed.as_ref() != Some(arn) {
            let count = self.cursor.as_ref().map_or(0, |cursor| cursor.count).wrapping_add(1);
            self.cursor = Some(Cursor { count, arn: arn.clone() });
        }
        self.rest(arn, now);
    }

    /// Follows the leader's cursor. The groups that it has passed count as just read.
    pub fn follow(&mut self, cursor: Cursor, now: Instant) {
        self.wake(now);
        if let Some(old) = self.cursor.as_ref().filter(|old| old.count != cursor.count) {
            let has_wrapped = cursor.arn <= old.arn;
            let passed = |arn: &&Arn| {
                let after_old = old.arn < **arn;
                let up_to_new = **arn <= cursor.arn;
                if has_wrapped { after_old || up_to_new } else { after_old && up_to_new }
            };
            let audited = usize::try_from(cursor.count.wrapping_sub(old.count)).unwrap_or(usize::MAX);
            let read: Vec<Arn> = self.in_turn().take_while(passed).take(audited).cloned().collect();
            for arn in &read {
                self.rest(arn, now);
            }
        }
        // The leader may audit a group that is still resting here. Its rest then starts again.
        if self.cursor.as_ref() != Some(&cursor) && self.resting.rank(&cursor.arn).is_some() {
            self.rest(&cursor.arn, now);
        }
        self.cursor = Some(cursor);
    }

    fn wake(&mut self, now: Instant) {
        while let Some(arn) = self.resting.pop_through(now) {
            self.due.insert(arn);
        }
    }

    /// The due groups, starting after the cursor and wrapping round.
    fn in_turn(&self) -> impl Iterator<Item = &Arn> {
        let last = self.cursor.as_ref().map(|cursor| &cursor.arn);
        let ahead = self.due.range::<Arn, _>((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        ahead.chain(last.into_iter().flat_map(|last| self.due.range::<Arn, _>(..=last)))
    }
}
