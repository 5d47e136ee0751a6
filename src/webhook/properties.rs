//! Property tests: admission reviews from anyone who can reach the port.

use std::time::Duration;

use axum::{body::Body, http::Request};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::json;

use super::*;
use crate::{
    model::ObjectKey,
    parser_properties::{check, near_json},
    sync::Injection,
};

fn review(containers: Value) -> Value {
    let pod = json!({
        "metadata": {
            "labels": {"app": "web"},
            "annotations": {"service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers": "a, b,c"},
        },
        "spec": {
            "readinessGates": [{"conditionType": "example.com/own"}], "containers": containers,
            "initContainers": [{"name": "c", "env": [{"name": "A"}, {"name": "AWS_LBC_QUIC_SERVER_ID"}]}],
        },
    });
    json!({"request": {"uid": "u", "operation": "CREATE", "namespace": "shop", "object": pod}})
}

/// The patches of every webhook, or `None` if the request is refused as no review.
fn patches(review: &str) -> Option<Vec<Value>> {
    let (engine, _) = mpsc::channel(1);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let selector = [("app".to_owned(), "web".to_owned())].into();
    let injection = Injection { selector, has_a_gate: true, sleep: Duration::from_secs(30) };
    let injections = Injections::default();
    injections.update(vec![(ObjectKey::new("shop", "web"), Some(injection))]);
    let (service, mut patches) =
        (TowerToHyperService::new(router(injections, engine, tokio::sync::watch::channel(false).1)), Vec::new());
    for path in ["/mutate-v1-pod", "/mutate-v1-pod-drain", "/mutate-v1-pod-server-id", "/validate-v1-eviction"] {
        let request =
            Request::post(path).header("content-type", "application/json").body(Body::from(review.to_owned()));
        let Ok(response) = runtime.block_on(service.call(request.unwrap()));
        if response.status().is_client_error() {
            return None;
        }
        let body = runtime.block_on(axum::body::to_bytes(response.into_body(), usize::MAX)).unwrap();
        let answer = serde_json::from_slice::<Value>(&body).unwrap()["response"].take();
        assert_eq!(answer["allowed"], true);
        let patch = answer["patch"].as_str().map(|text| BASE64_STANDARD.decode(text).unwrap());
        patches.extend(patch.into_iter().flat_map(|json| serde_json::from_slice::<Vec<Value>>(&json).unwrap()));
    }
    Some(patches)
}

#[test]
fn a_pod_is_never_refused_and_every_patch_has_a_place_in_it() {
    let sample = review(json!([{"name": "a", "lifecycle": {}}, {"name": "b", "env": [{"name": "A", "value": "1"}]}]));
    assert_eq!(patches(&sample.to_string()).unwrap().len(), 8);
    check(1000, near_json(&[sample]), |text| {
        let patches = patches(&text).unwrap_or_default();
        // A review that gets a patch can hold what `Value` cannot, such as the number 1e309.
        let Ok(review) = serde_json::from_str::<Value>(&text) else { return false };
        for patch in &patches {
            let path = patch["path"].as_str().unwrap();
            let place = if patch["op"] == "add" { path.rsplit_once('/').unwrap().0 } else { path };
            assert!(review["request"]["object"].pointer(place).is_some(), "{patch}");
        }
        !patches.is_empty()
    });
}

#[test]
fn a_pod_of_absurd_size_is_admitted_as_it_is() {
    assert_eq!(patches(&review(json!(vec![json!({"name": "a"}); 1000])).to_string()), Some(Vec::new()));
}
