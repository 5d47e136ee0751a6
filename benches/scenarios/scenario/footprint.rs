//! What the fleet costs in memory and CPU, according to `/proc`.

use std::time::Duration;

use crate::report::Figure;
use crate::rig::Rig;
use crate::run::Run;

const IDLE_SECONDS: usize = 30;

/// CPU is that of the busier replica; memory the peak of any that has served this fleet.
pub async fn measure(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    run.status("idling");
    let period = Duration::from_secs(run.scaled(IDLE_SECONDS) as u64);
    let used = rig.replicas.busiest(period).await?;
    run.record(Figure::IdleCpu, 100.0 * used.div_duration_f64(period));
    run.record(Figure::PeakMemory, rig.replicas.peak_mebibytes()?);
    Ok(())
}
