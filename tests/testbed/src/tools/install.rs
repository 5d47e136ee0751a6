//! The cache of installed tools: one directory for each pinned package.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::release::Release;
use super::{ETCD_CONDA_VERSION, ETCD_RELEASE_VERSION, KUBERNETES_VERSION, MOTO_VERSION, Tool, on_path, run};

/// Written last. Conda prefixes and venvs cannot be moved into place, so this marks them whole.
const COMPLETE: &str = ".complete";

enum Source {
    Conda { package: &'static str, version: &'static str },
    Release { version: &'static str },
    Pip,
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
            Tool::Moto => return vec![Self::Pip],
            Tool::Etcd => ("etcd", ETCD_CONDA_VERSION, ETCD_RELEASE_VERSION),
            Tool::Kubectl => ("kubernetes-client", KUBERNETES_VERSION, KUBERNETES_VERSION),
            Tool::ApiServer | Tool::ControllerManager | Tool::Scheduler => {
                ("kubernetes-server", KUBERNETES_VERSION, KUBERNETES_VERSION)
            }
        };
        vec![Self::Conda { package, version }, Self::Release { version: release }]
    }

    fn prefix(&self, tool: Tool, cache: &Path) -> PathBuf {
        cache.join(match self {
            Self::Conda { package, version } => format!("conda-{package}-{version}"),
            Self::Release { version } => format!("release-{}-{version}", tool.name()),
            Self::Pip => format!("venv-moto-{MOTO_VERSION}"),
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
            Self::Pip => {
                run(Command::new("python3").args(["-m", "venv"]).arg(prefix))?;
                run(Command::new(prefix.join("bin/pip"))
                    .args(["install", "--quiet"])
                    .arg(format!("moto[server]=={MOTO_VERSION}")))?;
            }
        }
        Ok(())
    }
}
