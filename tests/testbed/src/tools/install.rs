//! The cache of installed tools: one directory for each pinned package.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::release::Release;
use super::{
    ETCD_CONDA_VERSION, ETCD_RELEASE_VERSION, GRAFANA_SDK_VERSION, HELM_VERSION, KUBERNETES_VERSION, MOTO_VERSION,
    PROMETHEUS_RELEASE_VERSION, Tool, on_path, run,
};

/// Written last. Conda prefixes and venvs cannot be moved into place, so this marks them whole.
const COMPLETE: &str = ".complete";

enum Source {
    Conda {
        package: &'static str,
        version: &'static str,
    },
    Release {
        version: &'static str,
    },
    /// `extras` is empty, or in brackets.
    Pip {
        package: &'static str,
        extras: &'static str,
        version: &'static str,
    },
    /// Unpacked and not installed, which would need root and start a service.
    Debian {
        package: &'static str,
    },
}

/// The path of `tool` in `cache`, after installing it from the first source that works.
pub fn cached(tool: Tool, cache: &Path) -> Result<PathBuf> {
    let sources = Source::all(tool);
    let installed = || {
        let mut prefixes = sources.iter().map(|source| source.prefix(tool, cache));
        prefixes.find(|prefix| prefix.join(COMPLETE).exists())
    };
    let executable = |prefix: PathBuf| prefix.join("bin").join(tool.name());
    if let Some(prefix) = installed() {
        return Ok(executable(prefix));
    }

    fs::create_dir_all(cache).with_context(|| format!("creating {}", cache.display()))?;
    let lock = File::create(cache.join("install.lock"))?;
    lock.lock()?;
    if let Some(prefix) = installed() {
        return Ok(executable(prefix));
    }

    // Not `eprintln!`, which the test harness would hide during a long download.
    writeln!(std::io::stderr(), "installing {} into {}", tool.name(), cache.display())?;
    let mut failures = Vec::new();
    for source in &sources {
        let prefix = source.prefix(tool, cache);
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        match source.install(tool, &prefix) {
            Ok(()) => {
                File::create(prefix.join(COMPLETE))?;
                return Ok(executable(prefix));
            }
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    bail!(failures.join("\n"))
}

impl Source {
    /// Where `tool` can come from, best first.
    fn all(tool: Tool) -> Vec<Self> {
        let (package, version, release) = match tool {
            Tool::Moto => return vec![Self::Pip { package: "moto", extras: "[server]", version: MOTO_VERSION }],
            Tool::GrafanaPython => {
                return vec![Self::Pip { package: "grafana-foundation-sdk", extras: "", version: GRAFANA_SDK_VERSION }];
            }
            // conda-forge has no promtool, and Debian has moved it to a package of its own since version 12.
            Tool::Prometheus | Tool::Promtool => {
                let packages = ["prometheus"].into_iter().chain((tool == Tool::Promtool).then_some("promtool"));
                let release = Self::Release { version: PROMETHEUS_RELEASE_VERSION };
                return packages.map(|package| Self::Debian { package }).chain([release]).collect();
            }
            Tool::Lua => return vec![Self::Debian { package: "lua5.1" }],
            Tool::Helm => ("kubernetes-helm", HELM_VERSION, HELM_VERSION),
            Tool::Etcd => ("etcd", ETCD_CONDA_VERSION, ETCD_RELEASE_VERSION),
            Tool::Kubectl => ("kubernetes-client", KUBERNETES_VERSION, KUBERNETES_VERSION),
            Tool::ApiServer | Tool::ControllerManager | Tool::Scheduler | Tool::Kubelet => {
                ("kubernetes-server", KUBERNETES_VERSION, KUBERNETES_VERSION)
            }
        };
        vec![Self::Conda { package, version }, Self::Release { version: release }]
    }

    fn prefix(&self, tool: Tool, cache: &Path) -> PathBuf {
        cache.join(match self {
            Self::Conda { package, version } => format!("conda-{package}-{version}"),
            Self::Release { version } => format!("release-{}-{version}", tool.name()),
            Self::Pip { package, version, .. } => format!("venv-{package}-{version}"),
            Self::Debian { package } => format!("debian-{package}-{}", tool.name()),
        })
    }

    fn install(&self, tool: Tool, prefix: &Path) -> Result<()> {
        match self {
            Self::Conda { package, version } => {
                let micromamba = on_path("micromamba").context("micromamba is not on PATH")?;
                run(Command::new(micromamba)
                    .args(["create", "--yes", "--quiet", "--override-channels"])
                    .args(["-c", "conda-forge", "--prefix"])
                    .arg(prefix)
                    .arg(format!("{package}={version}")))?;
            }
            Self::Release { version } => {
                Release::official(tool, version)?.install(&prefix.join("bin"), tool.name())?;
            }
            Self::Pip { package, extras, version } => {
                run(Command::new("python3").args(["-m", "venv"]).arg(prefix))?;
                run(Command::new(prefix.join("bin/pip"))
                    .args(["install", "--quiet"])
                    .arg(format!("{package}{extras}=={version}")))?;
            }
            Self::Debian { package } => {
                fs::create_dir_all(prefix.join("bin"))?;
                let scratch = tempfile::tempdir_in(prefix)?;
                run(Command::new("apt-get").args(["download", package]).current_dir(&scratch))?;
                let archive = fs::read_dir(&scratch)?.next().context("apt-get downloaded nothing")??;
                run(Command::new("dpkg-deb").arg("--extract").arg(archive.path()).arg(scratch.path()))?;
                fs::rename(scratch.path().join("usr/bin").join(tool.name()), prefix.join("bin").join(tool.name()))
                    .with_context(|| format!("the package {package} has no {}", tool.name()))?;
            }
        }
        Ok(())
    }
}
