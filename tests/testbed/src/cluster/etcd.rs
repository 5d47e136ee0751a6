//! The etcd behind the API server.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::tools::{self, Tool};
use crate::wait::{self, Patience};
use crate::{Port, Process, loopback};

const QUOTA_BYTES: u64 = 8 << 30;
/// Within etcd's limits on a transaction, 128 operations and 1.5 MiB, for values up to 15 KiB.
const PUTS_PER_TRANSACTION: usize = 100;

#[derive(Debug)]
pub struct Etcd {
    _process: Process,
    client_port: Port,
    _peer_port: Port,
}

impl Etcd {
    pub async fn start(dir: &Path) -> Result<Self> {
        let (client_port, peer_port) = (Port::reserve()?, Port::reserve()?);
        let client = format!("http://{}", client_port.address());
        let peer = format!("http://{}", peer_port.address());
        let process = Process::spawn(
            "etcd",
            Command::new(tools::find(Tool::Etcd).await?)
                .env_clear()
                .arg("--data-dir")
                .arg(dir.join("etcd"))
                .arg(format!("--listen-client-urls={client}"))
                .arg(format!("--advertise-client-urls={client}"))
                .arg(format!("--listen-peer-urls={peer}"))
                .arg(format!("--initial-advertise-peer-urls={peer}"))
                .arg(format!("--initial-cluster=default={peer}"))
                .arg(format!("--quota-backend-bytes={QUOTA_BYTES}"))
                // A lone member still waits out an election timeout before it serves.
                .args(["--heartbeat-interval=20", "--election-timeout=100"])
                // As variables, because a version that lacks one ignores it instead of failing.
                .env("ETCD_UNSAFE_NO_FSYNC", "true")
                .env("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "5s"),
        )?;
        let patience = Patience::new(wait::TIMEOUT, "etcd is healthy");
        while !matches!(loopback::get(client_port.address(), "/health").await, Ok((200, _))) {
            process.pause(&patience).await?;
        }
        Ok(Self { _process: process, client_port, _peer_port: peer_port })
    }

    pub fn address(&self) -> SocketAddr {
        self.client_port.address()
    }

    /// Stores keys and values behind the API server's back.
    pub async fn put(&self, entries: &[(String, String)]) -> Result<()> {
        for batch in entries.chunks(PUTS_PER_TRANSACTION) {
            let puts: Vec<_> = batch
                .iter()
                .map(|(key, value)| json!({"requestPut": {"key": bytes(key), "value": bytes(value)}}))
                .collect();
            self.call("txn", json!({"success": puts})).await?;
        }
        Ok(())
    }

    /// Moves past every revision that a client has seen, and forgets them all.
    pub async fn compact(&self) -> Result<()> {
        let marker = json!({"key": bytes("/testbed/compaction"), "value": bytes("")});
        // Twice, because a watch may resume from the revision just before the oldest one kept.
        self.call("put", marker.clone()).await?;
        let reply = self.call("put", marker).await?;
        let revision = reply.pointer("/header/revision").context("etcd gave no revision")?;
        self.call("compaction", json!({"revision": revision})).await?;
        Ok(())
    }

    async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let path = format!("/v3/kv/{method}");
        let (status, reply) = loopback::post(self.address(), &path, "", &request.to_string()).await?;
        ensure!(status == 200, "etcd answered {method} with {status}: {reply}");
        Ok(serde_json::from_str(&reply)?)
    }
}

/// Serializes as base64, as etcd's JSON gateway wants.
fn bytes(text: &str) -> ByteString {
    ByteString(text.into())
}
