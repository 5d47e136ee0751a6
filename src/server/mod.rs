//! Serves HTTP/1 within limits, for the admin port and the webhooks alike.
//!
//! A full server makes room instead of turning clients away, since the newcomer may be the
//! kubelet's probe or the API server.

mod connection;
mod listener;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    future::ready,
    io,
    net::{IpAddr, Ipv4Addr},
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use axum::Router;
use axum_server::{
    accept::Accept,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use connection::{Phase, Shared, Stage};
use futures::{Stream, StreamExt, TryStreamExt};
pub use listener::listen;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{self, AbortHandle, JoinError, JoinSet},
};
use tracing::{error, warn};

/// How long a client may keep the server waiting before a newcomer can take its place.
const GRACE: Duration = Duration::from_millis(100);
/// Accepting fails at once for as long as the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
struct Limits {
    connections: usize,
    /// The request line and the headers, in bytes.
    head: usize,
    body: usize,
    /// For each of: the handshake with the first head, a body, and a handler.
    patience: Duration,
    /// For taking a reply and sending the next head.
    idle: Duration,
}

impl Limits {
    const ADMIN: Self = Self { connections: 64, body: 1 << 10, ..Self::WEBHOOK };

    const WEBHOOK: Self = Self {
        // A drain asks about every pod of a node at once, and an eviction whose connection is closed goes unpaced.
        connections: 512,
        head: 16 << 10,
        // The API server's own limit on an object, with room for the envelope.
        body: 4 << 20,
        patience: Duration::from_secs(10),
        // Longer than the API server keeps an idle connection, so that no call meets one that is closing.
        idle: Duration::from_secs(120),
    };
}

/// Where a request comes from. Each request carries this as an extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// This pod or machine, as with `kubectl port-forward`.
    Local,
    Remote,
}

impl Caller {
    /// Istio's sidecar forwards every caller in the mesh from this loopback address.
    const SIDECAR: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 6));

    fn at(address: IpAddr) -> Self {
        let address = address.to_canonical();
        if address.is_loopback() && address != Self::SIDECAR { Self::Local } else { Self::Remote }
    }
}

/// Serves the admin port, without TLS, until dropped.
pub async fn plain(listener: TcpListener, router: Router) {
    serve(arrivals(listener).map_ok(|(stream, caller)| (ready(Ok(stream)), caller)), router, Limits::ADMIN).await;
}

/// Serves the webhooks, over TLS, until dropped.
pub async fn secure(listener: TcpListener, router: Router, certificate: RustlsConfig) {
    let acceptor = RustlsAcceptor::new(certificate);
    let handshake = move |(stream, caller)| {
        let accepting = acceptor.accept(stream, ());
        (async { Ok(accepting.await?.0) }, caller)
    };
    serve(arrivals(listener).map_ok(handshake), router, Limits::WEBHOOK).await;
}

fn arrivals(listener: TcpListener) -> impl Stream<Item = io::Result<(TcpStream, Caller)>> {
    futures::stream::poll_fn(move |context| listener.poll_accept(context).map(Some)).map_ok(|(stream, peer)| {
        // A failure only makes replies a little later.
        let _ = stream.set_nodelay(true);
        (stream, Caller::at(peer.ip()))
    })
}

/// Each arrival is a handshake, which gives the stream to speak HTTP on.
async fn serve<H, S>(arrivals: impl Stream<Item = io::Result<(H, Caller)>>, router: Router, limits: Limits)
where
    H: Future<Output = io::Result<S>> + Send + 'static,
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let mut arrivals = pin!(arrivals);
    let mut failing = false;
    let mut open =
        Connections { shared: Arc::new(Shared::new(router, limits)), tasks: JoinSet::new(), by_task: HashMap::new() };
    loop {
        tokio::select! {
            biased;
            Some(ended) = open.tasks.join_next_with_id() => open.task_ended(ended),
            arrival = arrivals.next() => match arrival {
                Some(Ok((handshake, caller))) => {
                    failing = false;
                    open.make_room().await;
                    let (stage, seen) = watch::channel(Stage::begin(Phase::Receiving));
                    let task = open.tasks.spawn(connection::run(handshake, caller, open.shared.clone(), stage));
                    open.by_task.insert(task.id(), (task, seen));
                }
                // The client gave up while it was in the queue.
                Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionAborted => task::yield_now().await,
                Some(Err(error)) => {
                    if !failing {
                        warn!(error = error.to_string(), "cannot accept a connection; retrying");
                    }
                    failing = true;
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
                None => return,
            },
        }
    }
}

/// The connections being served.
struct Connections {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
    by_task: HashMap<task::Id, (AbortHandle, watch::Receiver<Stage>)>,
}

impl Connections {
    /// A panic costs one connection. Ending the process would let a request take a leader down.
    fn task_ended(&mut self, ended: Result<(task::Id, ()), JoinError>) {
        let id = match ended {
            Ok((id, ())) => id,
            Err(error) => {
                if error.is_panic() {
                    error!(error = error.to_string(), "serving a request failed unexpectedly");
                }
                error.id()
            }
        };
        self.by_task.remove(&id);
    }

    /// Closes the connection that has kept the server waiting longest. Busy ones close after their reply.
    async fn make_room(&mut self) {
        while self.by_task.len() >= self.shared.limits.connections {
            self.shared.crowded.store(true, Ordering::Relaxed);
            let stages = self.by_task.values().map(|(task, stage)| (task, *stage.borrow()));
            let waiting = stages.filter(|(_, stage)| stage.phase != Phase::Handling && stage.since.elapsed() >= GRACE);
            if let Some((task, _)) = waiting.min_by_key(|(_, stage)| stage.since) {
                task.abort();
            }
            if let Ok(Some(ended)) = tokio::time::timeout(GRACE, self.tasks.join_next_with_id()).await {
                self.task_ended(ended);
            }
        }
        self.shared.crowded.store(false, Ordering::Relaxed);
    }
}
