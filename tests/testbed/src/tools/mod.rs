//! Finds the programs that the testbed runs, and installs pinned versions of the missing ones.

mod install;
mod release;

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const KUBERNETES_VERSION: &str = "1.34.3";
const MOTO_VERSION: &str = "5.2.7";
/// The newest etcd that conda-forge builds.
const ETCD_CONDA_VERSION: &str = "3.4.16";
const ETCD_RELEASE_VERSION: &str = "3.5.21";
const HELM_VERSION: &str = "4.2.0";
const PROMETHEUS_RELEASE_VERSION: &str = "2.53.0";
/// The number after the build's time is Grafana's version.
const GRAFANA_SDK_VERSION: &str = "1769699379!11.6.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Kubelet,
    Kubectl,
    Moto,
    Helm,
    Prometheus,
    Promtool,
    /// The version that Argo CD's health checks are written in.
    Lua,
    /// A Python that can import `grafana_foundation_sdk`.
    GrafanaPython,
}

impl Tool {
    /// The executable's file name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
            Self::Kubectl => "kubectl",
            Self::Moto => "moto_server",
            Self::Helm => "helm",
            Self::Prometheus => "prometheus",
            Self::Promtool => "promtool",
            Self::Lua => "lua5.1",
            Self::GrafanaPython => "python",
        }
    }

    fn advice(self) -> String {
        let remedy = match self {
            Self::Moto => {
                format!("install Python 3 with its venv module, or `pip install 'moto[server]=={MOTO_VERSION}'`")
            }
            Self::GrafanaPython => "install Python 3.11 or later with its venv module".to_owned(),
            Self::Prometheus | Self::Promtool | Self::Lua => {
                "put it on PATH, or on Debian run `apt-get update`".to_owned()
            }
            _ => "put it on PATH, point KUBEBUILDER_ASSETS at its directory, or install micromamba".to_owned(),
        };
        format!("{} is missing and could not be installed: {remedy}", self.name())
    }
}

/// The path of `tool`: from `KUBEBUILDER_ASSETS`, else `PATH`, else the user's cache, where it
/// is installed on first use.
pub async fn find(tool: Tool) -> Result<PathBuf> {
    let assets = env::var_os("KUBEBUILDER_ASSETS").map(|dir| Path::new(&dir).join(tool.name()));
    let at_hand = assets.filter(|path| is_executable(path)).or_else(|| on_path(tool.name()));
    // Whichever Python is at hand, it is unlikely to have the library.
    if let Some(path) = at_hand.filter(|_| tool != Tool::GrafanaPython) {
        return Ok(path);
    }
    tokio::task::spawn_blocking(move || install::cached(tool, &cache_dir()?)).await?.with_context(|| tool.advice())
}

/// Where installed tools are kept: `tgsync-testbed` in `XDG_CACHE_HOME`, else in `~/.cache`.
pub fn cache_dir() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?;
    Ok(base.join("tgsync-testbed"))
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(program)).find(|path| is_executable(path))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Runs an installer to its end, and quotes it if it fails.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("running {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?} ended with {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}
