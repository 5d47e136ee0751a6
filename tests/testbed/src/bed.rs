//! The control plane and the simulator, set up for tgsync.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use crate::aws::{self, Aws};
use crate::workload::Site;
use crate::{ControlPlane, Daemon, DaemonOptions};

/// Which definitions are installed at the start.
#[derive(Clone, Debug, Default)]
pub enum Crds {
    /// Both of tgsync's own, as in a cluster without the AWS Load Balancer Controller.
    #[default]
    Own,
    /// These manifests, which define TargetGroupBinding, and tgsync's TargetGroupSync.
    Yaml(String),
    None,
}

#[derive(Clone, Default)]
pub struct Options {
    pub aws: aws::Settings,
    pub crds: Crds,
}

/// Everything that a tgsync replica talks to.
pub struct Testbed {
    pub cluster: ControlPlane,
    pub aws: Aws,
    binary: PathBuf,
    pub(crate) site: Arc<Site>,
}

impl Testbed {
    pub async fn start(tgsync: &Path) -> Result<Self> {
        Self::start_with(tgsync, Options::default()).await
    }

    pub async fn start_with(tgsync: &Path, options: Options) -> Result<Self> {
        let manifests = match options.crds {
            Crds::Own => crds(tgsync, &["--with-binding"]).await?,
            Crds::Yaml(yaml) => format!("{yaml}\n---\n{}", crds(tgsync, &[]).await?),
            Crds::None => String::new(),
        };
        let cluster = ControlPlane::start().await?;
        cluster.apply_yaml(&manifests).await?;
        let aws = Aws::start(options.aws).await?;
        let site = Arc::new(Site::new(cluster.client(), aws.clone()));
        Ok(Self { cluster, aws, binary: tgsync.to_owned(), site })
    }

    /// The tgsync executable under test.
    pub fn binary(&self) -> &Path {
        &self.binary
    }

    /// Starts a replica, without waiting for it. `config` is merged over the few keys that every
    /// replica needs; `name` is its pod name and its caller name in the simulator's journal.
    pub async fn daemon(&self, name: &str, config: Value) -> Result<Daemon> {
        self.daemon_with(name, config, DaemonOptions::default()).await
    }

    pub async fn daemon_with(&self, name: &str, config: Value, options: DaemonOptions) -> Result<Daemon> {
        Daemon::start(self, name, config, options).await
    }
}

async fn crds(tgsync: &Path, flags: &[&str]) -> Result<String> {
    let output = Command::new(tgsync).arg("crds").args(flags).output().await;
    let output = output.with_context(|| format!("running {}", tgsync.display()))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`tgsync crds` failed: {stderr}");
    Ok(String::from_utf8(output.stdout)?)
}
