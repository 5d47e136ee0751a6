//! The tagging API's JSON 1.1 protocol.

use serde::Deserialize;
use serde_json::json;

use crate::aws::api::{ApiError, Request, ResourceQuery, TagFilter, TaggedResource};

const GET_RESOURCES: &str = "ResourceGroupsTaggingAPI_20170126.GetResources";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Input {
    #[serde(rename = "ResourceARNList")]
    resource_arn_list: Vec<String>,
    resource_type_filters: Vec<String>,
    tag_filters: Vec<Filter>,
    resources_per_page: Option<i64>,
    pagination_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Filter {
    key: String,
    values: Vec<String>,
}

pub(super) fn decode(operation: &str, body: &[u8]) -> Result<Request, ApiError> {
    if operation != GET_RESOURCES {
        let message = format!("The simulator has no operation '{operation}'");
        return Err(ApiError::new(400, "UnknownOperationException", message));
    }
    let input: Input = serde_json::from_slice(body)
        .map_err(|error| ApiError::new(400, "SerializationException", error.to_string()))?;
    Ok(Request::GetResources(ResourceQuery {
        arns: input.resource_arn_list,
        types: input.resource_type_filters,
        tag_filters: input.tag_filters.into_iter().map(|Filter { key, values }| TagFilter { key, values }).collect(),
        per_page: input.resources_per_page,
        token: input.pagination_token.filter(|token| !token.is_empty()),
    }))
}

/// The last page carries an empty token, not none.
pub(super) fn resources(resources: &[TaggedResource], next_token: Option<&str>) -> String {
    let mapping = |resource: &TaggedResource| {
        let tags: Vec<_> = resource.tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect();
        json!({"ResourceARN": resource.arn, "Tags": tags})
    };
    json!({
        "PaginationToken": next_token.unwrap_or_default(),
        "ResourceTagMappingList": resources.iter().map(mapping).collect::<Vec<_>>(),
    })
    .to_string()
}

pub(super) fn error(error: &ApiError) -> String {
    json!({"__type": error.code, "Message": error.message}).to_string()
}
