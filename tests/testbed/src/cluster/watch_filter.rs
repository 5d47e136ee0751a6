//! An HTTP proxy that can withhold all that watches bring, and still lets them end on time. It can shed load too.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::{AsyncBufReadExt, TryStreamExt, future};
use http::{StatusCode, header};
use kube::Client;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::Port;

/// A part of the paths whose watches bring nothing.
type Withheld = Arc<Mutex<Option<String>>>;

/// How many pages of pods have been asked for, once some are refused.
type Pages = Arc<Mutex<Option<usize>>>;

#[derive(Debug)]
pub struct WatchFilter {
    pages: Pages,
    kubeconfig: PathBuf,
    withheld: Withheld,
    task: JoinHandle<()>,
    _port: Port,
}

impl WatchFilter {
    pub(super) async fn start(upstream: Client, dir: &Path) -> Result<Self> {
        let port = Port::reserve()?;
        let kubeconfig = dir.join(format!("filter-{}.kubeconfig", port.number()));
        let settings = json!({
            "current-context": "testbed",
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed"}}],
            "clusters": [{"name": "testbed", "cluster": {"server": format!("http://{}", port.address())}}],
        });
        std::fs::write(&kubeconfig, settings.to_string())?;

        let withheld = Withheld::default();
        let pages = Pages::default();
        let (shared, counter) = (withheld.clone(), pages.clone());
        let router = Router::new().fallback(async move |request: Request| {
            if is_shed(&request, &counter) {
                return (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")], "Too many requests")
                    .into_response();
            }
            forward(request, upstream, shared).await.unwrap_or_else(|_| StatusCode::BAD_GATEWAY.into_response())
        });
        let listener = TcpListener::bind(port.address()).await?;
        let task = tokio::spawn(async move { drop(axum::serve(listener, router).await) });
        Ok(Self { pages, kubeconfig, withheld, task, _port: port })
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// From now on, watches of the paths that contain `part` bring neither events nor bookmarks.
    pub fn withhold(&self, part: &str) {
        *self.withheld.lock().expect("no holder panics") = Some(part.to_owned());
    }

    /// From now on, every tenth page of pods gets 429, with a `Retry-After` of one second.
    pub fn shed_pages_of_pods(&self) {
        *self.pages.lock().expect("no holder panics") = Some(0);
    }

    /// How many were asked for since then.
    pub fn pages_of_pods(&self) -> usize {
        self.pages.lock().expect("no holder panics").unwrap_or_default()
    }

    /// Open watches that have lost events stay silent until they end, as a server never skips any.
    pub fn restore(&self) {
        *self.withheld.lock().expect("no holder panics") = None;
    }
}

impl Drop for WatchFilter {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn is_shed(request: &Request, pages: &Pages) -> bool {
    let uri = request.uri();
    let is_page = uri.path().ends_with("/pods") && uri.query().is_some_and(|query| query.contains("limit="));
    let mut pages = pages.lock().expect("no holder panics");
    let Some(count) = pages.as_mut().filter(|_| is_page) else { return false };
    *count += 1;
    count.is_multiple_of(10)
}

async fn forward(request: Request, upstream: Client, withheld: Withheld) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    head.headers.remove(header::HOST);
    let uri = head.uri.to_string();
    let body = kube::client::Body::from(to_bytes(body, usize::MAX).await?);
    let (head, body) = upstream.send(Request::from_parts(head, body)).await?.into_parts();
    let body = Body::new(body);
    if !uri.contains("watch=true") || !head.status.is_success() {
        return Ok(Response::from_parts(head, body));
    }
    let mut is_silent = false;
    let lines = body.into_data_stream().map_err(std::io::Error::other).into_async_read().lines();
    let passed = lines.try_filter(move |_| {
        is_silent |= withheld.lock().expect("no holder panics").as_ref().is_some_and(|part| uri.contains(part));
        future::ready(!is_silent)
    });
    Ok(Response::from_parts(head, Body::from_stream(passed.map_ok(|line| line + "\n"))))
}
