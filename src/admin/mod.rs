//! The admin port. It only reads.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    extract::{Path, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::sync::{mpsc, oneshot, watch};
use tracing_appender::non_blocking::ErrorCounter;

use crate::{
    api::view::{Explanation, Overview},
    metrics::Metrics,
    model::{Instant, Name, ObjectKey},
    server::Caller,
    sync::{Eviction, Hold, Report},
};

/// An engine that takes longer than this to answer is stuck.
const PATIENCE: Duration = Duration::from_secs(5);

/// A question for the engine, which answers between its steps.
pub enum Question {
    Alive(oneshot::Sender<()>),
    Synced(oneshot::Sender<bool>),
    /// What keeps this replica from being able to lead.
    Blockers(oneshot::Sender<Vec<String>>),
    Report(oneshot::Sender<Report>),
    RestOfReport(Box<Report>, oneshot::Sender<Report>),
    Overview(oneshot::Sender<Overview>),
    Explain(ObjectKey, oneshot::Sender<Option<Explanation>>),
    Eviction(Eviction, oneshot::Sender<Result<(), Hold>>),
}

#[derive(Clone)]
pub struct Admin {
    /// `/v1` answers callers from other machines too.
    pub allow_remote: bool,
    pub engine: mpsc::Sender<Question>,
    pub metrics: Arc<Metrics>,
    pub watching_lease: watch::Receiver<bool>,
    /// `None` unless the replica issues its own certificate.
    pub webhook_trusted_until: Option<watch::Receiver<Instant>>,
    pub dropped_lines: ErrorCounter,
}

type Unavailable = (StatusCode, String);

impl Admin {
    pub fn router(self) -> Router {
        let details = Router::new()
            .route("/bindings", get(overview))
            .route("/bindings/{namespace}/{name}", get(explain))
            .route_layer(middleware::from_fn_with_state(self.allow_remote, refuse_remote_callers));
        Router::new()
            .route("/healthz", get(healthz))
            .route("/readyz", get(readyz))
            .route("/metrics", get(metrics))
            .nest("/v1", details)
            .with_state(self)
    }

    async fn ask<T>(&self, question: impl FnOnce(oneshot::Sender<T>) -> Question) -> Result<T, Unavailable> {
        let (reply, answer) = oneshot::channel();
        let exchange = async {
            self.engine.send(question(reply)).await.ok()?;
            answer.await.ok()
        };
        let answer = tokio::time::timeout(PATIENCE, exchange).await.ok().flatten();
        answer.ok_or_else(|| (StatusCode::SERVICE_UNAVAILABLE, "the engine does not answer\n".into()))
    }
}

/// The details name groups and pod addresses, which not every pod in the cluster should see.
async fn refuse_remote_callers(
    State(allow_remote): State<bool>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    if caller == Caller::Remote && !allow_remote {
        let advice = "/v1 answers only on loopback: use `kubectl port-forward`, or set admin.allowRemote\n";
        return (StatusCode::FORBIDDEN, advice).into_response();
    }
    next.run(request).await
}

async fn healthz(State(admin): State<Admin>) -> Result<&'static str, Unavailable> {
    admin.ask(Question::Alive).await.map(|()| "ok\n")
}

async fn readyz(State(admin): State<Admin>) -> Result<&'static str, Unavailable> {
    let mut blockers = admin.ask(Question::Blockers).await?;
    if !*admin.watching_lease.borrow() {
        blockers.push("the lease watch".into());
    }
    if admin.webhook_trusted_until.is_some_and(|until| *until.borrow() <= Instant::now()) {
        blockers.push("the API server to trust the webhook's certificate".into());
    }
    if !blockers.is_empty() {
        return Err((StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {}\n", blockers.join(", "))));
    }
    Ok("ok\n")
}

async fn metrics(State(admin): State<Admin>) -> Result<Response, Unavailable> {
    let mut report = admin.ask(Question::Report).await?;
    while !report.is_complete() {
        report = admin.ask(|reply| Question::RestOfReport(Box::new(report), reply)).await?;
    }
    admin.metrics.log_has_dropped(admin.dropped_lines.dropped_lines());
    let text = admin.metrics.render(&report).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

/// Before its lists are complete a replica knows no binding, which must not read as there being none.
async fn require_synced(admin: &Admin) -> Result<(), Unavailable> {
    if !admin.ask(Question::Synced).await? {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "still listing; see /readyz\n".into()));
    }
    Ok(())
}

async fn overview(State(admin): State<Admin>) -> Result<Json<Overview>, Unavailable> {
    require_synced(&admin).await?;
    admin.ask(Question::Overview).await.map(Json)
}

async fn explain(
    State(admin): State<Admin>,
    Path((namespace, name)): Path<(Name, Name)>,
) -> Result<Json<Explanation>, Unavailable> {
    require_synced(&admin).await?;
    let found = admin.ask(|reply| Question::Explain(ObjectKey { namespace, name }, reply)).await?;
    found.map(Json).ok_or_else(|| (StatusCode::NOT_FOUND, "no such binding in this replica's scope\n".into()))
}
