//! The order of one account's writes, in which no class starves another.

use std::time::Duration;

use super::{Queue, RetryRank, Turn, WriteRank};
use crate::model::{Arn, Instant, Safeguard};

/// After so many registrations for groups with no live target, one other write goes.
const MOST_RESCUES_IN_A_ROW: u32 = 3;
/// After so many removals with a deadline, one other write goes if it is overdue.
const MOST_REMOVALS_IN_A_ROW: u32 = 7;
/// While they are pressed for time, an ordinary change waits for so many. A gated rollout needs nearly all the quota then.
const MOST_PRESSED_REMOVALS_IN_A_ROW: u32 = 31;
/// The least share of the quota that those removals get.
pub const SHARE_OF_REMOVALS: f64 = MOST_REMOVALS_IN_A_ROW as f64 / (MOST_REMOVALS_IN_A_ROW + 1) as f64;
/// An ordinary change is overdue so long after its turn.
const OVERDUE_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct WriteQueue {
    removals: Queue<Arn, Instant>,
    removals_in_a_row: u32,
    rescues: ClassQueue,
    changes: ClassQueue,
    rescues_in_a_row: u32,
    last_retry_was_a_rescue: bool,
}

#[derive(Debug, Default)]
struct ClassQueue {
    first_attempts: Queue<Arn, Instant>,
    retries: Queue<Arn, RetryRank>,
}

impl ClassQueue {
    fn set(&mut self, arn: &Arn, turn: Option<Turn>) {
        let (at, retry) = match turn {
            Some(Turn::At(at)) => (Some(at), None),
            Some(Turn::Retry(retry)) => (None, Some(retry)),
            None => (None, None),
        };
        self.first_attempts.set(arn, at);
        self.retries.set(arn, retry);
    }

    fn iter(&self, most_retries: usize) -> impl Iterator<Item = (Turn, &Arn)> {
        let retries = self.retries.iter().take(most_retries).map(|(rank, arn)| (Turn::Retry(rank), arn));
        retries.chain(self.first_attempts.iter().map(|(at, arn)| (Turn::At(at), arn)))
    }
}

impl WriteQueue {
    pub fn set(&mut self, arn: &Arn, rank: Option<WriteRank>) {
        let (rescue, removal, change) = match rank {
            Some(WriteRank::NoLiveTarget(turn)) => (Some(turn), None, None),
            Some(WriteRank::Deadline(due)) => (None, Some(due), None),
            Some(WriteRank::Change(turn)) => (None, None, Some(turn)),
            None => (None, None, None),
        };
        self.removals.set(arn, removal);
        self.rescues.set(arn, rescue);
        self.changes.set(arn, change);
    }

    pub fn first_attempts(&self) -> usize {
        self.rescues.first_attempts.count() + self.removals.count() + self.changes.first_attempts.count()
    }

    /// The first attempts that go ahead of ordinary changes.
    pub fn urgent(&self) -> usize {
        self.rescues.first_attempts.count() + self.removals.count()
    }

    /// The first attempts that have no deadline to meet.
    pub fn without_a_deadline(&self, now: Instant) -> usize {
        self.first_attempts() - self.removals.iter().filter(|(due, _)| *due > now).count()
    }

    pub fn has_retries(&self) -> bool {
        self.rescues.retries.count() + self.changes.retries.count() > 0
    }

    /// The writes in the order in which they are to leave, with no more than `most_retries` retries among them.
    ///
    /// Removals with a deadline go first. A rescue passes them unless they are pressed for time.
    pub fn in_turn(
        &self,
        most_retries: usize,
        is_pressed: bool,
        now: Instant,
    ) -> impl Iterator<Item = (WriteRank, &Arn)> {
        // One that is late already must not make others late.
        let in_time = self.removals.iter().skip_while(move |(due, _)| *due <= now);
        let late = self.removals.iter().take_while(move |(due, _)| *due <= now);
        let mut removals = in_time.chain(late).map(|(due, arn)| (WriteRank::Deadline(due), arn));
        let mut others = self.others_in_turn(most_retries).peekable();
        let mut in_a_row = self.removals_in_a_row;
        std::iter::from_fn(move || {
            let passes = |(rank, _): &(WriteRank, _)| match rank {
                WriteRank::NoLiveTarget(_) if !is_pressed => true,
                WriteRank::Change(_) if Safeguard::OverdueChanges.is_removed() => false,
                WriteRank::Change(Turn::At(turn)) if now < *turn + OVERDUE_AFTER => false,
                WriteRank::Change(_) if is_pressed => in_a_row >= MOST_PRESSED_REMOVALS_IN_A_ROW,
                _ => in_a_row >= MOST_REMOVALS_IN_A_ROW,
            };
            let (rank, arn) = others.next_if(passes).or_else(|| removals.next()).or_else(|| others.next())?;
            in_a_row = removals_in_a_row_after(rank, in_a_row);
            Some((rank, arn))
        })
    }

    fn others_in_turn(&self, most_retries: usize) -> impl Iterator<Item = (WriteRank, &Arn)> {
        let [of_rescues, of_changes] = self.share_out_retries(most_retries);
        let mut rescues = self.rescues.iter(of_rescues).map(|(turn, arn)| (WriteRank::NoLiveTarget(turn), arn));
        let mut changes = self.changes.iter(of_changes).map(|(turn, arn)| (WriteRank::Change(turn), arn));
        let mut in_a_row = self.rescues_in_a_row;
        std::iter::from_fn(move || {
            let (rank, arn) = if in_a_row < MOST_RESCUES_IN_A_ROW || Safeguard::RetryShare.is_removed() {
                rescues.next().or_else(|| changes.next())?
            } else {
                changes.next().or_else(|| rescues.next())?
            };
            in_a_row = rescues_in_a_row_after(rank, in_a_row);
            Some((rank, arn))
        })
    }

    /// How many of the next retries are rescues, and how many are changes. The two classes take turns.
    fn share_out_retries(&self, most: usize) -> [usize; 2] {
        let turns_of_rescues = if self.last_retry_was_a_rescue { most / 2 } else { most.div_ceil(2) };
        let changes = self.changes.retries.count().min(most - turns_of_rescues.min(self.rescues.retries.count()));
        [most - changes, changes]
    }

    pub fn write_left(&mut self, rank: WriteRank) {
        let is_alone = self.rescues.iter(1).chain(self.changes.iter(1)).next().is_none();
        self.removals_in_a_row = if is_alone { 0 } else { removals_in_a_row_after(rank, self.removals_in_a_row) };
        let has_passed_a_change = self.changes.iter(1).next().is_some();
        self.rescues_in_a_row =
            if has_passed_a_change { rescues_in_a_row_after(rank, self.rescues_in_a_row) } else { 0 };
        if rank.is_retry() {
            self.last_retry_was_a_rescue = matches!(rank, WriteRank::NoLiveTarget(_));
        }
    }
}

fn rescues_in_a_row_after(rank: WriteRank, before: u32) -> u32 {
    match rank {
        WriteRank::NoLiveTarget(_) => before.saturating_add(1),
        WriteRank::Deadline(_) => before,
        WriteRank::Change(_) => 0,
    }
}

fn removals_in_a_row_after(rank: WriteRank, before: u32) -> u32 {
    if matches!(rank, WriteRank::Deadline(_)) { before.saturating_add(1) } else { 0 }
}
