//! Requests, replies and errors, free of any wire format.

use super::identity::{Credentials, RoleRequest};
use super::network::{Instance, Interface, Page, Rule, SecurityGroup, Selection, Vpc};
use super::target::{GROUP_PORT, GroupSpec, Health, Tags, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    RegisterTargets,
    DeregisterTargets,
    DescribeTargetHealth,
    DescribeTargetGroups,
    DescribeTags,
    GetResources,
    DescribeVpcs,
    DescribeSecurityGroups,
    DescribeInstances,
    DescribeNetworkInterfaces,
    AuthorizeSecurityGroupIngress,
    RevokeSecurityGroupIngress,
    UpdateSecurityGroupRuleDescriptionsIngress,
    AssumeRole,
}

impl Action {
    /// Whether it changes a target group's members.
    pub fn is_write(self) -> bool {
        matches!(self, Self::RegisterTargets | Self::DeregisterTargets)
    }

    pub(super) fn is_ec2(self) -> bool {
        matches!(
            self,
            Self::DescribeVpcs
                | Self::DescribeSecurityGroups
                | Self::DescribeInstances
                | Self::DescribeNetworkInterfaces
                | Self::AuthorizeSecurityGroupIngress
                | Self::RevokeSecurityGroupIngress
                | Self::UpdateSecurityGroupRuleDescriptionsIngress
        )
    }
}

#[derive(Clone, Debug)]
pub enum Request {
    RegisterTargets {
        group: String,
        targets: Vec<TargetDescription>,
    },
    DeregisterTargets {
        group: String,
        targets: Vec<TargetDescription>,
    },
    /// With no targets, asks for all of them.
    DescribeTargetHealth {
        group: String,
        targets: Vec<TargetDescription>,
    },
    DescribeTargetGroups {
        filter: GroupFilter,
        marker: Option<String>,
        page_size: Option<i64>,
    },
    DescribeTags {
        arns: Vec<String>,
    },
    GetResources(ResourceQuery),
    DescribeVpcs(Selection),
    DescribeSecurityGroups(Selection),
    DescribeInstances(Selection),
    DescribeNetworkInterfaces(Selection),
    AuthorizeSecurityGroupIngress {
        group: String,
        rules: Vec<Rule>,
    },
    RevokeSecurityGroupIngress {
        group: String,
        rules: Vec<Rule>,
    },
    UpdateSecurityGroupRuleDescriptionsIngress {
        group: String,
        rules: Vec<Rule>,
    },
    AssumeRole(RoleRequest),
}

impl Request {
    pub fn action(&self) -> Action {
        match self {
            Self::RegisterTargets { .. } => Action::RegisterTargets,
            Self::DeregisterTargets { .. } => Action::DeregisterTargets,
            Self::DescribeTargetHealth { .. } => Action::DescribeTargetHealth,
            Self::DescribeTargetGroups { .. } => Action::DescribeTargetGroups,
            Self::DescribeTags { .. } => Action::DescribeTags,
            Self::GetResources(_) => Action::GetResources,
            Self::DescribeVpcs(_) => Action::DescribeVpcs,
            Self::DescribeSecurityGroups(_) => Action::DescribeSecurityGroups,
            Self::DescribeInstances(_) => Action::DescribeInstances,
            Self::DescribeNetworkInterfaces(_) => Action::DescribeNetworkInterfaces,
            Self::AuthorizeSecurityGroupIngress { .. } => Action::AuthorizeSecurityGroupIngress,
            Self::RevokeSecurityGroupIngress { .. } => Action::RevokeSecurityGroupIngress,
            Self::UpdateSecurityGroupRuleDescriptionsIngress { .. } => {
                Action::UpdateSecurityGroupRuleDescriptionsIngress
            }
            Self::AssumeRole(_) => Action::AssumeRole,
        }
    }

    /// The group and targets, for the calls that act on one target group or security group.
    pub(super) fn subject(&self) -> Option<(&str, &[TargetDescription])> {
        match self {
            Self::RegisterTargets { group, targets }
            | Self::DeregisterTargets { group, targets }
            | Self::DescribeTargetHealth { group, targets } => Some((group, targets)),
            Self::AuthorizeSecurityGroupIngress { group, .. }
            | Self::RevokeSecurityGroupIngress { group, .. }
            | Self::UpdateSecurityGroupRuleDescriptionsIngress { group, .. } => Some((group, &[])),
            _ => None,
        }
    }

