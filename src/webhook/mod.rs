//! The webhooks, which every replica serves. They never refuse a pod, and only put an eviction off.

mod eviction;
mod mutate;
#[cfg(test)]
mod properties;
mod review;
mod table;
mod tls;

use anyhow::Context;
use axum::{Json, Router, extract::State, routing::post};
use mutate::Pod;
use review::Review;
use serde_json::Value;
pub use table::Injections;
use tokio::sync::mpsc;

use crate::{admin::Question, config, server};

/// Binds the port and reads the certificate, so that a fault shows at start. Then returns the server.
pub fn server(
    settings: &config::Webhook,
    injections: Injections,
    engine: mpsc::Sender<Question>,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let certificate = tls::Certificate::load(settings)?;
    let address = settings.listen.0;
    let listener =
        server::listen(address).with_context(|| format!("cannot listen on {address}: change webhook.listen"))?;
    let server = server::secure(listener, router(injections, engine), certificate.config());
    Ok(async move {
        tokio::select! {
            () = server => {}
            () = certificate.keep_fresh() => {}
        }
    })
}

fn router(injections: Injections, engine: mpsc::Sender<Question>) -> Router {
    Router::new()
        .route("/mutate-v1-pod", post(gates))
        .route("/mutate-v1-pod-drain", post(safe_drain))
        .with_state(injections)
        .route("/mutate-v1-pod-server-id", post(server_ids))
        .route("/validate-v1-eviction", post(eviction::review))
        .with_state(engine)
}

async fn gates(State(injections): State<Injections>, Json(Review { request }): Json<Review>) -> Json<Value> {
    let Some(pod) = request.created().and_then(Pod::parse) else { return request.allow(Vec::new()) };
    request.allow(mutate::gates(&pod, &injections.for_pod(&request.namespace, &pod.labels()).gates))
}

async fn safe_drain(State(injections): State<Injections>, Json(Review { request }): Json<Review>) -> Json<Value> {
    let pod = request.created().and_then(Pod::parse).filter(|pod| !pod.is_a_jobs());
    let Some(pod) = pod else { return request.allow(Vec::new()) };
    let wanted = injections.for_pod(&request.namespace, &pod.labels());
    let mut patch = mutate::gates(&pod, &wanted.gates);
    patch.extend(wanted.sleep.map(|sleep| mutate::sleeps(&pod, sleep)).unwrap_or_default());
    request.allow(patch)
}

async fn server_ids(Json(Review { request }): Json<Review>) -> Json<Value> {
    let Some(pod) = request.created().and_then(Pod::parse) else { return request.allow(Vec::new()) };
    request.allow(mutate::server_ids(&pod, || fastrand::u64(..).to_be_bytes()))
}
