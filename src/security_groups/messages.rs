//! What the engine and the security-group task say to each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use crate::{
    api::binding::IngressRule,
    model::{Arn, Name, ObjectKey, Problem, Targets},
};

/// A message from the engine.
#[derive(Debug)]
pub enum Update {
    /// Replaces the binding's earlier request. The reply repeats `revision`.
    Request { key: ObjectKey, revision: u64, request: RuleRequest },
    /// The binding is gone or out of scope, and gets no reply.
    Forget(ObjectKey),
    /// Whether every binding in scope has been sent and the watches are current. Nothing is revoked while false.
    Complete(bool),
}

#[derive(Clone, Debug, PartialEq)]
pub enum RuleRequest {
    Rules(RequiredAccess),
    /// The binding has networking, but what it needs cannot be worked out now.
    Unknown,
    /// The same, and what it was known to need is not made either.
    Paused,
    /// Networking was removed, but targets of the earlier spec are still registered and need its rules.
    Earlier,
    /// Networking was removed or the binding is being deleted: revoke what only it needed, then reply.
    Withdrawn,
    /// The binding leaves its targets behind: make its rules outlast it, then reply.
    Keep(LeftBehind),
}

impl RuleRequest {
    pub fn gets_a_reply(&self) -> bool {
        !matches!(self, Self::Unknown | Self::Paused | Self::Earlier)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeftBehind {
    pub groups: Vec<TargetGroup>,
    /// Where to look for the rules if no node or target shows the cluster's VPC, as on Fargate.
    pub vpc: Option<Name>,
    /// It is known to have had `networking`, whatever its spec says now.
    pub has_had_rules: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TargetGroup {
    InOwnAccount(Arn),
    /// Reading it takes a role that only its binding knows.
    BehindRole,
}

/// The traffic that must reach a binding's targets.
#[derive(Clone, Debug, PartialEq)]
pub struct RequiredAccess {
    pub rules: Arc<[IngressRule]>,
    pub target_group: TargetGroup,
    pub targets: Targets,
    pub earlier_rules: EarlierRules,
    pub hosts: BTreeSet<Host>,
    /// `None` for an instance binding, where a port's name is an error.
    pub named_ports: Option<BTreeMap<Name, BTreeSet<u16>>>,
    /// The only ports that may be opened, even as part of a range. `None` allows all.
    pub allowed_ports: Option<BTreeSet<u16>>,
    /// Where Fargate and HyperPod addresses are searched for.
    pub vpc: Option<Box<str>>,
}

/// What becomes of the rules that a binding needed before, once its new ones are in place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EarlierRules {
    Go,
    /// Targets of an earlier spec are still registered.
    Stay,
}

/// A target, described by what it takes to find its network interface.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Instance(Name),
    Pod { address: IpAddr, instance: Name },
    PodInterface { address: IpAddr, interface: Name },
    Fargate { address: IpAddr },
    HyperPod { address: IpAddr, node_address: Option<IpAddr> },
}

/// The result of a request. Another follows whenever the result changes.
#[derive(Debug)]
pub struct RuleReply {
    pub key: ObjectKey,
    pub revision: u64,
    pub result: Result<(), Problem>,
}
