//! The compact form of a Pod.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::{
    labels::LabelSet,
    objects::{Compact, Meta, Status, Truth},
    sleep::{Lifecycle, Sleep},
};
use crate::model::{Name, QuicId, Timestamp, Uid, Version};

/// A readiness gate's type is this, followed by the name of a binding.
pub const GATE_PREFIX: &str = "target-health.elbv2.k8s.aws/";
/// The gates of every AWS load-balancer controller begin with this.
const BALANCERS_GATES: &str = "target-health.";
/// The API server refuses a pod whose gate has a longer name after the prefix.
pub const LONGEST_GATE_NAME: usize = 63;
pub const DEFAULT_GRACE_SECONDS: i64 = 30;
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
    pub omissions: Omissions,
    pub ports: Box<[DeclaredPort]>,
    /// The shortest among those of its containers that sleep at all.
    shortest_sleep: Sleep,
    /// In seconds since 1970.
    created_at: u32,
    /// Both addresses are dropped once the pod is terminating or has finished.
    ipv4: Option<Ipv4Addr>,
    /// Absent for most pods, which so stay small.
    extras: Option<Box<Extras>>,
}

/// What the webhooks would add to the pod if it were made anew. A pod that runs to an end, as a Job's does, needs nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Omissions {
    /// It has the gate of no binding.
    pub gate: bool,
    /// One of its containers has no preStop hook.
    pub pre_stop: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredPort {
    pub name: Option<Name>,
    pub number: u16,
    /// That of the container which declares it.
    sleep: Sleep,
}

/// A pod has been deleted, and serves on while its containers sleep.
#[derive(Clone, Debug, PartialEq)]
pub struct Shutdown {
    /// Rounded down to the second.
    pub began_at: Timestamp,
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Extras {
    shutdown: Option<Shutdown>,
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

    pub fn shutdown(&self) -> Option<&Shutdown> {
        self.extras.as_ref()?.shutdown.as_ref()
    }

    /// For how long after its deletion it serves on a port.
    pub fn sleep_on(&self, port: u16) -> Option<Duration> {
        self.ports.iter().find(|it| it.number == port).map_or(self.shortest_sleep, |it| it.sleep).duration()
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
    restart_policy: Option<String>,
    termination_grace_period_seconds: Option<i64>,
    readiness_gates: Vec<ReadinessGate>,
    containers: Vec<Container<Env>>,
    init_containers: Vec<Container<Env>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, bound = "Env: Default + Deserialize<'de>")]
struct Container<Env> {
    ports: Vec<ContainerPort>,
    env: Env,
    lifecycle: Lifecycle,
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
    /// The init containers that keep running beside the others.
    fn sidecars(&self) -> impl Iterator<Item = &Container<Env>> {
        self.init_containers.iter().filter(|it| it.restart_policy.as_deref() == Some("Always"))
    }

    fn servers(&self) -> impl Iterator<Item = &Container<Env>> {
        self.containers.iter().chain(self.sidecars())
    }

    fn omissions(&self) -> Omissions {
        let runs_on = self.restart_policy.as_deref().is_none_or(|policy| policy == "Always");
        Omissions {
            gate: runs_on && !self.readiness_gates.iter().any(|gate| gate.condition_type.starts_with(GATE_PREFIX)),
            pre_stop: runs_on && !self.containers.iter().all(|container| container.lifecycle.has_pre_stop()),
        }
    }

