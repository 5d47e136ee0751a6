//! The real limits: in paused time over pipes, and on loopback for what needs a socket.

use std::sync::atomic::AtomicUsize;

use axum::{
    body::Bytes,
    routing::{get, post},
};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use super::{
    connection::{LARGE_BODIES, SMALL_BODY},
    *,
};
use crate::{
    admin::{Admin, Question},
    metrics::Metrics,
};

const LIMITS: Limits = Limits::WEBHOOK;
const SECOND: Duration = Duration::from_secs(1);
const PROBE: &str = "GET / HTTP/1.1\r\nConnection: close\r\n\r\n";
const KEEP_ALIVE: &str = "GET / HTTP/1.1\r\n\r\n";

fn router() -> Router {
    async fn fail() -> &'static str {
        panic!("a handler's bug")
    }
    Router::new()
        .route("/", get(async || "ok"))
        .route("/length", post(async |body: Bytes| body.len().to_string()))
        .route("/large", get(async || "x".repeat(1 << 20)))
        .route("/slow", get(async || sleep(SECOND).await))
        .route("/stuck", get(std::future::pending::<()>))
        .route("/panic", get(fail))
}

fn post_head(length: usize) -> String {
    format!("POST /length HTTP/1.1\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n")
}

/// A server whose clients arrive through pipes, since paused time does not wait for sockets.
struct Piped(mpsc::UnboundedSender<DuplexStream>);

impl Piped {
    fn start() -> Self {
        Self::serving(router())
    }

    fn serving(router: Router) -> Self {
        let (sender, mut pipes) = mpsc::unbounded_channel();
        let arrivals = futures::stream::poll_fn(move |context| pipes.poll_recv(context));
        tokio::spawn(serve(arrivals.map(|pipe| Ok((ready(Ok(pipe)), Caller::Local))), router, LIMITS));
        Self(sender)
    }

    async fn send(&self, text: &str) -> DuplexStream {
        let (mut client, server) = duplex(4096);
        self.0.send(server).unwrap();
        // The server may hang up before it has read it all.
        let _ = client.write_all(text.as_bytes()).await;
        client
    }

    async fn ask(&self, text: &str) -> String {
        rest(&mut self.send(text).await).await
    }
}

/// All that the server says until it hangs up.
async fn rest(client: &mut (impl AsyncRead + Unpin)) -> String {
    let mut bytes = Vec::new();
    let _ = timeout(LIMITS.idle * 2, client.read_to_end(&mut bytes)).await.expect("the server hangs up");
    String::from_utf8_lossy(&bytes).into()
}

#[tokio::test(start_paused = true)]
async fn heads_and_bodies_are_capped_however_they_are_framed() {
    let server = Piped::start();
    let padded = |length| format!("GET / HTTP/1.1\r\nConnection: close\r\nPad: {}\r\n\r\n", "x".repeat(length));
    assert!(server.ask(&padded(LIMITS.head - 100)).await.starts_with("HTTP/1.1 200"));
    assert!(server.ask(&padded(LIMITS.head)).await.starts_with("HTTP/1.1 431"));

    let full = "x".repeat(LIMITS.body);
    assert!(server.ask(&(post_head(LIMITS.body) + &full)).await.ends_with(&LIMITS.body.to_string()));
    assert!(server.ask(&post_head(LIMITS.body + 1)).await.starts_with("HTTP/1.1 413"), "refused unread");
    let chunked = "POST /length HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    let over = format!("{chunked}{:x}\r\n{full}\r\n1\r\nx\r\n0\r\n\r\n", LIMITS.body);
    assert!(server.ask(&over).await.starts_with("HTTP/1.1 413"));
    assert!(server.ask(&format!("{chunked}no size\r\n")).await.starts_with("HTTP/1.1 400"));
}

