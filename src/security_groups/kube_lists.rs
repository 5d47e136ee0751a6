//! Lists read straight from the API server, because the watches can lag and may cover only some namespaces.

use kube::{api::ListParams, core::Request};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    api::binding::{FINALIZER, IngressRule, Networking},
    aws::ec2::is_id,
    cluster::{
        feeds::Kind,
        requests::{Requests, path},
        watch::Error,
    },
    model::{Name, ObjectKey},
};

const PAGE_SIZE: u32 = 500;
/// How many nodes are read in the hope that one is an EC2 instance.
const NODE_SAMPLE: u32 = 50;

/// A binding that may need rules.
pub struct ListedBinding {
    pub key: ObjectKey,
    pub deleting: bool,
    /// `None` if they do not parse, and so could be anything.
    pub rules: Option<Vec<IngressRule>>,
}

#[derive(Deserialize)]
struct List<T> {
    metadata: ListMeta,
    items: Vec<T>,
}

#[derive(Deserialize)]
struct ListMeta {
    r#continue: Option<String>,
}

#[derive(Deserialize)]
struct RawBinding {
    metadata: BindingMeta,
    spec: Option<BindingSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BindingMeta {
    namespace: Name,
    name: Name,
    deletion_timestamp: Option<String>,
    #[serde(default)]
    finalizers: Vec<String>,
}

#[derive(Deserialize)]
struct BindingSpec {
    networking: Option<Value>,
}

#[derive(Deserialize)]
struct Node {
    spec: Option<NodeSpec>,
}

#[derive(Deserialize)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
}

/// Every binding in the cluster that may need rules, whether or not this install serves it.
pub async fn bindings_with_networking(kube: &Requests) -> Result<Vec<ListedBinding>, Error> {
    list_all(kube, Kind::Binding, listed_binding).await
}

/// The EC2 instance ids of the first few nodes.
pub async fn some_node_instances(kube: &Requests) -> Result<Vec<String>, Error> {
    let nodes: List<Node> = list_page(kube, Kind::Node, &ListParams::default().limit(NODE_SAMPLE)).await?;
    let providers = nodes.items.iter().filter_map(|node| node.spec.as_ref()?.provider_id.as_deref());
    let ids = providers.filter_map(|provider| provider.rsplit('/').next());
    Ok(ids.filter(|id| is_id(id, "i-")).map(String::from).collect())
}

/// Every page of a kind, from all namespaces. Only what `keep` returns is held between pages.
async fn list_all<T: DeserializeOwned, U>(
    kube: &Requests,
    kind: Kind,
    keep: fn(T) -> Option<U>,
) -> Result<Vec<U>, Error> {
    let mut kept = Vec::new();
    let mut params = ListParams::default().limit(PAGE_SIZE);
    loop {
        let page: List<T> = list_page(kube, kind, &params).await?;
        kept.extend(page.items.into_iter().filter_map(keep));
        params.continue_token = page.metadata.r#continue.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

/// One page of a kind, from all namespaces.
async fn list_page<T: DeserializeOwned>(kube: &Requests, kind: Kind, params: &ListParams) -> Result<List<T>, Error> {
    let request = Request::new(path(kind, None)).list(params)?;
    let text = tokio::time::timeout(kube.timeout, kube.client.request_text(request)).await??;
    Ok(serde_json::from_str(&text)?)
}

fn listed_binding(RawBinding { metadata, spec }: RawBinding) -> Option<ListedBinding> {
    let networking = serde_json::from_value::<Networking>(spec?.networking?).ok();
    let deleting = metadata.deletion_timestamp.is_some();
    // The finalizer goes only after the rules, so such a binding needs none.
    let cleaned_up = deleting && !metadata.finalizers.iter().any(|finalizer| finalizer == FINALIZER);
    if cleaned_up {
        return None;
    }
    Some(ListedBinding {
        key: ObjectKey { namespace: metadata.namespace, name: metadata.name },
        deleting,
        rules: networking.map(|networking| networking.ingress.unwrap_or_default()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parser_properties::{check, near_json};

    #[test]
    fn a_binding_whose_networking_does_not_parse_still_claims_rules() {
        let networking = json!({"ingress": [{"from": [{"ipBlock": {"cidr": "::/0"}}], "ports": [{"port": 80}]}]});
        check(1000, near_json(&[networking]), |text| {
            let Some(networking) = serde_json::from_str(&text).ok().filter(|it: &Value| !it.is_null()) else {
                return false;
            };
            let item = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": {"networking": networking}});
            let mut page: List<RawBinding> = serde_json::from_value(json!({"metadata": {}, "items": [item]})).unwrap();
            listed_binding(page.items.remove(0)).unwrap().rules.is_some()
        });
    }
}
