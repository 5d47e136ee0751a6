//! The traffic that must reach a binding's targets: on which hosts they are, and which ports they have.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    api::binding::IngressRule,
    cluster::{View, index::Index, pod::Pod},
    model::{InstanceId, Name, Target, TargetId, TargetType, Targets},
    security_groups::{EarlierRules, Host, RequiredAccess, TargetGroup},
    sync::group::BindingInGroup,
};

pub fn required_access(
    subject: BindingInGroup,
    rules: Arc<[IngressRule]>,
    target_group: TargetGroup,
    earlier_rules: EarlierRules,
) -> RequiredAccess {
    let served = Served::by(subject);
    let assignment = &subject.tracked.assignment;
    // In a move, the spec is that of the new group.
    let group = subject.filled_group().or(subject.group).and_then(|it| subject.tracked.seat_in(&it.arn).group());
    RequiredAccess {
        rules,
        target_group,
        earlier_rules,
        hosts: served.hosts(&subject.cx.index),
        named_ports: group.is_some_and(|group| group.target_type == TargetType::Ip).then(|| served.named_ports()),
        allowed_ports: assignment.own_ports_only.then(|| own_ports(subject, &served)),
        vpc: group.and_then(|group| group.vpc_id.clone()),
        targets: served.targets,
    }
}

/// The targets that a binding wants in its groups, and those that stay until these work.
#[derive(Default)]
struct Served<'a> {
    targets: Targets,
    pods: Vec<(Target, &'a Pod)>,
}

impl<'a> Served<'a> {
    fn by(subject: BindingInGroup<'a>) -> Self {
        let (index, namespace) = (&subject.cx.index, &subject.key.namespace);
        let mut served = Self::default();
        for desired in subject.tracked.arns().map(|arn| subject.tracked.seat_in(arn).desired()) {
            served.targets.extend(&desired.targets);
            let pods = desired.pods.iter().filter_map(|(target, name, _)| Some((*target, index.pod(namespace, name)?)));
            served.pods.extend(pods);
            // The balancer goes on sending to a pod for most of its sleep.
            let excluded = desired.excluded.iter();
            let excluded = excluded.filter_map(|(target, name)| Some((*target, index.pod(namespace, name.as_ref()?)?)));
            for (target, pod) in excluded.filter(|(_, pod)| pod.shutdown().is_some()) {
                served.targets.insert(target);
                served.pods.push((target, pod));
            }
        }
        let Some(group) = subject.written_groups().next() else { return served };
        for own in group.unwanted_own_members().filter(|own| group.stays.contains_key(&own.target)) {
            served.targets.insert(own.target);
            let holders = own.target.address().into_iter().flat_map(|address| index.pods_at(address));
            let backers = holders.filter(|(key, pod)| key.namespace == *namespace && own.backer.uid() == Some(pod.uid));
            served.pods.extend(backers.map(|(_, pod)| (own.target, pod)));
        }
        served
    }

    fn hosts(&self, index: &Index) -> BTreeSet<Host> {
        let mut hosts: BTreeSet<Host> = self.pods.iter().filter_map(|(target, pod)| host(target, pod, index)).collect();
        for target in &self.targets {
            if let TargetId::Instance(instance) = target.id {
                hosts.insert(Host::Instance(name_of(instance)));
            }
        }
        hosts
    }

    fn named_ports(&self) -> BTreeMap<Name, BTreeSet<u16>> {
        let mut named_ports = BTreeMap::<Name, BTreeSet<u16>>::new();
        for port in self.pods.iter().flat_map(|(_, pod)| &pod.ports) {
            if let Some(name) = &port.name {
                named_ports.entry(name.clone()).or_default().insert(port.number);
            }
        }
        named_ports
    }
}

/// The ports of the binding's targets, of their pods and of its Service.
fn own_ports(subject: BindingInGroup, served: &Served) -> BTreeSet<u16> {
    let index = &subject.cx.index;
    let mut ports: BTreeSet<u16> = served.targets.iter().map(|target| target.port).collect();
    ports.extend(served.pods.iter().flat_map(|(_, pod)| &pod.ports).map(|port| port.number));
    let Ok(spec) = &subject.binding.spec else { return ports };
    let key = subject.key.sibling(&spec.service);
    let service = index.service(&key);
    ports.extend(service.and_then(|service| service.health_check_node_port));
    let of_slices = index.slices(&key).into_iter().flat_map(|slice| &slice.ports);
    for port in service.into_iter().flat_map(|service| &service.ports).chain(of_slices) {
        ports.extend(port.node_port);
        ports.extend(port.port.and_then(|number| u16::try_from(number).ok()));
    }
    ports
}

/// Where to find a pod's network interface. Hybrid nodes have none in AWS.
fn host(target: &Target, pod: &Pod, index: &Index) -> Option<Host> {
    let address = target.address()?;
    let node = pod.node.as_ref().and_then(|name| index.node(name));
    let compute_type = node.and_then(|node| node.compute_type());
    if compute_type == Some("hybrid") {
        return None;
    }
    if let Some(node) = node.filter(|node| node.label("sagemaker.amazonaws.com/compute-type") == Some("hyperpod")) {
        return Some(Host::HyperPod { address, node_address: node.address });
    }
    if let Some(interface) = pod.own_interface(address) {
        return Some(Host::PodInterface { address, interface: interface.clone() });
    }
    match node.and_then(|node| node.instance) {
        Some(instance) if compute_type != Some("fargate") => Some(Host::Pod { address, instance: name_of(instance) }),
        // With no instance to go by, the VPC is searched for the address.
        _ => Some(Host::Fargate { address }),
    }
}

fn name_of(instance: InstanceId) -> Name {
    instance.to_string().as_str().into()
}
