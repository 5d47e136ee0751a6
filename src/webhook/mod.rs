//! The pod webhooks, which every replica serves. They never refuse a pod.

mod mutate;
mod tls;

use std::{collections::BTreeMap, net::TcpListener, time::Duration};

use anyhow::Context;
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    routing::post,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tracing::warn;

use crate::{admin::Question, config, model::Name};

/// A pod gets no gates sooner than it waits longer than this for them.
const PATIENCE: Duration = Duration::from_secs(2);
/// The API server's own limit on an object, with room for the envelope.
const MAX_BODY: usize = 4 << 20;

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
    object: Value,
}

impl Request {
    /// The pod being created. Gates and environments cannot be added later.
    fn new_pod(&mut self) -> Option<Pod> {
        serde_json::from_value(self.object.take()).ok().filter(|_| self.operation == "CREATE")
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
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}: change webhook.listen"))?;
    listener.set_nonblocking(true)?;
    let router = Router::new()
        .route("/mutate-v1-pod", post(gates))
        .route("/mutate-v1-pod-server-id", post(server_ids))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(engine);
    let server = axum_server::from_tcp_rustls(listener, certificate.config())?.serve(router.into_make_service());
    Ok(async move {
        tokio::select! {
            _ = server => {}
            () = certificate.keep_fresh() => {}
        }
    })
}

async fn gates(
    State(engine): State<mpsc::Sender<Question>>,
    Json(Review { mut request }): Json<Review>,
) -> Json<Value> {
    let Some(pod) = request.new_pod() else { return request.allow(Vec::new()) };
    let labels: BTreeMap<String, String> = pod.metadata.labels.clone().unwrap_or_default();
    let (reply, answer) = oneshot::channel();
    let exchange = async {
        engine.send(Question::Gates { namespace: request.namespace.clone(), labels, reply }).await.ok()?;
        answer.await.ok()
    };
    let bindings = tokio::time::timeout(PATIENCE, exchange).await.ok().flatten().unwrap_or_else(|| {
        warn!(namespace = request.namespace.as_str(), "a pod gets no readiness gates, as the engine did not answer");
        Vec::new()
    });
    request.allow(mutate::gates(&pod, &bindings))
}

async fn server_ids(Json(Review { mut request }): Json<Review>) -> Json<Value> {
    let patch = request.new_pod().map(|pod| mutate::server_ids(&pod, || fastrand::u64(..).to_be_bytes()));
    request.allow(patch.unwrap_or_default())
}
