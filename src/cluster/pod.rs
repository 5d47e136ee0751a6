//! The compact form of a Pod.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::{
    labels::LabelSet,
    objects::{Compact, Meta, Status, Truth},
};
use crate::model::{Name, QuicId, Timestamp, Uid, Version};

/// A readiness gate's type is this, followed by the name of a binding.
pub const GATE_PREFIX: &str = "target-health.elbv2.k8s.aws/";
/// The gates of every AWS load-balancer controller begin with this.
const BALANCERS_GATES: &str = "target-health.";
/// The API server refuses a pod whose gate has a longer name after the prefix.
pub const LONGEST_GATE_NAME: usize = 63;
pub const QUIC_VARIABLE: &str = "AWS_LBC_QUIC_SERVER_ID";

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub uid: Uid,
    pub node: Option<Name>,
    pub labels: LabelSet,
    pub containers_ready: bool,
    /// Something other than a load balancer keeps it unready, such as another controller's gate.
    pub is_held_back: bool,
    /// It is terminating or has finished, or its node is shutting down.
    pub is_ending: bool,
    /// The ports that its containers declare, each with its name if it has one.
    pub ports: Box<[(Option<Name>, u16)]>,
    /// In seconds since 1970.
    created_at: u32,
    /// Both addresses are dropped once the pod is terminating or has finished.
    ipv4: Option<Ipv4Addr>,
    /// Absent for most pods, which so stay small.
    extras: Option<Box<Extras>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Extras {
    closed_gates: Vec<(Name, Option<Gate>)>,
    /// Kept only while a gate is closed, so that other pods do not change with every write.
    version: Option<Version>,
    /// Each container that has a server id, with the ports that it declares.
    quic: Vec<(QuicId, Vec<u16>)>,
    interfaces: Vec<Interface>,
    ipv6: Option<Ipv6Addr>,
}

/// A readiness gate's condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub status: Truth,
    pub reason: Box<str>,
    pub message: Box<str>,
}

/// An entry of the annotation by which the VPC CNI gives a pod an interface of its own.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interface {
    eni_id: Name,
    #[serde(default)]
    private_ip: String,
    #[serde(default)]
    ipv6_addr: String,
}

impl Pod {
    /// Whether the pod is alive, is to stay so, and has this address.
    pub fn holds(&self, address: IpAddr) -> bool {
        self.addresses().any(|held| held == address)
    }

    /// The addresses that it holds.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        let ipv6 = self.extras.as_ref().and_then(|extras| extras.ipv6);
        self.ipv4.map(IpAddr::from).into_iter().chain(ipv6.map(IpAddr::from))
    }

    pub fn existed_at(&self, time: Timestamp) -> bool {
        i64::from(self.created_at) <= time.as_second()
    }

    /// The gates that are not yet True, by binding, each with its condition if it has one.
    pub fn closed_gates(&self) -> &[(Name, Option<Gate>)] {
        self.extras.as_ref().map_or(&[], |extras| &extras.closed_gates)
    }

    pub fn closed_gate(&self, binding: &Name) -> Option<Option<&Gate>> {
        self.closed_gates().iter().find(|(name, _)| name == binding).map(|(_, gate)| gate.as_ref())
    }

    /// The pod's version, while it has a closed gate.
    pub fn gated_version(&self) -> Option<Version> {
        self.extras.as_ref()?.version
    }

    /// The id of the container that declares `port`, or else of the first that has one.
    pub fn quic_id(&self, port: u16) -> Option<QuicId> {
        let servers = &self.extras.as_ref()?.quic;
        servers.iter().find(|(_, ports)| ports.contains(&port)).or(servers.first()).map(|(id, _)| *id)
    }

    pub fn own_interface(&self, address: IpAddr) -> Option<&Name> {
        let holds = |it: &&Interface| [&it.private_ip, &it.ipv6_addr].iter().any(|text| text.parse() == Ok(address));
        self.extras.as_ref()?.interfaces.iter().find(holds).map(|interface| &interface.eni_id)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "Env: Default + Deserialize<'de>")]
struct Object<Env> {
    metadata: Metadata,
    spec: Spec<Env>,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: LabelSet,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, bound = "Env: Default + Deserialize<'de>")]
struct Spec<Env> {
    node_name: Option<Name>,
    readiness_gates: Vec<ReadinessGate>,
    containers: Vec<Container<Env>>,
    init_containers: Vec<Container<Env>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, bound = "Env: Default + Deserialize<'de>")]
