//! From a Service's endpoints to the set of `ip` targets.

use std::net::IpAddr;

use super::{
    brake::{Braking, Holder},
    unusable,
};
use crate::{
    api::{record::SliceVersion, view::Candidate},
    cluster::{
        View,
        binding::PortRef,
        node::Node,
        objects::{Endpoint, Port, Service, Slice, Truth},
        pod::Pod,
    },
    model::{Family, Name, ObjectKey, Target, TargetId, Targets, Timestamp, Transport, Uid},
};

/// Whose idea of the right targets counts, where tgsync and LBC differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetRules {
    Own,
    Lbc,
}

/// What a binding asks for.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    pub service: &'a ObjectKey,
    pub port: &'a PortRef,
    /// Chooses among ports of the same number.
    pub transport: Transport,
    /// `None` takes both families.
    pub family: Option<Family>,
    pub fail_open: bool,
    pub podless: bool,
    pub quic: bool,
    pub rules: TargetRules,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    #[default]
    Found,
    NoService,
    NoPort,
    /// The group is left as it is.
    NoNodePort,
    /// With how many nodes are out for which reason.
    NoEligibleNode(Box<str>),
}

impl Backend {
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::NoService | Self::NoPort)
    }
}

/// The targets that a binding wants, and what they were worked out from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Desired {
    pub targets: Targets,
    pub backend: Backend,
    /// The Service whose node port the targets use.
    pub service: Option<Uid>,
    /// The pod behind each target that has one.
    pub pods: Vec<(Target, Name, Uid)>,
    /// The targets are those of silent nodes, for want of any that are ready.
    pub falling_back: bool,
    /// What is left out only for not being ready. Sorted.
    pub unready: Vec<Holder>,
    /// If some are `unready`: the pod of each target that its slice does not call ready either, and
    /// that is in on the word of the pod and its node.
    pub gated: Vec<Name>,
    pub braking: Option<Box<Braking>>,
    /// The targets would come from slices, and the Service has none.
    pub awaits_slices: bool,
    /// Endpoints that a slice lists but that are not targets, with their pods. Sorted.
    pub excluded: Vec<(Target, Option<Name>)>,
    /// Pods that a slice lists and the view lacks, which may only mean that their watch is behind.
    pub unknown_pods: Vec<Name>,
    /// The ready endpoints of those pods.
    pub awaited: Vec<Target>,
    /// A slice calls some endpoint ready that its pod or node shows not to be, so one of the watches is behind.
    pub is_overruled: bool,
    /// Good endpoints whose slice lacks the Service port's name. A renamed port looks like this
    /// until the slice controller has caught up. Sorted.
    pub portless: Vec<IpAddr>,
    /// What would be a target but for a fault that someone should hear of.
    pub skipped: Option<Box<str>>,
    pub slices: Vec<SliceVersion>,
    pub changed_at: Option<Timestamp>,
    /// Live endpoints that are left out for their node's state alone, with that node. Sorted.
    pub out_for_node: Vec<(Target, Name)>,
    /// The nodes whose readiness decided about a pod.
    pub nodes: Vec<Name>,
    /// What the binding wants in the second group of a move, which may be of another type.
    pub in_second_group: Option<Box<Self>>,
}

impl Desired {
    /// Whether this was worked out from each of `slices`, or from a later version of it.
    pub fn has_caught_up_with(&self, slices: &[SliceVersion]) -> bool {
        slices.iter().all(|it| self.slice(it.uid).is_some_and(|ours| ours.generation >= it.generation))
    }

    pub fn slice(&self, uid: Uid) -> Option<&SliceVersion> {
        self.slices.binary_search_by_key(&uid, |slice| slice.uid).ok().map(|at| &self.slices[at])
    }

    pub fn pod_behind(&self, target: &Target) -> Option<Uid> {
        self.pods.binary_search_by_key(target, |(it, ..)| *it).ok().map(|at| self.pods[at].2)
    }

    pub fn unready_at(&self, target: &Target) -> Option<&Holder> {
        let at = self.unready.partition_point(|holder| holder.target < *target);
        self.unready.get(at).filter(|holder| holder.target == *target)
    }

    /// Whether a slice lists this address or instance, on any port, and it is no target there.
    pub fn excludes(&self, id: TargetId) -> bool {
        self.excluded.binary_search_by_key(&id, |(target, _)| target.id).is_ok()
    }

    /// Whether both want the same targets, in a second group too.
    pub fn has_same_targets(&self, other: &Self) -> bool {
        let in_second_group = [self, other].map(|it| it.in_second_group.as_ref().map(|there| &there.targets));
        self.targets == other.targets && in_second_group[0] == in_second_group[1]
    }

    /// The targets that stand for a pod or a node.
    pub fn holders(&self) -> impl Iterator<Item = Holder> {
        let pods =
            self.pods.iter().map(|(target, name, uid)| Holder { target: *target, pod: Some((name.clone(), *uid)) });
        let nodes = self.targets.iter().filter(|target| target.address().is_none());
        pods.chain(nodes.map(|target| Holder { target: *target, pod: None }))
    }
}

