//! Thousands of applications at once.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::DeleteParams;

use super::{App, PodRef, PodSize, manifests, pod};
use crate::Testbed;

const APPS_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct FleetSpec {
    pub apps: usize,
    pub pods_each: usize,
    pub pod_size: PodSize,
    /// Whether the target groups start out right.
    pub preregistered: bool,
}

/// Bound and published applications called `app-0`, `app-1` and so on.
pub struct Fleet;

impl Fleet {
    pub const NAMESPACE: &str = "fleet";

    /// Costs three API requests for each application and none for each pod. `progress` is told
    /// how many applications exist so far.
    pub async fn create(bed: &Testbed, spec: FleetSpec, progress: impl Fn(usize)) -> Result<Vec<App>> {
        bed.site.prepare(Self::NAMESPACE).await?;
        let template = Template::create(bed, spec.pod_size).await?;
        let mut pending =
            stream::iter(0..spec.apps).map(|index| create_app(bed, spec, &template, index)).buffered(APPS_AT_ONCE);
        let mut apps = Vec::with_capacity(spec.apps);
        while let Some(app) = pending.try_next().await? {
            apps.push(app);
            progress(apps.len());
        }
        Ok(apps)
    }
}

async fn create_app(bed: &Testbed, spec: FleetSpec, template: &Template, index: usize) -> Result<App> {
    let name = format!("app-{index}");
    // Headless, because allocating a cluster IP takes longer the more Services there are.
    let mut service = manifests::service(&name);
    service["spec"]["clusterIP"] = "None".into();
    let app = App::with_service(bed, Fleet::NAMESPACE, &name, service).await?.with_pod_size(spec.pod_size);
    let pods: Vec<_> = (0..spec.pods_each)
        .map(|_| {
            let (name, ip) = bed.site.next_pod(&name);
            PodRef { name, ip, uid: random_uid() }
        })
        .collect();
    let objects = pods.iter().map(|pod| (pod.name.clone(), template.fill(&name, pod))).collect();
    bed.cluster.seed_pods(Fleet::NAMESPACE, objects).await?;
    app.publish(&pods).await?;
    if spec.preregistered {
        app.preregister();
    }
    // Last, so that a running daemon never sees a binding whose endpoints are still to come.
    app.bind().await?;
    Ok(app)
}

/// A pod that went through the API server, so that its copies have the same defaults and managed
/// fields as any other.
struct Template {
    json: String,
    uid: String,
}

impl Template {
    const APP: &str = "template-app";
    const NAME: &str = "template-pod";
    const IP: &str = "10.255.255.254";

    async fn create(bed: &Testbed, size: PodSize) -> Result<Self> {
        let api = Api::<Pod>::namespaced(bed.cluster.client(), Fleet::NAMESPACE);
        let manifest = pod::manifest(Self::APP, Self::NAME, size);
        let mut pod = pod::create(&api, manifest, pod::status(Self::IP, size, true)).await?;
        api.delete(Self::NAME, &DeleteParams::default().grace_period(0)).await?;
        pod.metadata.resource_version = None;
        let json = serde_json::to_string(&pod)?;
        Ok(Self { json, uid: pod.metadata.uid.context("a created pod has no UID")? })
    }

    fn fill(&self, app: &str, pod: &PodRef) -> String {
        self.json
            .replace(Self::APP, app)
            .replace(Self::NAME, &pod.name)
            .replace(Self::IP, &pod.ip)
            .replace(&self.uid, &pod.uid)
    }
}

fn random_uid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