struct Container<Env> {
    ports: Vec<ContainerPort>,
    env: Env,
    restart_policy: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerPort {
    name: Option<Name>,
    container_port: u16,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReadinessGate {
    condition_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: String,
}

impl<Env> Spec<Env> {
    /// The containers, and the init containers that keep running beside them.
    fn servers(&self) -> impl Iterator<Item = &Container<Env>> {
        let sidecars = self.init_containers.iter().filter(|it| it.restart_policy.as_deref() == Some("Always"));
        self.containers.iter().chain(sidecars)
    }
}

/// A second pass over the few pods that need it, so that no other pod's environment is copied.
fn quic_servers(json: &str) -> serde_json::Result<Vec<(QuicId, Vec<u16>)>> {
    let object: Object<Vec<Variable>> = serde_json::from_str(json)?;
    let server = |container: &Container<Vec<Variable>>| {
        let variable = container.env.iter().rfind(|variable| variable.name == QUIC_VARIABLE)?;
        let id = QuicId(BASE64_STANDARD.decode(&variable.value).ok()?.try_into().ok()?);
        Some((id, container.ports.iter().map(|port| port.container_port).collect()))
    };
    Ok(object.spec.servers().filter_map(server).collect())
}

fn is_ending(meta: &Meta, status: &Status) -> bool {
    // Every other disruption goes on to delete the pod, or is called off.
    let is_stopped_by_kubelet = status
        .condition("DisruptionTarget")
        .is_some_and(|it| it.truth() == Truth::True && it.reason == "TerminationByKubelet");
    meta.deletion_timestamp.is_some() || matches!(&*status.phase, "Succeeded" | "Failed") || is_stopped_by_kubelet
}

/// A pod whose load balancer's gate has just opened is not held back, though it is not yet Ready.
fn is_held_back(gates: &[ReadinessGate], status: &Status) -> bool {
    let kinds = || gates.iter().map(|gate| gate.condition_type.as_str());
    let has_a_balancers_gate = kinds().any(|kind| kind.starts_with(BALANCERS_GATES));
    let is_unready = status.condition("Ready").is_some_and(|it| it.truth() != Truth::True);
    kinds().any(|kind| !kind.starts_with(BALANCERS_GATES) && status.truth(kind) != Truth::True)
        || (is_unready && !has_a_balancers_gate)
}

impl Compact for Pod {
    fn parse(meta: &Meta, json: &str) -> serde_json::Result<Self> {
        let Object { metadata, spec, status }: Object<serde::de::IgnoredAny> = serde_json::from_str(json)?;
        let closed = |gate: &ReadinessGate| {
            let binding = Name::subdomain(gate.condition_type.strip_prefix(GATE_PREFIX)?)?;
            let condition = status.condition(&gate.condition_type).map(|it| Gate {
                status: it.truth(),
                reason: it.reason.as_str().into(),
                message: it.message.as_str().into(),
            });
            if condition.as_ref().is_some_and(|it| it.status == Truth::True) {
                return None;
            }
            Some((binding, condition))
        };
        let interfaces = meta.annotations.pod_interfaces.as_ref().and_then(|text| serde_json::from_str(text).ok());
        let ending = is_ending(meta, &status);
        let addresses = || status.pod_ips.iter().map(|it| &it.ip).chain([&status.pod_ip]);
        let closed_gates: Vec<_> = spec.readiness_gates.iter().filter_map(closed).collect();
        let extras = Extras {
            ipv6: if ending { None } else { addresses().find_map(|text| text.parse().ok()) },
            version: (!closed_gates.is_empty()).then_some(meta.resource_version),
            closed_gates,
            quic: if meta.annotations.quic_containers.is_some() { quic_servers(json)? } else { Vec::new() },
            interfaces: interfaces.unwrap_or_default(),
        };
        let ports = spec.servers().flat_map(|container| &container.ports);
        Ok(Self {
            uid: meta.uid,
            created_at: meta.creation_timestamp.and_then(|time| time.as_second().try_into().ok()).unwrap_or_default(),
            ipv4: if ending { None } else { addresses().find_map(|text| text.parse().ok()) },
            labels: metadata.labels,
            is_held_back: is_held_back(&spec.readiness_gates, &status),
            is_ending: ending,
            containers_ready: status.truth("ContainersReady") == Truth::True,
            ports: ports.map(|port| (port.name.clone(), port.container_port)).collect(),
            extras: (extras != Extras::default()).then(|| Box::new(extras)),
            node: spec.node_name,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::fixtures::{parse, pod};

    #[test]
    fn the_quic_id_is_that_of_the_container_with_the_port_or_else_the_first() {
        let container = |byte: u8, port: u16| json!({"ports": [{"containerPort": port}], "env": [{"name": QUIC_VARIABLE, "value": BASE64_STANDARD.encode([byte; 8])}]});
        let mut json = pod(1);
        let mut sidecar = container(3, 3);
        sidecar["restartPolicy"] = json!("Always");
        json["spec"]["containers"] =
            json!([{"env": [{"name": QUIC_VARIABLE, "value": "short"}]}, container(1, 1), container(2, 2)]);
        json["spec"]["initContainers"] = json!([sidecar, container(4, 4)]);
        assert_eq!(parse::<Pod>(&json).1.quic_id(1), None, "the annotation is required");

        json["metadata"]["annotations"] =
            json!({"service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers": "a"});
        let pod = parse::<Pod>(&json).1;
        assert_eq!([2, 3, 4].map(|port| pod.quic_id(port).unwrap().0[0]), [2, 3, 1]);
    }
}
