//! Tells the security-group task what each binding needs, and keeps its answers.

use std::collections::{BTreeMap, BTreeSet};

use super::{Command, Engine, bound::Bound, duty::Duty};
use crate::{
    cluster::{binding::Binding, pod::Pod},
    model::{InstanceId, Name, ObjectKey, Operation, Problem, Target, TargetId, TargetType},
    plan::View,
    security_groups::{Host, RequiredAccess, RuleReply, RuleRequest, Update},
};

/// A binding's last wish, and the answer to it.
#[derive(Debug)]
pub struct Rules {
    wish: RuleRequest,
    revision: u64,
    answered: bool,
    /// Kept until the next answer, so that churn does not hide a lasting fault.
    pub problem: Option<Problem>,
}

impl Rules {
    pub fn are_settled(&self) -> bool {
        self.wish == RuleRequest::Unknown || (self.answered && self.problem.is_none())
    }

    pub fn are_withdrawn(&self) -> bool {
        self.wish == RuleRequest::Withdrawn && self.are_settled()
    }

    pub fn await_an_answer(&self) -> bool {
        self.wish != RuleRequest::Unknown && !self.answered
    }
}

fn name_of(instance: InstanceId) -> Name {
    instance.to_string().as_str().into()
}

impl Engine {
    pub(super) fn review_rules(&mut self, key: &ObjectKey) {
        let both = self.index.binding(key).zip(self.bindings.get(key));
        let Some((binding, bound)) = both.filter(|_| self.duty == Duty::Own) else { return };
        let Some(wish) =
            self.wish(key, binding, bound).filter(|it| bound.rules.as_ref().is_none_or(|old| old.wish != *it))
        else {
            return;
        };
        self.rules_revision += 1;
        let revision = self.rules_revision;
        self.commands.push(Command::Network(Update::Request { key: key.clone(), revision, request: wish.clone() }));
        self.bindings.entry(key.clone()).and_modify(|bound| {
            let problem =
                bound.rules.take().filter(|_| matches!(wish, RuleRequest::Rules(_))).and_then(|old| old.problem);
            bound.rules = Some(Box::new(Rules { wish, revision, answered: false, problem }));
        });
    }

    pub(super) fn forget_rules(&mut self, key: &ObjectKey, bound: &Bound) {
        if bound.rules.is_some() {
            self.commands.push(Command::Network(Update::Forget(key.clone())));
        }
    }

    /// Lets the task revoke only while every binding's wish is up to date.
    pub(super) fn report_completeness(&mut self) {
        let complete = self.duty == Duty::Own && self.index.feeds.is_synced() && self.index.feeds.is_warm();
        if std::mem::replace(&mut self.rules_complete, complete) != complete {
            self.commands.push(Command::Network(Update::Complete(complete)));
        }
    }

    pub(super) fn on_rules(&mut self, RuleReply { key, revision, result }: RuleReply) {
        let rules = self.bindings.get_mut(&key).and_then(|bound| bound.rules.as_mut());
        if let Some(rules) = rules.filter(|rules| rules.revision == revision) {
            (rules.answered, rules.problem) = (true, result.err());
            self.dirty_bindings.insert(key);
        }
    }

    fn wish(&self, key: &ObjectKey, binding: &Binding, bound: &Bound) -> Option<RuleRequest> {
        let rules = binding.spec.as_ref().map(|spec| spec.ingress.as_ref());
        if bound.rules.is_none() && !rules.is_ok_and(|rules| rules.is_some()) {
            return None;
        }
        let rules = match rules {
            // Its rules stay for as long as its targets do.
            _ if binding.deleting => {
                return Some(if self.has_cleaned_up(key, bound) {
                    RuleRequest::Withdrawn
                } else {
                    RuleRequest::Unknown
                });
            }
            Ok(None) => return Some(RuleRequest::Withdrawn),
            Ok(Some(rules)) if self.managed_group(key, bound).is_some() => rules.clone(),
            _ => return Some(RuleRequest::Unknown),
        };
        let desired = bound.desired();
        let pods = || {
            desired.pods.iter().filter_map(|(target, name, _)| Some((target, self.index.pod(&key.namespace, name)?)))
        };
        let instances = desired.targets.iter().filter_map(|target| match target.id {
            TargetId::Instance(instance) => Some(Host::Instance(name_of(instance))),
            TargetId::Ip(_) => None,
        });
        let mut named_ports = BTreeMap::<Name, BTreeSet<u16>>::new();
        for (name, port) in pods().flat_map(|(_, pod)| &pod.named_ports) {
            named_ports.entry(name.clone()).or_default().insert(*port);
        }
        let mut need = RequiredAccess {
            rules,
            hosts: pods().filter_map(|(target, pod)| self.host(target, pod)).chain(instances).collect(),
            named_ports: (bound.target_type() == Some(TargetType::Ip)).then_some(named_ports),
            vpc: bound.standing.claim.as_ref().and_then(|group| group.vpc_id.clone()),
        };
        // A target keeps its rules until it is out of the group, which may yet be called off.
        let group = self.group_of(bound)?;
        if group.members.known().is_none() || !group.diff.pending(Operation::Deregister).is_empty() {
            let Some(RuleRequest::Rules(earlier)) = bound.rules.as_ref().map(|rules| &rules.wish) else {
                return Some(RuleRequest::Unknown);
            };
            need.hosts.extend(earlier.hosts.iter().cloned());
            for (name, ports) in earlier.named_ports.iter().flatten() {
                need.named_ports.iter_mut().for_each(|named| named.entry(name.clone()).or_default().extend(ports));
            }
        }
        Some(RuleRequest::Rules(need))
    }

    /// Where to find a pod's network interface. Hybrid nodes have none in AWS.
    fn host(&self, target: &Target, pod: &Pod) -> Option<Host> {
        let address = target.address()?;
        let node = pod.node.as_ref().and_then(|name| self.index.node(name));
        let hyperpod = node.filter(|node| node.label("sagemaker.amazonaws.com/compute-type") == Some("hyperpod"));
        Some(
            match (
                node.and_then(|node| node.compute_type()),
                pod.own_interface(address),
                node.and_then(|node| node.instance),
            ) {
                (Some("hybrid"), ..) => return None,
                _ if hyperpod.is_some() => {
                    Host::HyperPod { address, node_address: hyperpod.and_then(|node| node.address) }
                }
                (_, Some(interface), _) => Host::PodInterface { address, interface: interface.clone() },
                // With no instance to go by, the VPC is searched for the address.
                (Some("fargate"), ..) | (.., None) => Host::Fargate { address },
                (.., Some(instance)) => Host::Pod { address, instance: name_of(instance) },
            },
        )
    }
}
