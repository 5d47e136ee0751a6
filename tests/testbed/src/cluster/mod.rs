//! A real etcd and kube-apiserver. Unless the caller brings kubelets, pods are only data.

mod access;
mod apply;
mod audit;
mod dead_webhook;
mod etcd;
mod quota;
mod watch_filter;

use std::fs::Permissions;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::Mutex;

use self::access::Access;
pub use self::audit::AuditEntry;
use self::audit::AuditLog;
pub use self::dead_webhook::DeadWebhook;
pub use self::etcd::Backup;
use self::etcd::Etcd;
pub use self::watch_filter::WatchFilter;
use crate::tools::{self, Tool};
use crate::wait::Patience;
use crate::{Port, Process, Proxy};

/// Long, because a restart reloads every object and many tests may start at once.
const START_TIMEOUT: Duration = Duration::from_secs(300);

/// Answer with success once the server is ready and has made the objects that others rely on.
const START_PROBES: [&str; 3] =
    ["/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default/services/kubernetes"];

/// The address of the Service `kubernetes`.
pub const API_SERVICE: Ipv4Addr = Ipv4Addr::new(172, 20, 0, 1);

const API_SERVER_FLAGS: [&str; 8] = [
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    // The reconciler refuses to publish a loopback address.
    "--endpoint-reconciler-type=none",
    "--authorization-mode=RBAC",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-cluster-ip-range=172.20.0.0/16",
    "--profiling=false",
    "--anonymous-auth=false",
];

/// No controller runs to create service accounts or to lift a new node's taint.
const WITHOUT_CONTROLLERS: &str = "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition";
const WITHOUT_FAIRNESS: &[&str] = &[WITHOUT_CONTROLLERS, "--enable-priority-and-fairness=false"];
const WITH_FAIRNESS: &[&str] = &[WITHOUT_CONTROLLERS];
const FOR_KUBELETS: &[&str] = &[
    "--allow-privileged",
    "--kubelet-preferred-address-types=InternalIP",
    // It calls a webhook's pods directly, and so needs no kube-proxy.
    "--enable-aggregator-routing",
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
];

/// Where the resource versions go on after a restore of etcd.
#[derive(Clone, Copy, Debug)]
pub enum Versions {
    /// From those of the backup.
    RunBackwards,
    /// From beyond any that a client has seen, as with etcdutl's `--bump-revision` and `--mark-compacted`.
    Bumped,
}

/// A Kubernetes control plane on loopback, removed with all its data on drop.
pub struct ControlPlane {
    // Dropped in this order: processes first, their directory last.
    api_server: Mutex<Option<Process>>,
    etcd: Etcd,
    port: Port,
    access: Access,
    audit: AuditLog,
    kubeconfig: PathBuf,
    client: Client,
    more_flags: &'static [&'static str],
    dir: TempDir,
}

impl ControlPlane {
    /// Priority and Fairness is off, so that no test waits for a seat.
    pub async fn start() -> Result<Self> {
        Self::launch(WITHOUT_FAIRNESS).await
    }

    pub async fn start_with_priority_and_fairness() -> Result<Self> {
        Self::launch(WITH_FAIRNESS).await
    }

    /// As a real cluster has it, for one that gets every controller and real kubelets.
    pub async fn start_for_kubelets() -> Result<Self> {
        Self::launch(FOR_KUBELETS).await
    }

