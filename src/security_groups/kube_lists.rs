//! Lists read straight from the API server, because the watches can lag and may cover only some namespaces.

use std::{collections::BTreeSet, net::IpAddr};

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
/// How many nodes are read at once, in the hope that one of them answers the question.
const NODE_SAMPLE: u32 = 50;

/// A binding that may need rules.
pub struct ListedBinding {
    pub key: ObjectKey,
    pub deleting: bool,
    /// Its spec has changed since it was last in order, so its traffic may rest on rules that the spec no longer shows.
    pub has_unfinished_edit: bool,
    /// `None` if they do not parse, and so could be anything.
    pub rules: Option<Vec<IngressRule>>,
}

#[derive(Deserialize)]
struct RawBinding {
    metadata: BindingMeta,
    spec: Option<BindingSpec>,
    status: Option<BindingStatus>,
}

impl RawBinding {
    fn networking(&self) -> Option<&Value> {
        self.spec.as_ref()?.networking.as_ref()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BindingMeta {
    namespace: Name,
    name: Name,
    #[serde(default)]
    generation: i64,
    deletion_timestamp: Option<String>,
    #[serde(default)]
    finalizers: Vec<String>,
}

#[derive(Deserialize)]
struct BindingSpec {
    networking: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BindingStatus {
    observed_generation: Option<i64>,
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
            let binding: RawBinding = serde_json::from_str(item.get())?;
            if binding.networking().is_some() {
                listed.extend(listed_binding(binding));
            }
        }
    }
    // Asked last, so that it covers every deletion that the list shows.
    let is_going = tokio::time::timeout(kube.timeout, kube.binding_crd_is_going()).await??;
    Ok(if is_going { None } else { Some(listed) })
}

/// `None` if the binding is gone, or needs no rules. One that `has_had_rules` may need some that its spec does not show.
pub async fn binding_with_rules(
    kube: &Requests,
    key: &ObjectKey,
    has_had_rules: bool,
) -> Result<Option<ListedBinding>, Error> {
    let by_name = ListParams::default().fields(&format!("metadata.name={}", key.name));
    let mut pager = Pager::new(kube.client.clone(), &path(Kind::Binding, Some(&key.namespace)), by_name, kube.timeout);
    let Some(item) = pager.next_page().await?.and_then(|page| page.items.into_iter().next()) else { return Ok(None) };
    let binding: RawBinding = serde_json::from_str(item.get())?;
    Ok(if has_had_rules || binding.networking().is_some() { listed_binding(binding) } else { None })
}

/// The EC2 instance ids of the first few nodes.
pub async fn some_node_instances(kube: &Requests) -> Result<Vec<Name>, Error> {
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

pub async fn has_a_node_among(kube: &Requests, instances: &BTreeSet<Name>) -> Result<bool, Error> {
    let mut pager = all_namespaces(kube, Kind::Node, NODE_SAMPLE);
    while let Some(page) = pager.next_page().await? {
        for item in page.items {
            if instance_id(serde_json::from_str(item.get())?).is_some_and(|id| instances.contains(&id)) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

pub async fn has_a_pod_at(kube: &Requests, address: IpAddr) -> Result<bool, Error> {
    // A finished pod still shows the address that it has given back.
    let holders = format!("status.podIP={address},status.phase!=Succeeded,status.phase!=Failed");
    let by_address = ListParams::default().fields(&holders);
    let mut pager = Pager::new(kube.client.clone(), &path(Kind::Pod, None), by_address, kube.timeout);
    Ok(pager.next_page().await?.is_some_and(|page| !page.items.is_empty()))
}

/// A page gets only the usual timeout, since every other request for rules waits meanwhile.
fn all_namespaces(kube: &Requests, kind: Kind, page_size: u32) -> Pager {
    Pager::new(kube.client.clone(), &path(kind, None), ListParams::default().limit(page_size), kube.timeout)
}

fn instance_id(node: Node) -> Option<Name> {
    let provider = node.spec?.provider_id?;
    provider.rsplit('/').next().filter(|id| is_id(id, "i-")).map(Name::from)
}

fn listed_binding(binding: RawBinding) -> Option<ListedBinding> {
    let rules = match binding.networking() {
        Some(networking) => Networking::deserialize(networking).ok().map(|it| it.ingress.unwrap_or_default()),
        None => Some(Vec::new()),
    };
    let RawBinding { metadata, status, .. } = binding;
    let deleting = metadata.deletion_timestamp.is_some();
    let has_finalizer = metadata.finalizers.iter().any(|finalizer| finalizer == FINALIZER);
    // The finalizer goes only after the rules, so such a binding needs none.
    if deleting && !has_finalizer {
        return None;
    }
    // A deletion counts as a generation too.
    let spec_generation = metadata.generation - i64::from(deleting);
    let last_in_order = status.and_then(|status| status.observed_generation).unwrap_or(1);
    Some(ListedBinding {
        key: ObjectKey { namespace: metadata.namespace, name: metadata.name },
        deleting,
        // One without the finalizer has never been served.
        has_unfinished_edit: has_finalizer && spec_generation > last_in_order,
        rules,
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
