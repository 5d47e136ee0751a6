//! Carries out the steps of a detach, one object at a time.

use anyhow::bail;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, api::Patch, core::Request};
use serde::Serialize;
use serde_json::json;

use super::steps::{Disposal, Step};
use crate::{
    cli::session::{Session, failed},
    cluster::{
        Error,
        binding::Binding,
        feeds::Kind,
        objects::Compact,
        requests::{self, patch_params},
    },
    model::{Name, ObjectKey},
};

/// An object that has changed since it was read is looked at afresh, up to so many times.
const ATTEMPTS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
pub enum ObjectKind {
    TargetGroupBinding,
    TargetGroupSync,
    ConfigMap,
}

impl ObjectKind {
    fn collection(self, key: &ObjectKey) -> Request {
        let namespace = Some(&key.namespace);
        Request::new(match self {
            Self::TargetGroupBinding => requests::path(Kind::Binding, namespace),
            Self::TargetGroupSync => requests::path(Kind::Record, namespace),
            Self::ConfigMap => config_maps(namespace),
        })
    }
}

pub fn config_maps(namespace: Option<&Name>) -> String {
    ConfigMap::url_path(&(), namespace.map(Name::as_str))
}

#[derive(Serialize)]
pub struct Row {
    pub kind: ObjectKind,
    pub namespace: Name,
    pub name: Name,
    /// What was changed, or in a dry run would be.
    pub change: Option<String>,
    /// What is left for a person to do.
    pub todo: Option<String>,
    pub error: Option<String>,
}

impl Row {
    pub fn is_finished(&self) -> bool {
        self.todo.is_none() && self.error.is_none()
    }

    pub fn key(&self) -> ObjectKey {
        ObjectKey { namespace: self.namespace.clone(), name: self.name.clone() }
    }
}

pub struct Editor<'a> {
    pub session: &'a Session,
    pub dry_run: bool,
}

impl Editor<'_> {
    /// One object's failure is reported with it, and holds up no other.
    pub async fn edit<T: Compact>(
        &self,
        kind: ObjectKind,
        key: &ObjectKey,
        object: T,
        step: impl Fn(&T) -> Step,
    ) -> Row {
        let (Step { change, todo }, error) = match self.apply(kind, key, object, step).await {
            Ok(step) => (step, None),
            Err(error) => (Step::default(), Some(format!("{error:#}"))),
        };
        let change = change.map(|change| change.summary);
        Row { kind, namespace: key.namespace.clone(), name: key.name.clone(), change, todo, error }
    }

    /// Nobody would keep tgsync's conditions true. Only a failure is worth a row.
    pub async fn clear_conditions(&self, key: &ObjectKey, binding: &Binding) -> Row {
        let kind = ObjectKind::TargetGroupBinding;
        let others = binding.conditions_of_others();
        let patch = json!({"status": {"conditions": (!others.is_empty()).then_some(&others), "healthyTargets": null}});
        let request =
            kind.collection(key).patch_subresource("status", key.name.as_str(), &patch_params(), &Patch::Merge(patch));
        let error = self.send("take tgsync's conditions off it", request).await;
        Row { kind, namespace: key.namespace.clone(), name: key.name.clone(), change: None, todo: None, error }
    }

    /// Returns the error. An object that is gone needs no change.
    async fn send(
        &self,
        what: &str,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Option<String> {
        if self.dry_run {
            return None;
        }
        let sent = async { self.session.bounded(self.session.kube.client.request_text(request?)).await };
        sent.await.err().filter(|cause| !cause.has_code(404)).map(|cause| failed(what)(cause).to_string())
    }

    pub async fn dispose_of(&self, key: &ObjectKey, disposal: Disposal) -> Row {
        let kind = ObjectKind::TargetGroupSync;
        let records = kind.collection(key);
        let name = key.name.as_str();
        let void = Patch::Merge(json!({"status": {"targets": null, "targetCount": null}}));
        let (what, request) = match disposal {
            Disposal::Deleted => ("delete it", records.delete(name, &Default::default())),
            Disposal::Voided => ("void it", records.patch(name, &patch_params(), &void)),
        };
        let error = self.send(what, request).await;
        Row { kind, namespace: key.namespace.clone(), name: key.name.clone(), change: None, todo: None, error }
    }

    async fn apply<T: Compact>(
        &self,
        kind: ObjectKind,
        key: &ObjectKey,
        mut object: T,
        step: impl Fn(&T) -> Step,
    ) -> anyhow::Result<Step> {
        let collection = kind.collection(key);
        for _ in 0..ATTEMPTS {
            let next = step(&object);
            if self.dry_run {
                return Ok(next);
            }
            let Some(change) = &next.change else { return Ok(next) };
            let write = collection.patch(key.name.as_str(), &patch_params(), &Patch::Merge(&change.patch))?;
            match self.session.bounded(self.session.kube.swap(&collection, &key.name, write)).await {
                Ok((true, _)) => return Ok(next),
                Ok((false, Some(newer))) => object = newer,
                Ok((false, None)) => return Ok(Step::default()),
                Err(Error::Refused(status)) if status.message.contains("webhook") => bail!(
                    "cannot {}: {}. Delete LBC's webhook configurations, and run this again",
                    change.summary,
                    status.message
                ),
                Err(error) => bail!(failed(&change.summary)(error)),
            }
        }
        bail!("something else keeps changing it: run this again")
    }
}
