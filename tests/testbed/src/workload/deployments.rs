//! Applications that Kubernetes's own controllers run, to count the requests that a drain or a rollout would lose.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, from_value, json};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::kubelet::{DRAINED_NODE, Kubelet, holds};
use super::{App, POD_PORT, PodSize, manifests, pod};
use crate::aws::{Action, Aws, Target};
use crate::{Process, Testbed};

const CONTROLLERS: [&str; 4] =
    ["deployment-controller", "replicaset-controller", "endpointslice-controller", "disruption-controller"];
const AT_ONCE: usize = 16;
const PODS_EACH: usize = 2;
/// How often `kubectl drain` asks again.
const EVICTION_RETRY: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(900);
const POLL: Duration = Duration::from_millis(250);
const POLL_FOR_EACH_APP: Duration = Duration::from_millis(5);

/// Each has two gated pods, one of them on [`Self::DRAINED_NODE`], and a disruption budget that lets one go.
pub struct Deployments {
    apps: Vec<App>,
    aws: Aws,
    client: Client,
    kubelet: Arc<Kubelet>,
    kubelet_task: JoinHandle<Result<()>>,
    _controllers: Process,
}

impl Deployments {
    /// It has opted in to safe draining.
    pub const NAMESPACE: &str = "deployments";
    pub const DRAINED_NODE: &str = DRAINED_NODE;
    /// How long each pod sleeps before it exits.
    pub const SLEEP: Duration = Duration::from_secs(15);
    /// How long the balancer sends to a target after its removal.
    pub const PROPAGATION: Duration = Duration::from_secs(5);

    /// Every pod is ready and registered when this returns, as an earlier controller would have left it.
    pub async fn create(bed: &Testbed, count: usize) -> Result<Self> {
        let client = bed.cluster.client_without_retries().await?;
        bed.site.prepare(Self::NAMESPACE).await?;
        let opted_in = Patch::Merge(json!({"metadata": {"labels": {"tgsync.dev/safe-drain": "enabled"}}}));
        Api::<Namespace>::all(client.clone()).patch(Self::NAMESPACE, &PatchParams::default(), &opted_in).await?;
        let mut node = manifests::node();
        node["metadata"]["name"] = json!(DRAINED_NODE);
        Api::<Node>::all(client.clone()).create(&PostParams::default(), &from_value(node)?).await?;

        let kubelet = Arc::new(Kubelet::new(bed.site.clone(), Self::NAMESPACE));
        let mut all = Self {
            _controllers: bed.cluster.start_controller_manager(&CONTROLLERS).await?,
            apps: Vec::new(),
            aws: bed.aws.clone(),
            client,
            kubelet_task: tokio::spawn(kubelet.clone().run()),
            kubelet,
        };
        all.apps = stream::iter(0..count).map(|it| create_app(bed, it)).buffered(AT_ONCE).try_collect().await?;
        all.until_settled().await?;
        all.kubelet.opens_gates.store(false, Relaxed);

        let mut targets = HashMap::<String, Vec<Target>>::new();
        for pod in all.pods(ListParams::default()).await? {
            let address = pod.status.as_ref().and_then(|it| it.pod_ip.as_ref()).context("a pod has no address")?;
            targets.entry(pod.labels()["app"].clone()).or_default().push(Target::new(address, POD_PORT));
        }
        for app in &all.apps {
            bed.aws.set_members(app.arn(), targets.remove(app.name()).unwrap_or_default());
        }
        let bindings: Vec<_> = all.apps.iter().map(App::bind).collect();
        stream::iter(bindings).buffered(AT_ONCE).try_collect::<()>().await?;
        Ok(all)
    }

    pub fn apps(&self) -> &[App] {
        &self.apps
    }

    async fn pods(&self, params: ListParams) -> Result<Vec<Pod>> {
        Ok(Api::<Pod>::namespaced(self.client.clone(), Self::NAMESPACE).list(&params).await?.items)
    }

    /// Asks for all the node's evictions at once, and again for each that is put off. Returns once all are admitted.
    pub async fn evict_all(&self) -> Result<()> {
        let pods = self.pods(ListParams::default().fields(&format!("spec.nodeName={DRAINED_NODE}"))).await?;
        let evictions: Vec<_> = pods.iter().map(|pod| self.evict_patiently(pod.name_any())).collect();
        timeout(LONGEST_WAIT, try_join_all(evictions)).await.context("evictions are still put off")?.map(drop)
    }

