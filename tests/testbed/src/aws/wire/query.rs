//! Decodes the requests of ELBv2 and STS.

use super::form::Form;
use crate::aws::api::{ApiError, GroupFilter, Request, TargetDescription};
use crate::aws::identity::RoleRequest;

pub(super) fn decode_elb(form: &Form) -> Result<Request, ApiError> {
    let group =
        || form.text("TargetGroupArn").ok_or_else(|| ApiError::validation("A target group ARN must be specified"));
    Ok(match form.action() {
        "RegisterTargets" => Request::RegisterTargets { group: group()?, targets: targets(form)? },
        "DeregisterTargets" => Request::DeregisterTargets { group: group()?, targets: targets(form)? },
        "DescribeTargetHealth" => Request::DescribeTargetHealth { group: group()?, targets: targets(form)? },
        "DescribeTargetGroups" => Request::DescribeTargetGroups {
            filter: group_filter(form)?,
            marker: form.text("Marker"),
            page_size: form.number("PageSize", ApiError::validation)?,
        },
        "DescribeTags" => Request::DescribeTags { arns: form.list("ResourceArns.member") },
        _ => return Err(form.unknown_action()),
    })
}

pub(super) fn decode_sts(form: &Form) -> Result<Request, ApiError> {
    match form.action() {
        "AssumeRole" => Ok(Request::AssumeRole(RoleRequest {
            role: form.text("RoleArn").unwrap_or_default(),
            session_name: form.text("RoleSessionName").unwrap_or_default(),
            external_id: form.text("ExternalId"),
            seconds: form.number("DurationSeconds", ApiError::validation)?,
        })),
        _ => Err(form.unknown_action()),
    }
}

fn targets(form: &Form) -> Result<Vec<TargetDescription>, ApiError> {
    let target = |form: &Form| {
        Ok(TargetDescription {
            id: form.text("Id").unwrap_or_default(),
            port: form.number("Port", ApiError::validation)?,
            zone: form.text("AvailabilityZone"),
            quic_id: form.text("QuicServerId"),
        })
    };
    form.structures("Targets.member").iter().map(target).collect()
}

fn group_filter(form: &Form) -> Result<GroupFilter, ApiError> {
    let arns = form.list("TargetGroupArns.member");
    let names = form.list("Names.member");
    match (arns.is_empty(), names.is_empty(), form.text("LoadBalancerArn")) {
        (true, true, None) => Ok(GroupFilter::All),
        (false, true, None) => Ok(GroupFilter::Arns(arns)),
        (true, false, None) => Ok(GroupFilter::Names(names)),
        (true, true, Some(balancer)) => Ok(GroupFilter::LoadBalancer(balancer)),
        _ => Err(ApiError::validation("Only one of target group ARNs, names and a load balancer ARN can be specified")),
    }
}
