//! Every binding with networking in the whole cluster, read past the watches and their scope.

use kube::{api::ListParams, core::Request};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    api::binding::{FINALIZER, IngressRule, Networking},
    cluster::{
        feeds::Kind,
        requests::{Requests, path},
        watch::Error,
    },
    model::{Name, ObjectKey},
};

const PAGE_SIZE: u32 = 500;

/// A binding that may need rules.
pub struct Claimant {
    pub key: ObjectKey,
    pub deleting: bool,
    /// `None` if they do not parse, and so could be anything.
    pub rules: Option<Vec<IngressRule>>,
}

#[derive(Deserialize)]
pub struct List<T> {
    metadata: ListMeta,
    pub items: Vec<T>,
}

#[derive(Deserialize)]
struct ListMeta {
    r#continue: Option<String>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Meta,
    spec: Option<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    namespace: Name,
    name: Name,
    deletion_timestamp: Option<String>,
    #[serde(default)]
    finalizers: Vec<String>,
}

#[derive(Deserialize)]
struct Spec {
    networking: Option<Value>,
}

pub async fn take(requests: &Requests) -> Result<Vec<Claimant>, Error> {
    let (mut claimants, mut params) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
    loop {
        let page: List<Item> = list(requests, Kind::Binding, &params).await?;
        claimants.extend(page.items.into_iter().filter_map(claimant));
        params.continue_token = page.metadata.r#continue.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(claimants);
        }
    }
}

/// One page of a kind, from all namespaces.
pub async fn list<T: DeserializeOwned>(requests: &Requests, kind: Kind, params: &ListParams) -> Result<List<T>, Error> {
    let request = Request::new(path(kind, None)).list(params)?;
    let text = tokio::time::timeout(requests.timeout, requests.client.request_text(request)).await??;
    Ok(serde_json::from_str(&text)?)
}

fn claimant(Item { metadata, spec }: Item) -> Option<Claimant> {
    let networking = serde_json::from_value::<Networking>(spec?.networking?).ok();
    let deleting = metadata.deletion_timestamp.is_some();
    let cleaned_up = deleting && !metadata.finalizers.iter().any(|finalizer| finalizer == FINALIZER);
    (!cleaned_up).then(|| Claimant {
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
            let mut page: List<Item> = serde_json::from_value(json!({"metadata": {}, "items": [item]})).unwrap();
            claimant(page.items.remove(0)).unwrap().rules.is_some()
        });
    }
}
