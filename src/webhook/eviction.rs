//! Asks the engine whether a pod may be evicted now.

use std::time::Duration;

use axum::{Json, extract::State};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tracing::warn;

use super::review::{Request, Review};
use crate::{admin::Question, model::ObjectKey, sync::Eviction};

/// After that the eviction is admitted, so that a stuck engine holds up no drain.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    delete_options: Option<DeleteOptions>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeleteOptions {
    grace_period_seconds: Option<i64>,
    dry_run: Option<Vec<serde::de::IgnoredAny>>,
}

fn eviction_in(request: &Request) -> Option<Eviction> {
    let options = serde_json::from_str::<Object>(request.created()?).ok()?.delete_options.unwrap_or_default();
    Some(Eviction {
        pod: ObjectKey { namespace: request.namespace.clone(), name: request.name.clone() },
        grace: options.grace_period_seconds.map(|seconds| Duration::from_secs(seconds.try_into().unwrap_or_default())),
        // `kubectl drain` says so only in the options.
        is_dry_run: request.dry_run || options.dry_run.is_some_and(|stages| !stages.is_empty()),
    })
}

pub async fn review(
    State(engine): State<mpsc::Sender<Question>>,
    Json(Review { request }): Json<Review>,
) -> Json<Value> {
    let Some(eviction) = eviction_in(&request) else { return request.allow(Vec::new()) };
    let (reply, answer) = oneshot::channel();
    let exchange = async {
        engine.send(Question::Eviction(eviction, reply)).await.ok()?;
        answer.await.ok()
    };
    match tokio::time::timeout(ENGINE_TIMEOUT, exchange).await.ok().flatten() {
        Some(Err(hold)) => return request.put_off(hold.to_string()),
        Some(Ok(())) => {}
        None => warn!(namespace = request.namespace.as_str(), "an eviction goes unpaced, as the engine did not answer"),
    }
    request.allow(Vec::new())
}
