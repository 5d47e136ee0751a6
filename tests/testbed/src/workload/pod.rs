//! Pods as a kubelet would report them.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, from_value, json};

use super::{NODE, POD_PORT, PORT_NAME};
use crate::aws::Target;
use crate::daemon::merge;

const IMAGE: &str = "registry.example/shop/app:1.42.0";

/// What a slice says about a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub name: String,
    pub uid: String,
    pub ip: String,
}

impl PodRef {
    /// The target that stands for this pod in AWS.
    pub fn target(&self) -> Target {
        Target::new(&self.ip, POD_PORT)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodSize {
    /// No more than the API server insists on.
    #[default]
    Small,
    /// About 5 KB of JSON as served, like a Deployment's pod.
    Realistic,
}

/// Creates a running pod. That takes two requests, since a create ignores the status.
pub async fn create(api: &Api<Pod>, manifest: Value, status: Value) -> Result<Pod> {
    let pod: Pod = from_value(manifest)?;
    let name = pod.name_any();
    api.create(&PostParams::default(), &pod).await.with_context(|| format!("creating pod {name}"))?;
    Ok(api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?)
}

pub fn manifest(app: &str, name: &str, size: PodSize) -> Value {
    let mut container = json!({
        "name": "app",
        "image": IMAGE,
        "ports": [{"name": PORT_NAME, "containerPort": POD_PORT}],
    });
    let mut pod = json!({
        "metadata": {"name": name, "labels": {"app": app}},
        "spec": {"nodeName": NODE},
    });
    if size == PodSize::Realistic {
        let env = ["DATABASE", "CACHE", "QUEUE", "TRACING"].map(|backend| {
            let url = format!("https://{}.shop.example", backend.to_lowercase());
            json!({"name": format!("{backend}_URL"), "value": url})
        });
        let extras = json!({
            "env": env,
            "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}},
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": PORT_NAME}},
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": PORT_NAME}},
            "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
        });
        merge(&mut container, extras);
        let extras = json!({
            "metadata": {
                "labels": {"pod-template-hash": "7d9c5b6f48"},
                "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "9090"},
                "ownerReferences": [{
                    "apiVersion": "apps/v1",
                    "kind": "ReplicaSet",
                    "name": format!("{app}-7d9c5b6f48"),
                    "uid": "6f1c2a9e-3b7d-4c58-9a10-5e8d7c4b2f63",
                    "controller": true,
                }],
            },
            "spec": {"volumes": [{"name": "config", "configMap": {"name": app}}]},
        });
        merge(&mut pod, extras);
    }
    pod["spec"]["containers"] = json!([container]);
    pod
}

pub fn conditions(pod_ready: bool, containers_ready: bool) -> [Value; 2] {
    let now = format!("{:.0}", Timestamp::now());
    [("Ready", pod_ready), ("ContainersReady", containers_ready)]
        .map(|(kind, holds)| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now}))
}

/// The containers are always ready. The pod is not, while a readiness gate holds it back.
pub fn status(ip: &str, size: PodSize, ready: bool) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    let conditions = conditions(ready, true);
    let mut status = json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": conditions});
    if size == PodSize::Realistic {
        status["containerStatuses"] = json!([{
            "name": "app",
            "image": IMAGE,
            "imageID": format!("{IMAGE}@sha256:{}", "5e".repeat(32)),
            "containerID": format!("containerd://{}", "c4".repeat(32)),
            "ready": true,
            "restartCount": 0,
            "state": {"running": {"startedAt": now}},
        }]);
    }
    status
}
