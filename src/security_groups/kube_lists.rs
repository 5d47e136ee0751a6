//! Lists read straight from the API server, because the watches can lag and may cover only some namespaces.

use kube::api::ListParams;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::binding::{FINALIZER, IngressRule, Networking},
    aws::ec2::is_id,
    cluster::{
        Error,
        feeds::Kind,
        pager::Pager,
        requests::{Requests, path},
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
///
/// `None` while their CRD is being deleted, when a binding that is gone still has its targets.
pub async fn bindings_with_networking(kube: &Requests) -> Result<Option<Vec<ListedBinding>>, Error> {
    let mut pager = all_namespaces(kube, Kind::Binding, PAGE_SIZE);
    let mut listed = Vec::new();
    while let Some(page) = pager.next_page().await? {
        for item in page.items {
            if let Some(binding) = listed_binding(serde_json::from_str(item.get())?) {
                listed.push(binding);
            }
        }
    }
    // Asked last, so that it covers every deletion that the list shows.
    let is_going = tokio::time::timeout(kube.timeout, kube.binding_crd_is_going()).await??;
    Ok(if is_going { None } else { Some(listed) })
}

/// The EC2 instance ids of the first few nodes.
pub async fn some_node_instances(kube: &Requests) -> Result<Vec<String>, Error> {
    let mut pager = all_namespaces(kube, Kind::Node, NODE_SAMPLE);
    let mut ids = Vec::new();
    if let Some(page) = pager.next_page().await? {
        for item in page.items {
            if let Some(id) = instance_id(serde_json::from_str(item.get())?) {
                ids.push(id);
            }
        }
    }
    Ok(ids)
}

/// A page gets only the usual timeout, since every other request for rules waits meanwhile.
fn all_namespaces(kube: &Requests, kind: Kind, page_size: u32) -> Pager {
    Pager::new(kube.client.clone(), &path(kind, None), ListParams::default().limit(page_size), kube.timeout)
}

fn instance_id(node: Node) -> Option<String> {
    let provider = node.spec?.provider_id?;
    provider.rsplit('/').next().filter(|id| is_id(id, "i-")).map(String::from)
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
            listed_binding(serde_json::from_value(item).unwrap()).unwrap().rules.is_some()
        });
    }
}