/// Why an endpoint is in or out.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
pub(super) enum EndpointState {
    #[strum(serialize = "ready")]
    Ready,
    #[strum(serialize = "its containers are ready, though the pod is not yet")]
    Gated,
    #[strum(serialize = "its node has stopped reporting, so it counts only while no endpoint is ready")]
    Fallback,
    #[strum(serialize = "not ready")]
    Unready,
    #[strum(serialize = "terminating")]
    Terminating,
    #[strum(serialize = "its node is gone, shut down or out of service")]
    NodeDown,
    #[strum(serialize = "no pod is behind it (see tgsync.dev/podless-endpoints)")]
    Podless,
    #[strum(serialize = "its pod is gone, or has another address")]
    PodGone,
    #[strum(serialize = "its pod has no QUIC server id")]
    NoQuicId,
}

impl EndpointState {
    pub fn is_in(self) -> bool {
        matches!(self, Self::Ready | Self::Gated)
    }
}

/// One port of one endpoint.
pub(super) struct Listing<'a> {
    pub endpoint: &'a Endpoint,
    pub pod: Option<&'a Pod>,
    /// `None` when the slice lacks the port.
    pub target: Option<Target>,
    pub state: EndpointState,
}

pub(super) fn service_port<'a>(view: &'a impl View, query: &Query) -> Result<(&'a Service, &'a Port), Backend> {
    let service = view.service(query.service).ok_or(Backend::NoService)?;
    let named = service.ports.iter().filter(|candidate| match query.port {
        PortRef::Name(name) => candidate.name() == name.as_str(),
        PortRef::Number(number) => candidate.port == Some(i64::from(*number)),
    });
    // LBC takes the first, whatever its protocol.
    let fitting = named.clone().find(|port| port.protocol == query.transport && query.rules == TargetRules::Own);
    let port = fitting.or_else(|| named.clone().next());
    Ok((service, port.ok_or(Backend::NoPort)?))
}

/// The first few names, for a message that must not grow with the cluster.
pub(super) fn some_of(mut names: Vec<Name>) -> Option<String> {
    names.sort();
    names.dedup();
    let shown = names.iter().take(3).map(ToString::to_string).reduce(|all, next| format!("{all}, {next}"))?;
    Some(if names.len() > 3 { format!("{shown} and {} more", names.len() - 3) } else { shown })
}

pub(super) fn slices<'a>(view: &'a impl View, query: &Query) -> Vec<&'a Slice> {
    let mut slices = view.slices(query.service);
    slices.retain(|slice| slice.family.is_some() && query.family.is_none_or(|family| slice.family == Some(family)));
    slices.sort_by_key(|slice| slice.version.uid);
    slices
}

pub(super) fn listings<'a>(
    view: &'a impl View,
    query: &Query,
    slices: &[&'a Slice],
    port_name: &str,
) -> Vec<Listing<'a>> {
    let mut listings = Vec::new();
    for slice in slices {
        let named = slice.ports.iter().filter(|port| port_name.is_empty() || port.name() == port_name);
        let ports: Vec<u16> = named.filter_map(|port| u16::try_from(port.port?).ok().filter(|it| *it > 0)).collect();
        for endpoint in &slice.endpoints {
            let (state, pod) = endpoint_state(view, query, endpoint);
            if ports.is_empty() {
                listings.push(Listing { endpoint, pod, target: None, state });
            }
            for port in ports.iter().copied() {
                let quic = if query.quic { pod.and_then(|pod| pod.quic_id(port)) } else { None };
                let lacks_id = query.quic && quic.is_none() && (state.is_in() || state == EndpointState::Fallback);
                let state = if lacks_id { EndpointState::NoQuicId } else { state };
                let target = Some(Target { id: TargetId::Ip(endpoint.address), port, quic });
                listings.push(Listing { endpoint, pod, target, state });
            }
        }
    }
    listings
}

