//! Decodes the form-encoded requests of the Query protocol.

use std::collections::HashMap;
use std::str::FromStr;

use crate::aws::api::{ApiError, GroupFilter, Request, TargetDescription};

pub(super) fn decode_elb(body: &[u8]) -> Result<Request, ApiError> {
    let form = Form::parse(body);
    let group =
        || form.text("TargetGroupArn").ok_or_else(|| ApiError::validation("A target group ARN must be specified"));
    Ok(match form.action() {
        "RegisterTargets" => Request::RegisterTargets { group: group()?, targets: form.targets()? },
        "DeregisterTargets" => Request::DeregisterTargets { group: group()?, targets: form.targets()? },
        "DescribeTargetHealth" => Request::DescribeTargetHealth { group: group()?, targets: form.targets()? },
        "DescribeTargetGroups" => Request::DescribeTargetGroups {
            filter: form.group_filter()?,
            marker: form.text("Marker"),
            page_size: form.number("PageSize")?,
        },
        "DescribeTags" => Request::DescribeTags { arns: form.list("ResourceArns.member") },
        other => return Err(unknown_action(other)),
    })
}

pub(super) fn decode_ec2(body: &[u8]) -> Result<Request, ApiError> {
    let form = Form::parse(body);
    match form.action() {
        "DescribeVpcs" => Ok(Request::DescribeVpcs { ids: form.list("VpcId") }),
        "DescribeSecurityGroups" => Ok(Request::DescribeSecurityGroups),
        other => Err(unknown_action(other)),
    }
}

fn unknown_action(action: &str) -> ApiError {
    ApiError::new(400, "InvalidAction", format!("The simulator has no action '{action}'"))
}

struct Form(HashMap<String, String>);

impl Form {
    fn parse(body: &[u8]) -> Self {
        Self(form_urlencoded::parse(body).into_owned().collect())
    }

    fn action(&self) -> &str {
        self.0.get("Action").map_or("", String::as_str)
    }

    fn text(&self, key: &str) -> Option<String> {
        self.0.get(key).cloned()
    }

    fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, ApiError> {
        let parse = |text: &String| {
            text.parse().map_err(|_| ApiError::validation(format!("Value '{text}' at '{key}' is out of range")))
        };
        self.0.get(key).map(parse).transpose()
    }

    fn list(&self, prefix: &str) -> Vec<String> {
        (1..).map_while(|n| self.text(&format!("{prefix}.{n}"))).collect()
    }

    fn targets(&self) -> Result<Vec<TargetDescription>, ApiError> {
        (1..)
            .map_while(|n| Some((n, self.text(&format!("Targets.member.{n}.Id"))?)))
            .map(|(n, id)| {
                Ok(TargetDescription {
                    id,
                    port: self.number(&format!("Targets.member.{n}.Port"))?,
                    zone: self.text(&format!("Targets.member.{n}.AvailabilityZone")),
                })
            })
            .collect()
    }

    fn group_filter(&self) -> Result<GroupFilter, ApiError> {
        let arns = self.list("TargetGroupArns.member");
        let names = self.list("Names.member");
        match (arns.is_empty(), names.is_empty(), self.text("LoadBalancerArn")) {
            (true, true, None) => Ok(GroupFilter::All),
            (false, true, None) => Ok(GroupFilter::Arns(arns)),
            (true, false, None) => Ok(GroupFilter::Names(names)),
            (true, true, Some(balancer)) => Ok(GroupFilter::LoadBalancer(balancer)),
            _ => Err(ApiError::validation(
                "Only one of target group ARNs, names and a load balancer ARN can be specified",
            )),
        }
    }
}
