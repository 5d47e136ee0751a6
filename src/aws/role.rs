//! The credentials of a role that a binding names.

use std::sync::Arc;

use aws_config::{SdkConfig, sts::AssumeRoleProvider};
use aws_credential_types::provider::{ProvideCredentials, future};

use crate::model::IamRole;

/// The SDK's provider holds a client of its own, so it is built for each fetch and not kept.
#[derive(Debug)]
pub struct AssumedRole {
    pub role: Arc<IamRole>,
    pub session_name: Arc<str>,
    pub config: Arc<SdkConfig>,
}

impl ProvideCredentials for AssumedRole {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        let mut provider =
            AssumeRoleProvider::builder(&*self.role.arn).session_name(&*self.session_name).configure(&self.config);
        if let Some(id) = &self.role.external_id {
            provider = provider.external_id(&**id);
        }
        future::ProvideCredentials::new(async { provider.build().await.provide_credentials().await })
    }
}
