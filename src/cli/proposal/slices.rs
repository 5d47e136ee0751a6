//! The EndpointSlices that Kubernetes would make for a Service.

use std::{collections::BTreeMap, net::IpAddr};

use serde_json::Value;

use crate::{
    api::record::SliceVersion,
    cluster::{
        objects::{Endpoint, Port, Service, Slice},
        pod::Pod,
    },
    model::{Family, ObjectKey, Uid},
};

/// One for each address of each pod, since a named port can differ from pod to pod.
pub fn of(
    key: &ObjectKey,
    service: &Service,
    spec: &Value,
    pods: &BTreeMap<ObjectKey, Pod>,
) -> Vec<(ObjectKey, Slice)> {
    let mut slices = Vec::new();
    let in_namespace = pods.range(key.sibling(&"".into())..).take_while(|(its, _)| its.namespace == key.namespace);
    for (ObjectKey { name, .. }, pod) in in_namespace.filter(|(_, pod)| service.selects(&pod.labels)) {
        let specs = spec["ports"].as_array().into_iter().flatten();
        let ports: Box<[Port]> =
            service.ports.iter().zip(specs).filter_map(|(port, spec)| on_pod(port, spec, pod)).collect();
        for address in addresses(spec, pod) {
            let endpoint = Endpoint {
                address,
                pod: Some(name.clone()),
                pod_uid: Some(pod.uid),
                is_from_pod_status: true,
                ready: spec["publishNotReadyAddresses"] == true || (pod.containers_ready && !pod.is_held_back),
                terminating: false,
            };
            let slice = Slice {
                version: SliceVersion { uid: Uid::from_u128(fastrand::u128(..)), generation: 1 },
                service: Some(key.name.clone()),
                family: Some(if address.is_ipv4() { Family::Ipv4 } else { Family::Ipv6 }),
                changed_at: None,
                ports: ports.clone(),
                endpoints: [endpoint].into(),
            };
            slices.push((key.sibling(&slice.version.uid.to_string().as_str().into()), slice));
        }
    }
    slices
}

/// Those of the families that the Service has, which is one unless it asks for both.
fn addresses(spec: &Value, pod: &Pod) -> Vec<IpAddr> {
    if spec["ipFamilyPolicy"] == "PreferDualStack" || spec["ipFamilyPolicy"] == "RequireDualStack" {
        return pod.addresses().collect();
    }
    let is_of_its_family =
        |address: &IpAddr| spec["ipFamilies"][0].as_str().is_none_or(|it| (it == "IPv4") == address.is_ipv4());
    pod.addresses().find(is_of_its_family).into_iter().collect()
}

/// `None` if the Service names a port that the pod lacks.
fn on_pod(port: &Port, spec: &Value, pod: &Pod) -> Option<Port> {
    let number = match &spec["targetPort"] {
        Value::String(name) => {
            pod.ports.iter().find(|it| it.name.as_ref().is_some_and(|its| its.as_str() == name))?.number.into()
        }
        number => number.as_i64().filter(|number| *number > 0).or(port.port)?,
    };
    Some(Port { port: Some(number), node_port: None, ..port.clone() })
}
