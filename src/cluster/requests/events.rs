//! Publishes Kubernetes Events on bindings.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::core::v1 as core;
use kube::{Resource, api::Patch};
use serde_json::{Value, json};

use super::{
    protocol::{Answer, Notice},
    transport::{Requests, patch_params, post_params, whole_seconds},
};
use crate::{
    api::binding::TargetGroupBinding,
    cluster::Error,
    model::{ObjectKey, Timestamp, Uid},
};

/// Repeats of one notice share an Event and raise its count.
pub async fn publish(
    kube: &Requests,
    key: &ObjectKey,
    uid: Uid,
    notice: &Notice,
    now: Timestamp,
) -> Result<Answer, Error> {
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
        "type": if notice.reason.is_warning() { "Warning" } else { "Normal" },
        "reason": <&str>::from(notice.reason), "message": notice.message,
        "source": {"component": "targetGroupBinding"},
        "firstTimestamp": now, "lastTimestamp": now, "count": 1,
    });
    let events = kube::Api::<core::Event>::namespaced(kube.client.clone(), key.namespace.as_str());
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
