//! From a Service's endpoints to the set of `ip` targets.

use std::net::IpAddr;

use crate::{
    api::record::SliceVersion,
    cluster::{
        binding::PortRef,
        node::Node,
        objects::{Endpoint, Port, Service, Slice, Truth},
        pod::Pod,
    },
    model::{Family, Name, ObjectKey, Target, TargetId, Targets, Timestamp},
};

/// The part of the cluster that the planner reads.
pub trait View {
    fn service(&self, key: &ObjectKey) -> Option<&Service>;
    fn slices(&self, service: &ObjectKey) -> Vec<&Slice>;
    fn pod(&self, namespace: &Name, name: &Name) -> Option<&Pod>;
    fn node(&self, name: &Name) -> Option<&Node>;
    fn nodes(&self) -> Vec<(&Name, &Node)>;
}

/// What a binding asks for.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    pub service: &'a ObjectKey,
    pub port: &'a PortRef,
    /// `None` takes both families.
    pub family: Option<Family>,
    pub fail_open: bool,
    pub podless: bool,
    pub quic: bool,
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
    /// The pod behind each target that has one.
    pub pods: Vec<(Target, Name)>,
    /// Endpoints that a slice lists but that are not targets, with their pods.
    pub excluded: Vec<(Target, Option<Name>)>,
    /// Pods that a slice lists and the view lacks, which may only mean that their watch is behind.
    pub unknown_pods: Vec<Name>,
    /// Good endpoints whose slice lacks the Service port's name. A renamed port looks like this
    /// until the slice controller has caught up.
    pub portless: Vec<IpAddr>,
    /// What would be a target but for a fault that someone should hear of.
    pub skipped: Option<Box<str>>,
    pub slices: Vec<SliceVersion>,
    pub changed_at: Option<Timestamp>,
    /// The nodes whose readiness decided about a pod.
    pub nodes: Vec<Name>,
}

#[derive(PartialEq)]
enum Standing {
    In,
    /// In only when nothing else is.
    Fallback,
    Out,
}

pub(super) fn service_port<'a>(view: &'a impl View, query: &Query) -> Result<(&'a Service, &'a Port), Backend> {
    let service = view.service(query.service).ok_or(Backend::NoService)?;
    let port = service.ports.iter().find(|candidate| match query.port {
        PortRef::Name(name) => candidate.name() == name.as_str(),
        PortRef::Number(number) => candidate.port == Some(i64::from(*number)),
    });
    Ok((service, port.ok_or(Backend::NoPort)?))
}

/// The first few names, for a message that must not grow with the cluster.
pub(super) fn some_of(mut names: Vec<Name>) -> Option<String> {
    names.sort();
    names.dedup();
    let shown = names.iter().take(3).map(ToString::to_string).reduce(|all, next| format!("{all}, {next}"))?;
    Some(if names.len() > 3 { format!("{shown} and {} more", names.len() - 3) } else { shown })
}

pub fn desired(view: &impl View, query: &Query) -> Desired {
    let mut slices = view.slices(query.service);
    slices.retain(|slice| slice.family.is_some() && query.family.is_none_or(|family| slice.family == Some(family)));
    slices.sort_by_key(|slice| slice.version.uid);
    let mut desired = Desired {
        slices: slices.iter().map(|slice| slice.version).collect(),
        changed_at: slices.iter().filter_map(|slice| slice.changed_at).max(),
        ..Desired::default()
    };
    let name = match service_port(view, query) {
        Ok((_, port)) => port.name(),
        Err(backend) => return Desired { backend, ..desired },
    };

    let (mut listed, mut without_id) = (Vec::new(), Vec::new());
    for slice in slices {
        let named = slice.ports.iter().filter(|port| name.is_empty() || port.name() == name);
        let ports: Vec<u16> = named.filter_map(|port| u16::try_from(port.port?).ok().filter(|it| *it > 0)).collect();
        for endpoint in &slice.endpoints {
            let (standing, pod) = standing(view, query, endpoint, &mut desired);
            if ports.is_empty() && standing == Standing::In {
                desired.portless.push(endpoint.address);
            }
            for port in ports.iter().copied() {
                let quic = pod.filter(|_| query.quic).and_then(|pod| pod.quic_id(port));
                let usable = !query.quic || quic.is_some();
                if !usable && standing == Standing::In {
                    without_id
                        .push(endpoint.pod.clone().unwrap_or_else(|| endpoint.address.to_string().as_str().into()));
                }
                let target = Target { id: TargetId::Ip(endpoint.address), port, quic };
                listed.push((
                    target,
                    &endpoint.pod,
                    usable && standing == Standing::In,
                    usable && standing == Standing::Fallback,
                ));
            }
        }
    }
    let falling_back = query.fail_open && !listed.iter().any(|(_, _, is_in, _)| *is_in);
    for (target, pod, is_in, is_fallback) in listed {
        if is_in || (is_fallback && falling_back) {
            desired.targets.insert(target);
            desired.pods.extend(pod.clone().map(|pod| (target, pod)));
        } else {
            desired.excluded.push((target, pod.clone()));
        }
    }
    desired.excluded.retain(|(target, _)| !desired.targets.contains(target));
    desired.skipped = some_of(without_id).map(|pods| {
        format!(
            "pods with no QUIC server id are left out ({pods}): annotate them, and recreate them to have one injected"
        )
        .into()
    });
    // The order of a slice's endpoints means nothing.
    desired.pods.sort();
    desired.pods.dedup();
    desired.pods.shrink_to_fit();
    desired.nodes.sort();
    desired.nodes.dedup();
    desired
}

fn standing<'a>(
    view: &'a impl View,
    query: &Query,
    endpoint: &Endpoint,
    notes: &mut Desired,
) -> (Standing, Option<&'a Pod>) {
    let Some(name) = &endpoint.pod else {
        return (if query.podless && endpoint.ready { Standing::In } else { Standing::Out }, None);
    };
    // A new pod of the same name, as in a StatefulSet, does not hold the old one's address.
    let same_pod = |pod: &&Pod| endpoint.pod_uid.is_none_or(|uid| uid == pod.uid);
    let Some(pod) = view.pod(&query.service.namespace, name).filter(same_pod) else {
        notes.unknown_pods.push(name.clone());
        return (Standing::Out, None);
    };
    if endpoint.ready {
        return (Standing::In, Some(pod));
    }
    // Containers that are ready in a pod that is not: it waits on a gate, or its node is silent.
    let node = pod.node.as_ref().filter(|_| pod.containers_ready);
    notes.nodes.extend(node.cloned());
    let standing = match node.and_then(|node| view.node(node)).map(|node| node.ready) {
        Some(Truth::True) if !endpoint.terminating => Standing::In,
        Some(Truth::Unknown) => Standing::Fallback,
        _ => Standing::Out,
    };
    (standing, Some(pod))
}