    async fn launch(more_flags: &'static [&'static str]) -> Result<Self> {
        // Fails only if a provider is already installed.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let dir =
            tempfile::Builder::new().prefix("tgsync-testbed-").permissions(Permissions::from_mode(0o700)).tempdir()?;
        let port = Port::reserve()?;
        let access = Access::create(dir.path())?;
        let kubeconfig = access.admin_kubeconfig(port.address())?;
        let cluster = Self {
            api_server: Mutex::default(),
            etcd: Etcd::start(dir.path()).await?,
            audit: AuditLog::create(dir.path())?,
            client: Client::try_from(client_config(&kubeconfig).await?)?,
            port,
            access,
            kubeconfig,
            more_flags,
            dir,
        };
        cluster.start_api_server().await?;
        Ok(cluster)
    }

    /// The admin's client. Its writes are not audited.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The same, for callers that must see a 429 or a refused connection. The usual one backs off for seconds.
    pub async fn client_without_retries(&self) -> Result<Client> {
        let mut config = client_config(&self.kubeconfig).await?;
        config.default_retry = false;
        Ok(Client::try_from(config)?)
    }

    /// The admin's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The same, for a client that reaches the API server at another address.
    pub fn kubeconfig_at(&self, server: SocketAddr) -> Result<PathBuf> {
        self.access.admin_kubeconfig(server)
    }

    /// A kubeconfig with the admin's rights, whose writes [`Self::writes_by`] reports.
    pub async fn kubeconfig_for(&self, user: &str) -> Result<PathBuf> {
        self.access.user_kubeconfig(user, self.address())
    }

    /// Like [`Self::kubeconfig_for`], but through a proxy of its own.
    pub async fn proxied_kubeconfig_for(&self, user: &str) -> Result<(PathBuf, Proxy)> {
        let proxy = Proxy::start(self.address()).await?;
        Ok((self.access.user_kubeconfig(user, proxy.address())?, proxy))
    }

    /// Stands between `user` and the API server.
    pub async fn watch_filter_for(&self, user: &str) -> Result<WatchFilter> {
        let mut config = client_config(&self.kubeconfig_for(user).await?).await?;
        config.default_retry = false;
        WatchFilter::start(Client::try_from(config)?, self.dir()).await
    }

    /// Where the API server listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// A scratch directory that goes when the control plane does.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Applies every document on the server side, and waits until CRDs among them are served.
    pub async fn apply_yaml(&self, yaml: &str) -> Result<()> {
        apply::apply_yaml(&self.client, yaml).await
    }

    /// Every mutating request of `user` so far, oldest first.
    pub fn writes_by(&self, user: &str) -> Result<Vec<AuditEntry>> {
        let account = self.access.account_of(user);
        self.audit.entries_of(&account.with_context(|| format!("no user is called {user}"))?)
    }

    /// A kubeconfig with a token of an existing ServiceAccount, and so with its rights alone.
    pub async fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> Result<PathBuf> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let request = http::Request::post(path).header("content-type", "application/json").body(b"{}".to_vec())?;
        let reply: Value = self.client.request(request).await?;
        let token = reply["status"]["token"].as_str().context("the API server issued no token")?;
        self.access.write_kubeconfig(&format!("{namespace}-{name}"), token, self.address())
    }

    /// Every request of a ServiceAccount so far, reads included, oldest first.
    pub fn requests_by_service_account(&self, namespace: &str, name: &str) -> Result<Vec<AuditEntry>> {
        self.audit.entries_of(&format!("system:serviceaccount:{namespace}:{name}"))
    }

    /// Runs kube-controller-manager with only `controllers`, such as `endpointslice-controller`.
    pub async fn start_controller_manager(&self, controllers: &[&str]) -> Result<Process> {
        let process = Process::spawn(
            "kube-controller-manager",
            Command::new(tools::find(Tool::ControllerManager).await?)
                .env_clear()
                .arg(format!("--kubeconfig={}", self.kubeconfig.display()))
                .arg(format!("--controllers={}", controllers.join(",")))
                .arg(format!("--root-ca-file={}", self.access.certificate_file().display()))
                .args(["--leader-elect=false", "--secure-port=0"])
                .args(["--kube-api-qps=500", "--kube-api-burst=1000"]),
        )?;
        // It serves no health endpoint without a port, so its log is the only sign of life.
        let patience = Patience::new(START_TIMEOUT, "the controllers start");
        while !process.log().contains("Caches are synced") {
            process.pause(&patience).await?;
        }
        Ok(process)
    }

    /// Runs kube-scheduler, without waiting for it. It binds pods, and nothing then starts them.
    pub async fn start_scheduler(&self) -> Result<Process> {
        Process::spawn(
            "kube-scheduler",
            Command::new(tools::find(Tool::Scheduler).await?)
                .env_clear()
                .arg(format!("--kubeconfig={}", self.kubeconfig.display()))
                .args(["--leader-elect=false", "--secure-port=0"]),
        )
    }

    /// Kills the API server. Its data and its port are kept.
    pub fn stop_api_server(&self) -> Result<()> {
        let mut running = self.api_server.try_lock().context("the API server is starting")?;
        running.take().context("the API server is not running")?;
        Ok(())
    }

    /// Starts the API server and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        let mut running = self.api_server.lock().await;
        ensure!(running.is_none(), "the API server is already running");
        let process = Process::spawn(
            "kube-apiserver",
            Command::new(tools::find(Tool::ApiServer).await?)
                .env_clear()
                // Trades memory for less time spent collecting garbage.
                .env("GOGC", "200")
                .args(API_SERVER_FLAGS)
                .args(self.more_flags)
                .args(self.access.server_flags())
                .args(self.audit.server_flags())
                .arg(format!("--secure-port={}", self.port.number()))
                .arg(format!("--etcd-servers=http://{}", self.etcd.address())),
        )?;

        let prober = self.client_without_retries().await?;
        let patience = Patience::new(START_TIMEOUT, "the API server is ready");
        for path in START_PROBES {
            while prober.request_text(http::Request::get(path).body(Vec::new())?).await.is_err() {
                process.pause(&patience).await?;
            }
        }
        *running = Some(process);
        Ok(())
    }

    /// Restarts the API server without its history, so that every watcher gets a 410 and relists.
    pub async fn compact_and_restart(&self) -> Result<()> {
        self.stop_api_server()?;
        self.etcd.compact().await?;
        self.start_api_server().await
    }

    pub async fn back_up(&self) -> Result<Backup> {
        self.etcd.back_up().await
    }

    /// Takes the cluster back to `backup`. The API server is stopped meanwhile.
    pub async fn restore(&self, backup: &Backup, versions: Versions) -> Result<()> {
        self.stop_api_server()?;
        let newest = self.etcd.revision().await?;
        self.etcd.restore(backup).await?;
        if let Versions::Bumped = versions {
            self.etcd.advance_to(newest).await?;
            self.etcd.compact().await?;
        }
        self.start_api_server().await
    }

    /// Stores pods, given as name and JSON, straight in etcd. The API server then serves them
    /// like any others, at a small part of the cost of a create and a status update for each.
    pub(crate) async fn seed_pods(&self, namespace: &str, pods: Vec<(String, String)>) -> Result<()> {
        let entries: Vec<_> =
            pods.into_iter().map(|(name, json)| (format!("/registry/pods/{namespace}/{name}"), json)).collect();
        self.etcd.put(&entries).await
    }
}

async fn client_config(kubeconfig: &Path) -> Result<Config> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // `HTTPS_PROXY` is for the outside world.
    config.proxy_url = None;
    Ok(config)
}
