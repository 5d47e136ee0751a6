//! What the ports and the logs give away, and what the ports put up with.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::Event;
use testbed::Port;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

const ROUTES: [&str; 4] = ["/healthz", "/readyz", "/metrics", "/v1/bindings"];
/// Part of every external id, and of the daemon's own secret key and session token.
const SECRET: &str = "hush-hush";

async fn status_of(server: SocketAddr, request: &str) -> Result<u16> {
    let (mut stream, mut line) = (TcpStream::connect(server).await?, [0; 12]);
    stream.write_all(request.as_bytes()).await?;
    stream.read_exact(&mut line).await?;
    Ok(str::from_utf8(&line[9..])?.parse()?)
}

/// Connections that never finish their first message.
async fn crowd(server: SocketAddr, opening: &[u8], size: usize) -> Result<Vec<TcpStream>> {
    let mut crowd = Vec::new();
    for _ in 0..size {
        let mut stream = TcpStream::connect(server).await?;
        stream.write_all(opening).await?;
        crowd.push(stream);
    }
    Ok(crowd)
}

fn still_open(crowd: &[TcpStream]) -> usize {
    crowd
        .iter()
        .filter(|it| it.try_read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock))
        .count()
}

#[tokio::test]
async fn the_admin_port_only_reads_and_both_ports_answer_through_a_crowd() -> Result<()> {
    let (bed, port) = (bed().await?, Port::reserve()?);
    let _app = app(&bed, "web", 1).await?;
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let (cert, key) = (bed.cluster.dir().join("tls.crt"), bed.cluster.dir().join("tls.key"));
    std::fs::write(&cert, issued.cert.pem())?;
    std::fs::write(&key, issued.signing_key.serialize_pem())?;
    let webhook = json!({"enabled": true, "listen": port.address(), "certFile": cert, "keyFile": key});
    let daemon = leader_with(&bed, "a", json!({"webhook": webhook})).await?;
    let admin = daemon.admin_address();
    for route in ROUTES.into_iter().chain(["/v1/bindings/shop/web"]) {
        for (method, status) in [("GET", 200), ("POST", 405), ("PUT", 405), ("PATCH", 405), ("DELETE", 405)] {
            assert_eq!(
                status_of(admin, &format!("{method} {route} HTTP/1.1\r\n\r\n")).await?,
                status,
                "{method} {route}"
            );
        }
    }
    assert_eq!(status_of(admin, "GET /healthz HTTP/1.1\r\nContent-Length: 1025\r\n\r\n").await?, 413);
    assert_eq!(status_of(admin, &format!("GET /{} HTTP/1.1\r\n\r\n", "a".repeat(16 << 10))).await?, 431);

    let at_admin = crowd(admin, b"GET /healthz HT", 150).await?;
    assert_eq!(daemon.get("/healthz").await?.0, 200);
    assert!(still_open(&at_admin) <= 64);
    drop(at_admin);

    let at_webhook = crowd(port.address(), &[0x16, 3, 1], 560).await?;
    let mut config = kube::Config::new(format!("https://{}", port.address()).parse()?);
    config.root_cert = Some(vec![issued.cert.der().to_vec()]);
    // Larger than etcd would store.
    let pod = json!({"metadata": {"labels": {"app": "web"}, "annotations": {"a": "x".repeat(3 << 20)}}, "spec": {}});
    let review = json!({"request": {"uid": "u", "operation": "CREATE", "namespace": "shop", "object": pod}});
    let request = http::Request::post("/mutate-v1-pod").header("content-type", "application/json");
    let answer: Value = kube::Client::try_from(config)?.request(request.body(serde_json::to_vec(&review)?)?).await?;
    assert_eq!(answer["response"]["patchType"], "JSONPatch");
    assert!(still_open(&at_webhook) <= 512);
    Ok(())
}

