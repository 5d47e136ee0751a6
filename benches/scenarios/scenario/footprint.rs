//! What the fleet costs in memory and CPU, according to `/proc`.

use std::time::{Duration, Instant};

use crate::cost;
use crate::report::Figure;
use crate::rig::Rig;
use crate::run::Run;

const IDLE_SECONDS: usize = 30;

/// CPU is that of the busier replica; memory the peak of any that has served this fleet.
pub async fn measure(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    run.status("idling");
    let period = Duration::from_secs(run.scaled(IDLE_SECONDS) as u64);
    let (written, began) = (lease_writes(rig)?, Instant::now());
    let used = rig.replicas.busiest(period).await?;
    run.record(Figure::IdleCpu, 100.0 * used.div_duration_f64(period));
    run.record(Figure::PeakMemory, rig.replicas.peak_mebibytes()?);
    if run.contender.is_tgsync() {
        run.record(Figure::LeaseWrites, (lease_writes(rig)? - written) as f64 / began.elapsed().as_secs_f64());
        run.record(Figure::ChangeCpu, cost::cpu_for_a_swap(rig).await?);
    }
    Ok(())
}

/// By tgsync's replicas that are running, those that failed included.
fn lease_writes(rig: &Rig) -> anyhow::Result<usize> {
    let mut count = 0;
    for daemon in rig.replicas.all().iter().filter_map(|replica| replica.daemon().ok()) {
        count += rig.bed.cluster.writes_by(daemon.user())?.iter().filter(|write| write.resource == "leases").count();
    }
    Ok(count)
}
