//! Builds the daemon, which Cargo does not do for an example.

use std::env;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

pub async fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        // Naming the example too selects the features that the dependencies were just built with.
        .args(["build", "--workspace", "--bin", "tgsync", "--example", "demo"])
        .arg("--message-format=json-render-diagnostics")
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    // `cargo run` sets these, and build scripts that watch them would run again.
    for (key, _) in env::vars_os() {
        let name = key.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&key);
        }
    }

    let output = cargo.spawn().context("running cargo")?.wait_with_output().await?;
    ensure!(output.status.success(), "tgsync did not build");
    String::from_utf8(output.stdout)?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == "tgsync")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo named no tgsync executable")
}
