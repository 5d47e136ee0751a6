//! From a Service's endpoints to the set of `ip` targets.

use std::net::IpAddr;

use crate::{
    api::record::SliceVersion,
    cluster::{
        binding::{PortRef, Spec},
        objects::{Endpoint, Node, Pod, Service, Slice, Truth},
    },
    model::{Family, GroupInfo, Name, ObjectKey, Problem, Reason, Target, TargetType, Targets, Timestamp},
};

/// The part of the cluster that the planner reads.
pub trait View {
    fn service(&self, key: &ObjectKey) -> Option<&Service>;
    fn slices(&self, service: &ObjectKey) -> Vec<&Slice>;
    fn pod(&self, namespace: &Name, name: &Name) -> Option<&Pod>;
    fn node(&self, name: &Name) -> Option<&Node>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    #[default]
    Found,
    NoService,
    NoPort,
}

/// The targets that a binding wants, and what they were worked out from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Desired {
    pub targets: Targets,
    pub backend: Backend,
    /// Endpoints that a slice lists but that are not targets.
    pub excluded: Vec<Excluded>,
    /// Good endpoints whose slice lacks the Service port's name. A renamed port looks like this
    /// until the slice controller has caught up.
    pub portless: Vec<IpAddr>,
    pub slices: Vec<SliceVersion>,
    pub changed_at: Option<Timestamp>,
    /// The nodes whose readiness played a part.
    pub nodes: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Excluded {
    pub target: Target,
    pub pod: Name,
    /// The pod is not in the view, which may only mean that its watch is behind.
    pub pod_unknown: bool,
}

enum Standing {
    In,
    /// In only when nothing else is.
    Fallback,
    Out,
    PodUnknown,
}

/// Refuses a group that the binding's targets do not belong in.
pub fn check_group(spec: &Result<Spec, Problem>, group: &GroupInfo) -> Result<(), Problem> {
    let mismatch = |field: &str, given: &dyn std::fmt::Debug, actual: &dyn std::fmt::Display| {
        let message = format!("{field} is {given:?} but the group's is {actual}: correct the field or remove it");
        Err(Problem::new(Reason::TargetGroupMismatch, message))
    };
    if group.target_type != TargetType::Ip {
        return Err(Problem::unsupported(&format!("groups of type {}", group.target_type)));
    }
    if group.protocol.as_ref().is_some_and(|protocol| protocol.contains("QUIC")) {
        return Err(Problem::unsupported("QUIC groups"));
    }
    let spec = spec.as_ref().map_err(Clone::clone)?;
    match (spec.family, &spec.vpc_id, &group.vpc_id) {
        (Some(family), ..) if family != group.ip_address_type => {
            mismatch("ipAddressType", &family.to_string(), &group.ip_address_type)
        }
        (_, Some(given), Some(actual)) if given != actual => mismatch("vpcID", given, actual),
        _ => Ok(()),
    }
}

pub fn desired(view: &impl View, service: &ObjectKey, port: &PortRef, family: Family, fail_open: bool) -> Desired {
    let mut slices = view.slices(service);
    slices.retain(|slice| slice.family == Some(family));
    slices.sort_by_key(|slice| slice.version.uid);
    let mut desired = Desired {
        slices: slices.iter().map(|slice| slice.version).collect(),
        changed_at: slices.iter().filter_map(|slice| slice.changed_at).max(),
        ..Desired::default()
    };
    let Some(found) = view.service(service) else {
        return Desired { backend: Backend::NoService, ..desired };
    };
    let Some(service_port) = found.ports.iter().find(|candidate| match port {
        PortRef::Name(name) => candidate.name() == name.as_str(),
        PortRef::Number(number) => candidate.port == Some(i64::from(*number)),
    }) else {
        return Desired { backend: Backend::NoPort, ..desired };
    };

    let mut fallback = Targets::new();
    for slice in slices {
        let numbers = slice
            .ports
            .iter()
            .filter(|port| service_port.name().is_empty() || port.name() == service_port.name())
            .filter_map(|port| u16::try_from(port.port?).ok().filter(|number| *number > 0));
        if numbers.clone().next().is_none() {
            let good =
                |it: &&Endpoint| matches!(standing(view, &service.namespace, it, &mut desired.nodes), Standing::In);
            desired.portless.extend(slice.endpoints.iter().filter(good).map(|endpoint| endpoint.address));
        }
        for (port, endpoint) in numbers.flat_map(|port| slice.endpoints.iter().map(move |each| (port, each))) {
            let target = Target { address: endpoint.address, port };
            let standing = standing(view, &service.namespace, endpoint, &mut desired.nodes);
            if let Standing::In = standing {
                desired.targets.insert(target);
                continue;
            }
            if let Standing::Fallback = standing {
                fallback.insert(target);
            }
            let pod_unknown = matches!(standing, Standing::PodUnknown);
            desired.excluded.push(Excluded { target, pod: endpoint.pod.clone(), pod_unknown });
        }
    }
    if desired.targets.is_empty() && fail_open {
        desired.targets = fallback;
    }
    desired.excluded.retain(|excluded| !desired.targets.contains(&excluded.target));
    desired.nodes.sort();
    desired.nodes.dedup();
    desired
}

fn standing(view: &impl View, namespace: &Name, endpoint: &Endpoint, nodes: &mut Vec<Name>) -> Standing {
    // A new pod of the same name, as in a StatefulSet, does not hold the old one's address.
    let same_pod = |pod: &&Pod| endpoint.pod_uid.is_none_or(|uid| uid == pod.uid);
    let Some(pod) = view.pod(namespace, &endpoint.pod).filter(same_pod) else {
        return Standing::PodUnknown;
    };
    if endpoint.ready {
        return Standing::In;
    }
    // Containers that are ready in a pod that is not: it waits on a gate, or its node is silent.
    let Some(node) = pod.node.as_ref().filter(|_| pod.containers_ready) else {
        return Standing::Out;
    };
    nodes.push(node.clone());
    match view.node(node).map(|node| node.ready) {
        Some(Truth::True) if !endpoint.terminating => Standing::In,
        Some(Truth::Unknown) => Standing::Fallback,
        _ => Standing::Out,
    }
}
