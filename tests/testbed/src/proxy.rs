//! A TCP proxy that puts distance and network faults between one client and a server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use crate::Port;

const CHUNK_BYTES: usize = 64 * 1024;
/// For each direction of a connection. So many that only a long hold makes a sender wait.
const CHUNKS_UNDER_WAY: usize = 1024;

/// Forwards a loopback port to a server until told otherwise.
#[derive(Debug)]
pub struct Proxy {
    port: Port,
    link: watch::Sender<Link>,
    sends: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Link {
    state: State,
    round_trip: Duration,
    /// How many more bytes each direction of a connection carries.
    ration: Option<usize>,
    /// Counted so that a cut closes connections even when it is restored at once.
    cuts: u64,
    /// Counted so that a connection can tell whether it is older than the last one.
    silences: u64,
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
        let sends = Arc::<AtomicUsize>::default();
        let task = tokio::spawn(serve(listener, Relay { upstream, link: changes, sends: sends.clone() }));
        Ok(Self { port, link, sends, task })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Connections that the client has opened, and its writes on them, those during a hold or a cut
    /// included. Each request takes at least one.
    pub fn sends(&self) -> usize {
        self.sends.load(Ordering::Relaxed)
    }

    /// Adds this much to every round trip, half in each direction. It does not limit throughput.
    pub fn delay(&self, round_trip: Duration) {
        self.link.send_modify(|link| link.round_trip = round_trip);
    }

    /// Stalls all bytes, both ways, and keeps connections open. Nothing is lost.
    pub fn hold(&self) {
        self.link.send_modify(|link| link.state = State::Held);
    }

    /// Closes every connection, dropping held bytes, and closes each new one at once.
    pub fn cut(&self) {
        self.link.send_modify(|link| {
            link.state = State::Cut;
            link.cuts += 1;
        });
    }

    /// Ends a hold, but stalls each connection again once it has carried so many more bytes.
    pub fn ration(&self, bytes: usize) {
        self.link.send_modify(|link| (link.state, link.ration) = (State::Open, Some(bytes)));
    }

    /// Ends a hold, a ration or a cut.
    pub fn restore(&self) {
        self.link.send_modify(|link| (link.state, link.ration) = (State::Open, None));
    }

    /// The open connections stay open and carry nothing, as when a NAT forgets them. New ones work.
    pub fn silence(&self) {
        self.link.send_modify(|link| link.silences += 1);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Dropping this future closes the listener and every connection that it accepted.
async fn serve(listener: TcpListener, relay: Relay) {
    let mut connections = JoinSet::new();
    loop {
        // The listener stays open through a cut, because refused attempts could not be counted.
        if let Ok((client, _)) = listener.accept().await {
            relay.count_send();
            let at_start = *relay.link.borrow();
            if at_start.state != State::Cut {
                connections.spawn(relay.clone().connect(client, at_start));
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

/// What the connections of one proxy share.
#[derive(Clone)]
struct Relay {
    upstream: SocketAddr,
    link: watch::Receiver<Link>,
    sends: Arc<AtomicUsize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    ToServer,
    ToClient,
}

/// The outcome of one read, on its way to the other side. No bytes mean that the stream has ended.
struct Chunk {
    due: Instant,
    bytes: io::Result<Vec<u8>>,
}

impl Relay {
    async fn connect(self, mut client: TcpStream, at_start: Link) -> io::Result<()> {
        let mut server = TcpStream::connect(self.upstream).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let requests = self.carry(from_client, to_server, Direction::ToServer);
        let replies = self.carry(from_server, to_client, Direction::ToClient);

        let is_cut = |link: &Link| link.cuts != at_start.cuts;
        tokio::select! {
            biased;
            () = self.until(|link| is_cut(link) || link.silences != at_start.silences) => {}
            carried = async { tokio::try_join!(requests, replies) } => return carried.map(|_| ()),
        }
        // Returning closes both sockets, which a silenced connection must not do.
        self.until(is_cut).await;
        Ok(())
    }

    /// Reads go on while earlier chunks wait for their time, so that delays do not add up.
    async fn carry(&self, from: ReadHalf<'_>, to: WriteHalf<'_>, direction: Direction) -> io::Result<()> {
        let (entrance, exit) = mpsc::channel(CHUNKS_UNDER_WAY);
        tokio::try_join!(self.receive(from, entrance, direction), self.deliver(exit, to))?;
        Ok(())
    }

    async fn receive(&self, mut from: ReadHalf<'_>, line: mpsc::Sender<Chunk>, direction: Direction) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let bytes = from.read(&mut buffer).await.map(|length| buffer[..length].to_vec());
            let goes_on = bytes.as_ref().is_ok_and(|bytes| !bytes.is_empty());
            if goes_on && direction == Direction::ToServer {
                self.count_send();
            }
            let due = Instant::now() + self.link.borrow().round_trip / 2;
            line.send(Chunk { due, bytes }).await.map_err(io::Error::other)?;
            if !goes_on {
                return Ok(());
            }
        }
    }

    async fn deliver(&self, mut line: mpsc::Receiver<Chunk>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut rationed = 0;
        while let Some(Chunk { due, bytes }) = line.recv().await {
            // A timer rounds up to the next millisecond, even when its time has passed.
            if due > Instant::now() {
                sleep_until(due).await;
            }
            self.until(|link| link.state == State::Open && link.ration.is_none_or(|ration| rationed < ration)).await;
            let bytes = bytes?;
            rationed = if self.link.borrow().ration.is_some() { rationed + bytes.len() } else { 0 };
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    }

    async fn until(&self, condition: impl FnMut(&Link) -> bool) {
        // An error means that the proxy has been dropped, which ends this task too.
        let _ = self.link.clone().wait_for(condition).await;
    }

    fn count_send(&self) {
        self.sends.fetch_add(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;
    use crate::wait;

    /// A proxy in front of a server that the test itself plays.
    async fn proxy() -> Result<(Proxy, TcpListener)> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        Ok((Proxy::start(listener.local_addr()?).await?, listener))
    }

    /// The client's end and the server's.
    async fn connection(proxy: &Proxy, listener: &TcpListener) -> Result<(TcpStream, TcpStream)> {
        let client = TcpStream::connect(proxy.address()).await?;
        Ok((client, listener.accept().await?.0))
    }

    #[tokio::test]
    async fn a_delay_is_paid_once_however_large_the_reply() -> Result<()> {
        let (proxy, listener) = proxy().await?;
        let round_trip = Duration::from_secs(1);
        proxy.delay(round_trip);
        let (mut client, mut server) = connection(&proxy, &listener).await?;
        // A wait for each chunk would add up to more than twice the timeout.
        let reply: Vec<u8> = (0..=250).cycle().take(256 * CHUNK_BYTES).collect();
        let answer = async {
            server.read_u8().await?;
            server.write_all(&reply).await?;
            server.shutdown().await
        };

        let (began, mut received) = (Instant::now(), Vec::new());
        client.write_u8(0).await?;
        timeout(wait::TIMEOUT, async { tokio::try_join!(answer, client.read_to_end(&mut received)) }).await??;
        assert!(began.elapsed() >= round_trip);
        assert!(received == reply);
        Ok(())
    }

    #[tokio::test]
    async fn a_silenced_connection_carries_nothing_until_a_cut_closes_it_and_attempts_still_count() -> Result<()> {
        let (proxy, listener) = proxy().await?;
        let (mut old_client, mut old_server) = connection(&proxy, &listener).await?;
        proxy.silence();
        old_server.write_u8(1).await?;
        drop(old_server);

        let (mut client, mut server) = connection(&proxy, &listener).await?;
        client.write_u8(2).await?;
        assert_eq!(server.read_u8().await?, 2);
        assert_eq!(old_client.try_read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        assert_eq!(proxy.sends(), 3, "two connections and a write");

        proxy.cut();
        old_client.read_u8().await.unwrap_err();
        TcpStream::connect(proxy.address()).await?.read_u8().await.unwrap_err();
        assert_eq!(proxy.sends(), 4);
        Ok(())
    }
}
