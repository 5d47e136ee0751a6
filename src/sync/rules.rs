//! Tells the security-group task what each binding needs, and keeps its replies.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{context::Context, group::BindingInGroup, outbox::Outbox, worklist::Worklist};
use crate::{
    api::binding::IngressRule,
    aws::Topic,
    cluster::{View, index::Index, pod::Pod},
    model::{InstanceId, Name, ObjectKey, Operation, Problem, Reason, Target, TargetId, TargetType},
    security_groups::{EarlierRules, Host, RequiredAccess, RuleReply, RuleRequest, TargetGroup, Update},
};

/// A binding's last request, and the reply to it.
#[derive(Debug)]
struct RuleStatus {
    request: RuleRequest,
    revision: u64,
    answered: bool,
    /// Kept until the next reply, so that churn does not hide a lasting fault.
    problem: Option<Problem>,
}

#[derive(Debug, Default)]
pub struct RuleRequests {
    /// Only for bindings that have, or have had, `spec.networking`.
    statuses: BTreeMap<ObjectKey, RuleStatus>,
    revision: u64,
    /// The bindings whose request is not yet the one that their spec calls for.
    provisional: BTreeSet<ObjectKey>,
    /// The task was last told that every request is up to date.
    complete: bool,
}

impl RuleRequests {
    pub fn problem(&self, key: &ObjectKey) -> Option<&Problem> {
        self.statuses.get(key)?.problem.as_ref()
    }

    pub fn awaits_reply(&self, key: &ObjectKey) -> bool {
        self.statuses.get(key).is_some_and(|status| status.request != RuleRequest::Unknown && !status.answered)
    }

    /// Whether nothing that was asked for the binding is open or has failed.
    pub fn are_settled(&self, key: &ObjectKey) -> bool {
        !self.awaits_reply(key)
            && !self.provisional.contains(key)
            && self.statuses.get(key).is_none_or(|it| it.request == RuleRequest::Unknown || it.problem.is_none())
    }

    /// Whether no rule rests on the binding any more: each is revoked, or held by the targets that it leaves behind.
    pub fn are_withdrawn(&self, key: &ObjectKey) -> bool {
        let is_last = |status: &RuleStatus| matches!(status.request, RuleRequest::Withdrawn | RuleRequest::Keep(_));
        self.are_settled(key) && self.statuses.get(key).is_none_or(is_last)
    }

    /// Sends a new request if what the binding needs has changed.
    pub fn review(&mut self, subject: BindingInGroup, out: &mut Outbox) {
        if !subject.cx.policy.manages_security_groups {
            return;
        }
        // The task spares the rules of any binding that it has not been told of.
        if subject.tracked.assignment.is_another_installs() {
            return self.binding_ended(subject.key, out);
        }
        let earlier = self.statuses.get(subject.key);
        // A binding that moves does not wait for the reply, and its next request must not call this one off.
        let is_keeping = earlier.is_some_and(|status| matches!(status.request, RuleRequest::Keep(_)));
        if is_keeping && subject.cx.role.is_active() && !self.are_settled(subject.key) {
            return;
        }
        let Some(request) = request(subject, earlier.map(|status| &status.request)) else { return };
        if is_provisional(subject, &request) {
            self.provisional.insert(subject.key.clone());
        } else {
            self.provisional.remove(subject.key);
        }
        if earlier.is_some_and(|earlier| earlier.request == request) {
            return;
        }
        let problem = match request {
            RuleRequest::Rules(_) => earlier.and_then(|earlier| earlier.problem.clone()),
            RuleRequest::Unknown | RuleRequest::Withdrawn | RuleRequest::Keep(_) => None,
        };
        self.revision += 1;
        let revision = self.revision;
        out.rules.push(Update::Request { key: subject.key.clone(), revision, request: request.clone() });
        self.statuses.insert(subject.key.clone(), RuleStatus { request, revision, answered: false, problem });
    }

    pub fn binding_ended(&mut self, key: &ObjectKey, out: &mut Outbox) {
        self.provisional.remove(key);
        if self.statuses.remove(key).is_some() {
            out.rules.push(Update::Forget(key.clone()));
        }
    }

    /// Lets the task revoke only while every binding's request is up to date.
    pub fn report_completeness(&mut self, cx: &Context, out: &mut Outbox) {
        let complete = cx.policy.manages_security_groups && cx.index.feeds.is_synced() && cx.index.feeds.is_warm();
        if self.complete != complete {
            self.complete = complete;
            out.rules.push(Update::Complete(complete));
        }
    }

    pub fn answered(&mut self, reply: RuleReply, work: &mut Worklist) {
        if let Some(status) = self.statuses.get_mut(&reply.key)
            && status.revision == reply.revision
        {
            status.answered = true;
            status.problem = reply.result.err();
            work.replan(&reply.key);
        }
    }
}