    /// Whether EC2 charges it to the smaller bucket for listings with neither filter nor paging.
    pub(super) fn is_unfiltered(&self) -> bool {
        match self {
            Self::DescribeSecurityGroups(selection)
            | Self::DescribeInstances(selection)
            | Self::DescribeNetworkInterfaces(selection) => selection.asks_for_everything(),
            _ => false,
        }
    }
}

/// A target as a caller sent it, not yet validated.
#[derive(Clone, Debug)]
pub struct TargetDescription {
    pub id: String,
    pub port: Option<u16>,
    pub zone: Option<String>,
    pub quic_id: Option<String>,
}

impl TargetDescription {
    pub(super) fn target(&self) -> Target {
        Target::new(&self.id, self.port.unwrap_or(GROUP_PORT))
    }
}

impl From<Target> for TargetDescription {
    fn from(target: Target) -> Self {
        Self { id: target.id, port: Some(target.port), zone: None, quic_id: None }
    }
}

#[derive(Clone, Debug)]
pub enum GroupFilter {
    All,
    Arns(Vec<String>),
    Names(Vec<String>),
    LoadBalancer(String),
}

#[derive(Clone, Debug, Default)]
pub struct ResourceQuery {
    pub arns: Vec<String>,
    pub types: Vec<String>,
    pub tag_filters: Vec<TagFilter>,
    pub per_page: Option<i64>,
    pub token: Option<String>,
}

/// Matches a resource that has the key with one of the values, or with any if there are none.
#[derive(Clone, Debug)]
pub struct TagFilter {
    pub key: String,
    pub values: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A write succeeded. AWS reports nothing for single targets.
    Done,
    TargetHealth(Vec<TargetHealth>),
    /// Groups by ARN.
    TargetGroups {
        groups: Vec<(String, GroupSpec)>,
        next_marker: Option<String>,
    },
    Tags(Vec<TaggedResource>),
    Resources {
        resources: Vec<TaggedResource>,
        next_token: Option<String>,
    },
    Vpcs(Page<Vpc>),
    SecurityGroups(Page<SecurityGroup>),
    Instances(Page<Instance>),
    Interfaces(Page<Interface>),
    Credentials(Credentials),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetHealth {
    pub target: Target,
    pub zone: Option<String>,
    pub quic_id: Option<String>,
    pub state: TargetState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetState {
    Registered(Health),
    Draining,
    NotRegistered,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaggedResource {
    pub arn: String,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    pub status: u16,
    pub code: String,
    pub message: String,
}

impl ApiError {
    pub(super) fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.to_owned(), message: message.into() }
    }

    pub(super) fn validation(message: impl Into<String>) -> Self {
        Self::new(400, "ValidationError", message)
    }

    pub(super) fn invalid_parameter(message: impl Into<String>) -> Self {
        Self::new(400, "InvalidParameterException", message)
    }

    pub(super) fn invalid_value(message: impl Into<String>) -> Self {
        Self::new(400, "InvalidParameterValue", message)
    }

    pub(super) fn missing_parameter(name: &str) -> Self {
        Self::new(400, "MissingParameter", format!("The request must contain the parameter {name}"))
    }

    pub fn is_throttling(&self) -> bool {
        matches!(
            self.code.as_str(),
            "Throttling" | "ThrottlingException" | "ThrottledException" | "RequestLimitExceeded"
        )
    }
}

impl TargetState {
    /// AWS's descriptions say as much in other words.
    pub(super) fn description(self) -> Option<&'static str> {
        match self {
            Self::Registered(Health::Unused) => Some("No load balancer sends to this target group"),
            Self::Registered(Health::OutOfReach) => {
                Some("The target's Availability Zone is not enabled on the load balancer")
            }
            _ => None,
        }
    }

    /// In AWS's own words.
    pub fn state_and_reason(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Registered(Health::Initial) => ("initial", Some("Elb.RegistrationInProgress")),
            Self::Registered(Health::Healthy) => ("healthy", None),
            Self::Registered(Health::Unhealthy) => ("unhealthy", Some("Target.FailedHealthChecks")),
            Self::Registered(Health::UnhealthyDraining) => ("unhealthy.draining", Some("Target.FailedHealthChecks")),
            Self::Registered(Health::Unused | Health::OutOfReach) => ("unused", Some("Target.NotInUse")),
            Self::Registered(Health::Unavailable) => ("unavailable", Some("Target.HealthCheckDisabled")),
            Self::Draining => ("draining", Some("Target.DeregistrationInProgress")),
            Self::NotRegistered => ("unused", Some("Target.NotRegistered")),
        }
    }
}
