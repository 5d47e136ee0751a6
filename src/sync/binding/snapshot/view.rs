//! A snapshot as the planner reads it, with the index filling in the pods and nodes that it leaves out.

use std::{collections::BTreeMap, net::IpAddr};

use crate::{
    cluster::{
        View,
        index::Index,
        node::Node,
        objects::{Service, Slice},
        pod::Pod,
        requests::Snapshot,
    },
    model::{Name, ObjectKey},
};

pub struct FreshView<'a> {
    snapshot: &'a Snapshot,
    /// `None` for a pod that was looked for and does not exist.
    fetched_pods: BTreeMap<&'a Name, Option<&'a Pod>>,
    index: &'a Index,
}

impl<'a> FreshView<'a> {
    pub fn new(snapshot: &'a Snapshot, index: &'a Index) -> Self {
        let fetched_pods = snapshot.pods.iter().map(|(name, pod)| (name, pod.as_ref())).collect();
        Self { snapshot, fetched_pods, index }
    }

    pub fn has_fetched(&self, pod: &Name) -> bool {
        self.fetched_pods.contains_key(pod)
    }

    pub fn has_fetched_with_its_node(&self, pod: &Name) -> bool {
        let Some(fetched) = self.fetched_pods.get(pod) else { return false };
        let node = fetched.and_then(|pod| pod.node.as_ref());
        node.is_none_or(|node| self.has_fetched_node(node))
    }

    pub fn has_fetched_node(&self, node: &Name) -> bool {
        self.snapshot.nodes.is_some() || self.snapshot.named_nodes.contains_key(node)
    }
}

impl View for FreshView<'_> {
    fn service(&self, _: &ObjectKey) -> Option<&Service> {
        self.snapshot.service.as_ref()
    }

    fn slices(&self, _: &ObjectKey) -> Vec<&Slice> {
        self.snapshot.slices.iter().collect()
    }

    fn pod(&self, namespace: &Name, name: &Name) -> Option<&Pod> {
        match self.fetched_pods.get(name) {
            Some(fetched) => *fetched,
            None => self.index.pod(namespace, name),
        }
    }

    fn pod_at(&self, namespace: &Name, address: IpAddr) -> Option<(&Name, &Pod)> {
        self.index.pod_at(namespace, address)
    }

    fn services_on(&self, node_port: u16) -> Vec<(&ObjectKey, &Service)> {
        self.index.services_on(node_port)
    }

    fn node(&self, name: &Name) -> Option<&Node> {
        match (&self.snapshot.nodes, self.snapshot.named_nodes.get(name)) {
            (Some(nodes), _) => nodes.get(name),
            (None, Some(fetched)) => fetched.as_ref(),
            (None, None) => self.index.node(name),
        }
    }

    fn nodes(&self) -> Vec<(&Name, &Node)> {
        if let Some(nodes) = &self.snapshot.nodes {
            return nodes.iter().collect();
        }
        let mut nodes = self.index.nodes();
        nodes.retain(|(name, _)| !self.snapshot.named_nodes.contains_key(*name));
        nodes.extend(self.snapshot.named_nodes.iter().filter_map(|(name, node)| Some((name, node.as_ref()?))));
        nodes
    }
}
