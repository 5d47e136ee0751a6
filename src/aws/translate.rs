//! Between the SDK's types and tgsync's.

use aws_sdk_elasticloadbalancingv2::{
    operation::describe_target_groups::DescribeTargetGroupsOutput,
    types::{
        TargetDescription, TargetGroupIpAddressTypeEnum, TargetHealthDescription, TargetHealthReasonEnum as Why,
        TargetHealthStateEnum as State, TargetTypeEnum,
    },
};

use super::{Error, ErrorKind, Member, Reply};
use crate::model::{Arn, Family, GroupInfo, Health, Name, QuicId, Target, TargetId, TargetType};

pub fn target(target: &Target, zone: Option<&Name>) -> TargetDescription {
    let description = TargetDescription::builder().id(target.id.to_string()).port(target.port.into());
    let description = description.set_availability_zone(zone.map(ToString::to_string));
    description.set_quic_server_id(target.quic.map(|id| id.to_string())).build()
}

pub fn members(entries: &[TargetHealthDescription]) -> Result<Reply, Error> {
    // `draining` has been deregistered. `unhealthy.draining` has not: it only failed its checks.
    let registered = entries.iter().filter(|entry| {
        entry
            .target_health()
            .is_none_or(|it| it.state() != Some(&State::Draining) && it.reason() != Some(&Why::NotRegistered))
    });
    let is_checked = |state: &State| !matches!(state, State::Unused | State::Unavailable);
    let has_a_balancer = registered.clone().filter_map(|entry| entry.target_health()?.state()).any(is_checked);
    registered.map(|entry| member(entry, has_a_balancer)).collect::<Option<_>>().map(Reply::Members).ok_or_else(|| {
        Error {
            kind: ErrorKind::Refused,
            message: "the group lists a target that is no IP address or instance with a port".into(),
        }
    })
}

fn member(entry: &TargetHealthDescription, has_a_balancer: bool) -> Option<(Target, Member)> {
    let described = entry.target()?;
    let health = entry.target_health();
    let target = Target {
        id: TargetId::parse(described.id()?)?,
        port: described.port()?.try_into().ok()?,
        quic: described.quic_server_id().and_then(QuicId::parse),
    };
    let reason = health.and_then(|it| it.reason());
    let description = health.and_then(|it| it.description()).unwrap_or_default();
    // One reason stands both for a group that no balancer uses and for a zone that its balancer lacks.
    let is_out_of_reach = has_a_balancer || description.to_lowercase().contains("zone");
    let member = Member {
        health: match (health.and_then(|it| it.state()), reason) {
            (None, _) => Health::NotReported,
            (Some(State::Healthy), _) => Health::Healthy,
            (Some(State::Unused), Some(Why::NotInUse)) if is_out_of_reach => Health::Unhealthy,
            (Some(State::Unused | State::Unavailable), None | Some(Why::NotInUse | Why::HealthCheckDisabled)) => {
                Health::Unchecked
            }
            (Some(State::Initial), _) => Health::Initial,
            (Some(State::Unhealthy | State::UnhealthyDraining | State::Unused), _) => Health::Unhealthy,
            _ => Health::Unavailable,
        },
        state: health.and_then(|it| it.state()).map_or("", State::as_str).into(),
        reason: reason.map_or("", Why::as_str).into(),
        description: description.into(),
        zone: described.availability_zone().map(Into::into),
    };
    Some((target, member))
}

pub fn groups(output: &DescribeTargetGroupsOutput) -> Reply {
    let groups = output.target_groups().iter().filter_map(|group| {
        Some(GroupInfo {
            arn: Arn::parse(group.target_group_arn()?)?,
            target_type: match group.target_type() {
                Some(TargetTypeEnum::Ip) => TargetType::Ip,
                Some(TargetTypeEnum::Instance) | None => TargetType::Instance,
                Some(TargetTypeEnum::Lambda) => TargetType::Lambda,
                Some(TargetTypeEnum::Alb) => TargetType::Alb,
                Some(_) => TargetType::Other,
            },
            ip_address_type: match group.ip_address_type() {
                Some(TargetGroupIpAddressTypeEnum::Ipv6) => Family::Ipv6,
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
pub fn next_page(token: Option<&str>) -> Option<String> {
    token.filter(|token| !token.is_empty()).map(Into::into)
}
