//! One compare-and-swap on the Lease.
//!
//! It is a JSON Patch, which can test a field. A resource version alone is not enough: after a restore of
//! etcd, another state of the Lease can have the same.

use std::collections::BTreeMap;

use http::{HeaderValue, header::CONTENT_TYPE};
use k8s_openapi::api::coordination::v1 as api;
use kube::{
    Resource,
    api::{GetParams, Patch},
    core::Request,
};
use serde_json::{Value, json};

use super::elector::{Change, LeaseWrite, WriteOutcome};
use crate::{
    api::PAUSED,
    cluster::{
        Error,
        lease::{Lease, PROFILE, Profile, REWINDS, WRITE_TIMEOUT},
        requests::{Requests, patch_params, post_params},
    },
    model::{ObjectKey, Timestamp},
};

const CURSOR: &str = "tgsync.dev/audit-cursor";
const CONFLICT: u16 = 409;
/// How the API server answers a test that fails, among other things.
const UNPROCESSABLE: u16 = 422;

type Fields<T> = BTreeMap<&'static str, T>;

pub fn collection(key: &ObjectKey) -> Request {
    Request::new(api::Lease::url_path(&(), Some(key.namespace.as_str())))
}

/// `profile` goes with a claim.
pub async fn send(
    client: kube::Client,
    key: &ObjectKey,
    write: &LeaseWrite,
    profile: Option<Profile>,
) -> Result<WriteOutcome, Error> {
    let (spec, annotations) = (spec(&write.change), annotations(write, profile)?);
    let request = match &write.over {
        Some(seen) => patch(key, seen, spec, annotations)?,
        None => {
            let metadata = json!({"name": key.name, "annotations": annotations});
            let lease =
                json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
            collection(key).create(&post_params(), serde_json::to_vec(&lease)?)?
        }
    };
    let requests = Requests { client, timeout: write.timeout };
    let swap = async {
        let error = match requests.fetch(request).await {
            Ok(Some(stored)) => return Ok(WriteOutcome::Stored(stored)),
            Ok(None) => return Ok(WriteOutcome::Lost(None)),
            Err(error) if error.has_code(CONFLICT) || error.has_code(UNPROCESSABLE) => error,
            Err(error) => return Err(error),
        };
        let current = requests.fetch(collection(key).get(key.name.as_str(), &GetParams::default())?).await?;
        if current == write.over { Err(error) } else { Ok(WriteOutcome::Lost(current)) }
    };
    tokio::time::timeout(write.timeout, swap).await?
}

fn spec(change: &Change) -> Fields<Value> {
    match change {
        Change::Claim(claim) => Fields::from([
            ("holderIdentity", json!(claim.holder.identity)),
            ("leaseDurationSeconds", json!(claim.duration.as_secs_f64().ceil() as u64)),
            ("acquireTime", micro_time(claim.acquired_at)),
            ("renewTime", micro_time(claim.renewed_at)),
            ("leaseTransitions", json!(claim.transitions)),
        ]),
        Change::Release { pause } => {
            Fields::from([("holderIdentity", json!("")), ("leaseDurationSeconds", json!(pause.as_secs()))])
        }
        Change::RewindsOnly => Fields::new(),
    }
}

fn annotations(write: &LeaseWrite, profile: Option<Profile>) -> Result<Fields<String>, Error> {
    // A Lease that was deleted is put back as paused as it was.
    let renews_a_pause = write.over.is_none() && profile.as_ref().is_some_and(|profile| profile.paused);
    let all = [
        (PAUSED, renews_a_pause.then(|| "true".into())),
        (PROFILE, profile.as_ref().map(serde_json::to_string).transpose()?),
        (CURSOR, write.cursor.as_ref().map(ToString::to_string)),
        (REWINDS, write.rewinds.map(|count| count.0.to_string())),
        (WRITE_TIMEOUT, write.write_timeout.map(|timeout| timeout.as_millis().to_string())),
    ];
    Ok(all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
}

fn patch(
    key: &ObjectKey,
    seen: &Lease,
    spec: Fields<Value>,
    annotations: Fields<String>,
) -> Result<http::Request<Vec<u8>>, Error> {
    let set = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let mut steps = vec![set("/metadata/resourceVersion", json!(seen.version))];
    if let Some(time) = seen.renewed_at {
        steps.push(json!({"op": "test", "path": "/spec/renewTime", "value": micro_time(time)}));
    }
    if !seen.has_annotations {
        steps.push(set("/metadata/annotations", json!({})));
    }
    for (name, value) in annotations {
        steps.push(set(&format!("/metadata/annotations/{}", name.replace('/', "~1")), json!(value)));
    }
    steps.extend(spec.into_iter().map(|(name, value)| set(&format!("/spec/{name}"), value)));
    // kube's own type for this patch would add a crate.
    let mut request = collection(key).patch(key.name.as_str(), &patch_params(), &Patch::Merge(steps))?;
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json-patch+json"));
    Ok(request)
}

fn micro_time(time: Timestamp) -> Value {
    json!(format!("{time:.6}"))
}
