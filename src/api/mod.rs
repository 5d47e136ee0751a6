//! The two custom resources, and the definitions generated from them.

pub mod binding;
pub mod record;
mod rules;
pub mod view;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;

/// The definitions to install: TargetGroupSync, and TargetGroupBinding on request.
pub fn definitions(with_binding: bool) -> Vec<CustomResourceDefinition> {
    let mut records = record::TargetGroupSync::crd();
    // Without the status subresource, one guarded write stores a whole record.
    for version in &mut records.spec.versions {
        version.subresources = None;
    }
    let bindings = with_binding.then(|| rules::complete(binding::TargetGroupBinding::crd()));
    let mut all: Vec<_> = std::iter::once(records).chain(bindings).collect();
    let versions = all.iter_mut().flat_map(|crd| &mut crd.spec.versions);
    versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut()).for_each(forbid_null);
    all
}

/// An optional field is absent, never null. The API server then drops a null, as templates leave them.
fn forbid_null(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    schema.enum_.iter_mut().for_each(|choices| choices.retain(|choice| !choice.0.is_null()));
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(forbid_null);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        forbid_null(items);
    }
}
