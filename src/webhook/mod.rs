//! The pod webhooks, which every replica serves. They never refuse a pod.

mod mutate;
#[cfg(test)]
mod properties;
mod tls;

use std::time::Duration;

use anyhow::Context;
use axum::{Json, Router, extract::State, routing::post};
use base64::prelude::{BASE64_STANDARD, Engine};
use mutate::Pod;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::{mpsc, oneshot};
use tracing::warn;

use crate::{admin::Question, config, model::Name, server};

/// How long a new pod waits for the engine. After that it is admitted without gates, so that rollouts go on.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    uid: String,
    operation: String,
    namespace: Name,
    object: Option<Box<RawValue>>,
}

impl Request {
    /// The pod being created. Gates and environments cannot be added later.
    fn new_pod(&mut self) -> Option<Pod> {
        if self.operation != "CREATE" {
            return None;
        }
        Pod::parse(self.object.take()?.get())
    }

    fn allow(&self, patch: Vec<Value>) -> Json<Value> {
        let mut response = json!({"uid": self.uid, "allowed": true});
        if !patch.is_empty() {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(BASE64_STANDARD.encode(json!(patch).to_string()));
        }
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    }
}

/// Binds the port and reads the certificate, so that a fault shows at start. Then returns the server.
pub fn server(
    settings: &config::Webhook,
    engine: mpsc::Sender<Question>,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let certificate = tls::Certificate::load(settings)?;
    let address = settings.listen.0;
    let listener =
        server::listen(address).with_context(|| format!("cannot listen on {address}: change webhook.listen"))?;
    let server = server::secure(listener, router(engine), certificate.config());
    Ok(async move {
        tokio::select! {
            () = server => {}
            () = certificate.keep_fresh() => {}
        }
    })
}

fn router(engine: mpsc::Sender<Question>) -> Router {
    Router::new()
        .route("/mutate-v1-pod", post(gates))
        .route("/mutate-v1-pod-server-id", post(server_ids))
        .with_state(engine)
}

async fn gates(
    State(engine): State<mpsc::Sender<Question>>,
    Json(Review { mut request }): Json<Review>,
) -> Json<Value> {
    let Some(mut pod) = request.new_pod() else { return request.allow(Vec::new()) };
    let labels = pod.metadata.labels.take().unwrap_or_default();
    let (reply, answer) = oneshot::channel();
    let exchange = async {
        engine.send(Question::Gates { namespace: request.namespace.clone(), labels, reply }).await.ok()?;
        answer.await.ok()
    };
    let Ok(Some(bindings)) = tokio::time::timeout(ENGINE_TIMEOUT, exchange).await else {
        warn!(namespace = request.namespace.as_str(), "a pod gets no readiness gates, as the engine did not answer");
        return request.allow(Vec::new());
    };
    request.allow(mutate::gates(&pod, &bindings))
}

async fn server_ids(Json(Review { mut request }): Json<Review>) -> Json<Value> {
    let Some(pod) = request.new_pod() else { return request.allow(Vec::new()) };
    request.allow(mutate::server_ids(&pod, || fastrand::u64(..).to_be_bytes()))
}
