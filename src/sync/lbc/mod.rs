//! Working beside the AWS Load Balancer Controller (LBC): when a change is checked, and when it
//! becomes tgsync's turn to make it.
//!
//! A target is written only if a read that left after its turn still found it out of place.

mod limits;
mod progress;

use std::time::Duration;

pub use limits::{binding_left_to_lbc, binding_put_off, change_left_to_lbc};
pub use progress::LbcProgress;

use super::{
    context::{Context, GatePolicy, WriteTiming},
    outbox::AssistReason,
};
use crate::{config, leader::lbc::LbcLease, model::Instant};

/// LBC works roughly in order. Once it has made a change this much newer, it has passed one over.
const DISORDER: Duration = Duration::from_secs(10);
/// How often LBC looks at the targets of pods that wait on a gate.
const LBC_GATE_POLL: Duration = Duration::from_secs(15);

/// The signs of life that LBC gives.
#[derive(Debug)]
pub struct Lbc {
    /// How long LBC is given for a change.
    grace: Duration,
    lease: LbcLease,
    down_since: Option<Instant>,
    /// When it was last seen to work on a pending change.
    last_worked_at: Option<Instant>,
    /// The time before that. Only this one counts as progress, since once may be chance.
    worked_before_at: Option<Instant>,
    /// The date of the change that it last worked on.
    reached: Option<Instant>,
}

impl Lbc {
    pub fn new(config: &config::Lbc) -> Self {
        Self {
            grace: *config.grace,
            lease: LbcLease::default(),
            down_since: None,
            last_worked_at: None,
            worked_before_at: None,
            reached: None,
        }
    }

    pub fn lease(&self) -> LbcLease {
        self.lease
    }

    pub fn is_down(&self) -> bool {
        self.down_since.is_some()
    }

    pub fn lease_changed(&mut self, lease: LbcLease, now: Instant) {
        self.lease = lease;
        if lease.is_down() {
            self.down_since.get_or_insert(now);
        } else {
            self.down_since = None;
        }
    }

    /// LBC has been seen to work on the change of this date.
    pub fn worked_on(&mut self, change: Instant, now: Instant) {
        self.worked_before_at = self.last_worked_at.replace(now);
        self.reached = Some(change);
    }

    /// When LBC has had its chance at a change.
    pub fn grace_ends(&self, change: Instant) -> Instant {
        match self.down_since {
            Some(down) => (change + self.grace).min(change.max(down)),
            None => change + self.grace,
        }
    }

    /// When tgsync may make a change, as far as can be told now. `None` is never.
    pub fn turn(&self, progress: &LbcProgress, change: Instant, cx: &Context) -> Option<Instant> {
        if !cx.policy.assists() || progress.left_to_lbc().is_some() {
            return None;
        }
        let mut turn = self.grace_ends(change);
        // While LBC works through a backlog that this change is in, writing would only take its quota.
        let in_backlog = !progress.is_urgent() && self.reached.is_some_and(|at| at <= change + DISORDER);
        if in_backlog && let Some(worked_at) = self.worked_before_at {
            let stalls_at = worked_at + self.grace;
            turn = turn.max(self.down_since.map_or(stalls_at, |down| stalls_at.min(down)));
        }
        Some(turn)
    }

    /// Whether a target that has been out of place since `change` is tgsync's to write.
    pub fn is_our_turn(&self, progress: &LbcProgress, change: Instant, cx: &Context) -> bool {
        match cx.policy.writes {
            WriteTiming::AtOnce => true,
            WriteTiming::AfterLbc => self.turn(progress, change, cx).is_some_and(|turn| progress.was_read_since(turn)),
            WriteTiming::Never => false,
        }
    }

    /// From when a pod that has waited since `since` is tgsync's to let through its gate.
    pub fn gate_turn(&self, progress: &LbcProgress, since: Instant, cx: &Context) -> Option<Instant> {
        match cx.policy.gates {
            GatePolicy::Manage => Some(since),
            GatePolicy::OpenAfterLbc if self.is_down() || progress.was_helped_since(since) => Some(since),
            GatePolicy::OpenAfterLbc => Some(since + LBC_GATE_POLL + self.grace),
            GatePolicy::Leave => None,
        }
    }

    pub fn assist_reason(&self, progress: &LbcProgress) -> AssistReason {
        if self.is_down() {
            AssistReason::LbcDown
        } else if progress.has_no_live_target() {
            AssistReason::NoLiveTarget
        } else {
            AssistReason::LbcLate
        }
    }
}
