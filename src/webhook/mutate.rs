//! The JSON patches for a new pod.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    cluster::{
        objects::Annotations,
        pod::{DEFAULT_GRACE_SECONDS, GATE_PREFIX, LONGEST_GATE_NAME, QUIC_VARIABLE},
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
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<Annotations>,
    owner_references: Option<Vec<Owner>>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    readiness_gates: Option<Vec<Gate>>,
    containers: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
    termination_grace_period_seconds: Option<i64>,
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
    lifecycle: Option<Lifecycle>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    pre_stop: Option<Hook>,
}

#[derive(Deserialize)]
struct Hook {
    sleep: Option<Sleep>,
}

#[derive(Deserialize)]
struct Sleep {
    seconds: Option<i64>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
}

impl Pod {
    pub fn parse(json: &str) -> Option<Self> {
        let pod: Self = serde_json::from_str(json).ok()?;
        let Spec { readiness_gates, containers, init_containers, .. } = &pod.spec;
        let entries =
            containers.iter().chain(init_containers).flatten().count() + readiness_gates.iter().flatten().count();
        if entries > MAX_ENTRIES {
            return None;
        }
        Some(pod)
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        self.metadata.labels.clone().unwrap_or_default()
    }

    pub fn is_a_jobs(&self) -> bool {
        self.metadata.owner_references.iter().flatten().any(|owner| owner.kind == "Job")
    }
}

pub fn gates(pod: &Pod, bindings: &[Name]) -> Vec<Value> {
    let usable = bindings.iter().filter(|name| name.as_str().len() <= LONGEST_GATE_NAME);
    let wanted: Vec<String> = usable.map(|name| format!("{GATE_PREFIX}{name}")).collect();
    let declared = pod.spec.readiness_gates.iter().flatten().map(|gate| &gate.condition_type);
    let has_them = wanted.iter().all(|kind| declared.clone().any(|it| it == kind))
        && !declared.clone().any(|kind| kind.starts_with(LEGACY_PREFIX));
    if wanted.is_empty() || has_them {
        return Vec::new();
    }
    let kept = declared.filter(|kind| !kind.starts_with(LEGACY_PREFIX) && !wanted.contains(kind));
    let gates: Vec<Value> = kept.chain(&wanted).map(|kind| json!({"conditionType": kind})).collect();
    vec![json!({"op": "add", "path": "/spec/readinessGates", "value": gates})]
}

/// Every container without a hook of its own sleeps, since any may carry the traffic. Native sidecars outlast them anyway.
pub fn sleeps(pod: &Pod, sleep: Duration) -> Vec<Value> {
    let seconds = sleep.as_secs_f64().ceil() as i64;
    let hook = json!({"sleep": {"seconds": seconds}});
    let mut patch = Vec::new();
    let mut has_this_sleep = false;
    for (position, container) in pod.spec.containers.iter().flatten().enumerate() {
        let path = format!("/spec/containers/{position}/lifecycle");
        match &container.lifecycle {
            None => patch.push(json!({"op": "add", "path": path, "value": {"preStop": hook}})),
            Some(Lifecycle { pre_stop: None }) => {
                patch.push(json!({"op": "add", "path": format!("{path}/preStop"), "value": hook}));
            }
            Some(Lifecycle { pre_stop: Some(own) }) => {
                has_this_sleep |= own.sleep.as_ref().is_some_and(|it| it.seconds == Some(seconds));
            }
        }
    }
    // The sleep spends the grace period, and the containers are to keep all that they had. A second pass finds it
    // extended, unless a later webhook has cut it so short that the API server would refuse the pod.
    let grace = pod.spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS).max(0);
    let is_extended = has_this_sleep && grace > seconds;
    if (!patch.is_empty() && !is_extended) || (has_this_sleep && grace < seconds) {
        let longer = grace.saturating_add(seconds);
        patch.push(json!({"op": "add", "path": "/spec/terminationGracePeriodSeconds", "value": longer}));
    }
    patch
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
