//! The single requests that a leader makes of the API server.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{
    Client, Resource,
    api::{GetParams, ListParams, Patch, PatchParams, PostParams},
    core::Request,
};
use serde_json::{Value, json};

use super::{
    binding::Binding,
    feeds::Kind,
    ledger::{Ledger, LedgerAsk},
    node::Node,
    objects::{Compact, Service, Slice, StoredRecord},
    pod::{GATE_PREFIX, Gate, Pod},
    watch::{Error, Page},
};
use crate::{
    api::{
        binding::{CHECKPOINT, TargetGroupBinding},
        record::{Record, TargetGroupSync},
    },
    model::{Name, ObjectKey, Timestamp, Uid, Version},
};

/// How many times the usual timeout a long list gets. Every node of a large cluster is tens of megabytes.
const LIST_PATIENCE: u32 = 6;

/// The collection of `kind` in one namespace, or in all.
pub fn path(kind: Kind, namespace: Option<&Name>) -> String {
    let namespace = namespace.map(Name::as_str);
    match kind {
        Kind::Binding => TargetGroupBinding::url_path(&(), namespace),
        Kind::Record => TargetGroupSync::url_path(&(), namespace),
        Kind::Service => core::Service::url_path(&(), namespace),
        Kind::Slice => EndpointSlice::url_path(&(), namespace),
        Kind::Pod => core::Pod::url_path(&(), namespace),
        Kind::Node => core::Node::url_path(&(), None),
    }
}

/// A request about one binding.
#[derive(Clone, Debug)]
pub enum Ask {
    /// Replaces the record if it is still at `over`, or creates it.
    PutRecord {
        record: Box<Record>,
        over: Option<Version>,
    },
    /// Replaces the binding's finalizers if it is still at `over`.
    SetFinalizers {
        finalizers: Vec<Box<str>>,
        over: Version,
    },
    /// Applies if the binding with the request's UID still exists.
    GetBinding,
    EmptyCheckpoint,
    SetObservedGeneration(i64),
    ReportFailedCleanup(Box<str>),
    Publish(Notice),
    /// Reads the binding, and what its targets come from, past every cache.
    Snapshot {
        service: Option<Name>,
        pods: Vec<Name>,
        nodes: bool,
    },
    Ledger(LedgerAsk),
    /// Sets this binding's condition on the pod with the request's UID.
    SetGate {
        pod: Name,
        gate: Gate,
        is_transition: bool,
        /// If given, the pod must still be at this version.
        over: Option<Version>,
    },
}

#[derive(Debug)]
pub enum Answer {
    /// `applied` is false when someone else wrote first; `current` is then what they left.
    Record {
        applied: bool,
        current: Option<StoredRecord>,
    },
    Binding {
        applied: bool,
        current: Option<Box<Binding>>,
    },
    Ledger {
        applied: bool,
        current: Ledger,
    },
    /// `stored_at` is `None` if the pod has changed or gone, so that nothing was written.
    Gate {
        stored_at: Option<Version>,
    },
    Done,
    Snapshot(Box<Snapshot>),
}

#[derive(Debug, Default)]
pub struct Snapshot {
    pub binding: Option<Binding>,
    pub service: Option<Service>,
    pub slices: Vec<Slice>,
    pub pods: Vec<(Name, Option<Pod>)>,
    pub nodes: Option<BTreeMap<Name, Node>>,
}

/// An Event on a binding.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Notice {
    pub reason: NoticeReason,
    pub message: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
pub enum NoticeReason {
    SuccessfullyReconciled,
    BackendNotFound,
    FailedReconcile,
    FailedNetworkReconcile,
    FailedCleanup,
    FailedAddFinalizer,
    FailedRemoveFinalizer,
    FailedUpdateStatus,
    RepeatedDrift,
    FieldIgnored,
    TargetsSkipped,
    BrakeEngaged,
}

#[derive(Clone)]
pub struct Requests {
    pub client: Client,
    pub timeout: Duration,
}

impl Requests {
    pub async fn send(&self, key: &ObjectKey, uid: Uid, ask: Ask, now: Timestamp) -> Result<Answer, Error> {
        let patience = if matches!(ask, Ask::Snapshot { nodes: true, .. }) { LIST_PATIENCE } else { 1 };
        tokio::time::timeout(self.timeout * patience, self.answer(key, uid, ask, now)).await?
    }

