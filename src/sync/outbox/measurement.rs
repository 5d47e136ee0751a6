//! What the engine sees happen, for the metrics to count.

use std::time::Duration;

use super::Purpose;
use crate::{
    aws::{self, ErrorKind},
    cluster::feeds::Kind,
    model::Operation,
    plan::Lateness,
    schedule::Lane,
};

#[derive(Clone, Copy, Debug)]
pub enum Measurement {
    ListBegan(Kind),
    CacheLookup {
        hit: bool,
    },
    WaitedForToken {
        lane: Lane,
        wait: Duration,
    },
    AwsAnswered {
        action: aws::Action,
        purpose: Purpose,
        error: Option<ErrorKind>,
        took: Duration,
    },
    KubeAnswered {
        request: &'static str,
        succeeded: bool,
    },
    /// A write succeeded, this long after the oldest change in it.
    Applied {
        operation: Operation,
        lag: Duration,
    },
    /// A stopping pod's target was removed after its deadline.
    LateRemoval(Lateness),
    Assisted(AssistReason),
    BackInSync {
        by: SyncedBy,
        after: Duration,
    },
    /// An audit found a group changed by someone else.
    Drift,
}

/// Why `assist` made a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum AssistReason {
    LbcDown,
    LbcLate,
    NoLiveTarget,
}

/// Who brought a group back in sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum SyncedBy {
    Tgsync,
    /// Another controller, or a later change that undid the first.
    Other,
}
