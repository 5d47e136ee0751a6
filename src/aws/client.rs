//! The SDK clients. Each `send` is exactly one attempt, so that the scheduler's tokens cover it.

use std::time::Duration;

use anyhow::ensure;
use aws_config::{BehaviorVersion, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_sdk_elasticloadbalancingv2::{self as elb, types};
use aws_sdk_resourcegroupstagging as tagging;

use super::{Call, Error, ErrorKind, Reply, Source};
use crate::model::{Arn, Family, GroupInfo, GroupRef, Operation, Target, TargetType};

/// Listings are large and nothing unsafe follows from a slow one, so they get more time.
const LISTING_PATIENCE: u32 = 5;

#[derive(Clone, Debug)]
pub struct Client {
    targets: elb::Client,
    listings: elb::Client,
    tagging: tagging::Client,
}

impl Client {
    /// Takes region, credentials and endpoints from the SDK's usual chain.
    pub async fn from_env(call_timeout: Duration) -> anyhow::Result<Self> {
        let config = aws_config::defaults(BehaviorVersion::v2026_12_14()).load().await;
        ensure!(config.region().is_some(), "no AWS region is configured: set AWS_REGION");
        Ok(Self::new(&config, call_timeout))
    }

    fn new(config: &SdkConfig, call_timeout: Duration) -> Self {
        let within = |limit| {
            let timeouts = TimeoutConfig::builder().operation_timeout(limit).build();
            config.to_builder().retry_config(RetryConfig::disabled()).timeout_config(timeouts).build()
        };
        let patient = within(call_timeout * LISTING_PATIENCE);
        Self {
            targets: elb::Client::new(&within(call_timeout)),
            listings: elb::Client::new(&patient),
            tagging: tagging::Client::new(&patient),
        }
    }

    pub async fn send(&self, call: &Call) -> Result<Reply, Error> {
        match call {
            Call::Write(arn, operation, targets) => self.write(arn, *operation, targets).await,
            Call::Members(arn) => self.members(arn).await,
            Call::Lookup(references) => {
                let request =
                    references.iter().fold(self.listings.describe_target_groups(), |request, each| match each {
                        GroupRef::Arn(_) => request.target_group_arns(each.as_str()),
                        GroupRef::Name(_) => request.names(each.as_str()),
                    });
                Ok(groups(request.send().await?))
            }
            Call::Page(Source::Describe, marker) => {
                let request = self.listings.describe_target_groups().page_size(400).set_marker(marker.clone());
                Ok(groups(request.send().await?))
            }
            Call::Page(Source::Tagging, token) => self.tags(token.clone()).await,
        }
    }

    async fn write(&self, arn: &Arn, operation: Operation, targets: &[Target]) -> Result<Reply, Error> {
        let describe = |target: &Target| {
            types::TargetDescription::builder().id(target.address.to_string()).port(target.port.into()).build()
        };
        let (arn, targets) = (arn.as_str(), Some(targets.iter().map(describe).collect()));
        match operation {
            Operation::Register => {
                self.targets.register_targets().target_group_arn(arn).set_targets(targets).send().await?;
            }
            Operation::Deregister => {
                self.targets.deregister_targets().target_group_arn(arn).set_targets(targets).send().await?;
            }
        }
        Ok(Reply::Written)
    }

    async fn members(&self, arn: &Arn) -> Result<Reply, Error> {
        let output = self.targets.describe_target_health().target_group_arn(arn.as_str()).send().await?;
        let registered = output.target_health_descriptions().iter().filter(|entry| is_member(entry.target_health()));
        let members = registered.map(|entry| {
            let target = entry.target()?;
            Some(Target { address: target.id()?.parse().ok()?, port: target.port()?.try_into().ok()? })
        });
        members.collect::<Option<_>>().map(Reply::Members).ok_or_else(|| Error {
            kind: ErrorKind::Refused,
            message: "the group lists a target that is not an IP address and port".into(),
        })
    }

    async fn tags(&self, token: Option<String>) -> Result<Reply, Error> {
        let request = self.tagging.get_resources().resource_type_filters("elasticloadbalancing:targetgroup");
        let output = request.resources_per_page(100).set_pagination_token(token).send().await?;
        let groups = output.resource_tag_mapping_list().iter().filter_map(|mapping| {
            let tags = mapping.tags().iter().map(|tag| (tag.key().into(), tag.value().into()));
            Some((Arn::parse(mapping.resource_arn()?)?, tags.collect()))
        });
        Ok(Reply::Tags { groups: groups.collect(), next: next_page(output.pagination_token()) })
    }
}

/// `draining` has been deregistered. `unhealthy.draining` has not: it only failed its checks.
fn is_member(health: Option<&types::TargetHealth>) -> bool {
    health.is_none_or(|health| {
        health.state() != Some(&types::TargetHealthStateEnum::Draining)
            && health.reason() != Some(&types::TargetHealthReasonEnum::NotRegistered)
    })
}

fn groups(output: elb::operation::describe_target_groups::DescribeTargetGroupsOutput) -> Reply {
    let groups = output.target_groups().iter().filter_map(|group| {
        Some(GroupInfo {
            arn: Arn::parse(group.target_group_arn()?)?,
            target_type: match group.target_type() {
                Some(types::TargetTypeEnum::Ip) => TargetType::Ip,
                Some(types::TargetTypeEnum::Instance) | None => TargetType::Instance,
                Some(types::TargetTypeEnum::Lambda) => TargetType::Lambda,
                Some(types::TargetTypeEnum::Alb) => TargetType::Alb,
                Some(_) => TargetType::Other,
            },
            ip_address_type: match group.ip_address_type() {
                Some(types::TargetGroupIpAddressTypeEnum::Ipv6) => Family::Ipv6,
                _ => Family::Ipv4,
            },
            protocol: group.protocol().map(|protocol| protocol.as_str().into()),
            port: group.port(),
            vpc_id: group.vpc_id().map(Into::into),
        })
    });
    Reply::Groups { groups: groups.collect(), next: next_page(output.next_marker()) }
}

/// The last page may carry an empty token in place of none.
fn next_page(token: Option<&str>) -> Option<String> {
    token.filter(|token| !token.is_empty()).map(Into::into)
}
