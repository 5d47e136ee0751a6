//! Kubernetes objects as JSON, for unit tests and micro-benchmarks that run no API server.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

/// The address of the pod with this number.
pub fn address(pod: u32) -> Ipv4Addr {
    Ipv4Addr::from(0x0a00_0000 + pod)
}

pub fn uid(number: u32) -> String {
    format!("00000000-0000-0000-0000-{number:012x}")
}

pub fn service(name: &str, port_name: &str) -> Value {
    json!({"metadata": {"namespace": "shop", "name": name}, "spec": {"ports": [{"name": port_name, "port": 80}]}})
}

pub fn node(ready: &str) -> Value {
    json!({"metadata": {"name": "node"}, "status": {"conditions": [{"type": "Ready", "status": ready}]}})
}

pub fn pod(number: u32) -> Value {
    json!({
        "metadata": {"namespace": "shop", "name": format!("pod-{number}"), "uid": uid(number)},
        "spec": {"nodeName": "node"},
        "status": {"podIP": address(number), "conditions": [{"type": "ContainersReady", "status": "True"}]},
    })
}

/// The Service's slice, listing these pods as ready.
pub fn slice(service: &str, generation: i64, pods: impl IntoIterator<Item = u32>) -> Value {
    let endpoint = |number| {
        let pod = json!({"kind": "Pod", "name": format!("pod-{number}"), "uid": uid(number)});
        json!({"addresses": [address(number)], "targetRef": pod})
    };
    json!({
        "metadata": {
            "namespace": "shop", "name": service, "uid": uid(0), "generation": generation,
            "labels": {"kubernetes.io/service-name": service},
        },
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": 8080}],
        "endpoints": pods.into_iter().map(endpoint).collect::<Vec<_>>(),
    })
}
