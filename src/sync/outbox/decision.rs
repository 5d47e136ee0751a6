//! What the engine decides, as values. Metrics and `debug` logs are made from these.

use strum::IntoEnumIterator;

use crate::{
    model::{Arn, ObjectKey},
    plan::{Pass, Skip, Verdict},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub topic: Topic,
    pub action: Action,
}

/// What a decision is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topic {
    Group(Arn),
    Binding(ObjectKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    /// The skip rule found nothing to do.
    Skip(Skip),
    /// The skip rule let the group through to be read or written.
    Pass(Pass),
    /// Work has to wait. This is decided once for each change of reason.
    Hold(HoldReason),
    /// A write has left for AWS.
    Write(WriteReason),
    /// A call did not do its job, and will be made again if it is still needed.
    Retry(RetryReason),
}

/// Why a group's next call cannot leave yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum HoldReason {
    DryRun,
    Paused,
    /// A group has one call at a time.
    CallInFlight,
    /// The last call failed or was refused.
    Backoff,
    /// The members must be read first.
    MembersUnsure,
    /// A read now could miss the last leader's writes, and nothing waits for it.
    EarlierTerm,
    /// The VPC's ranges are being fetched, to tell which addresses need a zone.
    VpcRanges,
    /// Nothing is removed on a view that may be out of date.
    WatchDown,
    /// The endpoint may only be moving between slices, or its port being renamed.
    EndpointMoving,
    /// The address must first be removed under its old QUIC id.
    OldQuicId,
    /// The pod or node has been flapping, and stays out until it is steady.
    Flapping,
    /// The brake keeps targets that would otherwise go.
    Brake,
    /// Unwanted targets stay until a wanted one is healthy.
    LastWorkingTargets,
    /// Targets that are not the binding's own stay.
    ForeignTargets,
    /// LBC has not had its chance yet, or the change is left to it.
    LbcsTurn,
    /// The binding needs its finalizer first.
    Finalizer,
    /// The record must show an intent first.
    Intent,
    /// The API server must confirm that the binding still exists.
    BindingCheck,
    /// A snapshot must confirm the write.
    Snapshot,
    /// A shared group's ledger must be read, or must list the targets.
    Ledger,
}

impl HoldReason {
    /// Worded to follow "a change waits because". `None` for a step on the way of any write.
    pub fn lasting_cause(self) -> Option<&'static str> {
        match self {
            Self::Paused => Some("writes are paused"),
            Self::WatchDown => Some("a watch is down, and nothing is removed on an old view"),
            Self::Flapping => Some("a pod or node has been flapping, and stays out until it is steady"),
            Self::Brake => Some("the brake keeps the targets"),
            Self::LastWorkingTargets => Some("the last working targets stay until a wanted one is healthy"),
            Self::ForeignTargets => Some("targets that the binding did not register stay while they work"),
            Self::LbcsTurn => Some("it is LBC's turn"),
            Self::DryRun
            | Self::CallInFlight
            | Self::Backoff
            | Self::MembersUnsure
            | Self::EarlierTerm
            | Self::VpcRanges
            | Self::EndpointMoving
            | Self::OldQuicId
            | Self::Finalizer
            | Self::Intent
            | Self::BindingCheck
            | Self::Snapshot
            | Self::Ledger => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum WriteReason {
    /// A registration for a group in which no registered target is still wanted.
    NoLiveTarget,
    MissingTargets,
    UnwantedTargets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum RetryReason {
    Throttled,
    ReadFailed,
    WriteFailed,
    /// AWS refused a write for its zones, which are worked out anew.
    Zones,
    /// A request to Kubernetes failed.
    RequestFailed,
    /// A request to Kubernetes found the object changed or gone.
    RequestLost,
}

impl From<Verdict> for Action {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Skip(reason) => Self::Skip(reason),
            Verdict::Pass(reason) => Self::Pass(reason),
        }
    }
}

impl Action {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Skip(reason) => reason.into(),
            Self::Pass(reason) => reason.into(),
            Self::Hold(reason) => reason.into(),
            Self::Write(reason) => reason.into(),
            Self::Retry(reason) => reason.into(),
        }
    }

    /// Every action, with each of its reasons.
    pub fn all() -> impl Iterator<Item = Self> {
        let verdicts = Skip::iter().map(Self::Skip).chain(Pass::iter().map(Self::Pass));
        let calls = WriteReason::iter().map(Self::Write).chain(RetryReason::iter().map(Self::Retry));
        verdicts.chain(HoldReason::iter().map(Self::Hold)).chain(calls)
    }
}