pub fn desired(view: &impl View, query: &Query) -> Desired {
    let slices = slices(view, query);
    let mut desired = Desired {
        slices: slices.iter().map(|slice| slice.version).collect(),
        changed_at: slices.iter().filter_map(|slice| slice.changed_at).max(),
        awaits_slices: slices.is_empty(),
        ..Desired::default()
    };
    let listings = match service_port(view, query) {
        Ok((_, port)) => listings(view, query, &slices, port.name()),
        Err(backend) => return Desired { backend, ..desired },
    };

    let none_in = !listings.iter().any(|it| it.target.is_some() && it.state.is_in());
    desired.skipped = unusable::skipped(&listings);
    for Listing { endpoint, pod, target, state } in listings {
        if state == EndpointState::PodGone {
            desired.unknown_pods.extend(endpoint.pod.clone());
        }
        if let Some(pod) = pod
            && (state == EndpointState::NodeDown || (pod.containers_ready && !endpoint.ready))
        {
            desired.nodes.extend(pod.node.clone());
        }
        let Some(target) = target else {
            if state.is_in() {
                desired.portless.push(endpoint.address);
            }
            continue;
        };
        if state == EndpointState::PodGone && endpoint.ready {
            desired.awaited.push(target);
        }
        let has_ended = matches!(state, EndpointState::PodGone | EndpointState::Terminating | EndpointState::NodeDown);
        desired.is_overruled |= has_ended && endpoint.ready && !endpoint.terminating;
        if state == EndpointState::Gated {
            desired.gated.extend(endpoint.pod.clone());
        }
        let holder = endpoint.pod.clone().zip(pod.map(|pod| pod.uid));
        let is_fallback = state == EndpointState::Fallback && query.fail_open;
        if state.is_in() || (is_fallback && none_in) {
            desired.falling_back = is_fallback;
            desired.targets.insert(target);
            desired.pods.extend(holder.map(|(name, uid)| (target, name, uid)));
        } else {
            desired.excluded.push((target, endpoint.pod.clone()));
            let is_unready = matches!(state, EndpointState::Unready | EndpointState::Fallback) && !endpoint.terminating;
            if let Some(pod) = pod
                && (state == EndpointState::NodeDown || (is_unready && pod.containers_ready))
            {
                desired.out_for_node.extend(pod.node.clone().map(|node| (target, node)));
            }
            if (state == EndpointState::Unready || is_fallback) && !endpoint.terminating {
                desired.unready.push(Holder { target, pod: holder });
            }
        }
    }
    desired.excluded.retain(|(target, _)| !desired.targets.contains(target));
    desired.unready.retain(|holder| !desired.targets.contains(&holder.target));
    // The order of a slice's endpoints means nothing.
    desired.pods.sort();
    desired.pods.dedup();
    desired.pods.shrink_to_fit();
    if desired.unready.is_empty() {
        desired.gated = Vec::new();
    }
    desired.excluded.sort();
    desired.portless.sort();
    desired.gated.sort();
    desired.awaited.sort();
    desired.unready.sort();
    desired.unready.dedup();
    desired.out_for_node.retain(|(target, _)| !desired.targets.contains(target));
    desired.out_for_node.sort();
    desired.nodes.sort();
    desired.nodes.dedup();
    desired
}

/// Every endpoint, with why it is in or out before any fallback or brake.
pub fn explain_endpoints(view: &impl View, query: &Query) -> Vec<Candidate> {
    let Ok((_, port)) = service_port(view, query) else { return Vec::new() };
    let candidate = |Listing { endpoint, target, state, .. }| Candidate {
        name: endpoint.pod.clone(),
        target,
        wanted: target.is_some() && state.is_in(),
        why: if target.is_some() { <&str>::from(state) } else { "its slice lacks the Service's port" }.into(),
    };
    listings(view, query, &slices(view, query), port.name()).into_iter().map(candidate).collect()
}

fn endpoint_state<'a>(view: &'a impl View, query: &Query, endpoint: &Endpoint) -> (EndpointState, Option<&'a Pod>) {
    let Some(name) = &endpoint.pod else {
        let state = match endpoint {
            _ if !query.podless || query.rules == TargetRules::Lbc => EndpointState::Podless,
            Endpoint { terminating: true, .. } => EndpointState::Terminating,
            Endpoint { ready: true, .. } => EndpointState::Ready,
            _ => EndpointState::Unready,
        };
        return (state, None);
    };
    let pod = view.pod(&query.service.namespace, name);
    match pod.filter(|pod| query.rules == TargetRules::Lbc || is_still_behind(endpoint, pod)) {
        Some(pod) => (state_of_pod(view, query.rules, endpoint, pod), Some(pod)),
        None => (EndpointState::PodGone, None),
    }
}

/// A new pod of the same name, as in a StatefulSet, does not hold the old one's address. Nor does a pod with a new sandbox.
fn is_still_behind(endpoint: &Endpoint, pod: &Pod) -> bool {
    let has_moved = pod.addresses().any(|it| it.is_ipv4() == endpoint.address.is_ipv4() && it != endpoint.address);
    endpoint.pod_uid.is_none_or(|uid| uid == pod.uid) && !(endpoint.is_from_pod_status && has_moved)
}

fn state_of_pod(view: &impl View, rules: TargetRules, endpoint: &Endpoint, pod: &Pod) -> EndpointState {
    let node = pod.node.as_ref().and_then(|node| view.node(node));
    // A slice is late news, and one that publishes unready addresses calls every pod ready.
    if rules == TargetRules::Own {
        if endpoint.terminating || pod.is_ending {
            return EndpointState::Terminating;
        }
        if pod.node.is_some() && node.is_none_or(Node::is_down) {
            return EndpointState::NodeDown;
        }
    }
    if endpoint.ready {
        return EndpointState::Ready;
    }
    let may_wait_for_us = rules == TargetRules::Lbc || !pod.is_held_back;
    // Containers that are ready in a pod that is not: it waits on a gate, or its node is silent.
    match node.filter(|_| pod.containers_ready).map(|node| node.ready) {
        Some(Truth::True) if !endpoint.terminating && may_wait_for_us => EndpointState::Gated,
        Some(Truth::Unknown) => EndpointState::Fallback,
        _ if endpoint.terminating => EndpointState::Terminating,
        _ => EndpointState::Unready,
    }
}
