//! Compact forms of the watched objects, parsed straight from the API server's JSON.
//!
//! Only the fields named here are ever allocated, so a large pod costs no more than a small one.

use std::{collections::BTreeMap, net::IpAddr};

use serde::Deserialize;

use super::labels::LabelSet;
use crate::{
    api::{
        history::History,
        record::{FORMAT, Record, SliceVersion},
    },
    model::{Family, Name, ObjectKey, Timestamp, Transport, Uid, Version},
};

/// An object that can be cut down to what tgsync uses.
pub trait Compact: Sized {
    fn parse(meta: &Meta, json: &str) -> serde_json::Result<Self>;

    fn from_json(json: &str) -> serde_json::Result<(ObjectKey, Self)> {
        let meta = Meta::of(json)?;
        Ok((meta.key(), Self::parse(&meta, json)?))
    }
}

/// For a reply of which nothing else matters.
impl Compact for Version {
    fn parse(meta: &Meta, _: &str) -> serde_json::Result<Self> {
        Ok(meta.resource_version)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    pub name: Name,
    pub namespace: Name,
    pub uid: Uid,
    pub resource_version: Version,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub finalizers: Vec<Box<str>>,
    pub labels: Labels,
    pub annotations: Annotations,
    managed_fields: Vec<ManagedFields>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Labels {
    #[serde(rename = "kubernetes.io/service-name")]
    service_name: Option<Name>,
    #[serde(rename = "endpointslice.kubernetes.io/managed-by")]
    slice_manager: Option<Box<str>>,
}

/// An object's metadata, for the kinds of which every label counts.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Labelled {
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "endpoints.kubernetes.io/last-change-trigger-time")]
    trigger_time: Option<String>,
    #[serde(rename = "elbv2.k8s.aws/checkpoint")]
    pub checkpoint: Option<String>,
    #[serde(rename = "tgsync.dev/audit-cursor")]
    pub audit_cursor: Option<String>,
    #[serde(rename = "tgsync.dev/adopt")]
    pub adopt: Option<String>,
    #[serde(rename = "tgsync.dev/binding")]
    pub binding: Option<Name>,
    #[serde(rename = "tgsync.dev/binding-uid")]
    pub binding_uid: Option<String>,
    #[serde(rename = "tgsync.dev/history")]
    history: Option<String>,
    #[serde(rename = "tgsync.dev/holdings")]
    holdings: Option<String>,
    #[serde(rename = "tgsync.dev/keep-targets")]
    pub keep_targets: Option<String>,
    #[serde(rename = "tgsync.dev/paused")]
    pub paused: Option<String>,
    #[serde(rename = "tgsync.dev/podless-endpoints")]
    pub podless_endpoints: Option<String>,
    #[serde(rename = "tgsync.dev/propagation")]
    pub propagation: Option<String>,
    #[serde(rename = "vpc.amazonaws.com/pod-eni")]
    pub pod_interfaces: Option<String>,
    #[serde(rename = "service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers")]
    pub quic_containers: Option<String>,
}

/// The value of an annotation that is a switch. `None` if it is unclear.
pub(super) fn truth_of(value: &str) -> Option<bool> {
    value.trim().to_ascii_lowercase().parse().ok()
}

#[derive(Debug, Deserialize)]
struct ManagedFields {
    time: Option<String>,
}

impl Meta {
    pub fn of(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Meta,
        }
        serde_json::from_str::<Object>(json).map(|object| object.metadata)
    }

    pub fn key(&self) -> ObjectKey {
        ObjectKey { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    /// The trigger time can vanish or run backwards, so the API server's own times count too.
    pub(super) fn newest_time(&self) -> Option<Timestamp> {
        let written = self.managed_fields.iter().map(|fields| &fields.time);
        written
            .chain([&self.annotations.trigger_time])
            .filter_map(|text| text.as_ref()?.parse().ok())
            .chain(self.creation_timestamp)
            .max()
    }
}

/// A port of a Service or of a slice. The name is empty for an unnamed port.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Port {
    #[serde(default)]
    pub name: Option<Name>,
    pub port: Option<i64>,
    #[serde(rename = "nodePort")]
    pub node_port: Option<u16>,
    #[serde(default)]
    pub protocol: Transport,
}

