//! The admin port. It only reads.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::sync::{mpsc, oneshot, watch};

use crate::{metrics::Metrics, model::Name, sync::Report};

/// An engine that takes longer than this to answer is stuck.
const PATIENCE: Duration = Duration::from_secs(5);

/// A question for the engine, which answers between its steps.
pub enum Question {
    Alive(oneshot::Sender<()>),
    /// What keeps this replica from being able to lead.
    Blockers(oneshot::Sender<Vec<String>>),
    Report(oneshot::Sender<Report>),
    /// The bindings that a new pod should have readiness gates for.
    Gates {
        namespace: Name,
        labels: BTreeMap<String, String>,
        reply: oneshot::Sender<Vec<Name>>,
    },
}

#[derive(Clone)]
pub struct Admin {
    pub engine: mpsc::Sender<Question>,
    pub metrics: Arc<Metrics>,
    pub watching_lease: watch::Receiver<bool>,
}

type Unavailable = (StatusCode, String);

impl Admin {
    pub fn router(self) -> Router {
        Router::new()
            .route("/healthz", get(healthz))
            .route("/readyz", get(readyz))
            .route("/metrics", get(metrics))
            .with_state(self)
    }

    async fn ask<T>(&self, question: fn(oneshot::Sender<T>) -> Question) -> Result<T, Unavailable> {
        let (reply, answer) = oneshot::channel();
        let exchange = async {
            self.engine.send(question(reply)).await.ok()?;
            answer.await.ok()
        };
        let answer = tokio::time::timeout(PATIENCE, exchange).await.ok().flatten();
        answer.ok_or_else(|| (StatusCode::SERVICE_UNAVAILABLE, "the engine does not answer\n".into()))
    }
}

async fn healthz(State(admin): State<Admin>) -> Result<&'static str, Unavailable> {
    admin.ask(Question::Alive).await.map(|()| "ok\n")
}

async fn readyz(State(admin): State<Admin>) -> Result<&'static str, Unavailable> {
    let mut blockers = admin.ask(Question::Blockers).await?;
    if !*admin.watching_lease.borrow() {
        blockers.push("the lease watch".into());
    }
    match blockers.is_empty() {
        true => Ok("ok\n"),
        false => Err((StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {}\n", blockers.join(", ")))),
    }
}

async fn metrics(State(admin): State<Admin>) -> Result<Response, Unavailable> {
    let report = admin.ask(Question::Report).await?;
    let text = admin.metrics.render(&report).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}