    async fn answer(&self, key: &ObjectKey, uid: Uid, ask: Ask, now: Timestamp) -> Result<Answer, Error> {
        // The UID keeps a patch off a new object of the same name.
        let status = |status| json!({"metadata": {"uid": uid}, "status": status});
        match ask {
            Ask::PutRecord { record, over } => self.put_record(key, &record, over).await,
            Ask::SetFinalizers { finalizers, over } => {
                let patch = json!({"metadata": {"resourceVersion": over, "finalizers": finalizers}});
                self.patch_binding(key, patch, |it| it.deleting || it.has_finalizer()).await
            }
            Ask::GetBinding => {
                let current = self.get::<Binding>(Kind::Binding, key).await?.map(Box::new);
                Ok(Answer::Binding { applied: current.as_ref().is_some_and(|it| it.uid == uid), current })
            }
            Ask::EmptyCheckpoint => {
                let patch = json!({"metadata": {"uid": uid, "annotations": {CHECKPOINT: ""}}});
                self.patch_binding(key, patch, |it| !it.checkpointed).await
            }
            Ask::SetObservedGeneration(generation) => {
                let patch = status(json!({"observedGeneration": generation}));
                self.patch_binding(key, patch, |it| it.observed_generation == Some(generation)).await
            }
            Ask::ReportFailedCleanup(message) => {
                let condition = json!({
                    "type": "Ready", "status": "False", "reason": "FailedCleanup",
                    "message": message, "lastTransitionTime": whole_seconds(now),
                });
                self.patch_binding(key, status(json!({"conditions": [condition]})), |it| it.cleanup_failed).await
            }
            Ask::Publish(notice) => self.publish(key, uid, &notice, now).await,
            Ask::Snapshot { service, pods, nodes } => self.snapshot(key, service, pods, nodes).await,
            Ask::Ledger(ask) => self.ledger(key, ask).await,
            Ask::SetGate { pod, gate, is_transition, over } => {
                let mut condition = json!({
                    "type": format!("{GATE_PREFIX}{}", key.name), "status": <&str>::from(gate.status),
                    "reason": gate.reason, "message": gate.message,
                });
                if is_transition {
                    condition["lastTransitionTime"] = json!(whole_seconds(now));
                }
                let mut patch = status(json!({"conditions": [condition]}));
                if let Some(version) = over {
                    patch["metadata"]["resourceVersion"] = json!(version);
                }
                let (pods, patch) = (collection(Kind::Pod, key), Patch::Strategic(patch));
                match self.fetch(pods.patch_subresource("status", pod.as_str(), &patch_params(), &patch)?).await {
                    Ok(stored_at) => Ok(Answer::Gate { stored_at }),
                    Err(error) if error.has_code(409) => Ok(Answer::Gate { stored_at: None }),
                    Err(error) => Err(error),
                }
            }
        }
    }

