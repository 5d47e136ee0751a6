//! A tgsync replica, run as the separate process that it is in production.

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::pipe::UnreadPipe;
use crate::wait::{self, Patience};
use crate::{Metrics, Port, Process, Proxy, Testbed, WatchFilter, loopback};

#[derive(Clone, Debug, Default)]
pub struct DaemonOptions {
    /// Reach the API server through a [`Proxy`] of its own.
    pub proxy: bool,
    /// Reach it through a [`WatchFilter`] instead.
    pub watch_filter: bool,
    /// Log to a pipe that nobody reads, for [`Daemon::block_log`]. [`Process::log`] then stays empty.
    pub log_to_pipe: bool,
    /// Set last, so these override the testbed's variables.
    pub env: Vec<(String, String)>,
    /// More flags for `tgsync run`.
    pub flags: Vec<String>,
    /// Run this instead of the testbed's executable.
    pub binary: Option<PathBuf>,
}

/// A running `tgsync run`. It prints the end of its log when dropped in a panic, and the whole
/// log when dropped with `TESTBED_LOGS` set.
#[derive(Debug)]
pub struct Daemon {
    process: Process,
    command: Command,
    user: String,
    config: PathBuf,
    proxy: Option<Proxy>,
    watch_filter: Option<WatchFilter>,
    log_pipe: Option<UnreadPipe>,
    admin: Port,
}

impl Daemon {
    pub(crate) async fn start(bed: &Testbed, name: &str, overrides: Value, options: DaemonOptions) -> Result<Self> {
        let admin = Port::reserve()?;
        // A replica that comes back under its old name is still a user of its own.
        let user = format!("{name}-{:08x}", fastrand::u32(..));
        let mut settings = json!({
            "clusterName": "test",
            "leader": {"namespace": "default"},
            "admin": {"listen": admin.address()},
        });
        merge(&mut settings, overrides);
        let config = bed.cluster.dir().join(format!("{user}.yaml"));
        fs::write(&config, format!("{settings:#}"))?;

        let (mut proxy, mut watch_filter) = (None, None);
        let kubeconfig = if options.watch_filter {
            watch_filter.insert(bed.cluster.watch_filter_for(&user).await?).kubeconfig().to_owned()
        } else if options.proxy {
            let (kubeconfig, started) = bed.cluster.proxied_kubeconfig_for(&user).await?;
            proxy = Some(started);
            kubeconfig
        } else {
            bed.cluster.kubeconfig_for(&user).await?
        };
        let (log_pipe, stderr) = options.log_to_pipe.then(UnreadPipe::new).transpose()?.unzip();
        let mut command = Command::new(options.binary.as_deref().unwrap_or(bed.binary()));
        command
            .args(["run", "--config"])
            .arg(&config)
            .args(options.flags)
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .env("POD_NAME", name)
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .envs(bed.aws.env(name))
            .envs(options.env);
        let process = Process::spawn_with_stderr(name, &mut command, stderr)?;
        Ok(Self { process, command, user, config, proxy, watch_filter, log_pipe, admin })
    }

    /// Kills it and starts it again with the same name and ports, as a kubelet does with a container.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill()?;
        self.exited().await?;
        self.process = Process::spawn(self.process.name(), &mut self.command)?;
        Ok(())
    }

    /// Its Kubernetes user, for [`crate::ControlPlane::writes_by`].
    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn config_path(&self) -> &Path {
        &self.config
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.admin.address()
    }

    /// Its link to the API server.
    ///
    /// # Panics
    /// Unless it was started with [`DaemonOptions::proxy`].
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the daemon was started without `proxy: true`")
    }

    /// # Panics
    /// Unless it was started with [`DaemonOptions::watch_filter`].
    pub fn watch_filter(&self) -> &WatchFilter {
        self.watch_filter.as_ref().expect("the daemon was started without `watch_filter: true`")
    }

    /// Fills its log's pipe, so that every further write to standard error blocks for ever. Linux only.
    ///
    /// # Panics
    /// Unless it was started with [`DaemonOptions::log_to_pipe`].
    pub fn block_log(&self) -> Result<()> {
        self.log_pipe.as_ref().expect("the daemon was started without `log_to_pipe: true`").fill()
    }

    /// The status and body of `path` on the admin port.
    pub async fn get(&self, path: &str) -> Result<(u16, String)> {
        loopback::get(self.admin.address(), path).await
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        let (status, body) = self.get("/metrics").await?;
        ensure!(status == 200, "/metrics answered {status}: {body}");
        Ok(Metrics::new(body))
    }

    /// Whether it says that it leads. One that does not answer does not.
    pub async fn is_leader(&self) -> bool {
        self.metrics().await.is_ok_and(|metrics| leads(&metrics))
    }

    /// Waits until it could take over.
    pub async fn wait_ready(&self) -> Result<()> {
        self.wait_ready_within(wait::TIMEOUT).await
    }

    pub async fn wait_ready_within(&self, timeout: Duration) -> Result<()> {
        let patience = Patience::new(timeout, format!("{} is ready", self.name()));
        while !matches!(self.get("/readyz").await, Ok((200, _))) {
            self.pause(&patience).await?;
        }
        Ok(())
    }

    pub async fn wait_leader(&self) -> Result<()> {
        let patience = Patience::new(wait::TIMEOUT, format!("{} leads", self.name()));
        while !self.is_leader().await {
            self.pause(&patience).await?;
        }
        Ok(())
    }

    /// Waits until it leads and has nothing left to do but audits.
    pub async fn wait_settled(&self) -> Result<()> {
        self.wait_settled_within(wait::TIMEOUT).await
    }

    pub async fn wait_settled_within(&self, timeout: Duration) -> Result<()> {
        let patience = Patience::new(timeout, format!("{} leads and is idle", self.name()));
        while !self.metrics().await.is_ok_and(|metrics| is_settled(&metrics)) {
            self.pause(&patience).await?;
        }
        Ok(())
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if env::var_os("TESTBED_LOGS").is_some() {
            eprintln!("---- log of {} ----\n{}", self.name(), self.log());
        } else if thread::panicking() {
            eprintln!("{}", self.log_tail());
        }
    }
}

fn leads(metrics: &Metrics) -> bool {
    metrics.sum("tgsync_leader", &[]) > 0.0
}

fn is_settled(metrics: &Metrics) -> bool {
    let queued = metrics.sum("tgsync_queue_depth", &[]);
    let audits = metrics.sum("tgsync_queue_depth", &[("class", "audit")]);
    let pending = metrics.sum("tgsync_bindings", &[("state", "pending")]);
    leads(metrics) && pending == 0.0 && queued == audits
}

/// A JSON merge patch: objects merge, `null` removes a key, and anything else replaces.
pub(crate) fn merge(base: &mut Value, patch: Value) {
    match (base, patch) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    base.remove(&key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, patch) => *base = patch,
    }
}
