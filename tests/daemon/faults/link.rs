//! A replica's path to the API server, which counts what is sent and can swallow it unnoticed.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use testbed::Proxy;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use crate::support::*;

#[derive(Clone, Copy, Default)]
struct State {
    /// Raised to silence the connections that exist.
    epoch: u32,
    delay: Duration,
}

pub struct Link {
    /// Behind the counter, so that attempts count while it is cut.
    pub proxy: Proxy,
    state: watch::Sender<State>,
    sends: Arc<AtomicUsize>,
    _task: JoinSet<()>,
}

impl Link {
    /// Starts a replica on a link of its own.
    pub async fn daemon(bed: &Testbed, name: &str, config: Value) -> Result<(Daemon, Self)> {
        let (kubeconfig, proxy) = bed.cluster.proxied_kubeconfig_for(&format!("{name}-linked")).await?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let text = std::fs::read_to_string(&kubeconfig)?;
        std::fs::write(&kubeconfig, text.replace(&proxy.address().to_string(), &listener.local_addr()?.to_string()))?;
        let (state, sends, mut task) = (watch::Sender::default(), Arc::<AtomicUsize>::default(), JoinSet::new());
        task.spawn(relay(listener, proxy.address(), state.subscribe(), sends.clone()));
        let env = vec![("KUBECONFIG".to_owned(), kubeconfig.display().to_string())];
        let daemon = bed.daemon_with(name, config, DaemonOptions { env, ..Default::default() }).await?;
        Ok((daemon, Self { proxy, state, sends, _task: task }))
    }

    /// Connections opened, and writes on them. Each request takes at least one.
    pub fn sends(&self) -> usize {
        self.sends.load(SeqCst)
    }

    /// The open connections stay open and carry nothing, as when a NAT forgets them. New ones work.
    pub fn silence(&self) {
        self.state.send_modify(|state| state.epoch += 1);
    }

    /// Holds up everything that the replica sends.
    pub fn delay(&self, delay: Duration) {
        self.state.send_modify(|state| state.delay = delay);
    }
}

async fn relay(listener: TcpListener, upstream: SocketAddr, state: watch::Receiver<State>, sends: Arc<AtomicUsize>) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        sends.fetch_add(1, SeqCst);
        let (state, sends, epoch) = (state.clone(), sends.clone(), state.borrow().epoch);
        connections.spawn(async move {
            let mut server = TcpStream::connect(upstream).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
            let sent = || {
                sends.fetch_add(1, SeqCst);
                state.borrow().delay
            };
            let is_silent = || state.borrow().epoch != epoch;
            tokio::select! {
                ended = pump(from_client, to_server, sent, is_silent) => ended,
                ended = pump(from_server, to_client, Duration::default, is_silent) => ended,
            }
        });
    }
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    delay: impl Fn() -> Duration,
    is_silent: impl Fn() -> bool,
) -> std::io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await;
        if is_silent() {
            return std::future::pending().await;
        }
        let length @ 1.. = length? else { return Ok(()) };
        tokio::time::sleep(delay()).await;
        to.write_all(&buffer[..length]).await?;
    }
}