    /// Sends a request that returns one object. `None` means that there is no such object.
    pub async fn fetch<T: Compact>(&self, request: http::Request<Vec<u8>>) -> Result<Option<T>, Error> {
        match self.client.request_text(request).await.map_err(Error::from) {
            Ok(text) => Ok(Some(T::from_json(&text)?.1)),
            // A missing CRD is a 404 too, but one that names no object.
            Err(Error::Refused(status))
                if status.code == 404 && status.details.as_ref().is_some_and(|about| !about.name.is_empty()) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Sends a guarded write. When it loses, returns `false` and the object as it is now.
    pub async fn swap<T: Compact>(
        &self,
        collection: &Request,
        name: &Name,
        write: http::Request<Vec<u8>>,
    ) -> Result<(bool, Option<T>), Error> {
        match self.fetch(write).await {
            Ok(stored) => Ok((stored.is_some(), stored)),
            Err(error) if error.has_code(409) => {
                Ok((false, self.fetch(collection.get(name.as_str(), &GetParams::default())?).await?))
            }
            Err(error) => Err(error),
        }
    }

    async fn get<T: Compact>(&self, kind: Kind, key: &ObjectKey) -> Result<Option<T>, Error> {
        self.fetch(collection(kind, key).get(key.name.as_str(), &GetParams::default())?).await
    }

    async fn put_record(&self, key: &ObjectKey, record: &Record, over: Option<Version>) -> Result<Answer, Error> {
        let owner = json!({
            "apiVersion": TargetGroupBinding::api_version(&()), "kind": TargetGroupBinding::kind(&()),
            "name": key.name, "uid": record.spec.binding_uid, "controller": true,
        });
        let body = serde_json::to_vec(&json!({
            "apiVersion": TargetGroupSync::api_version(&()), "kind": TargetGroupSync::kind(&()),
            "metadata": {"name": key.name, "resourceVersion": over, "ownerReferences": [owner]},
            "spec": record.spec, "status": record.status,
        }))?;
        let records = collection(Kind::Record, key);
        let write = match over {
            Some(_) => records.replace(key.name.as_str(), &post_params(), body)?,
            None => records.create(&post_params(), body)?,
        };
        let (applied, current) = self.swap::<StoredRecord>(&records, &key.name, write).await?;
        if applied && current.as_ref().and_then(|stored| stored.record.as_deref()) != Some(record) {
            return Err(Error::Pruned);
        }
        Ok(Answer::Record { applied, current })
    }

    async fn patch_binding(
        &self,
        key: &ObjectKey,
        patch: Value,
        took: impl Fn(&Binding) -> bool,
    ) -> Result<Answer, Error> {
        let (bindings, name) = (collection(Kind::Binding, key), key.name.as_str());
        let write = match patch.get("status") {
            Some(_) => bindings.patch_subresource("status", name, &patch_params(), &Patch::Merge(patch))?,
            None => bindings.patch(name, &patch_params(), &Patch::Merge(patch))?,
        };
        let (applied, current) = self.swap(&bindings, &key.name, write).await?;
        if applied && !current.as_ref().is_some_and(took) {
            return Err(Error::Pruned);
        }
        Ok(Answer::Binding { applied, current: current.map(Box::new) })
    }

    /// Repeats of one notice share an Event and raise its count.
    async fn publish(&self, key: &ObjectKey, uid: Uid, notice: &Notice, now: Timestamp) -> Result<Answer, Error> {
        let mut hasher = DefaultHasher::new();
        (uid, notice).hash(&mut hasher);
        let prefix: String = key.name.as_str().chars().take(200).collect();
        let name = format!("{}.{:016x}", prefix.trim_end_matches(['-', '.']), hasher.finish());
        let now = whole_seconds(now);
        let event = json!({
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": TargetGroupBinding::api_version(&()), "kind": TargetGroupBinding::kind(&()),
                "namespace": key.namespace, "name": key.name, "uid": uid,
            },
            "type": if notice.reason == NoticeReason::SuccessfullyReconciled { "Normal" } else { "Warning" },
            "reason": <&str>::from(notice.reason), "message": notice.message,
            "source": {"component": "targetGroupBinding"},
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        let events = kube::Api::<core::Event>::namespaced(self.client.clone(), key.namespace.as_str());
        match events.create(&post_params(), &serde_json::from_value(event)?).await.map_err(Error::from) {
            Err(error) if error.has_code(409) => {
                // The first patch returns the count, so that the right to read Events is not needed.
                let patch = async |fields: Value| events.patch(&name, &patch_params(), &Patch::Merge(fields)).await;
                let count = patch(json!({"lastTimestamp": now})).await?.count.unwrap_or(1);
                patch(json!({"count": count.saturating_add(1)})).await?
            }
            created => created?,
        };
        Ok(Answer::Done)
    }

    async fn snapshot(
        &self,
        key: &ObjectKey,
        service: Option<Name>,
        pods: Vec<Name>,
        nodes: bool,
    ) -> Result<Answer, Error> {
        let backend = async {
            let Some(name) = &service else { return Ok((None, Vec::new())) };
            let (service, slices) = (key.sibling(name), format!("kubernetes.io/service-name={name}"));
            futures::try_join!(
                self.get(Kind::Service, &service),
                self.list(Kind::Slice, key, ListParams::default().labels(&slices))
            )
        };
        let pods = futures::stream::iter(pods)
            .map(|name| async move { self.get(Kind::Pod, &key.sibling(&name)).await.map(|pod| (name, pod)) })
            .buffered(16)
            .try_collect();
        let nodes = async {
            match nodes {
                true => {
                    self.list(Kind::Node, key, ListParams::default()).await.map(|all| Some(all.into_iter().collect()))
                }
                false => Ok(None),
            }
        };
        let (binding, (service, slices), pods, nodes) =
            futures::try_join!(self.get(Kind::Binding, key), backend, pods, nodes)?;
        let slices = slices.into_iter().map(|(_, slice)| slice).collect();
        Ok(Answer::Snapshot(Box::new(Snapshot { binding, service, slices, pods, nodes })))
    }

    async fn list<T: Compact>(
        &self,
        kind: Kind,
        near: &ObjectKey,
        params: ListParams,
    ) -> Result<Vec<(Name, T)>, Error> {
        let collection = collection(kind, near);
        let all = self.pages(params.limit(500), |params| collection.list(params)).await?;
        Ok(all.into_iter().map(|(key, object)| (key.name, object)).collect())
    }

    /// Follows a list to its last page. `request` asks for whole objects, or for their metadata.
    pub async fn pages<T: Compact>(
        &self,
        mut params: ListParams,
        request: impl Fn(&ListParams) -> Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Vec<(ObjectKey, T)>, Error> {
        let (mut all, mut buffer) = (Vec::new(), Vec::new());
        loop {
            let page = Page::fetch(&self.client, request(&params)?, self.timeout * LIST_PATIENCE, &mut buffer).await?;
            for item in &page.items {
                all.push(T::from_json(item.get())?);
            }
            params.continue_token = page.next();
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }
}

fn collection(kind: Kind, key: &ObjectKey) -> Request {
    Request::new(path(kind, Some(&key.namespace)))
}

pub fn post_params() -> PostParams {
    PostParams { field_manager: Some("tgsync".into()), ..PostParams::default() }
}

pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some("tgsync".into()), ..PatchParams::default() }
}

fn whole_seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}
