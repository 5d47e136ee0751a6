//! The webhooks, which every replica serves. They never refuse a pod, and only put an eviction off.

mod certificate;
mod eviction;
mod mutate;
#[cfg(test)]
mod properties;
mod review;
mod table;

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderValue, header},
    middleware,
    response::Response,
    routing::post,
};
pub use certificate::{Certificate, Files, Registration, SelfSigned};
use mutate::Pod;
use review::Review;
use serde_json::Value;
pub use table::Injections;
use tokio::sync::{mpsc, watch};

use crate::admin::Question;

pub fn router(injections: Injections, engine: mpsc::Sender<Question>, is_leaving: watch::Receiver<bool>) -> Router {
    Router::new()
        .route("/mutate-v1-pod", post(gates))
        .route("/mutate-v1-pod-drain", post(safe_drain))
        .with_state(injections)
        .route("/mutate-v1-pod-server-id", post(server_ids))
        .route("/validate-v1-eviction", post(eviction::review))
        .with_state(engine)
        .layer(middleware::map_response_with_state(is_leaving, close_if_leaving))
}

/// A connection outlasts the replica's place in the Service, and a call would be in flight on it when the process exits.
async fn close_if_leaving(State(is_leaving): State<watch::Receiver<bool>>, mut response: Response) -> Response {
    if *is_leaving.borrow() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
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
