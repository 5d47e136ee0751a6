//! Whether the two CRDs are served, in the shape that this version needs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::Resource;
use serde_json::Value;

use super::{Check, Subject};
use crate::{
    api::{self, binding::TargetGroupBinding, record::TargetGroupSync},
    cli::{
        output::joined,
        session::{Failed, Session, failed},
    },
    config::Mode,
};

const APPLY: &str = "tgsync crds | kubectl apply -f -";
const RETRY: &str = "run this again, as a user who may read the API's discovery documents";

enum Served {
    No,
    Plain,
    WithStatus,
}

/// Discovery needs no right of its own, unlike reading a CRD.
async fn served<K: Resource<DynamicType = ()>>(session: &Session) -> Result<Served, Failed> {
    let resources = match session.get::<APIResourceList>(&format!("/apis/{}", K::api_version(&()))).await {
        Err(error) if error.has_code(404) => return Ok(Served::No),
        listed => listed.map_err(failed(format!("look up {}", K::api_version(&()))))?.resources,
    };
    let has = |name: &str| resources.iter().any(|resource| resource.name == name);
    Ok(match (has(&K::plural(&())), has(&format!("{}/status", K::plural(&())))) {
        (false, _) => Served::No,
        (true, false) => Served::Plain,
        (true, true) => Served::WithStatus,
    })
}

pub async fn bindings(session: &Session) -> Check {
    let subject = Subject::BindingCrd;
    let version = TargetGroupBinding::api_version(&());
    let fix = "tgsync crds --with-binding | kubectl apply -f -, or apply LBC's own CRD";
    match served::<TargetGroupBinding>(session).await {
        Ok(Served::WithStatus) => subject.ok(format!("TargetGroupBinding is served as {version}")),
        Ok(Served::Plain) => subject.failed("TargetGroupBinding has no status subresource", fix),
        Ok(Served::No) => subject.failed(format!("TargetGroupBinding is not served as {version}"), fix),
        Err(error) => subject.failed(error, RETRY),
    }
}

pub async fn records(session: &Session) -> Check {
    let subject = Subject::RecordCrd;
    if session.config.mode == Mode::Observe {
        return subject.skipped("mode observe keeps no records");
    }
    match served::<TargetGroupSync>(session).await {
        Ok(Served::Plain) => {}
        Ok(Served::WithStatus) => {
            let detail = "TargetGroupSync has a status subresource, so the status of each write is dropped";
            return subject.failed(detail, "tgsync crds | kubectl replace -f -");
        }
        Ok(Served::No) => return subject.failed("TargetGroupSync is not served", APPLY),
        Err(error) => return subject.failed(error, RETRY),
    }
    let installed = match installed_schema(session).await {
        Ok(schema) => schema,
        Err(error) => return subject.warning(format!("TargetGroupSync is served, but {error}"), RETRY),
    };
    let wanted = serde_json::to_value(api::definitions(false).first()).unwrap_or_default();
    let mut lacking = Vec::new();
    missing_fields(schema_in(&wanted), &installed, "", &mut lacking);
    if !lacking.is_empty() {
        return subject.failed(format!("TargetGroupSync is out of date: it lacks {}", joined(lacking)), APPLY);
    }
    subject.ok("TargetGroupSync has every field that this version writes")
}

fn schema_in(crd: &Value) -> &Value {
    let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    let version = versions.find(|version| version["name"] == *TargetGroupSync::version(&()));
    version.map_or(&Value::Null, |version| &version["schema"]["openAPIV3Schema"])
}

/// From the CRD, or else from the OpenAPI document, which anyone may read but which follows a moment later.
async fn installed_schema(session: &Session) -> Result<Value, Failed> {
    let name = format!("{}.{}", TargetGroupSync::plural(&()), TargetGroupSync::group(&()));
    let schema = match session.get(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")).await {
        Err(error) if error.has_code(403) => {
            let document = session.get(&format!("/openapi/v3/apis/{}", TargetGroupSync::api_version(&()))).await;
            document.map(|all: Value| all["components"]["schemas"]["dev.tgsync.v1.TargetGroupSync"].clone())
        }
        crd => crd.map(|crd| schema_in(&crd).clone()),
    };
    schema.map_err(failed("read its schema"))
}

/// Collects the fields of `wanted` that `installed` would make the API server drop.
fn missing_fields(wanted: &Value, installed: &Value, path: &str, lacking: &mut Vec<String>) {
    if wanted["items"].is_object() {
        missing_fields(&wanted["items"], &installed["items"], path, lacking);
    }
    for (name, field) in wanted["properties"].as_object().into_iter().flatten() {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        match installed["properties"].get(name) {
            Some(own) => missing_fields(field, own, &path, lacking),
            None if installed["x-kubernetes-preserve-unknown-fields"] == true => {}
            None => lacking.push(path),
        }
    }
}
