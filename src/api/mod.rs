//! The two custom resources, and the definitions generated from them.

pub mod binding;
pub mod history;
pub mod holdings;
pub mod record;
mod rules;
pub mod view;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;

/// With the value `true`, on a binding or on an install's Lease, this stops the writes to AWS.
pub const PAUSED: &str = "tgsync.dev/paused";

/// The definitions to install: TargetGroupSync, and TargetGroupBinding on request.
pub fn definitions(with_binding: bool) -> Vec<CustomResourceDefinition> {
    let mut records = record::TargetGroupSync::crd();
    // Without the status subresource, one guarded write stores a whole record.
    for version in &mut records.spec.versions {
        version.subresources = None;
    }
    let mut all = vec![records];
    if with_binding {
        all.push(rules::complete(binding::TargetGroupBinding::crd()));
    }
    for version in all.iter_mut().flat_map(|crd| &mut crd.spec.versions) {
        if let Some(validation) = &mut version.schema
            && let Some(schema) = &mut validation.open_api_v3_schema
        {
            forbid_null(schema);
        }
    }
    all
}

/// An optional field is absent, never null. The API server then drops a null, as templates leave them.
fn forbid_null(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(choices) = &mut schema.enum_ {
        choices.retain(|choice| !choice.0.is_null());
    }
    if let Some(fields) = &mut schema.properties {
        for field in fields.values_mut() {
            forbid_null(field);
        }
    }
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        forbid_null(items);
    }
}
