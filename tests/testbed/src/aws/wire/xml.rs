//! Encodes the replies of ELBv2 and STS.

use std::time::Instant;

use k8s_openapi::jiff::Timestamp;

use super::markup::{code_and_message, element, optional, request_id, sequence, text};
use crate::aws::api::{Action, ApiError, TaggedResource, TargetHealth};
use crate::aws::identity::Credentials;
use crate::aws::target::{Family, GROUP_PORT, GroupSpec, TargetType};

pub(super) const ELB: &str = "http://elasticloadbalancing.amazonaws.com/doc/2015-12-01/";
pub(super) const STS: &str = "https://sts.amazonaws.com/doc/2011-06-15/";

pub(super) fn response(namespace: &str, action: Action, result: &str) -> String {
    let result = element(&format!("{action:?}Result"), result);
    let metadata = element("ResponseMetadata", &request_id("RequestId"));
    format!(r#"<{action:?}Response xmlns="{namespace}">{result}{metadata}</{action:?}Response>"#)
}

pub(super) fn error(namespace: &str, error: &ApiError) -> String {
    let side = if error.status < 500 { "Sender" } else { "Receiver" };
    let error = element("Error", &(text("Type", side) + &code_and_message(error)));
    let id = request_id("RequestId");
    format!(r#"<ErrorResponse xmlns="{namespace}">{error}{id}</ErrorResponse>"#)
}

/// The expiry is rounded down to a whole second, so a client that goes by it is never late.
pub(super) fn credentials(credentials: &Credentials) -> String {
    let Credentials { access_key, expires, principal } = credentials;
    let expiration = Timestamp::now() + expires.saturating_duration_since(Instant::now());
    let fields = [
        text("AccessKeyId", access_key),
        text("SecretAccessKey", "simulated"),
        text("SessionToken", &Credentials::token_of(access_key)),
        text("Expiration", &format!("{expiration:.0}")),
    ];
    let session = principal.rsplit('/').next().unwrap_or_default();
    let user = text("Arn", principal) + &text("AssumedRoleId", &format!("AROASIMULATED:{session}"));
    element("Credentials", &fields.concat()) + &element("AssumedRoleUser", &user)
}

pub(super) fn target_health(targets: &[TargetHealth]) -> String {
    list("TargetHealthDescriptions", targets, |entry| {
        let port = entry.target.port.to_string();
        let (state, reason) = entry.state.state_and_reason();
        let health =
            [text("State", state), optional("Reason", reason), optional("Description", entry.state.description())];
        let target = [
            text("Id", &entry.target.id),
            text("Port", &port),
            optional("AvailabilityZone", entry.zone.as_deref()),
            optional("QuicServerId", entry.quic_id.as_deref()),
        ];
        [element("Target", &target.concat()), text("HealthCheckPort", &port), element("TargetHealth", &health.concat())]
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
            text("Protocol", &spec.protocol),
            text("Port", &GROUP_PORT.to_string()),
            text("VpcId", &spec.vpc),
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

fn list<T>(name: &str, items: impl IntoIterator<Item = T>, member: impl Fn(T) -> String) -> String {
    sequence(name, "member", items, member)
}