#[tokio::test(start_paused = true)]
async fn every_stage_has_a_deadline_that_a_trickle_does_not_extend() {
    let server = Piped::start();
    for (opening, trickles, limit) in [
        ("", false, LIMITS.patience),
        ("GET / HTTP/1.1\r\nPad: ", true, LIMITS.patience),
        (&post_head(1000), true, LIMITS.patience),
        ("GET /stuck HTTP/1.1\r\n\r\n", false, LIMITS.patience),
        (KEEP_ALIVE, false, LIMITS.idle),
        (&format!("{KEEP_ALIVE}GET / HTTP/1.1\r\nPad: "), true, LIMITS.idle),
    ] {
        let began = Instant::now();
        let (mut reader, mut writer) = tokio::io::split(server.send(opening).await);
        let trickle = async {
            while trickles && writer.write_all(b"x").await.is_ok() {
                sleep(SECOND).await;
            }
        };
        let (took, ()) = tokio::join!(async { (rest(&mut reader).await, began.elapsed()).1 }, trickle);
        assert_eq!(took, limit, "{opening:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_reads_is_dropped_and_one_that_keeps_asking_is_not() {
    let server = Piped::start();
    let (mut deaf, mut regular) = (server.send("GET /large HTTP/1.1\r\n\r\n").await, server.send(KEEP_ALIVE).await);
    for request in [KEEP_ALIVE, PROBE] {
        sleep(LIMITS.idle - SECOND).await;
        regular.write_all(request.as_bytes()).await.unwrap();
    }
    assert_eq!(rest(&mut regular).await.matches("200 OK").count(), 3);
    assert!(rest(&mut deaf).await.len() <= 4096, "only what the pipe held");
}

#[tokio::test(start_paused = true)]
async fn a_crowd_loses_its_places_to_a_probe_but_a_request_being_handled_keeps_its_own() {
    for opening in ["", "GET / HT", &post_head(10), KEEP_ALIVE, "GET /large HTTP/1.1\r\n\r\n"] {
        let server = Piped::start();
        let mut handled = server.send("GET /slow HTTP/1.1\r\nConnection: close\r\n\r\n").await;
        let mut crowd = Vec::new();
        for _ in 0..LIMITS.connections * 3 {
            crowd.push(server.send(opening).await);
        }
        let began = Instant::now();
        assert!(server.ask(PROBE).await.ends_with("ok"), "{opening:?}");
        assert!(began.elapsed() <= GRACE * 4, "{opening:?}: {:?}", began.elapsed());
        let mut open = 0;
        for client in &mut crowd {
            open += usize::from(client.write_all(b"G").await.is_ok());
        }
        assert!(open < LIMITS.connections, "{opening:?}: {open}");
        assert!(rest(&mut handled).await.starts_with("HTTP/1.1 200"), "{opening:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn clients_that_are_never_idle_make_room_too() {
    let server = Piped::start();
    let mut crowd = Vec::new();
    for _ in 0..LIMITS.connections {
        crowd.push(server.send(&"GET /slow HTTP/1.1\r\n\r\n".repeat(50)).await);
    }
    let began = Instant::now();
    assert!(server.ask(PROBE).await.ends_with("ok"));
    assert_eq!(began.elapsed(), SECOND, "when the first handler returns");
}

#[tokio::test(start_paused = true)]
async fn large_bodies_take_turns_and_small_ones_pass_them() {
    let server = Piped::start();
    let body = "x".repeat(SMALL_BODY + 1);
    let mut stalled = Vec::new();
    for _ in 0..LARGE_BODIES {
        stalled.push(server.send(&(post_head(LIMITS.body) + &body)).await);
    }
    sleep(SECOND).await;
    let began = Instant::now();
    assert!(server.ask(&(post_head(SMALL_BODY) + &body[1..])).await.ends_with(&SMALL_BODY.to_string()));
    assert_eq!(began.elapsed(), Duration::ZERO);
    assert!(server.ask(&(post_head(body.len()) + &body)).await.ends_with(&body.len().to_string()));
    assert_eq!(began.elapsed(), LIMITS.patience - SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_panic_costs_one_connection_and_frees_its_place() {
    let server = Piped::start();
    assert_eq!(server.ask("GET /panic HTTP/1.1\r\n\r\n").await, "");
    let mut others = Vec::new();
    for _ in 1..LIMITS.connections {
        others.push(server.send("GET /stuck HTTP/1.1\r\n\r\n").await);
    }
    let began = Instant::now();
    assert!(server.ask(PROBE).await.ends_with("ok"));
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn failures_to_accept_are_paced_and_outlived() {
    let (mut client, pipe) = duplex(4096);
    client.write_all(PROBE.as_bytes()).await.unwrap();
    let attempts = Arc::new(AtomicUsize::new(0));
    let counter = attempts.clone();
    let failures = futures::stream::repeat_with(move || {
        counter.fetch_add(1, Ordering::Relaxed);
        Err(io::Error::other("too many open files"))
    });
    let arrivals = failures.take(50).chain(futures::stream::iter([Ok((ready(Ok(pipe)), Caller::Local))]));
    tokio::spawn(serve(arrivals.chain(futures::stream::pending()), router(), LIMITS));
    sleep(ACCEPT_PAUSE * 19 / 2).await;
    assert_eq!(attempts.load(Ordering::Relaxed), 10);
    assert!(rest(&mut client).await.ends_with("ok"));
}

#[tokio::test(start_paused = true)]
async fn an_engine_that_is_stuck_or_gone_fails_the_liveness_probe() -> anyhow::Result<()> {
    let (engine, mut questions) = mpsc::channel(1);
    let dropped_lines = tracing_appender::non_blocking(std::io::sink()).0.error_counter();
    let admin = Admin {
        allow_remote: false,
        engine,
        metrics: Arc::new(Metrics::new("test")?),
        watching_lease: watch::channel(true).1,
        webhook_trusted_until: None,
        dropped_lines,
    };
    let server = Piped::serving(admin.router());
    let probe = async || server.ask("GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n").await[9..12].to_owned();
    let answer = async {
        let Some(Question::Alive(reply)) = questions.recv().await else { panic!("the engine was not asked") };
        reply.send(()).unwrap();
    };
    assert_eq!(tokio::join!(probe(), answer).0, "200");
    assert_eq!([probe().await, probe().await], ["503", "503"], "unanswered, and then behind a full queue");
    drop(questions);
    assert_eq!(probe().await, "503");
    Ok(())
}

#[tokio::test]
async fn a_tls_handshake_that_stalls_or_is_none_ends_its_connection() -> anyhow::Result<()> {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], key)?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(secure(listener, router(), RustlsConfig::from_config(Arc::new(config))));

    let (mut stalled, mut cleartext) = (TcpStream::connect(address).await?, TcpStream::connect(address).await?);
    stalled.write_all(&[0x16, 3, 1, 2, 0]).await?;
    cleartext.write_all(PROBE.as_bytes()).await?;
    assert!(!rest(&mut cleartext).await.contains("HTTP"));
    // The earlier arrival has been accepted by now, so its time is running.
    tokio::time::pause();
    tokio::time::advance(LIMITS.patience).await;
    tokio::time::resume();
    timeout(LIMITS.patience / 2, rest(&mut stalled)).await?;
    Ok(())
}

#[test]
fn only_this_machine_is_local_however_its_address_is_written() {
    let caller = |address: &str| Caller::at(address.parse().unwrap());
    assert_eq!(["127.0.0.1", "::1", "::ffff:127.0.0.1"].map(caller), [Caller::Local; 3]);
    assert_eq!(
        ["10.0.0.1", "::ffff:10.0.0.1", "fd00::1", "127.0.0.6", "::ffff:127.0.0.6"].map(caller),
        [Caller::Remote; 5]
    );
}
