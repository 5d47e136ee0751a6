//! One application: a target group, a Service, a binding, pods and a slice.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Pod, PodCondition, Service};
use k8s_openapi::api::discovery::v1::{EndpointConditions, EndpointSlice};
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, from_value, json};

use super::{PodRef, PodSize, Site, binding_resource, manifests, pod};
use crate::Testbed;
use crate::aws::{GroupSpec, Target};
use crate::wait::{self, Patience};

const PODS_AT_ONCE: usize = 8;

/// An application whose objects all bear its name. Clones are handles on the same application.
#[derive(Clone)]
pub struct App {
    site: Arc<Site>,
    namespace: String,
    name: String,
    arn: String,
    pod_size: PodSize,
    published: Arc<Mutex<Vec<PodRef>>>,
}

impl App {
    /// Creates the target group, the Service and the binding; no pods and no slice yet.
    pub async fn new(bed: &Testbed, namespace: &str, name: &str) -> Result<Self> {
        let app = Self::unbound(bed, namespace, name).await?;
        app.bind().await?;
        Ok(app)
    }

    /// Like [`Self::new`], without the binding.
    pub async fn unbound(bed: &Testbed, namespace: &str, name: &str) -> Result<Self> {
        Self::with_service(bed, namespace, name, manifests::service(name)).await
    }

    pub(super) async fn with_service(bed: &Testbed, namespace: &str, name: &str, service: Value) -> Result<Self> {
        bed.site.prepare(namespace).await?;
        let app = Self {
            site: bed.site.clone(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            arn: bed.aws.create_group(GroupSpec::ip(name)),
            pod_size: PodSize::default(),
            published: Arc::default(),
        };
        let service: Service = from_value(service)?;
        let created = app.api().create(&PostParams::default(), &service).await;
        created.with_context(|| format!("creating Service {name}"))?;
        Ok(app)
    }

    /// Sets the size of the pods that this handle adds from now on.
    pub fn with_pod_size(self, pod_size: PodSize) -> Self {
        Self { pod_size, ..self }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn arn(&self) -> &str {
        &self.arn
    }

    /// The objects of one kind in the application's namespace.
    pub fn api<K>(&self) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.site.client.clone(), &self.namespace)
    }

