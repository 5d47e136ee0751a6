//! Downloads from the projects' own releases, checked against their published SHA-256.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use super::{Tool, run};

/// One file of a release.
pub struct Release {
    /// The URL of the directory that holds `file` and `checksums`.
    base: String,
    file: String,
    /// Holds a bare digest, or lines as `sha256sum` prints them.
    checksums: String,
    /// The executable's path within `file`, if that is a tarball.
    member: Option<String>,
}

impl Release {
    pub fn official(tool: Tool, version: &str) -> Result<Self> {
        let arch = match (env::consts::OS, env::consts::ARCH) {
            ("linux", "x86_64") => "amd64",
            ("linux", "aarch64") => "arm64",
            (os, arch) => bail!("no release of {} is known for {os} on {arch}", tool.name()),
        };
        let name = tool.name();
        Ok(match tool {
            Tool::Etcd => {
                let stem = format!("etcd-v{version}-linux-{arch}");
                Self {
                    base: format!("https://github.com/etcd-io/etcd/releases/download/v{version}"),
                    file: format!("{stem}.tar.gz"),
                    checksums: "SHA256SUMS".to_owned(),
                    member: Some(format!("{stem}/{name}")),
                }
            }
            Tool::Prometheus | Tool::Promtool => {
                let stem = format!("prometheus-{version}.linux-{arch}");
                Self {
                    base: format!("https://github.com/prometheus/prometheus/releases/download/v{version}"),
                    file: format!("{stem}.tar.gz"),
                    checksums: "sha256sums.txt".to_owned(),
                    member: Some(format!("{stem}/{name}")),
                }
            }
            Tool::Helm => {
                let file = format!("helm-v{version}-linux-{arch}.tar.gz");
                Self {
                    base: "https://get.helm.sh".to_owned(),
                    checksums: format!("{file}.sha256sum"),
                    file,
                    member: Some(format!("linux-{arch}/{name}")),
                }
            }
            _ => Self {
                base: format!("https://dl.k8s.io/release/v{version}/bin/linux/{arch}"),
                file: name.to_owned(),
                checksums: format!("{name}.sha256"),
                member: None,
            },
        })
    }

    /// Puts the executable at `dir/name`. Nothing is unpacked before it has been verified.
    pub fn install(&self, dir: &Path, name: &str) -> Result<()> {
        fs::create_dir_all(dir)?;
        let scratch = tempfile::tempdir_in(dir)?;
        let published = self.published_digest()?;
        let download = scratch.path().join(&self.file);
        run(self.curl(&self.file).arg("--output").arg(&download))?;

        let mut hasher = Sha256::new();
        io::copy(&mut File::open(&download)?, &mut hasher)?;
        let actual = format!("{:x}", hasher.finalize());
        ensure!(actual == published, "{} has SHA-256 {actual}, but {published} is published", self.file);

        let executable = match &self.member {
            None => download,
            Some(member) => {
                run(Command::new("tar").arg("-xzf").arg(&download).arg("-C").arg(scratch.path()).arg(member))?;
                scratch.path().join(member)
            }
        };
        fs::set_permissions(&executable, Permissions::from_mode(0o755))?;
        Ok(fs::rename(executable, dir.join(name))?)
    }

    fn published_digest(&self) -> Result<String> {
        let listing = String::from_utf8(run(&mut self.curl(&self.checksums))?)?;
        listing
            .lines()
            .find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [digest] => Some(digest),
                [digest, file] if file.trim_start_matches('*') == self.file => Some(digest),
                _ => None,
            })
            .map(str::to_ascii_lowercase)
            .with_context(|| format!("{} has no digest for {}", self.checksums, self.file))
    }

    fn curl(&self, file: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location"])
            .args(["--proto-redir", "=https", "--retry", "3", "--connect-timeout", "20"])
            .arg(format!("{}/{file}", self.base));
        curl
    }
}

#[cfg(test)]
mod tests {
    use axum::extract::Path as UrlPath;
    use axum::routing::get;
    use http::StatusCode;
    use tokio::net::TcpListener;

    use super::*;

    const PROGRAM: &str = "#!/bin/sh\necho installed\n";

    /// Serves a release with a bare executable and a tarball, and installs `file` from it.
    async fn install(file: &str, checksums: &str, member: Option<&str>) -> Result<String> {
        let site = tempfile::tempdir()?;
        let root = site.path().to_owned();
        fs::create_dir(root.join("v1"))?;
        fs::write(root.join("v1/tool"), PROGRAM)?;
        fs::write(root.join("tool"), PROGRAM)?;
        run(Command::new("tar").args(["-czf", "v1.tar.gz", "v1"]).current_dir(&root))?;
        let bare = Sha256::digest(PROGRAM);
        let tarball = Sha256::digest(fs::read(root.join("v1.tar.gz"))?);
        fs::write(root.join("tool.sha256"), format!("{bare:x}"))?;
        fs::write(root.join("SUMS"), format!("{bare:x}  other.zip\n{tarball:x}  v1.tar.gz\n"))?;

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let release = Release {
            base: format!("http://{}", listener.local_addr()?),
            file: file.to_owned(),
            checksums: checksums.to_owned(),
            member: member.map(str::to_owned),
        };
        let files = get(move |UrlPath(file): UrlPath<String>| async move {
            fs::read(root.join(file)).map_err(|_| StatusCode::NOT_FOUND)
        });
        tokio::spawn(axum::serve(listener, axum::Router::new().route("/{file}", files)).into_future());

        let bin = site.path().join("bin");
        let dir = bin.clone();
        let outcome = tokio::task::spawn_blocking(move || release.install(&dir, "tool")).await?;
        assert_eq!(fs::read_dir(&bin)?.count(), usize::from(outcome.is_ok()));
        outcome?;
        assert!(super::super::is_executable(&bin.join("tool")));
        Ok(fs::read_to_string(bin.join("tool"))?)
    }

    #[tokio::test]
    async fn installs_executables_and_tarballs() -> Result<()> {
        assert_eq!(install("tool", "tool.sha256", None).await?, PROGRAM);
        assert_eq!(install("v1.tar.gz", "SUMS", Some("v1/tool")).await?, PROGRAM);
        Ok(())
    }

    #[tokio::test]
    async fn installs_nothing_unverified() {
        for (file, checksums, complaint) in
            [("v1.tar.gz", "tool.sha256", "is published"), ("tool", "SUMS", "has no digest"), ("tool", "absent", "404")]
        {
            let error = install(file, checksums, None).await.unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
