//! Encodes the XML replies of ELBv2 and EC2.

use crate::aws::api::{Action, ApiError, TaggedResource, TargetHealth, TargetState};
use crate::aws::target::{Family, GROUP_PORT, GroupSpec, Health, TargetType};
use crate::aws::{VPC_ID, VPC_IPV4_CIDR, VPC_IPV6_CIDR};

const ELB_NAMESPACE: &str = "http://elasticloadbalancing.amazonaws.com/doc/2015-12-01/";
const EC2_NAMESPACE: &str = "http://ec2.amazonaws.com/doc/2016-11-15/";

pub(super) fn elb_response(action: Action, result: &str) -> String {
    let result = element(&format!("{action:?}Result"), result);
    let metadata = element("ResponseMetadata", &request_id("RequestId"));
    format!(r#"<{action:?}Response xmlns="{ELB_NAMESPACE}">{result}{metadata}</{action:?}Response>"#)
}

pub(super) fn ec2_response(action: Action, result: &str) -> String {
    let id = request_id("requestId");
    format!(r#"<{action:?}Response xmlns="{EC2_NAMESPACE}">{id}{result}</{action:?}Response>"#)
}

pub(super) fn elb_error(error: &ApiError) -> String {
    let side = if error.status < 500 { "Sender" } else { "Receiver" };
    let error = element("Error", &(text("Type", side) + &code_and_message(error)));
    let id = request_id("RequestId");
    format!(r#"<ErrorResponse xmlns="{ELB_NAMESPACE}">{error}{id}</ErrorResponse>"#)
}

pub(super) fn ec2_error(error: &ApiError) -> String {
    let errors = element("Errors", &element("Error", &code_and_message(error)));
    element("Response", &(errors + &request_id("RequestID")))
}

pub(super) fn target_health(targets: &[TargetHealth]) -> String {
    list("TargetHealthDescriptions", targets, |entry| {
        let port = entry.target.port.to_string();
        let (state, reason) = state_and_reason(entry.state);
        let target =
            [text("Id", &entry.target.id), text("Port", &port), optional("AvailabilityZone", entry.zone.as_deref())];
        [
            element("Target", &target.concat()),
            text("HealthCheckPort", &port),
            element("TargetHealth", &(text("State", state) + &optional("Reason", reason))),
        ]
        .concat()
    })
}

pub(super) fn target_groups(groups: &[(String, GroupSpec)], next_marker: Option<&str>) -> String {
    let groups = list("TargetGroups", groups, |(arn, spec)| {
        let target_type = match spec.target_type {
            TargetType::Ip => "ip",
            TargetType::Instance => "instance",
        };
        let family = match spec.family {
            Family::Ipv4 => "ipv4",
            Family::Ipv6 => "ipv6",
        };
        [
            text("TargetGroupArn", arn),
            text("TargetGroupName", &spec.name),
            text("Protocol", "HTTP"),
            text("Port", &GROUP_PORT.to_string()),
            text("VpcId", VPC_ID),
            text("TargetType", target_type),
            text("IpAddressType", family),
        ]
        .concat()
    });
    groups + &optional("NextMarker", next_marker)
}

pub(super) fn tags(resources: &[TaggedResource]) -> String {
    list("TagDescriptions", resources, |resource| {
        let tags = list("Tags", &resource.tags, |(key, value)| text("Key", key) + &text("Value", value));
        text("ResourceArn", &resource.arn) + &tags
    })
}

pub(super) fn vpc() -> String {
    let association = |field: &str, cidr: &str| {
        let state = element(&format!("{field}State"), &text("state", "associated"));
        element(&format!("{field}AssociationSet"), &element("item", &(text(field, cidr) + &state)))
    };
    let vpc = [
        text("vpcId", VPC_ID),
        text("state", "available"),
        text("cidrBlock", VPC_IPV4_CIDR),
        association("cidrBlock", VPC_IPV4_CIDR),
        association("ipv6CidrBlock", VPC_IPV6_CIDR),
    ];
    element("vpcSet", &element("item", &vpc.concat()))
}

fn state_and_reason(state: TargetState) -> (&'static str, Option<&'static str>) {
    match state {
        TargetState::Registered(health) => match health {
            Health::Initial => ("initial", Some("Elb.RegistrationInProgress")),
            Health::Healthy => ("healthy", None),
            Health::Unhealthy => ("unhealthy", Some("Target.FailedHealthChecks")),
            Health::UnhealthyDraining => ("unhealthy.draining", Some("Target.FailedHealthChecks")),
            Health::Unused => ("unused", Some("Target.NotInUse")),
            Health::Unavailable => ("unavailable", Some("Target.HealthCheckDisabled")),
        },
        TargetState::Draining => ("draining", Some("Target.DeregistrationInProgress")),
        TargetState::NotRegistered => ("unused", Some("Target.NotRegistered")),
    }
}

fn code_and_message(error: &ApiError) -> String {
    text("Code", &error.code) + &text("Message", &error.message)
}

fn request_id(name: &str) -> String {
    text(name, &format!("{:032x}", fastrand::u128(..)))
}

fn list<T>(name: &str, items: impl IntoIterator<Item = T>, member: impl Fn(T) -> String) -> String {
    let members: String = items.into_iter().map(|item| element("member", &member(item))).collect();
    element(name, &members)
}

fn optional(name: &str, value: Option<&str>) -> String {
    value.map(|value| text(name, value)).unwrap_or_default()
}

fn text(name: &str, value: &str) -> String {
    element(name, &value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

fn element(name: &str, markup: &str) -> String {
    format!("<{name}>{markup}</{name}>")
}
