//! The SDK clients. Each `send` is exactly one attempt, so that the scheduler's tokens cover it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use aws_config::{BehaviorVersion, SdkConfig, retry::RetryConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_elasticloadbalancingv2::{self as elb, config::IdentityCache};
use aws_sdk_resourcegroupstagging as tagging;
use aws_smithy_runtime_api::client::http::http_client_fn;

use super::{
    Call, Error, ErrorKind, LISTING_PATIENCE, Reply, Source, Topic, connections, credentials::Renewing, ec2,
    role::AssumedRole, translate,
};
use crate::model::{Access, Arn, GroupRef, IamRole, Operation};

#[derive(Clone)]
pub struct Client {
    config: Arc<SdkConfig>,
    call_timeout: Duration,
    session_name: Arc<str>,
    /// For every identity, since a client is large. Each call brings its credentials.
    elb: elb::Client,
    own: Renewing,
    assumed: moka::sync::Cache<Arc<IamRole>, Renewing>,
    tagging: tagging::Client,
    pub ec2: ec2::Client,
}

impl Client {
    /// Takes region, credentials and endpoints from the SDK's usual chain.
    pub async fn from_env(cluster: &str, call_timeout: Duration) -> anyhow::Result<Self> {
        let config = aws_config::defaults(BehaviorVersion::v2026_12_14()).load().await;
        ensure!(config.region().is_some(), "no AWS region is configured: set AWS_REGION");
        let pool = connections::pool();
        let credentials =
            Renewing::new(config.credentials_provider().context("AWS's SDK has no source of credentials")?);
        let ec2 = ec2::Client::new(&config, credentials.clone(), pool.clone(), call_timeout * LISTING_PATIENCE);
        let http_client = http_client_fn(move |_, _| pool.clone());
        let config = config.into_builder().retry_config(RetryConfig::disabled()).http_client(http_client);
        let provider = SharedCredentialsProvider::new(credentials.clone());
        let config = config.credentials_provider(provider).identity_cache(IdentityCache::no_cache()).build();
        // The other controller's session name, since trust policies may insist on it.
        let session_name: String = format!("AWS-LBC-{cluster}").chars().take(64).collect();
        Ok(Self {
            elb: elb::Client::new(&config),
            own: credentials,
            assumed: moka::sync::Cache::builder().time_to_idle(Duration::from_secs(3600)).build(),
            tagging: tagging::Client::new(&config),
            ec2,
            session_name: session_name.into(),
            config: Arc::new(config),
            call_timeout,
        })
    }

    pub fn region(&self) -> &str {
        self.config.region().map_or("", AsRef::as_ref)
    }

    /// Fails unless the chain yields credentials. Whether AWS accepts them, only a call can show.
    pub async fn find_credentials(&self) -> anyhow::Result<()> {
        self.own.get().await?;
        Ok(())
    }

    fn credentials(&self, access: &Access) -> Renewing {
        let Some(role) = access else { return self.own.clone() };
        self.assumed.get_with_by_ref(role, || {
            let (config, session_name) = (self.config.clone(), self.session_name.clone());
            Renewing::new(SharedCredentialsProvider::new(AssumedRole { role: role.clone(), session_name, config }))
        })
    }

    /// For a read that no engine has timed. It gets as long as a listing.
    pub async fn send(&self, access: &Access, call: &Call) -> Result<Reply, Error> {
        self.send_within(self.call_timeout * LISTING_PATIENCE, access, call).await
    }

    pub async fn send_within(&self, timeout: Duration, access: &Access, call: &Call) -> Result<Reply, Error> {
        let credentials = self.credentials(access);
        let attempt = tokio::time::timeout(timeout, self.attempt(&credentials, call)).await;
        let result = attempt.map_err(|_| Error::timed_out())?;
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Credentials) {
            credentials.rejected();
        }
        result.map_err(|error| error.without_secrets(access))
    }

    async fn attempt(&self, credentials: &Renewing, call: &Call) -> Result<Reply, Error> {
        let elb = &self.elb;
        let identity = elb::config::Builder::new()
            .credentials_provider(credentials.clone())
            .identity_cache(IdentityCache::no_cache());
        match call {
            Call::Write(arn, operation, batch, zones) => {
                let batch = Some(batch.iter().map(|target| translate::target(target, zones.get(target))).collect());
                match operation {
                    Operation::Register => {
                        let request = elb.register_targets().target_group_arn(arn.as_str()).set_targets(batch);
                        request.customize().config_override(identity).send().await?;
                    }
                    Operation::Deregister => {
                        let request = elb.deregister_targets().target_group_arn(arn.as_str()).set_targets(batch);
                        request.customize().config_override(identity).send().await?;
                    }
                }
                Ok(Reply::Written)
            }
            Call::Members(arn) => {
                let request = elb.describe_target_health().target_group_arn(arn.as_str());
                let output = request.customize().config_override(identity).send().await?;
                translate::members(output.target_health_descriptions())
            }
            Call::Lookup(Topic::Group, references) => {
                let mut request = elb.describe_target_groups();
                for reference in references {
                    request = match reference {
                        GroupRef::Arn(_) => request.target_group_arns(reference.as_str()),
                        GroupRef::Name(_) => request.names(reference.as_str()),
                    };
                }
                Ok(translate::groups(&request.customize().config_override(identity).send().await?))
            }
            Call::Lookup(Topic::Tags, references) => {
                let arns = references.iter().map(|each| each.as_str().to_owned()).collect();
                let request = elb.describe_tags().set_resource_arns(Some(arns));
                let output = request.customize().config_override(identity).send().await?;
                let groups = output.tag_descriptions().iter().filter_map(|group| {
                    let tags = group
                        .tags()
                        .iter()
                        .filter_map(|tag| Some((tag.key()?.into(), tag.value().unwrap_or_default().into())));
                    Some((Arn::parse(group.resource_arn()?)?, tags.collect()))
                });
                Ok(Reply::Tags { groups: groups.collect(), next: None })
            }
            Call::Page(Source::Describe, marker) => {
                let request = elb.describe_target_groups().page_size(400).set_marker(marker.clone());
                Ok(translate::groups(&request.customize().config_override(identity).send().await?))
            }
            Call::Page(Source::Tagging, token) => {
                let request = self.tagging.get_resources().resource_type_filters("elasticloadbalancing:targetgroup");
                let output = request.resources_per_page(100).set_pagination_token(token.clone()).send().await?;
                let groups = output.resource_tag_mapping_list().iter().filter_map(|mapping| {
                    let tags = mapping.tags().iter().map(|tag| (tag.key().into(), tag.value().into()));
                    Some((Arn::parse(mapping.resource_arn()?)?, tags.collect()))
                });
                Ok(Reply::Tags { groups: groups.collect(), next: translate::next_page(output.pagination_token()) })
            }
            Call::Probe => {
                let request = elb.describe_target_groups().page_size(1);
                Ok(translate::groups(&request.customize().config_override(identity).send().await?))
            }
            Call::Vpc(id) => self.ec2.vpc_cidrs(id).await.map(Reply::Vpc),
        }
    }
}
