//! The wire protocols: Query with XML for ELBv2 and EC2, and JSON 1.1 for the tagging API.

mod json;
mod query;
mod xml;

use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};

use super::api::{Action, ApiError, Reply, Request};

const JSON: &str = "application/x-amz-json-1.1";
const XML: &str = "text/xml";
const TARGET_HEADER: &str = "x-amz-target";

/// All services share one endpoint, so the request has to show which one it is for.
#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Elb,
    Ec2,
    Tagging,
}

impl Protocol {
    pub fn of(headers: &HeaderMap) -> Self {
        if headers.contains_key(TARGET_HEADER) {
            Self::Tagging
        } else if credential(headers).is_some_and(|scope| scope.ends_with("/ec2/aws4_request")) {
            Self::Ec2
        } else {
            Self::Elb
        }
    }

    pub fn decode(self, headers: &HeaderMap, body: &[u8]) -> Result<Request, ApiError> {
        match self {
            Self::Elb => query::decode_elb(body),
            Self::Ec2 => query::decode_ec2(body),
            Self::Tagging => json::decode(header(headers, TARGET_HEADER).unwrap_or_default(), body),
        }
    }

    pub fn encode_error(self, error: &ApiError) -> Response {
        let status = StatusCode::from_u16(error.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        match self {
            Self::Elb => respond(status, XML, xml::elb_error(error)),
            Self::Ec2 => respond(status, XML, xml::ec2_error(error)),
            Self::Tagging => respond(status, JSON, json::error(error)),
        }
    }
}

pub(super) fn encode(action: Action, reply: &Reply) -> Response {
    let elb = |result: String| (XML, xml::elb_response(action, &result));
    let (content_type, body) = match reply {
        Reply::Done => elb(String::new()),
        Reply::TargetHealth(targets) => elb(xml::target_health(targets)),
        Reply::TargetGroups { groups, next_marker } => elb(xml::target_groups(groups, next_marker.as_deref())),
        Reply::Tags(resources) => elb(xml::tags(resources)),
        Reply::Resources { resources, next_token } => (JSON, json::resources(resources, next_token.as_deref())),
        Reply::Vpc => (XML, xml::ec2_response(action, &xml::vpc())),
        Reply::NoSecurityGroups => (XML, xml::ec2_response(action, "<securityGroupInfo/>")),
    };
    respond(StatusCode::OK, content_type, body)
}

/// The access key id. The signature itself is not checked.
pub(super) fn caller(headers: &HeaderMap) -> Result<String, ApiError> {
    credential(headers)
        .and_then(|credential| credential.rsplitn(5, '/').nth(4))
        .map(str::to_owned)
        .ok_or_else(|| ApiError::new(403, "MissingAuthenticationToken", "The request is not signed"))
}

/// `KEY/DATE/REGION/SERVICE/aws4_request`
fn credential(headers: &HeaderMap) -> Option<&str> {
    let (_, rest) = header(headers, AUTHORIZATION.as_str())?.split_once("Credential=")?;
    rest.split(',').next()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response {
    (status, [(CONTENT_TYPE, content_type)], body).into_response()
}
