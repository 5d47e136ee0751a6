//! The client, and the steps that all requests share.

use std::time::Duration;

use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{
    Client, Resource,
    api::{GetParams, ListParams, PatchParams, PostParams},
    core::Request,
};

use crate::{
    api::{binding::TargetGroupBinding, record::TargetGroupSync},
    cluster::{Error, feeds::Kind, objects::Compact, pager::Pager},
    model::{Name, ObjectKey, Timestamp},
};

/// The name under which the API server records tgsync's writes.
pub const FIELD_MANAGER: &str = "tgsync";
/// How many times the usual timeout a long list gets. Every node of a large cluster is tens of megabytes.
pub(super) const LIST_PATIENCE: u32 = 6;

#[derive(Clone)]
pub struct Requests {
    pub client: Client,
    pub timeout: Duration,
}

impl Requests {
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

    pub(super) async fn get<T: Compact>(&self, kind: Kind, key: &ObjectKey) -> Result<Option<T>, Error> {
        self.fetch(collection(kind, key).get(key.name.as_str(), &GetParams::default())?).await
    }

    /// Lists the collection at `path`, allowing for large pages.
    pub fn pager(&self, path: &str, params: ListParams) -> Pager {
        Pager::new(self.client.clone(), path, params, self.timeout * LIST_PATIENCE)
    }
}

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

/// The collection of `kind` in the namespace of `key`.
pub(super) fn collection(kind: Kind, key: &ObjectKey) -> Request {
    Request::new(path(kind, Some(&key.namespace)))
}

pub fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

pub(super) fn whole_seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}
