//! The HTTP front. It has a thread of its own, so a test that blocks does not stall "AWS".

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::Response;
use axum::serve::ListenerExt;
use http::HeaderMap;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::service::Service;
use super::wire::{self, Protocol};

pub(super) struct Server {
    address: SocketAddr,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Server {
    pub async fn start(service: Arc<Service>) -> anyhow::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (report, reported) = oneshot::channel();
        std::thread::Builder::new().name("aws-simulator".to_owned()).spawn(move || {
            let bound = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
                let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
                Ok((runtime, listener))
            });
            match bound {
                Ok((runtime, listener)) => {
                    let _ = report.send(listener.local_addr());
                    runtime.spawn(serve(listener, service));
                    let _ = runtime.block_on(stopped);
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        let address = reported.await?.context("starting the AWS simulator")?;
        Ok(Self { address, _stop_on_drop: stop })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

async fn serve(listener: TcpListener, service: Arc<Service>) -> std::io::Result<()> {
    // Nagle's algorithm would add up to 40 ms to the simulated latency.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, Router::new().fallback(handle).with_state(service)).await
}

async fn handle(State(service): State<Arc<Service>>, headers: HeaderMap, body: Bytes) -> Response {
    let protocol = Protocol::of(&headers);
    let answer = async {
        let access_key = wire::access_key(&headers)?;
        let request = protocol.decode(&headers, &body)?;
        let action = request.action();
        Ok((action, service.call(access_key, request).await?))
    };
    match answer.await {
        Ok((action, reply)) => wire::encode(action, &reply),
        Err(error) => protocol.encode_error(&error),
    }
}
