//! The order of work.

use std::{cmp::Reverse, time::Duration};

use super::RetryRank;
use crate::model::{Instant, Timestamp};

/// How far a change to a whole group goes ahead of a tiny one. It is bounded so that small changes never starve.
const HEAD_START: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    First,
    /// The last attempt at the same work failed.
    Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteRank {
    /// A registration for a group in which no registered target is still wanted.
    NoLiveTarget(Turn),
    /// The removal of a stopping pod's target, which is due then.
    Deadline(Instant),
    Change(Turn),
}

/// A write's place within its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    Retry(RetryRank),
    At(Instant),
}

impl Turn {
    /// Goes by the age of a change, and by the share of the group (`wrong` of `size`) that it concerns.
    pub fn of_change(since: Instant, wrong: usize, size: usize) -> Self {
        let harm = (wrong as f64 / size.max(1) as f64).min(1.0);
        Self::At(since + HEAD_START.mul_f64(1.0 - harm))
    }
}

impl WriteRank {
    pub fn is_retry(self) -> bool {
        matches!(self, Self::NoLiveTarget(Turn::Retry(_)) | Self::Change(Turn::Retry(_)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadRank {
    /// A write of unknown fate may have leaked a target.
    Recovery(Instant),
    /// A change is waiting for this read.
    Change(Instant),
    /// The last attempt failed, whatever it was for.
    Retry(RetryRank),
    /// Nothing is known to have changed. The newest endpoints are the likeliest to have.
    First(Reverse<Timestamp>),
}

impl ReadRank {
    pub fn is_retry(self) -> bool {
        matches!(self, Self::Retry(_))
    }
}

/// The order of the reads that check on LBC: groups with no live target or with a deadline, then by the age of the change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckRank {
    pub can_wait: bool,
    pub since: Instant,
}

/// The kinds of waiting work, as metrics name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter, strum::EnumCount)]
#[strum(serialize_all = "snake_case")]
pub enum Class {
    NoLiveTarget,
    Deadline,
    Recovery,
    Change,
    Gate,
    FirstRead,
    Retry,
    Audit,
}

impl From<WriteRank> for Class {
    fn from(rank: WriteRank) -> Self {
        match rank {
            _ if rank.is_retry() => Self::Retry,
            WriteRank::NoLiveTarget(_) => Self::NoLiveTarget,
            WriteRank::Deadline(_) => Self::Deadline,
            WriteRank::Change(_) => Self::Change,
        }
    }
}

impl From<ReadRank> for Class {
    fn from(rank: ReadRank) -> Self {
        match rank {
            ReadRank::Recovery(_) => Self::Recovery,
            ReadRank::Change(_) => Self::Change,
            ReadRank::First(_) => Self::FirstRead,
            ReadRank::Retry(_) => Self::Retry,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn harm_gives_a_head_start_that_age_overcomes() {
        let start = Instant::now();
        let small = Turn::of_change(start, 1, 100);
        let large = |later| Turn::of_change(start + Duration::from_secs(later), 90, 100);
        assert!(large(1) < small);
        assert!(small < large(6));
    }
}