#[tokio::test]
async fn no_credential_or_external_id_is_logged_served_or_stored() -> Result<()> {
    let bed = bed().await?;
    let role = bed.aws.create_role(testbed::aws::ACCOUNT, "shop", Some(SECRET));
    let mut cases = Vec::new();
    for (name, role, id, reason) in [
        ("assumed", Some(role.as_str()), SECRET.to_owned(), "Synced"),
        ("denied", Some(&role), format!("not-{SECRET}"), "AccessDenied"),
        // STS quotes this one in its error.
        ("malformed", Some(&role), format!("{SECRET} \"x\"\n"), "AccessDenied"),
        ("bad-role", Some("shop"), SECRET.to_owned(), "InvalidSpec"),
        ("no-role", None, SECRET.to_owned(), "NoEffect"),
        ("unsigned", None, String::new(), "AwsError"),
    ] {
        let app = unbound(&bed, name, 1).await?;
        app.bind_with(json!({"targetGroupARN": app.arn(), "iamRoleArnToAssume": role, "assumeRoleExternalId": id}))
            .await?;
        cases.push((app, reason));
    }
    let networked = unbound(&bed, "networked", 1).await?;
    let ingress = json!([{"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}], "ports": [{"port": 80}]}]);
    networked.bind_with(json!({"targetGroupARN": networked.arn(), "networking": {"ingress": ingress}})).await?;
    cases.push((networked, "NetworkingFailed"));
    let message = format!("The canonical request should have been 'POST\n/\n\nx-amz-security-token:token-{SECRET}\n'");
    let unsigned = Fault::new(Effect::Worded { status: 403, code: "SignatureDoesNotMatch".into(), message });
    bed.aws.inject(unsigned.clone().group(cases[5].0.arn()));
    bed.aws.inject(unsigned.action(Action::GetResources).action(Action::DescribeInstances));

    let env = [("AWS_SECRET_ACCESS_KEY", format!("key-{SECRET}")), ("AWS_SESSION_TOKEN", format!("token-{SECRET}"))];
    let options = DaemonOptions { env: env.map(|(name, value)| (name.to_owned(), value)).into(), ..Default::default() };
    let (records, events) = (records(&bed, &cases[0].0), cases[0].0.api::<Event>());
    for format in ["text", "json"] {
        records.delete_collection(&Default::default(), &Default::default()).await?;
        let daemon =
            bed.daemon_with(format, json!({"log": {"level": "debug", "format": format}}), options.clone()).await?;
        let mut routes: Vec<String> = ROUTES.map(Into::into).into();
        for (app, reason) in &cases {
            wait_reason(&bed, app, reason).await?;
            routes.push(format!("/v1/bindings/shop/{}", app.name()));
        }
        wait_event(&cases[2].0, "FailedReconcile").await?;
        let mut published = Vec::new();
        for route in routes {
            let (status, body) = daemon.get(&route).await?;
            assert_eq!(status, 200, "{route}");
            published.push(body);
        }
        stop(&daemon).await?;
        published.push(daemon.log());
        published.push(json!(records.list(&Default::default()).await?.items).to_string());
        published.push(json!(events.list(&Default::default()).await?.items).to_string());
        let published = published.join("\n");
        assert!(published.contains("2 to 1224") && daemon.log().contains("SignatureDoesNotMatch"), "{published}");

        let kubeconfig: Value =
            serde_json::from_slice(&std::fs::read(bed.cluster.kubeconfig_for(daemon.user()).await?)?)?;
        // The second and third are the simulator's secret key and session token for an assumed role.
        for secret in [SECRET, "simulated", "token/ASIASIM", kubeconfig["users"][0]["user"]["token"].as_str().unwrap()]
        {
            assert_eq!(published.lines().find(|line| line.contains(secret)), None);
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_details_of_bindings_go_only_to_local_callers_unless_they_are_opened() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 1).await?;
    let closed = leader(&bed, "a").await?;
    let opened = bed.daemon("b", json!({"admin": {"allowRemote": true}})).await?;
    opened.wait_ready().await?;
    // The one loopback address that stands for another pod: a mesh sidecar forwards from it.
    let get_as_another_pod = async |daemon: &Daemon, path: &str| -> Result<String> {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind("127.0.0.6:0".parse()?)?;
        let mut stream = socket.connect(daemon.admin_address()).await?;
        stream
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: tgsync\r\nConnection: close\r\n\r\n").as_bytes())
            .await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        Ok(reply)
    };

    for path in ["/v1/bindings", "/v1/bindings/shop/web"] {
        let refused = get_as_another_pod(&closed, path).await?;
        assert!(refused.starts_with("HTTP/1.1 403") && refused.contains("admin.allowRemote"), "{refused}");
        assert!(closed.get(path).await?.1.contains(app.arn()));
        assert!(get_as_another_pod(&opened, path).await?.contains(app.arn()));
    }
    for path in ["/healthz", "/readyz", "/metrics"] {
        let reply = get_as_another_pod(&closed, path).await?;
        assert!(reply.starts_with("HTTP/1.1 200") && !reply.contains(app.arn()), "{reply}");
    }
    Ok(())
}
