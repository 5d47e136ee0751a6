//! One connection: the size of its requests, and the time that each stage may take.

use std::{
    convert::Infallible,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::DefaultBodyLimit,
    http::{HeaderValue, Request, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::TryStreamExt;
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Semaphore, SemaphorePermit, watch},
};

use super::{Caller, Limits};
use crate::model::Instant;

/// Bodies above this size take turns, so that memory is bounded and ordinary pods never queue.
pub const SMALL_BODY: usize = 128 << 10;
pub const LARGE_BODIES: usize = 2;

/// What the connections of one server have in common.
pub struct Shared {
    pub limits: Limits,
    /// A newcomer is waiting for a place.
    pub crowded: AtomicBool,
    router: TowerToHyperService<Router>,
    large_bodies: Semaphore,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Waiting for the handshake and the first head, or for a body.
    Receiving,
    Handling,
    /// Sending a reply, and then waiting for the next head.
    Replied,
}

#[derive(Clone, Copy, Debug)]
pub struct Stage {
    pub phase: Phase,
    pub since: Instant,
}

impl Stage {
    pub fn begin(phase: Phase) -> Self {
        Self { phase, since: Instant::now() }
    }
}

/// Returns when the connection has ended or has run out of time. A client's faults are not logged.
pub async fn run<S>(
    handshake: impl Future<Output = io::Result<S>>,
    caller: Caller,
    shared: Arc<Shared>,
    stage: watch::Sender<Stage>,
) where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let limits = shared.limits;
    let seen = stage.subscribe();
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(caller);
        let shared = shared.clone();
        let stage = stage.clone();
        async move { Ok::<_, Infallible>(shared.exchange(request, &stage).await) }
    });
    let talk = async move {
        let Ok(stream) = handshake.await else { return };
        let mut http = http1::Builder::new();
        http.max_header_size(limits.head).max_buf_size(limits.head * 4).header_read_timeout(None);
        let _ = http.serve_connection(TokioIo::new(stream), service).await;
    };
    tokio::select! {
        () = talk => {}
        () = overdue(seen, limits) => {}
    }
}

/// Time counts from the start of a stage, so a trickle of bytes buys none.
async fn overdue(mut stage: watch::Receiver<Stage>, limits: Limits) {
    loop {
        let Stage { phase, since } = *stage.borrow_and_update();
        let deadline = since + if phase == Phase::Replied { limits.idle } else { limits.patience };
        if !matches!(tokio::time::timeout_at(deadline, stage.changed()).await, Ok(Ok(()))) {
            return;
        }
    }
}

impl Shared {
    pub fn new(router: Router, limits: Limits) -> Self {
        Self {
            limits,
            crowded: AtomicBool::new(false),
            router: TowerToHyperService::new(router.layer(DefaultBodyLimit::disable())),
            large_bodies: Semaphore::new(LARGE_BODIES),
        }
    }

    async fn exchange(&self, request: Request<Incoming>, stage: &watch::Sender<Stage>) -> Response {
        stage.send_replace(Stage::begin(Phase::Receiving));
        let (head, body) = request.into_parts();
        let (mut response, close) = match self.receive(Body::new(body)).await {
            Ok((body, _turn)) => {
                stage.send_replace(Stage::begin(Phase::Handling));
                let Ok(response) = self.router.call(Request::from_parts(head, Body::from(body))).await;
                (response, self.crowded.load(Ordering::Relaxed))
            }
            Err(refusal) => (refusal.into_response(), true),
        };
        if close {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        stage.send_replace(Stage::begin(Phase::Replied));
        response
    }

    async fn receive(&self, body: Body) -> Result<(Vec<u8>, Option<SemaphorePermit<'_>>), (StatusCode, String)> {
        let most = self.limits.body;
        let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("a body may have {most} bytes at most\n"));
        let broken = |_| (StatusCode::BAD_REQUEST, "the body is cut short or malformed\n".to_owned());
        if body.size_hint().lower() > most as u64 {
            return Err(too_large());
        }
        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        let mut turn = None;
        while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
            let length = bytes.len() + chunk.len();
            if length > most {
                return Err(too_large());
            }
            if length > SMALL_BODY && turn.is_none() {
                turn = self.large_bodies.acquire().await.ok();
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, turn))
    }
}
