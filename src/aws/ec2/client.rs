//! EC2's actions as requests. Each method is exactly one attempt, so that one token covers it.

use std::{sync::Arc, time::Duration};

use aws_config::SdkConfig;
use aws_smithy_runtime_api::client::http::SharedHttpConnector;
use ipnet::IpNet;

use super::{
    Code, Described, Failure, GroupId, Instance, Interface, SecurityGroup, Source,
    transport::{self, Transport},
    xml,
};
use crate::aws::{Error, credentials::Renewing};

/// The most values that the filters of one call may have together.
pub const MAX_FILTER_VALUES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::Display)]
pub enum Action {
    DescribeVpcs,
    DescribeInstances,
    DescribeNetworkInterfaces,
    DescribeSecurityGroups,
    AuthorizeSecurityGroupIngress,
    RevokeSecurityGroupIngress,
    UpdateSecurityGroupRuleDescriptionsIngress,
}

impl Action {
    pub fn is_write(self) -> bool {
        matches!(
            self,
            Self::AuthorizeSecurityGroupIngress
                | Self::RevokeSecurityGroupIngress
                | Self::UpdateSecurityGroupRuleDescriptionsIngress
        )
    }
}

/// Resources are asked for by filter even when their ids are known, because a list of ids fails
/// as a whole when one of them is gone.
#[derive(Clone, Debug)]
pub struct Filter {
    name: String,
    values: Vec<String>,
}

impl Filter {
    pub fn new(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { name: name.into(), values: values.into_iter().map(|value| value.to_string()).collect() }
    }
}

#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

type Parameters = Vec<(String, String)>;

#[derive(Clone)]
pub struct Client(Arc<Transport>);

impl Client {
    pub(in crate::aws) fn new(
        config: &SdkConfig,
        credentials: Renewing,
        pool: SharedHttpConnector,
        timeout: Duration,
    ) -> Self {
        let endpoint = transport::endpoint(config, |name| std::env::var(name).ok());
        Self::over(Transport::new(config, endpoint, credentials, pool, timeout))
    }

    pub(super) fn over(transport: Transport) -> Self {
        Self(Arc::new(transport))
    }

    /// The VPC's associated IPv4 and IPv6 blocks, or `None` if this account has no such VPC.
    pub async fn vpc_cidrs(&self, vpc: &str) -> Result<Option<Vec<IpNet>>, Error> {
        let reply = self.call(Action::DescribeVpcs, vec![("VpcId.1".into(), vpc.into())]).await;
        match reply.and_then(|body| xml::vpc_cidrs(&body)) {
            Err(failure) if failure.code == Some(Code::NoSuchVpc) => Ok(None),
            other => other.map_err(|failure| failure.error),
        }
    }

    pub async fn instances(&self, filters: &[Filter], page: Option<String>) -> Result<Page<Instance>, Failure> {
        xml::instances(&self.call(Action::DescribeInstances, search_with_managed(filters, page)).await?)
    }

    pub async fn interfaces(&self, filters: &[Filter], page: Option<String>) -> Result<Page<Interface>, Failure> {
        xml::interfaces(&self.call(Action::DescribeNetworkInterfaces, search_with_managed(filters, page)).await?)
    }

    pub async fn groups(&self, filters: &[Filter], page: Option<String>) -> Result<Page<SecurityGroup>, Failure> {
        xml::groups(&self.call(Action::DescribeSecurityGroups, search(filters, page)).await?)
    }

    pub async fn authorize(&self, group: &GroupId, rules: &[Described]) -> Result<(), Failure> {
        xml::written(&self.call(Action::AuthorizeSecurityGroupIngress, permissions(group, rules)).await?)
    }

    /// EC2 does not need the description to find a rule, but moto does.
    pub async fn revoke(&self, group: &GroupId, rules: &[Described]) -> Result<(), Failure> {
        xml::written(&self.call(Action::RevokeSecurityGroupIngress, permissions(group, rules)).await?)
    }

    /// Replaces the descriptions of rules, which go on letting traffic in meanwhile.
    pub async fn set_descriptions(&self, group: &GroupId, rules: &[Described]) -> Result<(), Failure> {
        xml::described(&self.call(Action::UpdateSecurityGroupRuleDescriptionsIngress, permissions(group, rules)).await?)
    }

    async fn call(&self, action: Action, parameters: Parameters) -> Result<String, Failure> {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action.into()), ("Version", "2016-11-15")])
            .extend_pairs(parameters)
            .finish();
        self.0.post(form).await
    }
}

fn search(filters: &[Filter], page: Option<String>) -> Parameters {
    let mut parameters = vec![("MaxResults".into(), "1000".into())];
    if let Some(token) = page {
        parameters.push(("NextToken".into(), token));
    }
    for (n, filter) in (1..).zip(filters) {
        parameters.push((format!("Filter.{n}.Name"), filter.name.clone()));
        for (m, value) in (1..).zip(&filter.values) {
            parameters.push((format!("Filter.{n}.Value.{m}"), value.clone()));
        }
    }
    parameters
}

/// EC2 hides EKS Auto Mode's instances and interfaces unless it is asked for them.
fn search_with_managed(filters: &[Filter], page: Option<String>) -> Parameters {
    let mut parameters = search(filters, page);
    parameters.push(("IncludeManagedResources".into(), "true".into()));
    parameters
}

fn permissions(group: &GroupId, rules: &[Described]) -> Parameters {
    let mut parameters = vec![("GroupId".into(), group.to_string())];
    for (n, (rule, description)) in (1..).zip(rules) {
        let mut set = |field: &str, value: String| parameters.push((format!("IpPermissions.{n}.{field}"), value));
        let (list, field, source) = match &rule.source {
            Source::Group(id) => ("Groups", "GroupId", id.to_string()),
            Source::Block(IpNet::V4(block)) => ("IpRanges", "CidrIp", block.to_string()),
            Source::Block(IpNet::V6(block)) => ("Ipv6Ranges", "CidrIpv6", block.to_string()),
        };
        set("IpProtocol", rule.protocol.to_string());
        set("FromPort", rule.from.to_string());
        set("ToPort", rule.to.to_string());
        set(&format!("{list}.1.{field}"), source);
        set(&format!("{list}.1.Description"), description.clone());
    }
    parameters
}
