//! What the fleet costs in memory and CPU, according to `/proc`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::Value;
use testbed::App;
use tokio::process::Command;

use crate::cost;
use crate::report::Figure;
use crate::rig::{PODS, Rig};
use crate::run::Run;

const IDLE_SECONDS: usize = 30;

/// CPU is that of the busier replica; memory the peak of any that has served this fleet.
pub async fn measure(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    run.status("idling");
    let period = Duration::from_secs(run.scaled(IDLE_SECONDS) as u64);
    let (written, began) = (writes(rig)?, Instant::now());
    let used = rig.replicas.busiest(period).await?;
    run.record(Figure::IdleCpu, 100.0 * used.div_duration_f64(period));
    run.record(Figure::PeakMemory, rig.replicas.peak_mebibytes()?);
    if run.contender.is_tgsync() {
        let now_written = writes(rig)?;
        run.record(
            Figure::LeaseWrites,
            (now_written.of_leases - written.of_leases) as f64 / began.elapsed().as_secs_f64(),
        );
        run.record(Figure::WritesAtRest, (now_written.of_unchanged - written.of_unchanged) as f64);
        run.record(Figure::StatusTime, time_status(rig).await?);
        run.record(Figure::ChangeCpu, cost::cpu_for_a_swap(rig).await?);
    }
    Ok(())
}

#[derive(Default)]
struct Writes {
    of_leases: usize,
    /// All others, but for those about a group that has gained a pod. Its next audit counts one more healthy target.
    of_unchanged: usize,
}

/// By tgsync's replicas that are running, those that failed included.
fn writes(rig: &Rig) -> anyhow::Result<Writes> {
    let apps = (0..rig.groups()).map(|group| rig.app(group));
    let changed: BTreeSet<&str> = apps.filter(|app| app.pods().len() != PODS).map(App::name).collect();
    let mut writes = Writes::default();
    for daemon in rig.replicas.all().iter().filter_map(|replica| replica.daemon().ok()) {
        for write in rig.bed.cluster.writes_by(daemon.user())? {
            if write.resource == "leases" {
                writes.of_leases += 1;
            } else if !changed.contains(&*write.name) {
                writes.of_unchanged += 1;
            }
        }
    }
    Ok(writes)
}

async fn time_status(rig: &Rig) -> anyhow::Result<Duration> {
    let mut command = Command::new(rig.bed.binary());
    command.args(["status", "-A", "-o", "json"]).env_clear().env("KUBECONFIG", rig.bed.cluster.kubeconfig());
    let began = Instant::now();
    let output = command.output().await?;
    let took = began.elapsed();
    let report: Value = serde_json::from_slice(&output.stdout)?;
    ensure!(report["bindings"].as_array().map(Vec::len) == Some(rig.groups()), "`status` left bindings out");
    Ok(took)
}
