//! Writes to records, bindings and pods. Each names a version or a UID, which keeps it off a newer object.

use std::collections::BTreeMap;

use kube::{Resource, api::Patch};
use serde_json::{Value, json};

use super::{
    protocol::{Answer, StatusChange},
    transport::{Requests, collection, patch_params, post_params, whole_seconds},
};
use crate::{
    api::{
        binding::{CHECKPOINT, TargetGroupBinding},
        history, holdings,
        record::{Record, TargetGroupSync},
    },
    cluster::{
        Error,
        binding::Binding,
        feeds::Kind,
        objects::StoredRecord,
        pod::{GATE_PREFIX, Gate},
    },
    model::{Name, ObjectKey, Timestamp, Uid, Version},
};

pub async fn put_record(
    kube: &Requests,
    key: &ObjectKey,
    record: &Record,
    over: Option<Version>,
) -> Result<Answer, Error> {
    let owner = json!({
        "apiVersion": TargetGroupBinding::api_version(&()), "kind": TargetGroupBinding::kind(&()),
        "name": key.name, "uid": record.spec.binding_uid, "controller": true,
    });
    let holdings = record.holdings.as_ref().map(serde_json::to_string).transpose()?;
    let annotations = [(holdings::ANNOTATION, holdings.as_deref()), (history::ANNOTATION, record.history.text())];
    let annotations: BTreeMap<_, _> = annotations.into_iter().filter(|(_, text)| text.is_some()).collect();
    let body = serde_json::to_vec(&json!({
        "apiVersion": TargetGroupSync::api_version(&()), "kind": TargetGroupSync::kind(&()),
        "metadata": {"name": key.name, "resourceVersion": over, "ownerReferences": [owner], "annotations": annotations},
        "spec": record.spec, "status": record.status,
    }))?;
    let records = collection(Kind::Record, key);
    let write = match over {
        Some(_) => records.replace(key.name.as_str(), &post_params(), body)?,
        None => records.create(&post_params(), body)?,
    };
    let (applied, current) = kube.swap::<StoredRecord>(&records, &key.name, write).await?;
    let is_whole =
        |it: &Record| (&it.spec, &it.status, &it.holdings) == (&record.spec, &record.status, &record.holdings);
    if applied && !current.as_ref().and_then(|stored| stored.record.as_deref()).is_some_and(is_whole) {
        return Err(Error::Pruned);
    }
    Ok(Answer::Record { applied, current })
}

pub async fn set_finalizers(
    kube: &Requests,
    key: &ObjectKey,
    finalizers: &[Box<str>],
    over: Version,
) -> Result<Answer, Error> {
    let patch = json!({"metadata": {"resourceVersion": over, "finalizers": finalizers}});
    patch_binding(kube, key, patch, |it| it.deleting || it.has_finalizer()).await
}

pub async fn empty_checkpoint(kube: &Requests, key: &ObjectKey, uid: Uid) -> Result<Answer, Error> {
    let patch = json!({"metadata": {"uid": uid, "annotations": {CHECKPOINT: ""}}});
    patch_binding(kube, key, patch, |it| !it.checkpointed).await
}

pub async fn set_status(
    kube: &Requests,
    key: &ObjectKey,
    change: &StatusChange,
    over: Version,
) -> Result<Answer, Error> {
    let StatusChange { observed_generation, conditions, healthy_targets } = change;
    let has_conditions = !conditions.is_empty();
    let mut status = json!({"conditions": has_conditions.then_some(conditions), "healthyTargets": healthy_targets});
    if let Some(generation) = observed_generation {
        status["observedGeneration"] = json!(generation);
    }
    let lost_them = |stored: &Binding| has_conditions && stored.conditions.is_empty();
    let took = |stored: &Binding| {
        observed_generation.is_none_or(|generation| stored.observed_generation == Some(generation))
            && !(stored.deleting && lost_them(stored))
    };
    match patch_binding(kube, key, json!({"metadata": {"resourceVersion": over}, "status": status}), took).await? {
        Answer::Binding { applied: true, current: Some(stored) } if lost_them(&stored) => {
            Ok(Answer::StatusWithoutConditions(stored))
        }
        answer => Ok(answer),
    }
}

pub fn gate_condition(binding: &Name, gate: &Gate, is_transition: bool, now: Timestamp) -> Value {
    let mut condition = json!({
        "type": format!("{GATE_PREFIX}{binding}"), "status": <&str>::from(gate.status),
        "reason": gate.reason, "message": gate.message,
    });
    if is_transition {
        condition["lastTransitionTime"] = json!(whole_seconds(now));
    }
    condition
}

pub async fn set_pod_condition(
    kube: &Requests,
    pod: &ObjectKey,
    uid: Uid,
    condition: Value,
    over: Option<Version>,
) -> Result<Answer, Error> {
    let mut patch = json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}});
    if let Some(version) = over {
        patch["metadata"]["resourceVersion"] = json!(version);
    }
    let pods = collection(Kind::Pod, pod);
    let write = pods.patch_subresource("status", pod.name.as_str(), &patch_params(), &Patch::Strategic(patch))?;
    match kube.fetch(write).await {
        Ok(stored_at) => Ok(Answer::Gate { stored_at }),
        Err(error) if error.has_code(409) => Ok(Answer::Gate { stored_at: None }),
        Err(error) => Err(error),
    }
}

/// `took` says whether the stored binding shows the patch. An outdated CRD drops fields without an error.
async fn patch_binding(
    kube: &Requests,
    key: &ObjectKey,
    patch: Value,
    took: impl Fn(&Binding) -> bool,
) -> Result<Answer, Error> {
    let bindings = collection(Kind::Binding, key);
    let name = key.name.as_str();
    let write = match patch.get("status") {
        Some(_) => bindings.patch_subresource("status", name, &patch_params(), &Patch::Merge(patch))?,
        None => bindings.patch(name, &patch_params(), &Patch::Merge(patch))?,
    };
    let (applied, current) = kube.swap(&bindings, &key.name, write).await?;
    if applied && !current.as_ref().is_some_and(took) {
        return Err(Error::Pruned);
    }
    Ok(Answer::Binding { applied, current: current.map(Box::new) })
}