/// What to ask for now. `None` for a binding that has never had rules.
fn request(subject: BindingInGroup, earlier: Option<&RuleRequest>) -> Option<RuleRequest> {
    let spec = subject.binding.spec.as_ref().ok();
    let ingress = spec.and_then(|spec| spec.ingress.as_ref());
    let is_without_networking = spec.is_some() && ingress.is_none();
    if let Some(group) = group_left_with_targets(subject)
        && (earlier.is_some() || !is_without_networking)
    {
        return Some(RuleRequest::Keep(group));
    }
    if earlier.is_none() && ingress.is_none() {
        return None;
    }
    // Its rules stay for as long as its targets do.
    if subject.binding.deleting {
        return Some(if subject.has_cleaned_up() { RuleRequest::Withdrawn } else { RuleRequest::Unknown });
    }
    if is_without_networking {
        return Some(if is_moving(subject) { RuleRequest::Unknown } else { RuleRequest::Withdrawn });
    }
    let (Some(ingress), Some(group)) = (ingress, subject.managed_group()) else { return Some(RuleRequest::Unknown) };
    // Rules made before the tenancy policy has seen the group's tags might have to be made again.
    if awaits_tags(subject) && !matches!(earlier, Some(RuleRequest::Rules(_))) {
        return Some(RuleRequest::Unknown);
    }
    let mut access = required_access(subject, ingress.clone(), target_group(subject)?);
    // A target keeps its rules until it is out of the group, which may yet be called off.
    if group.members.known().is_none() || !group.diff.pending(Operation::Deregister).is_empty() {
        let Some(RuleRequest::Rules(earlier)) = earlier else { return Some(RuleRequest::Unknown) };
        access.hosts.extend(earlier.hosts.iter().cloned());
        if let Some(allowed) = &mut access.allowed_ports {
            allowed.extend(earlier.allowed_ports.iter().flatten());
        }
        if let Some(named_ports) = &mut access.named_ports {
            for (name, ports) in earlier.named_ports.iter().flatten() {
                named_ports.entry(name.clone()).or_default().extend(ports);
            }
        }
    }
    Some(RuleRequest::Rules(access))
}

/// Such a binding's generation must not count as observed: that is how the next leader tells an unfinished edit.
fn is_provisional(subject: BindingInGroup, request: &RuleRequest) -> bool {
    match request {
        RuleRequest::Rules(_) => is_moving(subject),
        RuleRequest::Unknown => is_moving(subject) || awaits_tags(subject),
        RuleRequest::Withdrawn | RuleRequest::Keep(_) => false,
    }
}

/// The group in which the binding is leaving its targets behind. One that had no say there leaves none.
fn group_left_with_targets(subject: BindingInGroup) -> Option<TargetGroup> {
    let assignment = &subject.tracked.assignment;
    let had_no_say = assignment.frozen.as_ref().is_some_and(|problem| problem.reason == Reason::Conflict);
    target_group(subject).filter(|_| assignment.leaves_targets_behind && !had_no_say)
}

fn target_group(subject: BindingInGroup) -> Option<TargetGroup> {
    let arn = subject.tracked.arn()?;
    Some(if subject.binding.access.is_some() {
        TargetGroup::BehindRole
    } else {
        TargetGroup::InOwnAccount(arn.clone())
    })
}

/// Whether its spec names another group than the one that has its targets.
fn is_moving(subject: BindingInGroup) -> bool {
    subject.binding.group.as_ref().zip(subject.tracked.arn()).is_some_and(|(named, claimed)| !named.matches(claimed))
}

fn awaits_tags(subject: BindingInGroup) -> bool {
    let assignment = &subject.tracked.assignment;
    assignment.own_ports_only
        && assignment.unresolved.is_none()
        && assignment.awaiting.as_ref().is_some_and(|lookup| lookup.topic == Topic::Tags)
}

fn required_access(subject: BindingInGroup, rules: Arc<[IngressRule]>, target_group: TargetGroup) -> RequiredAccess {
    let index = &subject.cx.index;
    let desired = subject.tracked.desired();
    let mut hosts = BTreeSet::new();
    let mut named_ports = BTreeMap::<Name, BTreeSet<u16>>::new();
    for (target, name, _) in &desired.pods {
        let Some(pod) = index.pod(&subject.key.namespace, name) else { continue };
        hosts.extend(host(target, pod, index));
        for (name, port) in &pod.ports {
            if let Some(name) = name {
                named_ports.entry(name.clone()).or_default().insert(*port);
            }
        }
    }
    for target in &desired.targets {
        if let TargetId::Instance(instance) = target.id {
            hosts.insert(Host::Instance(name_of(instance)));
        }
    }
    RequiredAccess {
        rules,
        target_group,
        targets: desired.targets.iter().copied().collect(),
        earlier_rules: if is_moving(subject) { EarlierRules::Stay } else { EarlierRules::Go },
        hosts,
        named_ports: (subject.tracked.target_type() == Some(TargetType::Ip)).then_some(named_ports),
        allowed_ports: subject.tracked.assignment.own_ports_only.then(|| own_ports(subject)),
        vpc: subject.tracked.assignment.claim.as_ref().and_then(|group| group.vpc_id.clone()),
    }
}

/// The ports of the binding's targets, of their pods and of its Service.
fn own_ports(subject: BindingInGroup) -> BTreeSet<u16> {
    let index = &subject.cx.index;
    let desired = subject.tracked.desired();
    let mut ports: BTreeSet<u16> = desired.targets.iter().map(|target| target.port).collect();
    for pod in desired.pods.iter().filter_map(|(_, name, _)| index.pod(&subject.key.namespace, name)) {
        ports.extend(pod.ports.iter().map(|(_, port)| port));
    }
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
