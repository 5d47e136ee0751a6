//! tgsync as users get it: built from its package, or from git, away from this checkout.
//!
//! This is a test binary of its own, so that its compiling does not starve other tests' daemons.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use testbed::{App, Testbed};

fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}: install it, and put it on PATH"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// A build directory that lasts, so that the dependencies are compiled once.
fn cargo(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(dir).env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("install"));
    command
}

fn install(scratch: &Path, name: &str, source: &[&str]) -> Result<PathBuf> {
    let root = scratch.join(name);
    run(cargo(scratch).args(["install", "--debug", "--locked", "--root"]).arg(&root).args(source))?;
    Ok(root.join("bin/tgsync"))
}

fn from_package(scratch: &Path) -> Result<PathBuf> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
    run(cargo(checkout)
        .args(["package", "-p", "tgsync", "--no-verify", "--allow-dirty", "--target-dir"])
        .arg(scratch))?;
    let name = concat!("tgsync-", env!("CARGO_PKG_VERSION"));
    run(Command::new("tar").args(["xmf", &format!("package/{name}.crate")]).current_dir(scratch))?;
    install(scratch, "from-package", &["--path", name])
}

/// Commits the working tree to a new repository, so that it is what is tested, committed or not.
fn from_git(scratch: &Path) -> Result<PathBuf> {
    let repository = scratch.join("repository.git");
    run(Command::new("git").args(["init", "--quiet", "--bare"]).arg(&repository))?;
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.arg("--git-dir").arg(&repository).args(["--work-tree", "."]).current_dir(env!("CARGO_MANIFEST_DIR"));
        run(git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]).args(arguments))
    };
    git(&["add", "--all"])?;
    git(&["commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "Snapshot"])?;
    install(scratch, "from-git", &["--git", &format!("file://{}", repository.display()), "tgsync"])
}

#[tokio::test]
async fn a_binary_installed_from_the_package_or_from_git_syncs_a_group() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let binaries = [from_package(scratch.path())?, from_git(scratch.path())?];
    for binary in binaries {
        let bed = Testbed::start(&binary).await?;
        let app = App::new(&bed, "shop", "web").await?;
        app.scale(2).await?;
        let daemon = bed.daemon("a", serde_json::json!({})).await?;
        daemon.wait_settled().await?;
        assert_eq!(bed.aws.members(app.arn()), app.wanted());
    }
    Ok(())
}
