//! The two custom resources, and the definitions generated from them.

pub mod binding;
pub mod record;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

/// The definitions to install: TargetGroupSync, and TargetGroupBinding on request.
pub fn definitions(with_binding: bool) -> Vec<CustomResourceDefinition> {
    let mut records = record::TargetGroupSync::crd();
    // Without the status subresource, one guarded write stores a whole record.
    for version in &mut records.spec.versions {
        version.subresources = None;
    }
    let bindings = with_binding.then(binding::TargetGroupBinding::crd);
    std::iter::once(records).chain(bindings).collect()
}
