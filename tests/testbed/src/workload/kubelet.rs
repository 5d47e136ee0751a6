//! A stand-in for the scheduler and the kubelets: it places pods, starts them, and lets them sleep before they exit.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{NODE, POD_PORT, PodSize, Site, pod};
use crate::aws::Target;

/// The first pod of each application goes there, and every other to [`NODE`].
pub const DRAINED_NODE: &str = "node-2";

pub struct Exit {
    pub target: Target,
    pub at: Instant,
}

pub struct Kubelet {
    site: Arc<Site>,
    pods: Api<Pod>,
    /// New pods are born with their gates open, as if a controller had been there for long.
    pub opens_gates: AtomicBool,
    pub exits: Mutex<Vec<Exit>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Start,
    TurnReady,
    Stop,
}

impl Kubelet {
    pub fn new(site: Arc<Site>, namespace: &str) -> Self {
        let pods = Api::namespaced(site.client.clone(), namespace);
        Self { site, pods, opens_gates: AtomicBool::new(true), exits: Mutex::default() }
    }

    /// Ends only with an error.
    pub async fn run(self: Arc<Self>) -> Result<()> {
        let mut pods = Box::pin(watcher(self.pods.clone(), Default::default()).applied_objects());
        let (mut taken, mut apps, mut steps) = (HashSet::new(), HashSet::new(), JoinSet::<kube::Result<()>>::new());
        loop {
            let pod = tokio::select! {
                pod = pods.try_next() => pod?,
                Some(step) = steps.join_next() => step?.map(|()| None)?,
            };
            let Some(pod) = pod else { continue };
            let Some(step) = next_step(&pod).filter(|step| taken.insert((pod.uid(), *step))) else { continue };
            let node = if apps.insert(pod.labels().get("app").cloned()) { DRAINED_NODE } else { NODE };
            let kubelet = self.clone();
            steps.spawn(async move {
                let outcome = match step {
                    Step::Start => kubelet.start(&pod, node).await,
                    Step::TurnReady => {
                        kubelet.set_status(&pod, json!({"conditions": pod::conditions(true, true)})).await
                    }
                    Step::Stop => kubelet.stop(&pod).await,
                };
                outcome.or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })
            });
        }
    }

    async fn start(&self, pod: &Pod, node: &str) -> kube::Result<()> {
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod.name_any()}, "target": {"name": node}});
        self.pods.create_subresource::<_, Value>("binding", &pod.name_any(), &PostParams::default(), &binding).await?;
        let opens_gates = self.opens_gates.load(Relaxed);
        let mut status = pod::status(&self.site.next_pod("").1, PodSize::Small, opens_gates);
        if let Some(conditions) = status["conditions"].as_array_mut().filter(|_| opens_gates) {
            conditions.extend(gates(pod).map(|gate| json!({"type": gate, "status": "True"})));
        }
        self.set_status(pod, status).await
    }

    async fn set_status(&self, pod: &Pod, status: Value) -> kube::Result<()> {
        let patch = Patch::Strategic(json!({"status": status}));
        self.pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await.map(drop)
    }

    async fn stop(&self, pod: &Pod) -> kube::Result<()> {
        let object = json!(pod);
        let seconds = object["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64();
        tokio::time::sleep(Duration::from_secs(seconds.unwrap_or_default())).await;
        if let Some(address) = object["status"]["podIP"].as_str() {
            let exit = Exit { target: Target::new(address, POD_PORT), at: Instant::now() };
            self.exits.lock().expect("no holder panics").push(exit);
        }
        self.pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await.map(drop)
    }
}

fn is_gone(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_not_found())
}

fn gates(pod: &Pod) -> impl Iterator<Item = &str> {
    pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten()).map(|gate| gate.condition_type.as_str())
}

pub fn holds(pod: &Pod, condition: &str) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|it| it.type_ == condition && it.status == "True")
}

fn next_step(pod: &Pod) -> Option<Step> {
    if pod.metadata.deletion_timestamp.is_some() {
        Some(Step::Stop)
    } else if !holds(pod, "ContainersReady") {
        Some(Step::Start)
    } else {
        (!holds(pod, "Ready") && gates(pod).all(|gate| holds(pod, gate))).then_some(Step::TurnReady)
    }
}
