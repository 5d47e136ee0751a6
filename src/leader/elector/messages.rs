//! What goes into the elector, and what comes out.

use std::time::Duration;

use super::PULSE_INTERVAL;
use crate::{
    cluster::{lease::Lease, watch::Epoch},
    leader::{Fitness, Impairment, Leadership, election::Candidate},
    model::{Cursor, Instant, RewindCount, Timestamp},
};

/// The engine's sign of life. The Lease is renewed only while these keep coming.
#[derive(Clone, Debug)]
pub struct Pulse {
    pub at: Instant,
    pub fitness: Fitness,
    /// Where the audit stands, to be stored with each renewal.
    pub cursor: Option<Cursor>,
    /// How long its writes to AWS may take, to be stored likewise.
    pub write_timeout: Option<Duration>,
    /// The latest that the engine has heard of.
    pub epoch: Epoch,
}

impl Pulse {
    pub fn starting(at: Instant) -> Self {
        Self { at, fitness: Fitness::Unfit, cursor: None, write_timeout: None, epoch: Epoch::default() }
    }

    /// Whether the elector must be woken for this pulse. Otherwise it reads it when it next has work.
    pub fn is_news_after(&self, earlier: &Self) -> bool {
        (self.fitness, self.epoch) != (earlier.fitness, earlier.epoch) || self.at - earlier.at >= PULSE_INTERVAL
    }
}

/// A compare-and-swap on the Lease. The caller must answer it with `Elector::written`.
#[derive(Debug)]
pub struct LeaseWrite {
    /// The Lease to write over. Without one, it is created.
    pub over: Option<Lease>,
    pub change: Change,
    pub cursor: Option<Cursor>,
    /// Of writes to AWS.
    pub write_timeout: Option<Duration>,
    /// The count of rewinds, if the Lease is behind in that.
    pub rewinds: Option<RewindCount>,
    pub timeout: Duration,
}

#[derive(Debug)]
pub enum Change {
    Claim(Claim),
    /// Others are not to take the install for stopped unless nobody claims the Lease within `pause`.
    Release {
        pause: Duration,
    },
    /// The holder stays. It may have started after a rewind, and so know nothing of it.
    RewindsOnly,
}

impl Change {
    pub fn claim(&self) -> Option<&Claim> {
        match self {
            Self::Claim(claim) => Some(claim),
            Self::Release { .. } | Self::RewindsOnly => None,
        }
    }
}

#[derive(Debug)]
pub struct Claim {
    pub holder: Candidate,
    pub duration: Duration,
    pub acquired_at: Timestamp,
    pub renewed_at: Timestamp,
    pub transitions: i32,
}

#[derive(Debug)]
pub enum WriteOutcome {
    Stored(Lease),
    /// Someone else wrote first. This is the Lease as it now is, if there is one.
    Lost(Option<Lease>),
    TimedOut,
    Failed,
}

/// What the rest of the process must hear of.
#[derive(Debug)]
pub enum News {
    /// The Lease shows the audit at a new place.
    Cursor(Cursor),
    /// The Lease shows a new limit for writes to AWS.
    WriteTimeout(Duration),
    /// Only records that bear this count can be trusted.
    Rewinds(RewindCount),
    /// `gap` is how long nobody was seen to lead.
    TermBegan {
        leadership: Leadership,
        gap: Option<Duration>,
    },
    TermEnded,
    /// This replica has ended its term, since it could not do the work.
    GaveWay(Impairment),
    Released,
    Impaired(Option<Impairment>),
    /// The Lease has a new duration, whoever holds it.
    LeaseLasts(Duration),
    /// What was learned in this epoch has been undone. The caller must have every watch start over.
    Rewound(Epoch),
}

/// What the caller does after a step.
#[derive(Debug)]
pub enum Action {
    Write(Box<LeaseWrite>),
    /// Step again at this time, or at the next input.
    Wait(Option<Instant>),
    Exit,
}
