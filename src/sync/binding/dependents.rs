//! From an object to the bindings whose targets depend on it, so that a change costs only their plans.

use std::collections::BTreeSet;

use super::TrackedBinding;
use crate::{
    cluster::{View, index::Touched},
    model::{Name, ObjectKey, Relation},
    plan,
    sync::{context::Context, worklist::Worklist},
};

#[derive(Debug, Default)]
pub struct Dependents {
    of_service: Relation<ObjectKey, ObjectKey>,
    of_node: Relation<Name, ObjectKey>,
    /// Pods that the brake keeps, which no slice may list.
    of_kept_pod: Relation<ObjectKey, ObjectKey>,
    /// The instance bindings.
    of_every_node: BTreeSet<ObjectKey>,
}

impl Dependents {
    pub fn insert(&mut self, tracked: &TrackedBinding) {
        let key = &tracked.key;
        if let Some(service) = &tracked.service {
            self.of_service.insert(service, key);
        }
        for node in deciding_nodes(tracked) {
            self.of_node.insert(node, key);
        }
        for pod in kept_pods(tracked) {
            self.of_kept_pod.insert(&pod, key);
        }
        if tracked.has_an_instance_group() {
            self.of_every_node.insert(key.clone());
        }
    }

    pub fn remove(&mut self, tracked: &TrackedBinding) {
        let key = &tracked.key;
        if let Some(service) = &tracked.service {
            self.of_service.remove(service, key);
        }
        for node in deciding_nodes(tracked) {
            self.of_node.remove(node, key);
        }
        for pod in kept_pods(tracked) {
            self.of_kept_pod.remove(&pod, key);
        }
        self.of_every_node.remove(key);
    }

    pub fn of_service(&self, service: &ObjectKey) -> impl Iterator<Item = &ObjectKey> + use<'_> {
        self.of_service.get(service)
    }

    pub fn replan_touched(&self, touched: &Touched, cx: &Context, work: &mut Worklist) {
        for service in &touched.services {
            work.replan_all(self.of_service.get(service));
        }
        for node in touched.nodes.keys() {
            work.replan_all(self.of_node.get(node));
        }
        for pod in &touched.pods {
            work.replan_all(self.of_kept_pod.get(pod));
        }
        if !touched.nodes.is_empty() {
            work.replan_all(self.of_every_node.iter().filter(|key| a_node_change_matters_to(key, touched, cx)));
        }
    }
}

fn a_node_change_matters_to(key: &ObjectKey, touched: &Touched, cx: &Context) -> bool {
    let selector = cx.index.binding(key).and_then(|binding| binding.spec.as_ref().ok()?.node_selector.as_ref());
    touched.nodes.iter().any(|(name, before)| {
        let states = [before.as_ref(), cx.index.node(name)];
        plan::node_change_matters(name, states, cx.policy.targets, selector, &cx.config.nodes)
    })
}

fn kept_pods(tracked: &TrackedBinding) -> impl Iterator<Item = ObjectKey> {
    let kept = tracked.indexed.braking.iter().flat_map(|braking| &braking.kept);
    kept.filter_map(|holder| holder.pod.as_ref()).map(|(name, _)| tracked.key.sibling(name))
}

fn deciding_nodes(tracked: &TrackedBinding) -> impl Iterator<Item = &Name> {
    tracked.indexed.nodes.iter().chain(tracked.indexed.in_second_group.iter().flat_map(|there| &there.nodes))
}
