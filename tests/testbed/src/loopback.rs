//! Plain HTTP requests to the testbed's own processes.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// A frozen process accepts connections and never answers.
const GET_TIMEOUT: Duration = Duration::from_secs(5);
const POST_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn get(server: SocketAddr, path: &str) -> Result<(u16, String)> {
    tokio::time::timeout(GET_TIMEOUT, exchange(server, "GET", path, "", ""))
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
        .with_context(|| format!("GET http://{server}{path}"))
}

/// Each of `headers` ends with CRLF.
pub async fn post(server: SocketAddr, path: &str, headers: &str, body: &str) -> Result<(u16, String)> {
    tokio::time::timeout(POST_TIMEOUT, exchange(server, "POST", path, headers, body))
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
        .with_context(|| format!("POST http://{server}{path}"))
}

/// In HTTP/1.0 a reply is never chunked and ends with the connection.
async fn exchange(server: SocketAddr, method: &str, path: &str, headers: &str, body: &str) -> Result<(u16, String)> {
    let length = body.len();
    let request =
        format!("{method} {path} HTTP/1.0\r\nHost: {server}\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(request.as_bytes()).await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    let (head, body) = reply.split_once("\r\n\r\n").context("truncated reply")?;
    let status = head.split(' ').nth(1).context("reply without a status")?;
    Ok((status.parse()?, body.to_owned()))
}
