//! The wire protocols: Query with XML for ELBv2, STS and EC2, and JSON 1.1 for the tagging API.

mod ec2_query;
mod ec2_xml;
mod form;
mod json;
mod markup;
mod query;
mod xml;

use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};

use super::api::{Action, ApiError, Reply, Request};
use super::identity::Credentials;
use form::Form;

const JSON: &str = "application/x-amz-json-1.1";
const XML: &str = "text/xml";
const TARGET_HEADER: &str = "x-amz-target";
const TOKEN_HEADER: &str = "x-amz-security-token";

/// All services share one endpoint, so the request has to show which one it is for.
#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Elb,
    Ec2,
    Sts,
    Tagging,
}

impl Protocol {
    pub fn of(headers: &HeaderMap) -> Self {
        if headers.contains_key(TARGET_HEADER) {
            Self::Tagging
        } else if credential(headers).is_some_and(|scope| scope.ends_with("/ec2/aws4_request")) {
            Self::Ec2
        } else if credential(headers).is_some_and(|scope| scope.ends_with("/sts/aws4_request")) {
            Self::Sts
        } else {
            Self::Elb
        }
    }

    pub fn decode(self, headers: &HeaderMap, body: &[u8]) -> Result<Request, ApiError> {
        match self {
            Self::Elb => query::decode_elb(&Form::parse(body)),
            Self::Sts => query::decode_sts(&Form::parse(body)),
            Self::Ec2 => ec2_query::decode(&Form::parse(body)),
            Self::Tagging => json::decode(header(headers, TARGET_HEADER).unwrap_or_default(), body),
        }
    }

    pub fn encode_error(self, error: &ApiError) -> Response {
        let status = StatusCode::from_u16(error.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        match self {
            Self::Elb => respond(status, XML, xml::error(xml::ELB, error)),
            Self::Sts => respond(status, XML, xml::error(xml::STS, error)),
            Self::Ec2 => respond(status, XML, ec2_xml::error(error)),
            Self::Tagging => respond(status, JSON, json::error(error)),
        }
    }
}

pub(super) fn encode(action: Action, reply: &Reply) -> Response {
    let elb = |result: String| (XML, xml::response(xml::ELB, action, &result));
    let ec2 = |result: String| (XML, ec2_xml::response(action, &result));
    let (content_type, body) = match reply {
        Reply::Done if action.is_ec2() => ec2(ec2_xml::done()),
        Reply::Done => elb(String::new()),
        Reply::TargetHealth(targets) => elb(xml::target_health(targets)),
        Reply::TargetGroups { groups, next_marker } => elb(xml::target_groups(groups, next_marker.as_deref())),
        Reply::Tags(resources) => elb(xml::tags(resources)),
        Reply::Resources { resources, next_token } => (JSON, json::resources(resources, next_token.as_deref())),
        Reply::Vpcs(page) => ec2(ec2_xml::vpcs(page)),
        Reply::SecurityGroups(page) => ec2(ec2_xml::security_groups(page)),
        Reply::Instances(page) => ec2(ec2_xml::instances(page)),
        Reply::Interfaces(page) => ec2(ec2_xml::interfaces(page)),
        Reply::Credentials(credentials) => (XML, xml::response(xml::STS, action, &xml::credentials(credentials))),
    };
    respond(StatusCode::OK, content_type, body)
}

/// A temporary key needs its session token. The signature itself is not checked.
pub(super) fn access_key(headers: &HeaderMap) -> Result<String, ApiError> {
    let key = credential(headers)
        .and_then(|credential| credential.rsplitn(5, '/').nth(4))
        .ok_or_else(|| ApiError::new(403, "MissingAuthenticationToken", "The request is not signed"))?;
    if key.starts_with(Credentials::KEY_PREFIX) && header(headers, TOKEN_HEADER) != Some(&Credentials::token_of(key)) {
        return Err(ApiError::new(
            403,
            "InvalidClientTokenId",
            "The security token included in the request is invalid",
        ));
    }
    Ok(key.to_owned())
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
