//! Compact forms of the watched objects, parsed straight from the API server's JSON.
//!
//! Only the fields named here are ever allocated, so a large pod costs no more than a small one.

use std::net::IpAddr;

use serde::Deserialize;

use crate::{
    api::record::{FORMAT, Record, SliceVersion},
    model::{Family, Name, ObjectKey, Timestamp, Uid, Version},
};

/// An object that can be cut down to what tgsync uses.
pub trait Compact: Sized {
    fn parse(meta: &Meta, json: &str) -> serde_json::Result<Self>;

    fn from_json(json: &str) -> serde_json::Result<(ObjectKey, Self)> {
        let meta = Meta::of(json)?;
        Ok((meta.key(), Self::parse(&meta, json)?))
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
    pub finalizers: Vec<Box<str>>,
    pub labels: Labels,
    pub annotations: Annotations,
    managed_fields: Vec<ManagedFields>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Labels {
    #[serde(rename = "kubernetes.io/service-name")]
    service_name: Option<Name>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "endpoints.kubernetes.io/last-change-trigger-time")]
    trigger_time: Option<String>,
    #[serde(rename = "elbv2.k8s.aws/checkpoint")]
    pub checkpoint: Option<String>,
    #[serde(rename = "tgsync.dev/audit-cursor")]
    pub audit_cursor: Option<String>,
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
    fn newest_time(&self) -> Option<Timestamp> {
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
}

impl Port {
    pub fn name(&self) -> &str {
        self.name.as_ref().map_or("", Name::as_str)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Service {
    #[serde(default)]
    pub ports: Box<[Port]>,
}

impl Compact for Service {
    fn parse(_: &Meta, json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            #[serde(default)]
            spec: Service,
        }
        serde_json::from_str::<Object>(json).map(|object| object.spec)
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
    /// Only endpoints with an address and a pod, since no other can become a target.
    pub endpoints: Box<[Endpoint]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub address: IpAddr,
    pub pod: Name,
    pub pod_uid: Option<Uid>,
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
    fn compact(self, namespace: &Name) -> Option<Endpoint> {
        let local = |to: &TargetRef| to.namespace.is_empty() || to.namespace == namespace.as_str();
        let pod = self.target_ref.filter(|to| to.kind == "Pod" && local(to))?;
        Some(Endpoint {
            address: self.addresses?.first()?.parse().ok()?,
            pod: Name::subdomain(&pod.name)?,
            pod_uid: pod.uid.parse().ok(),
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
            endpoints: endpoints.filter_map(|wire| wire.compact(&meta.namespace)).collect(),
        })
    }
}

/// The status of a pod's or node's condition. A missing condition reads as `False`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truth {
    True,
    False,
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<StatusCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

impl Status {
    fn truth(&self, kind: &str) -> Truth {
        let condition = self.conditions.iter().find(|condition| condition.kind == kind);
        match condition.map(|condition| condition.status.as_str()) {
            Some("True") => Truth::True,
            Some("Unknown") => Truth::Unknown,
            _ => Truth::False,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub uid: Uid,
    pub node: Option<Name>,
    pub containers_ready: bool,
}

impl Compact for Pod {
    fn parse(meta: &Meta, json: &str) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Object {
            spec: Spec,
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            node_name: Option<Name>,
        }
        let object: Object = serde_json::from_str(json)?;
        Ok(Self {
            uid: meta.uid,
            node: object.spec.node_name,
            containers_ready: object.status.truth("ContainersReady") == Truth::True,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub ready: Truth,
}

impl Compact for Node {
    fn parse(_: &Meta, json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            #[serde(default)]
            status: Status,
        }
        serde_json::from_str::<Object>(json).map(|object| Self { ready: object.status.truth("Ready") })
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
        let record = serde_json::from_str::<Box<Record>>(json).ok();
        Ok(Self { version: meta.resource_version, record: record.filter(|record| record.spec.format == FORMAT) })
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
    fn only_the_first_address_of_a_local_pod_is_kept() {
        let endpoints = json!([
            {"addresses": ["10.0.0.1", "10.0.0.2"], "targetRef": {"kind": "Pod", "name": "a"}},
            {"addresses": ["10.0.0.3"]},
            {"addresses": ["10.0.0.4"], "targetRef": {"kind": "Node", "name": "b"}},
            {"addresses": ["10.0.0.5"], "targetRef": {"kind": "Pod", "name": "c", "namespace": "other"}},
            {"addresses": ["10.0.0.6"], "targetRef": {"kind": "Pod", "name": "../secrets/d"}},
            {"addresses": [], "targetRef": {"kind": "Pod", "name": "e"}},
        ]);
        let expected =
            Endpoint { address: [10, 0, 0, 1].into(), pod: "a".into(), pod_uid: None, ready: true, terminating: false };
        assert_eq!(*slice(json!({"namespace": "shop"}), endpoints).endpoints, [expected]);
    }
}
