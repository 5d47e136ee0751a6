//! The etcd behind the API server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::Mutex;

use crate::tools::{self, Tool};
use crate::wait::{self, Patience};
use crate::{Port, Process, loopback};

const QUOTA_BYTES: u64 = 8 << 30;
/// Within etcd's limits on a transaction, 128 operations and 1.5 MiB, for values up to 15 KiB.
const PUTS_PER_TRANSACTION: usize = 100;

#[derive(Debug)]
pub struct Etcd {
    process: Mutex<Option<Process>>,
    data: PathBuf,
    client_port: Port,
    peer_port: Port,
}

/// A copy of etcd's data at one moment.
#[derive(Debug)]
pub struct Backup(TempDir);

impl Etcd {
    pub async fn start(dir: &Path) -> Result<Self> {
        let (client_port, peer_port) = (Port::reserve()?, Port::reserve()?);
        let etcd = Self { process: Mutex::default(), data: dir.join("etcd"), client_port, peer_port };
        *etcd.process.lock().await = Some(etcd.launch().await?);
        Ok(etcd)
    }

    pub async fn back_up(&self) -> Result<Backup> {
        let backup = Backup(TempDir::new_in(self.data.parent().context("the data has no parent")?)?);
        let process = self.process.lock().await;
        let process = process.as_ref().context("etcd is not running")?;
        process.freeze()?;
        let copied = copy(&self.data, &backup.0.path().join("etcd")).await;
        process.thaw()?;
        copied.map(|()| backup)
    }

    /// Restarts etcd with the data and the revision of `backup`.
    pub async fn restore(&self, backup: &Backup) -> Result<()> {
        let mut process = self.process.lock().await;
        *process = None;
        tokio::fs::remove_dir_all(&self.data).await?;
        copy(&backup.0.path().join("etcd"), &self.data).await?;
        *process = Some(self.launch().await?);
        Ok(())
    }

    async fn launch(&self) -> Result<Process> {
        let client = format!("http://{}", self.address());
        let peer = format!("http://{}", self.peer_port.address());
        let process = Process::spawn(
            "etcd",
            Command::new(tools::find(Tool::Etcd).await?)
                .env_clear()
                .arg("--data-dir")
                .arg(&self.data)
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
        while !matches!(loopback::get(self.address(), "/health").await, Ok((200, _))) {
            process.pause(&patience).await?;
        }
        Ok(process)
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

    pub async fn revision(&self) -> Result<u64> {
        let reply = self.call("range", json!({"key": bytes("/testbed/none")})).await?;
        Ok(reply["header"]["revision"].as_str().context("etcd gave no revision")?.parse()?)
    }

    /// Moves on to at least this revision.
    pub async fn advance_to(&self, revision: u64) -> Result<()> {
        for _ in self.revision().await?..revision {
            self.call("put", json!({"key": bytes("/testbed/padding"), "value": bytes("")})).await?;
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

async fn copy(from: &Path, to: &Path) -> Result<()> {
    let status = tokio::process::Command::new("cp").arg("-Rp").arg(from).arg(to).status().await?;
    ensure!(status.success(), "copying {} ended with {status}", from.display());
    Ok(())
}

/// Serializes as base64, as etcd's JSON gateway wants.
fn bytes(text: &str) -> ByteString {
    ByteString(text.into())
}