impl Port {
    pub fn name(&self) -> &str {
        self.name.as_ref().map_or("", Name::as_str)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub uid: Uid,
    pub ports: Box<[Port]>,
    pub selector: Box<[(String, String)]>,
    /// A node forwards only to its own pods.
    pub local_traffic: bool,
    /// Where a node says whether it has any.
    pub health_check_node_port: Option<u16>,
}

impl Service {
    pub fn node_ports(&self) -> impl Iterator<Item = u16> {
        self.ports.iter().filter_map(|port| port.node_port)
    }

    /// A Service without a selector selects no pod.
    pub fn selects(&self, labels: &LabelSet) -> bool {
        !self.selector.is_empty() && self.selector.iter().all(|(key, value)| labels.contains(key, value))
    }
}

impl Compact for Service {
    fn parse(meta: &Meta, json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            #[serde(default)]
            spec: Spec,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        struct Spec {
            ports: Box<[Port]>,
            selector: BTreeMap<String, String>,
            external_traffic_policy: String,
            health_check_node_port: Option<u16>,
        }
        let spec = serde_json::from_str::<Object>(json)?.spec;
        let local_traffic = spec.external_traffic_policy == "Local";
        Ok(Self {
            uid: meta.uid,
            ports: spec.ports,
            selector: spec.selector.into_iter().collect(),
            local_traffic,
            health_check_node_port: spec.health_check_node_port,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub version: SliceVersion,
    pub service: Option<Name>,
    /// `None` for slices of host names.
    pub family: Option<Family>,
    pub changed_at: Option<Timestamp>,
    pub ports: Box<[Port]>,
    /// Without those that have no usable address, or name a pod that cannot be of this namespace.
    pub endpoints: Box<[Endpoint]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub address: IpAddr,
    pub pod: Option<Name>,
    pub pod_uid: Option<Uid>,
    /// The address was copied from the pod's status. Other writers of slices may list a pod's second interface.
    pub is_from_pod_status: bool,
    pub ready: bool,
    pub terminating: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireEndpoint {
    addresses: Option<Vec<String>>,
    #[serde(default)]
    conditions: EndpointConditions,
    target_ref: Option<TargetRef>,
}

#[derive(Default, Deserialize)]
struct EndpointConditions {
    ready: Option<bool>,
    terminating: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TargetRef {
    kind: String,
    namespace: String,
    name: String,
    uid: String,
}

impl WireEndpoint {
    fn compact(self, slice: &Meta) -> Option<Endpoint> {
        let is_local = |to: &TargetRef| to.namespace.is_empty() || to.namespace == slice.namespace.as_str();
        let pod = self.target_ref.filter(|to| to.kind == "Pod");
        let name = match &pod {
            Some(pod) if is_local(pod) => Some(Name::subdomain(&pod.name)?),
            Some(_) => return None,
            None => None,
        };
        Some(Endpoint {
            address: self.addresses?.first()?.parse().ok()?,
            pod: name,
            pod_uid: pod.and_then(|pod| pod.uid.parse().ok()),
            is_from_pod_status: slice.labels.slice_manager.as_deref() == Some("endpointslice-controller.k8s.io"),
            ready: self.conditions.ready.unwrap_or(true),
            terminating: self.conditions.terminating.unwrap_or(false),
        })
    }
}

impl Compact for Slice {
    fn parse(meta: &Meta, json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Object {
            address_type: String,
            ports: Option<Box<[Port]>>,
            endpoints: Option<Vec<WireEndpoint>>,
        }
        let object: Object = serde_json::from_str(json)?;
        let endpoints = object.endpoints.into_iter().flatten();
        Ok(Self {
            version: SliceVersion { uid: meta.uid, generation: meta.generation },
            service: meta.labels.service_name.clone(),
            family: match object.address_type.as_str() {
                "IPv4" => Some(Family::Ipv4),
                "IPv6" => Some(Family::Ipv6),
                _ => None,
            },
            changed_at: meta.newest_time(),
            ports: object.ports.unwrap_or_default(),
            endpoints: endpoints.filter_map(|wire| wire.compact(meta)).collect(),
        })
    }
}

/// The status of a pod's or node's condition. A missing condition reads as `False`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Truth {
    True,
    False,
    Unknown,
}

/// The status of a pod or a node.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    conditions: Vec<StatusCondition>,
    pub addresses: Vec<NodeAddress>,
    pub phase: String,
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    #[serde(rename = "podIPs")]
    pub pod_ips: Vec<PodAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PodAddress {
    pub ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct StatusCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    pub reason: String,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeAddress {
    #[serde(rename = "type")]
    pub kind: String,
    pub address: String,
}

impl StatusCondition {
    pub fn truth(&self) -> Truth {
        match self.status.as_str() {
            "True" => Truth::True,
            "Unknown" => Truth::Unknown,
            _ => Truth::False,
        }
    }
}

impl Status {
    pub fn condition(&self, kind: &str) -> Option<&StatusCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn truth(&self, kind: &str) -> Truth {
        self.condition(kind).map_or(Truth::False, StatusCondition::truth)
    }
}

/// A TargetGroupSync as the API server holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredRecord {
    pub version: Version,
    /// `None` when it is damaged or of an unknown format. It is then overwritten after one read.
    pub record: Option<Box<Record>>,
}

impl Compact for StoredRecord {
    fn parse(meta: &Meta, json: &str) -> serde_json::Result<Self> {
        let mut record = serde_json::from_str::<Box<Record>>(json).ok().filter(|record| record.spec.format == FORMAT);
        if let Some(record) = &mut record {
            record.stored_at = meta.newest_time();
            record.history = History::new(meta.annotations.history.as_deref().unwrap_or_default());
            record.holdings = meta.annotations.holdings.as_ref().and_then(|text| serde_json::from_str(text).ok());
        }
        Ok(Self { version: meta.resource_version, record })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn slice(metadata: serde_json::Value, endpoints: serde_json::Value) -> Slice {
        let json = json!({"metadata": metadata, "addressType": "IPv4", "ports": null, "endpoints": endpoints});
        Slice::from_json(&json.to_string()).unwrap().1
    }

    #[test]
    fn a_slice_is_dated_by_its_newest_readable_time() {
        let dated = |trigger: &str| {
            let metadata = json!({
                "creationTimestamp": "2026-01-01T00:00:00Z",
                "managedFields": [{"time": "2026-01-02T00:00:00Z"}, {}],
                "annotations": {"endpoints.kubernetes.io/last-change-trigger-time": trigger},
            });
            slice(metadata, json!(null)).changed_at.unwrap().to_string()
        };
        assert_eq!(dated("2026-01-03T00:00:00Z"), "2026-01-03T00:00:00Z");
        assert_eq!(dated("2020-01-01T00:00:00Z"), "2026-01-02T00:00:00Z");
        assert_eq!(dated("yesterday"), "2026-01-02T00:00:00Z");
    }

    #[test]
    fn only_the_first_address_counts_and_only_a_local_pod_is_a_pod() {
        let endpoints = json!([
            {"addresses": ["10.0.0.1", "10.0.0.2"], "targetRef": {"kind": "Pod", "name": "a"}},
            {"addresses": ["10.0.0.3"]},
            {"addresses": ["10.0.0.4"], "targetRef": {"kind": "Node", "name": "b"}},
            {"addresses": ["10.0.0.5"], "targetRef": {"kind": "Pod", "name": "c", "namespace": "other"}},
            {"addresses": ["10.0.0.6"], "targetRef": {"kind": "Pod", "name": "../secrets/d"}},
            {"addresses": [], "targetRef": {"kind": "Pod", "name": "e"}},
        ]);
        let kept = slice(json!({"namespace": "shop"}), endpoints).endpoints;
        let kept: Vec<_> = kept.iter().map(|it| (it.address.to_string(), it.pod.clone(), it.ready)).collect();
        let expected = [("10.0.0.1", Some("a".into())), ("10.0.0.3", None), ("10.0.0.4", None)];
        assert_eq!(kept, expected.map(|(address, pod)| (address.to_owned(), pod, true)));
    }
}