    /// The grace period cuts a sleep short, and a sidecar outlasts every other container.
    fn servers_with_sleeps(&self, meta: &Meta) -> Vec<(&Container<Env>, Sleep)> {
        let grace = meta.deletion_grace_period_seconds.or(self.termination_grace_period_seconds);
        let grace = Sleep::of_seconds(grace.unwrap_or(DEFAULT_GRACE_SECONDS));
        let sleep_of = |container: &Container<Env>| container.lifecycle.sleep().min(grace);
        let longest = self.containers.iter().map(sleep_of).max().unwrap_or_default();
        let sidecars = self.sidecars().map(|it| (it, sleep_of(it).max(longest)));
        self.containers.iter().map(|it| (it, sleep_of(it))).chain(sidecars).collect()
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

fn has_finished(status: &Status) -> bool {
    matches!(&*status.phase, "Succeeded" | "Failed")
}

/// A pod's `deletionTimestamp` is the end of its grace period.
fn deleted_at(meta: &Meta) -> Option<Timestamp> {
    let seconds = meta.deletion_timestamp?.as_second().checked_sub(meta.deletion_grace_period_seconds?)?;
    Timestamp::from_second(seconds).ok()
}

fn is_ending(meta: &Meta, status: &Status) -> bool {
    // Every other disruption goes on to delete the pod, or is called off.
    let is_stopped_by_kubelet = status
        .condition("DisruptionTarget")
        .is_some_and(|it| it.truth() == Truth::True && it.reason == "TerminationByKubelet");
    meta.deletion_timestamp.is_some() || has_finished(status) || is_stopped_by_kubelet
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
        let servers = spec.servers_with_sleeps(meta);
        let shortest_sleep = servers.iter().map(|(_, sleep)| *sleep).filter(|it| it.duration().is_some()).min();
        let shutdown =
            deleted_at(meta).filter(|_| shortest_sleep.is_some() && !has_finished(&status)).map(|began_at| Shutdown {
                began_at,
                addresses: addresses().filter_map(|text| text.parse().ok()).collect(),
            });
        let extras = Extras {
            shutdown,
            ipv6: if ending { None } else { addresses().find_map(|text| text.parse().ok()) },
            version: (!closed_gates.is_empty()).then_some(meta.resource_version),
            closed_gates,
            quic: if meta.annotations.quic_containers.is_some() { quic_servers(json)? } else { Vec::new() },
            interfaces: interfaces.unwrap_or_default(),
        };
        let ports = servers.iter().flat_map(|(container, sleep)| {
            container.ports.iter().map(|it| DeclaredPort {
                name: it.name.clone(),
                number: it.container_port,
                sleep: *sleep,
            })
        });
        Ok(Self {
            uid: meta.uid,
            created_at: meta.creation_timestamp.and_then(|time| time.as_second().try_into().ok()).unwrap_or_default(),
            ipv4: if ending { None } else { addresses().find_map(|text| text.parse().ok()) },
            labels: metadata.labels,
            is_held_back: is_held_back(&spec.readiness_gates, &status),
            is_ending: ending,
            containers_ready: status.truth("ContainersReady") == Truth::True,
            omissions: spec.omissions(),
            ports: ports.collect(),
            shortest_sleep: shortest_sleep.unwrap_or_default(),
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
    fn a_port_is_served_for_as_long_as_its_container_sleeps_within_the_grace_period() {
        let sleeping = |port: u16, seconds: u16| json!({"ports": [{"containerPort": port}], "lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}});
        let mut json = pod(1);
        json["spec"]["containers"] = json!([sleeping(1, 20), sleeping(2, 10), {"ports": [{"containerPort": 3}]}]);
        json["spec"]["initContainers"] = json!([{"ports": [{"containerPort": 4}], "restartPolicy": "Always"}]);
        let sleeps = |json: &_| [1, 2, 3, 4, 5].map(|port| parse::<Pod>(json).1.sleep_on(port).map(|it| it.as_secs()));
        assert_eq!(sleeps(&json), [Some(20), Some(10), None, Some(20), Some(10)]);

        json["metadata"]["deletionTimestamp"] = json!("1970-01-01T00:01:00Z");
        json["metadata"]["deletionGracePeriodSeconds"] = json!(15);
        assert_eq!(sleeps(&json), [Some(15), Some(10), None, Some(15), Some(10)]);
        assert_eq!(parse::<Pod>(&json).1.shutdown().unwrap().began_at.as_second(), 45);
        json["status"]["phase"] = json!("Succeeded");
        assert_eq!(parse::<Pod>(&json).1.shutdown(), None);
    }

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
