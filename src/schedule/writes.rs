//! The order of one account's writes, in which no class starves another.

use super::{Queue, RetryRank, Turn, WriteRank};
use crate::model::{Arn, Instant, Safeguard};

/// After so many registrations for groups with no live target, one other write goes.
const MOST_RESCUES_IN_A_ROW: u32 = 3;

#[derive(Debug, Default)]
pub struct WriteQueue {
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
        let (rescue, change) = match rank {
            Some(WriteRank::NoLiveTarget(turn)) => (Some(turn), None),
            Some(WriteRank::Change(turn)) => (None, Some(turn)),
            None => (None, None),
        };
        self.rescues.set(arn, rescue);
        self.changes.set(arn, change);
    }

    pub fn first_attempts(&self) -> usize {
        self.rescues.first_attempts.count() + self.changes.first_attempts.count()
    }

    pub fn has_retries(&self) -> bool {
        self.rescues.retries.count() + self.changes.retries.count() > 0
    }

    /// The writes in the order in which they are to leave, with no more than `most_retries` retries among them.
    pub fn in_turn(&self, most_retries: usize) -> impl Iterator<Item = (WriteRank, &Arn)> {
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
        WriteRank::Change(_) => 0,
    }
}
