//! The JSON patches for a new pod.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    cluster::{
        objects::Annotations,
        pod::{GATE_PREFIX, LONGEST_GATE_NAME, QUIC_VARIABLE},
    },
    model::Name,
};

/// Gates of the ALB Ingress Controller, which nothing would ever open.
const LEGACY_PREFIX: &str = "target-health.alb.ingress.k8s.aws";
/// A patch grows with the containers and the gates, and no real pod has this many.
const MAX_ENTRIES: usize = 1000;

/// What the patches depend on. Anyone who reaches the port can send one, and the full type would
/// take hundreds of times the size of its JSON.
#[derive(Deserialize)]
pub struct Pod {
    #[serde(default)]
    pub metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
pub struct Metadata {
    pub labels: Option<BTreeMap<String, String>>,
    annotations: Option<Annotations>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    readiness_gates: Option<Vec<Gate>>,
    containers: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gate {
    condition_type: String,
}

#[derive(Deserialize)]
struct Container {
    name: String,
    env: Option<Vec<Variable>>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
}

impl Pod {
    pub fn parse(json: &str) -> Option<Self> {
        let pod: Self = serde_json::from_str(json).ok()?;
        let Spec { readiness_gates, containers, init_containers } = &pod.spec;
        let entries =
            containers.iter().chain(init_containers).flatten().count() + readiness_gates.iter().flatten().count();
        if entries > MAX_ENTRIES {
            return None;
        }
        Some(pod)
    }
}

pub fn gates(pod: &Pod, bindings: &[Name]) -> Vec<Value> {
    let usable = bindings.iter().filter(|name| name.as_str().len() <= LONGEST_GATE_NAME);
    let wanted: Vec<String> = usable.map(|name| format!("{GATE_PREFIX}{name}")).collect();
    if wanted.is_empty() {
        return Vec::new();
    }
    let declared = pod.spec.readiness_gates.iter().flatten().map(|gate| &gate.condition_type);
    let kept = declared.filter(|kind| !kind.starts_with(LEGACY_PREFIX) && !wanted.contains(kind));
    let gates: Vec<Value> = kept.chain(&wanted).map(|kind| json!({"conditionType": kind})).collect();
    vec![json!({"op": "add", "path": "/spec/readinessGates", "value": gates})]
}

/// An id in the manifest is replaced: copied to every replica, it would not be unique.
pub fn server_ids(pod: &Pod, mut new_id: impl FnMut() -> [u8; 8]) -> Vec<Value> {
    let listed = pod.metadata.annotations.as_ref().and_then(|all| all.quic_containers.as_ref());
    let listed: BTreeSet<&str> =
        listed.iter().flat_map(|names| names.split(',')).map(str::trim).take(MAX_ENTRIES).collect();
    let mut patch = Vec::new();
    for (field, containers) in [("containers", &pod.spec.containers), ("initContainers", &pod.spec.init_containers)] {
        for (position, container) in containers.iter().flatten().enumerate() {
            if !listed.contains(container.name.as_str()) {
                continue;
            }
            let path = format!("/spec/{field}/{position}/env");
            let variable = json!({"name": QUIC_VARIABLE, "value": BASE64_STANDARD.encode(new_id())});
            let env = container.env.as_deref().unwrap_or_default();
            patch.push(match env.iter().rposition(|it| it.name == QUIC_VARIABLE) {
                Some(existing) => json!({"op": "replace", "path": format!("{path}/{existing}"), "value": variable}),
                None if env.is_empty() => json!({"op": "add", "path": path, "value": [variable]}),
                // First, so that other variables can refer to it.
                None => json!({"op": "add", "path": format!("{path}/0"), "value": variable}),
            });
        }
    }
    patch
}
