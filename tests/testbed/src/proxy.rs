//! A TCP proxy that puts network faults between one client and a server.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::Port;

const REBIND_PAUSE: Duration = Duration::from_millis(10);

/// Forwards a loopback port to a server until told otherwise.
#[derive(Debug)]
pub struct Proxy {
    port: Port,
    link: watch::Sender<Link>,
    task: JoinHandle<()>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Link {
    state: State,
    /// Counted so that a cut closes connections even when it is restored at once.
    cuts: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Open,
    Held,
    Cut,
}

impl Proxy {
    pub async fn start(upstream: SocketAddr) -> Result<Self> {
        let port = Port::reserve()?;
        let listener = TcpListener::bind(port.address()).await?;
        let (link, changes) = watch::channel(Link::default());
        let task = tokio::spawn(run(listener, port.address(), upstream, changes));
        Ok(Self { port, link, task })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Stalls all bytes, both ways, and keeps connections open. Nothing is lost.
    pub fn hold(&self) {
        self.link.send_modify(|link| link.state = State::Held);
    }

    /// Closes every connection, dropping held bytes, and refuses new ones.
    pub fn cut(&self) {
        self.link.send_modify(|link| {
            link.state = State::Cut;
            link.cuts += 1;
        });
    }

    /// Ends a hold or a cut.
    pub fn restore(&self) {
        self.link.send_modify(|link| link.state = State::Open);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run(mut listener: TcpListener, address: SocketAddr, upstream: SocketAddr, mut link: watch::Receiver<Link>) {
    let mut cuts = 0;
    loop {
        tokio::select! {
            () = serve(listener, upstream, link.clone(), cuts) => {}
            _ = link.wait_for(|link| link.cuts != cuts) => {}
        }
        match link.wait_for(|link| link.state != State::Cut).await {
            Ok(link) => cuts = link.cuts,
            Err(_) => return,
        }
        listener = loop {
            match TcpListener::bind(address).await {
                Ok(listener) => break listener,
                Err(_) => tokio::time::sleep(REBIND_PAUSE).await,
            }
        };
    }
}

/// Dropping this future closes the listener and every connection that it accepted.
async fn serve(listener: TcpListener, upstream: SocketAddr, link: watch::Receiver<Link>, cuts: u64) {
    let mut connections = JoinSet::new();
    loop {
        if let Ok((client, _)) = listener.accept().await {
            connections.spawn(connect(client, upstream, link.clone(), cuts));
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn connect(
    mut client: TcpStream,
    upstream: SocketAddr,
    link: watch::Receiver<Link>,
    cuts: u64,
) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    tokio::try_join!(pump(from_client, to_server, link.clone(), cuts), pump(from_server, to_client, link, cuts),)?;
    Ok(())
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut link: watch::Receiver<Link>,
    cuts: u64,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        link.wait_for(|link| link.state == State::Open && link.cuts == cuts).await.map_err(io::Error::other)?;
        if length == 0 {
            return to.shutdown().await;
        }
        to.write_all(&buffer[..length]).await?;
    }
}
