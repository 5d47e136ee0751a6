//! Whole-process benchmarks: real controllers, a real API server and the simulated AWS.
//!
//! Figures come from the simulator's journal and from `/proc`, the same way for every contender.

mod cost;
mod lag;
mod options;
mod report;
mod rig;
mod run;
mod scenario;
mod schedule;
mod stream;
mod wait;

use std::sync::Arc;

use anyhow::bail;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use options::Options;
use report::Report;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let contenders = options.contenders()?;
    let peers = options.peers()?;
    let report = Arc::new(Report::new(&options)?);

    // Returning drops the testbeds, which stops their processes.
    let mut terminate = signal(SignalKind::terminate())?;
    let finished = tokio::select! {
        () = schedule::run_all(&options, &contenders, &peers, &report) => true,
        _ = tokio::signal::ctrl_c() => false,
        _ = terminate.recv() => false,
    };
    report.finish()?;
    if !finished {
        bail!("interrupted");
    }
    Ok(())
}
