//! Test-only: objects for unit tests and micro-benchmarks, parsed from JSON as the watches parse them.

use serde_json::{Value, json};

use super::{index::Change, objects::Compact, watch::Event};
use crate::model::{ObjectKey, Target, TargetId, Uid};

pub fn parse<T: Compact>(json: &Value) -> (ObjectKey, T) {
    T::from_json(&json.to_string()).unwrap()
}

pub fn applied<T: Compact>(change: fn(Event<T>) -> Change, json: &Value) -> Change {
    let (key, object) = parse(json);
    change(Event::Applied(key, object))
}

pub fn uid(number: u32) -> Uid {
    Uid::from_u128(number.into())
}

/// The target of the pod with this number.
pub fn target(pod: u32) -> Target {
    Target::new(TargetId::Ip(std::net::Ipv4Addr::from(0x0a00_0000 + pod).into()), 8080)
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
        "status": {"podIP": target(number).address(), "conditions": [{"type": "ContainersReady", "status": "True"}]},
    })
}

/// The Service's slice, listing these pods as ready.
pub fn slice(service: &str, generation: i64, pods: impl IntoIterator<Item = u32>) -> Value {
    let endpoint = |number| {
        let pod = json!({"kind": "Pod", "name": format!("pod-{number}"), "uid": uid(number)});
        json!({"addresses": [target(number).address()], "targetRef": pod})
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