    async fn evict_patiently(&self, pod: String) -> Result<()> {
        while self.evict(&pod, json!({})).await?.is_err() {
            sleep(EVICTION_RETRY).await;
        }
        Ok(())
    }

    /// One attempt, with these `deleteOptions`. The inner error is the message of a 429.
    pub async fn evict(&self, pod: &str, options: Value) -> Result<Result<(), String>> {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}, "deleteOptions": options});
        let pods = Api::<Pod>::namespaced(self.client.clone(), Self::NAMESPACE);
        match pods.create_subresource::<_, Value>("eviction", pod, &PostParams::default(), &eviction).await {
            Err(kube::Error::Api(status)) if status.code == 429 => Ok(Err(status.message)),
            outcome => Ok(outcome.map(|_| Ok(()))?),
        }
    }

    pub async fn give_each_a_new_image(&self) -> Result<()> {
        let containers = json!([{"name": "app", "image": "registry.example/shop/app:next"}]);
        let patch = Patch::Strategic(json!({"spec": {"template": {"spec": {"containers": containers}}}}));
        let (api, params) =
            (Api::<Deployment>::namespaced(self.client.clone(), Self::NAMESPACE), PatchParams::default());
        let patches: Vec<_> = self.apps.iter().map(|app| api.patch(app.name(), &params, &patch)).collect();
        Ok(try_join_all(patches).await.map(drop)?)
    }

    pub fn exits(&self) -> usize {
        self.kubelet.exits.lock().expect("no holder panics").len()
    }

    pub async fn until_exited(&self, pods: usize) -> Result<()> {
        let started = Instant::now();
        while self.exits() < pods {
            self.pause(started).await.with_context(|| format!("waiting for {pods} pods to exit"))?;
        }
        Ok(())
    }

    /// Waits until every application has its pods ready, and no others.
    pub async fn until_settled(&self) -> Result<()> {
        let started = Instant::now();
        loop {
            let pods = self.pods(ListParams::default()).await?;
            let is_ready = |pod: &Pod| holds(pod, "Ready") && pod.metadata.deletion_timestamp.is_none();
            if pods.len() == self.apps.len() * PODS_EACH && pods.iter().all(is_ready) {
                return Ok(());
            }
            self.pause(started).await.context("waiting for every pod to be ready")?;
        }
    }

    async fn pause(&self, started: Instant) -> Result<()> {
        ensure!(!self.kubelet_task.is_finished(), "the kubelet has failed");
        ensure!(started.elapsed() < LONGEST_WAIT, "gave up after {LONGEST_WAIT:?}");
        // A list of many pods is costly.
        sleep(POLL.max(POLL_FOR_EACH_APP * self.apps.len() as u32)).await;
        Ok(())
    }

    /// How many pods have exited while the balancer still sent to them.
    pub fn cut_off(&self) -> usize {
        let mut removed_at = HashMap::new();
        for call in self.aws.journal().into_iter().filter(|call| call.action == Action::DeregisterTargets) {
            for (target, at) in call.targets.into_iter().filter_map(|target| Some((target, call.applied?))) {
                removed_at.entry(target).or_insert(at);
            }
        }
        let exits = self.kubelet.exits.lock().expect("no holder panics");
        exits
            .iter()
            .filter(|exit| removed_at.get(&exit.target).is_none_or(|at| *at + Self::PROPAGATION > exit.at))
            .count()
    }
}

impl Drop for Deployments {
    fn drop(&mut self) {
        self.kubelet_task.abort();
    }
}

async fn create_app(bed: &Testbed, index: usize) -> Result<App> {
    let name = format!("deployed-{index}");
    let mut service = manifests::service(&name);
    service["spec"]["clusterIP"] = "None".into();
    let app = App::with_service(bed, Deployments::NAMESPACE, &name, service).await?;

    let mut containers = pod::manifest(&name, "", PodSize::Small)["spec"]["containers"].take();
    containers[0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": Deployments::SLEEP.as_secs()}}});
    let (labels, gates) = (json!({"app": name}), json!([{"conditionType": app.gate_type()}]));
    let deployment = json!({"metadata": {"name": name}, "spec": {
        "replicas": PODS_EACH,
        "selector": {"matchLabels": labels},
        "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": containers, "readinessGates": gates}},
    }});
    app.api::<Deployment>().create(&PostParams::default(), &from_value(deployment)?).await?;
    let budget =
        json!({"metadata": {"name": name}, "spec": {"maxUnavailable": 1, "selector": {"matchLabels": labels}}});
    app.api::<PodDisruptionBudget>().create(&PostParams::default(), &from_value(budget)?).await?;
    Ok(app)
}
