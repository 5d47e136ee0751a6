//! `kubectl apply --server-side`, without kubectl.

use anyhow::{Context, Result};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::discovery::{self, Scope};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::wait::{self, Patience};

pub async fn apply_yaml(client: &Client, yaml: &str) -> Result<()> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).context("parsing manifests")?;
    let mut definitions = Vec::new();
    for document in documents.into_iter().filter(|document| !document.is_null()) {
        let object: DynamicObject = serde_json::from_value(document)?;
        let kind = GroupVersionKind::try_from(object.types.as_ref().context("a manifest has no kind")?)?;
        let is_definition = kind.kind == "CustomResourceDefinition";
        if !is_definition {
            wait_served(client, std::mem::take(&mut definitions)).await?;
        }
        let applied = apply(client, &kind, &object)
            .await
            .with_context(|| format!("applying {} {}", kind.kind, object.name_any()))?;
        if is_definition {
            definitions.push(applied.try_parse()?);
        }
    }
    wait_served(client, definitions).await
}

async fn apply(client: &Client, kind: &GroupVersionKind, object: &DynamicObject) -> Result<DynamicObject> {
    let (resource, capabilities) = discovery::pinned_kind(client, kind).await?;
    let api: Api<DynamicObject> = match capabilities.scope {
        Scope::Cluster => Api::all_with(client.clone(), &resource),
        Scope::Namespaced => {
            let namespace = object.metadata.namespace.as_deref().unwrap_or("default");
            Api::namespaced_with(client.clone(), namespace, &resource)
        }
    };
    let params = PatchParams::apply("testbed").force();
    Ok(api.patch(&object.name_any(), &params, &Patch::Apply(object)).await?)
}

/// Discovery lists a kind only once it is Established, and a list then starts its watch cache.
async fn wait_served(client: &Client, definitions: Vec<CustomResourceDefinition>) -> Result<()> {
    for definition in definitions {
        let (name, spec) = (definition.name_any(), definition.spec);
        for version in spec.versions {
            let kind = GroupVersionKind::gvk(&spec.group, &version.name, &spec.names.kind);
            let resource = ApiResource::from_gvk_with_plural(&kind, &spec.names.plural);
            let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
            let patience = Patience::new(wait::TIMEOUT, format!("{} is served", kind.kind));
            while version.served
                && (discovery::pinned_kind(client, &kind).await.is_err()
                    || api.list(&ListParams::default().limit(1)).await.is_err())
            {
                patience.pause().await?;
            }
        }
        backdate(client, &name).await?;
    }
    Ok(())
}

/// The API server delays creates by two seconds while their definition is under five seconds old,
/// which would distort whatever a test times first.
async fn backdate(client: &Client, name: &str) -> Result<()> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let mut conditions = api.get(name).await?.status.and_then(|status| status.conditions);
    for condition in conditions.iter_mut().flatten() {
        condition.last_transition_time = Some(Time(Timestamp::UNIX_EPOCH));
    }
    let patch = Patch::Merge(json!({"status": {"conditions": conditions}}));
    api.patch_status(name, &PatchParams::default(), &patch).await?;
    Ok(())
}
