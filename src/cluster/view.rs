//! Read access to the cluster's objects, whether they come from the watches or from a snapshot.

use std::net::IpAddr;

use super::{
    node::Node,
    objects::{Service, Slice},
    pod::Pod,
};
use crate::model::{Name, ObjectKey};

/// The part of the cluster that the planner reads.
pub trait View {
    fn service(&self, key: &ObjectKey) -> Option<&Service>;
    fn slices(&self, service: &ObjectKey) -> Vec<&Slice>;
    fn pod(&self, namespace: &Name, name: &Name) -> Option<&Pod>;
    fn pod_at(&self, namespace: &Name, address: IpAddr) -> Option<(&Name, &Pod)>;
    fn services_on(&self, node_port: u16) -> Vec<(&ObjectKey, &Service)>;
    fn node(&self, name: &Name) -> Option<&Node>;
    fn nodes(&self) -> Vec<(&Name, &Node)>;
}
