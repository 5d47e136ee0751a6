//! Proxies and single sign-on, as people have them set up for kubectl and the AWS CLI.

use std::sync::{Arc, Mutex};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::*;

/// Tunnels each CONNECT to `upstream`, whatever it names, and keeps its first line.
async fn tunnel(
    listener: TcpListener,
    upstream: std::net::SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
) -> Result<()> {
    let mut tunnels = JoinSet::new();
    loop {
        let mut client = BufReader::new(listener.accept().await?.0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        requests.lock().unwrap().push(head);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        let mut server = TcpStream::connect(upstream).await?;
        tunnels.spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
    }
}

#[tokio::test]
async fn the_api_server_is_reached_through_the_proxy_unless_it_is_exempt() -> Result<()> {
    let bed = bed().await?;
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").await?, Arc::default());
    let proxy = format!("http://{}", listener.local_addr()?);
    let mut tasks = JoinSet::new();
    tasks.spawn(tunnel(listener, bed.cluster.address(), Arc::clone(&requests)));

    let shell = async |no_proxy: &str| {
        anyhow::Ok(Shell::of(&bed).await?.with("HTTPS_PROXY", &proxy).with("NO_PROXY", no_proxy))
    };
    for no_proxy in ["127.0.0.1", ",.internal, 127.0.0.0/8,", "*", ""] {
        shell(no_proxy).await?.run("plan -A").await?.text(0);
    }
    assert!(requests.lock().unwrap().is_empty());

    let remote = shell(".internal").await?.with("KUBECONFIG", "remote");
    remote.kubeconfig("remote", &bed, |it| {
        it["clusters"][0]["cluster"]["server"] = json!("https://api.invalid");
        it["clusters"][0]["cluster"]["tls-server-name"] = json!("127.0.0.1");
    })?;
    remote.run("plan -A").await?.text(0);
    assert_has(&requests.lock().unwrap()[0], &["CONNECT api.invalid:443"]);
    Ok(())
}

#[tokio::test]
async fn an_sso_profile_gives_the_credentials() -> Result<()> {
    /// The SHA-1 of the session's name, `work`.
    const TOKEN_FILE: &str = "e274eeff768c6396088ec6eb091f4bf4d47ab1e0.json";
    let bed = bed().await?;
    let _web = app(&bed, "web", 1).await?;
    let credentials = json!({"roleCredentials": {
        "accessKeyId": "from-sso", "secretAccessKey": "simulated", "sessionToken": "token", "expiration": 4_000_000_000_000_u64,
    }});
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let portal = format!("http://{}", listener.local_addr()?);
    let mut tasks = JoinSet::new();
    tasks.spawn(
        axum::serve(listener, axum::Router::new().fallback(async move || axum::Json(credentials))).into_future(),
    );

    let shell = Shell::of(&bed).await?.without("AWS_ACCESS").without("AWS_SECRET");
    let shell = shell.with("AWS_PROFILE", "ops").with("AWS_ENDPOINT_URL_SSO", portal);
    std::fs::create_dir_all(shell.home.path().join(".aws/sso/cache"))?;
    let profile = "[profile ops]\nsso_session = work\nsso_account_id = 111122223333\nsso_role_name = Ops\n";
    let session = "[sso-session work]\nsso_region = us-east-1\nsso_start_url = https://sso.example/start\n";
    shell.write(".aws/config", format!("{profile}{session}"))?;
    let token = json!({"accessToken": "signed-in", "expiresAt": "2099-01-01T00:00:00Z"});
    shell.write(&format!(".aws/sso/cache/{TOKEN_FILE}"), token)?;
    shell.run("plan -A").await?.text(2);
    assert!(bed.aws.journal().iter().all(|call| call.caller == "from-sso") && bed.aws.journal_len() > 0);
    Ok(())
}
