//! Tells whether the TargetGroupBinding CRD is being deleted, which deletes every binding with it.

use kube::Resource;

use super::transport::Requests;
use crate::{api::binding::TargetGroupBinding, cluster::Error};

impl Requests {
    /// The API server stops offering `create` for a CRD that is going, before it deletes the first object.
    /// Every user may read that, whereas reading the CRD itself takes a right of its own.
    pub async fn binding_crd_is_going(&self) -> Result<bool, Error> {
        let version = TargetGroupBinding::api_version(&());
        let offered = match self.client.list_api_group_resources(&version).await.map_err(Error::from) {
            Ok(offered) => offered.resources,
            // A cluster that hides this must still have its dead targets removed.
            Err(error) if error.has_code(403) => return Ok(false),
            Err(error) => return Err(error),
        };
        match offered.iter().find(|resource| resource.name == TargetGroupBinding::plural(&())) {
            Some(bindings) => Ok(!bindings.verbs.iter().any(|verb| verb == "create")),
            None => Err(Error::Transport(format!("the API server lists no bindings under {version}"))),
        }
    }
}
