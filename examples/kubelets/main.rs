//! `cargo kubelets`: tgsync's image and chart under two real kubelets, against the simulated AWS.

mod admissions;
mod balancer;
mod cluster;
mod network;
mod shop;
mod steps;

use std::{
    env,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use testbed::tools::{self, Tool};

use crate::cluster::Cluster;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// Boots two emulated nodes in a network of their own, installs the chart, and takes it through a rollout, a drain,
/// a crash, a config change, an uninstall, an upgrade and the loss of a node.
#[derive(Parser)]
#[command(bin_name = "cargo kubelets")]
struct Args {
    /// Boot the cluster with a shop in it and no tgsync, and run this there instead, such as `bash`
    #[arg(last = true)]
    command: Vec<String>,
    /// Where `prepare` has put the nodes' disk. Set for the second half, which has a network of its own
    #[arg(long, hide = true)]
    prepared: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let Some(prepared) = &args.prepared else { return prepare_and_isolate().await };
    let cluster = Cluster::boot(prepared).await?;
    // The cluster owns every process and file, so dropping it is the clean-up.
    let work = async {
        if args.command.is_empty() { steps::run(&cluster).await } else { cluster.hand_over(&args.command).await }
    };
    tokio::select! {
        outcome = work => outcome,
        // A shell deals with Ctrl-C itself.
        _ = tokio::signal::ctrl_c(), if args.command.is_empty() => bail!("interrupted"),
    }
}

/// Downloads and builds everything, and then starts this program again in a network namespace with no way out.
async fn prepare_and_isolate() -> Result<()> {
    for tool in [Tool::Etcd, Tool::ApiServer, Tool::ControllerManager, Tool::Scheduler, Tool::Kubectl, Tool::Helm] {
        tools::find(tool).await?;
    }
    let program = env::current_exe()?;
    let prepared = program.ancestors().nth(3).context("this is not in Cargo's build directory")?.join("kubelets");
    let script = Path::new(REPOSITORY).join("examples/kubelets/prepare");
    let status = Command::new(script).arg(&prepared).arg(tools::find(Tool::Kubelet).await?).status()?;
    ensure!(status.success(), "the nodes' disk could not be made");

    let mut isolated = Command::new("unshare");
    isolated.args(["--user", "--map-root-user", "--net"]).arg(program).arg("--prepared").arg(prepared);
    Err(isolated.args(env::args_os().skip(1)).exec()).context("cannot run unshare")
}
