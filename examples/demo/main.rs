//! `cargo demo`: two tgsync replicas on a real API server and a simulated AWS, through one
//! leader's shutdown and the next one's crash, and then a node drain.

mod binary;
mod churn;
mod drain;
mod report;
mod scenario;
mod status;
mod view;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, value_parser};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::view::View;

/// Runs two tgsync replicas against a local Kubernetes control plane and a simulated AWS, stops
/// one leader, kills the next, measures the takeovers, and drains a node.
#[derive(Parser)]
#[command(bin_name = "cargo demo")]
struct Args {
    /// Stay up afterwards, and print the environment for kubectl and tgsync
    #[arg(long)]
    keep: bool,
    /// How many bindings to create
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u16).range(50..))]
    bindings: u16,
    /// Run this executable instead of building one from the checkout
    #[arg(long, value_name = "PATH")]
    tgsync: Option<PathBuf>,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let runtime = Runtime::new()?;
    let outcome = runtime.block_on(run(args));
    // A download that was interrupted must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn run(args: Args) -> Result<ExitCode> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let view = View::new();
    // The scenario owns every process and file, so dropping it is the clean-up.
    let code = tokio::select! {
        biased;
        _ = interrupt.recv() => killed_by(SignalKind::interrupt()),
        _ = terminate.recv() => killed_by(SignalKind::terminate()),
        _ = hangup.recv() => killed_by(SignalKind::hangup()),
        outcome = scenario::play(&args, &view) => outcome.map(|()| ExitCode::SUCCESS)?,
    };
    view.clear();
    view.event("Stopped every process and removed its files");
    Ok(code)
}

/// The status by which a shell knows that a signal ended the program.
fn killed_by(signal: SignalKind) -> ExitCode {
    ExitCode::from(128 + signal.as_raw_value() as u8)
}
