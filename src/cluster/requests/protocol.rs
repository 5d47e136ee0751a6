//! What the engine can ask of the API server, and what it gets back. No I/O.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::{
    api::record::Record,
    cluster::{
        binding::Binding,
        ledger::{Ledger, LedgerAsk},
        node::Node,
        objects::{Service, Slice, StoredRecord},
        pod::{Gate, Pod},
    },
    model::{Name, Version},
};

#[derive(Clone, Debug)]
pub struct StatusChange {
    /// `None` leaves it as it is.
    pub observed_generation: Option<i64>,
    /// All that it is to have.
    pub conditions: Vec<Condition>,
    pub healthy_targets: Option<u32>,
}

/// A request about one binding.
#[derive(Clone, Debug)]
pub enum Ask {
    /// Replaces the record if it is still at `over`, or creates it.
    PutRecord {
        record: Box<Record>,
        over: Option<Version>,
    },
    GetRecord,
    /// Replaces the binding's finalizers if it is still at `over`.
    SetFinalizers {
        finalizers: Vec<Box<str>>,
        over: Version,
    },
    /// Applies if the binding with the request's UID still exists.
    GetBinding,
    EmptyCheckpoint,
    /// Changes the binding's status if it is still at `over`. A write of a status ignores the UID that it carries.
    SetStatus {
        change: StatusChange,
        over: Version,
    },
    Publish(Notice),
    /// Reads the binding, and what its targets come from, past every cache.
    Snapshot {
        service: Option<Name>,
        pods: Vec<Name>,
        nodes: NodeChoice,
    },
    Ledger(LedgerAsk),
    /// Sets this binding's condition on the pod with the request's UID.
    SetGate {
        pod: Name,
        gate: Gate,
        is_transition: bool,
        /// If given, the pod must still be at this version.
        over: Option<Version>,
    },
}

/// The nodes that a snapshot reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeChoice {
    Named(Vec<Name>),
    All,
}

impl Ask {
    pub fn is_write(&self) -> bool {
        !matches!(self, Self::GetRecord | Self::GetBinding | Self::Snapshot { .. } | Self::Ledger(LedgerAsk::Get))
    }
}

#[derive(Debug)]
pub enum Answer {
    /// `applied` is false when someone else wrote first; `current` is then what they left.
    Record {
        applied: bool,
        current: Option<StoredRecord>,
    },
    Binding {
        applied: bool,
        current: Option<Box<Binding>>,
    },
    /// A status was stored, but the CRD is of a time before it had conditions.
    StatusWithoutConditions(Box<Binding>),
    Ledger {
        applied: bool,
        current: Ledger,
    },
    /// `stored_at` is `None` if the pod has changed or gone, so that nothing was written.
    Gate {
        stored_at: Option<Version>,
    },
    Done,
    Snapshot(Box<Snapshot>),
}

#[derive(Debug, Default)]
pub struct Snapshot {
    pub binding: Option<Binding>,
    pub binding_crd_is_going: bool,
    pub service: Option<Service>,
    pub slices: Vec<Slice>,
    pub pods: Vec<(Name, Option<Pod>)>,
    /// Every node, if they were all asked for.
    pub nodes: Option<BTreeMap<Name, Node>>,
    pub named_nodes: BTreeMap<Name, Option<Node>>,
}

/// An Event on a binding.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Notice {
    pub reason: NoticeReason,
    pub message: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
pub enum NoticeReason {
    SuccessfullyReconciled,
    BackendNotFound,
    FailedReconcile,
    FailedNetworkReconcile,
    FailedCleanup,
    FailedAddFinalizer,
    FailedRemoveFinalizer,
    FailedUpdateStatus,
    RepeatedDrift,
    FieldIgnored,
    TargetsSkipped,
    BrakeEngaged,
    ForeignTargets,
    LastWorkingTargets,
    Moving,
    NotServing,
    GroupEmptied,
    Paused,
}

impl NoticeReason {
    pub fn is_warning(self) -> bool {
        !matches!(self, Self::SuccessfullyReconciled | Self::LastWorkingTargets | Self::Moving)
    }
}