    /// The bindings in the application's namespace.
    pub fn bindings(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.site.client.clone(), &self.namespace, &binding_resource())
    }

    /// Creates the binding, with every field spelled out.
    pub async fn bind(&self) -> Result<()> {
        self.bind_with(manifests::binding_spec(&self.name, &self.arn)).await
    }

    /// Creates the binding with exactly `spec`, plus the usual `serviceRef` if it has none.
    pub async fn bind_with(&self, mut spec: Value) -> Result<()> {
        if spec["serviceRef"].is_null() {
            spec["serviceRef"] = manifests::binding_spec(&self.name, &self.arn)["serviceRef"].take();
        }
        let binding = DynamicObject::new(&self.name, &binding_resource()).data(json!({"spec": spec}));
        let created = self.bindings().create(&PostParams::default(), &binding).await;
        created.with_context(|| format!("creating binding {}", self.name))?;
        Ok(())
    }

    /// Creates ready pods that the Service selects, and that are in no slice yet.
    pub async fn add_pods(&self, count: usize) -> Result<Vec<PodRef>> {
        self.add_pods_with(count, |_| {}).await
    }

    /// Like [`Self::add_pods`], with `edit` applied to each pod's manifest first.
    pub async fn add_pods_with(&self, count: usize, edit: impl Fn(&mut Value)) -> Result<Vec<PodRef>> {
        self.create_pods(count, true, edit).await
    }

    /// Creates pods whose containers are ready, and that wait for the binding's readiness gate.
    pub async fn add_gated_pods(&self, count: usize) -> Result<Vec<PodRef>> {
        let gates = json!([{"conditionType": self.gate_type()}]);
        self.create_pods(count, false, |pod| pod["spec"]["readinessGates"] = gates.clone()).await
    }

    /// Creates a ready pod with an address that an earlier pod has given up.
    pub async fn add_pod_at(&self, ip: &str) -> Result<PodRef> {
        let (name, _) = self.site.next_pod(&self.name);
        self.create_pod((name, ip.to_owned()), true, &|_| {}).await
    }

    /// Makes a pod pass or fail its probe, and leaves the slice as it is.
    pub async fn set_ready(&self, pod: &PodRef, ready: bool) -> Result<()> {
        let patch = Patch::Merge(json!({"status": {"conditions": pod::conditions(ready, ready)}}));
        let patched = self.api::<Pod>().patch_status(&pod.name, &PatchParams::default(), &patch).await;
        patched.with_context(|| format!("setting the readiness of pod {}", pod.name))?;
        Ok(())
    }

    async fn create_pods(&self, count: usize, ready: bool, edit: impl Fn(&mut Value)) -> Result<Vec<PodRef>> {
        let create = |_| self.create_pod(self.site.next_pod(&self.name), ready, &edit);
        stream::iter(0..count).map(create).buffered(PODS_AT_ONCE).try_collect().await
    }

    async fn create_pod(
        &self,
        (name, ip): (String, String),
        ready: bool,
        edit: &impl Fn(&mut Value),
    ) -> Result<PodRef> {
        let mut manifest = pod::manifest(&self.name, &name, self.pod_size);
        edit(&mut manifest);
        let pod = pod::create(&self.api(), manifest, pod::status(&ip, self.pod_size, ready)).await?;
        Ok(PodRef { name: pod.name_any(), uid: pod.uid().context("a created pod has no UID")?, ip })
    }

    /// The condition type of the binding's readiness gate.
    pub fn gate_type(&self) -> String {
        format!("target-health.elbv2.k8s.aws/{}", self.name)
    }

    /// The pod's condition for that gate, once a controller has written one. Panics if the pod cannot be read.
    pub async fn gate(&self, pod: &PodRef) -> Option<PodCondition> {
        let read = self.api::<Pod>().get(&pod.name).await;
        self.gate_of(&read.unwrap_or_else(|error| panic!("reading pod {}: {error}", pod.name))).cloned()
    }

    /// Like [`Self::gate`], for a pod already at hand.
    pub fn gate_of<'a>(&self, pod: &'a Pod) -> Option<&'a PodCondition> {
        let kind = self.gate_type();
        pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
    }

    /// Deletes pods at once, with no grace period, and leaves the slice as it is.
    pub async fn delete_pods(&self, pods: &[PodRef]) -> Result<()> {
        let now = DeleteParams::default().grace_period(0);
        for pod in pods {
            self.api::<Pod>().delete(&pod.name, &now).await?;
        }
        Ok(())
    }

    /// Makes the slice list exactly `pods`, as ready and changed just now, in one request.
    pub async fn publish(&self, pods: &[PodRef]) -> Result<()> {
        self.publish_with(pods, |_| {}).await
    }

    /// Like [`Self::publish`] for both lists, with the `waiting` pods listed as not ready.
    pub async fn publish_waiting(&self, ready: &[PodRef], waiting: &[PodRef]) -> Result<()> {
        let not_ready = EndpointConditions { ready: Some(false), serving: Some(false), terminating: Some(false) };
        let hold_back = |slice: &mut EndpointSlice| {
            for endpoint in &mut slice.endpoints[ready.len()..] {
                endpoint.conditions = Some(not_ready.clone());
            }
        };
        self.publish_with(&[ready, waiting].concat(), hold_back).await
    }

    /// Like [`Self::publish`], with `edit` applied first. [`Self::wanted`] still follows `pods`.
    pub async fn publish_with(&self, pods: &[PodRef], edit: impl FnOnce(&mut EndpointSlice)) -> Result<()> {
        let mut slice = from_value(manifests::slice(&self.namespace, &self.name, pods))?;
        edit(&mut slice);
        let name = slice.metadata.name.as_deref().unwrap_or(&self.name);
        let params = PatchParams::apply("testbed").force();
        let applied = self.api::<EndpointSlice>().patch(name, &params, &Patch::Apply(&slice)).await;
        applied.with_context(|| format!("publishing slice {name}"))?;
        *self.published.lock().expect("no holder panics") = pods.to_vec();
        Ok(())
    }

    /// Adds pods or drops the newest ones until `count` are published.
    pub async fn scale(&self, count: usize) -> Result<()> {
        let mut pods = self.pods();
        let dropped = pods.split_off(count.min(pods.len()));
        pods.extend(self.add_pods(count - pods.len()).await?);
        self.publish(&pods).await?;
        self.delete_pods(&dropped).await
    }

    /// Makes these count as published, after something else has changed the slice.
    pub fn assume_published(&self, pods: Vec<PodRef>) {
        *self.published.lock().expect("no holder panics") = pods;
    }

    /// The pods last published.
    pub fn pods(&self) -> Vec<PodRef> {
        self.published.lock().expect("no holder panics").clone()
    }

    /// The targets of the pods last published.
    pub fn wanted(&self) -> BTreeSet<Target> {
        self.pods().iter().map(PodRef::target).collect()
    }

    /// Makes the target group right without a call, as an earlier controller would have left it.
    pub fn preregister(&self) {
        self.site.aws.set_members(&self.arn, self.wanted());
    }

    pub fn is_in_sync(&self) -> bool {
        self.site.aws.members(&self.arn) == self.wanted()
    }

    /// Waits until the target group holds exactly [`Self::wanted`].
    pub async fn wait_in_sync(&self) -> Result<()> {
        self.wait_in_sync_within(wait::TIMEOUT).await
    }

    pub async fn wait_in_sync_within(&self, timeout: Duration) -> Result<()> {
        let patience = Patience::new(timeout, format!("{} is in sync", self.name));
        while !self.is_in_sync() {
            patience.pause().await.with_context(|| {
                let (members, wanted) = (self.site.aws.members(&self.arn), self.wanted());
                let missing: Vec<_> = wanted.difference(&members).collect();
                let extra: Vec<_> = members.difference(&wanted).collect();
                format!("group {} lacks {missing:?} and should not have {extra:?}", self.name)
            })?;
        }
        Ok(())
    }
}
