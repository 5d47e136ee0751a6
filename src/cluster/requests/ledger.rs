//! Reads, writes and deletes a binding's ownership ConfigMap.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Resource,
    api::{DeleteParams, GetParams, Patch},
    core::Request,
};
use serde_json::{Value, json};

use super::{
    protocol::Answer,
    transport::{Requests, patch_params, post_params},
};
use crate::{
    cluster::{
        Error,
        ledger::{FINALIZER, Ledger, LedgerAsk, name_for},
    },
    model::{Name, ObjectKey},
};

pub async fn answer(kube: &Requests, binding: &ObjectKey, ask: LedgerAsk) -> Result<Answer, Error> {
    let name = name_for(&binding.name);
    let maps = Request::new(ConfigMap::url_path(&(), Some(binding.namespace.as_str())));
    let (applied, current) = match ask {
        LedgerAsk::Get => (true, kube.fetch(maps.get(name.as_str(), &GetParams::default())?).await?),
        LedgerAsk::Put(ledger) => {
            let body = config_map(&name, &binding.name, &ledger);
            let write = match ledger.version {
                Some(_) => maps.patch(name.as_str(), &patch_params(), &Patch::Merge(body))?,
                None => maps.create(&post_params(), serde_json::to_vec(&body)?)?,
            };
            kube.swap(&maps, &name, write).await?
        }
        LedgerAsk::Delete => {
            let delete = maps.delete(name.as_str(), &DeleteParams::default())?;
            match kube.client.request_text(delete).await.map_err(Error::from) {
                Err(error) if !error.has_code(404) => return Err(error),
                _ => (true, None),
            }
        }
    };
    Ok(Answer::Ledger { applied, current: current.unwrap_or_default() })
}

fn config_map(name: &Name, binding: &Name, ledger: &Ledger) -> Value {
    let listed: Vec<String> = ledger.targets.iter().map(|target| format!("{target:#}")).collect();
    let mut finalizers: Vec<&str> = ledger.other_finalizers.iter().map(AsRef::as_ref).collect();
    if ledger.held {
        finalizers.push(FINALIZER);
    }
    json!({
        "metadata": {
            "name": name, "resourceVersion": ledger.version, "finalizers": finalizers,
            "annotations": {"tgsync.dev/binding": binding, "tgsync.dev/binding-uid": ledger.written_for},
        },
        "data": {"targets": listed.join(",")},
    })
}
