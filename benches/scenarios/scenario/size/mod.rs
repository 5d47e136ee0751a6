//! Each dimension of the job at its usual size and at ten times that. Each size has a testbed of its own.

pub mod nodes;
pub mod pods;
pub mod roles;
pub mod sharers;

use std::time::Duration;

use crate::report::Figure;
use crate::rig::Rig;
use crate::run::Run;

#[derive(Clone, Copy)]
struct Cost {
    /// The leader's, for one change.
    cpu: Duration,
    peak_mebibytes: f64,
}

impl Cost {
    /// Notes it too.
    fn of(run: &Run, rig: &Rig, size: String, cpu: Duration) -> anyhow::Result<Self> {
        let peak_mebibytes = rig.replicas.peak_mebibytes()?;
        run.note(format!("{size}: {cpu:.1?} of CPU for one change, and a peak of {peak_mebibytes:.1} MiB"));
        Ok(Self { cpu, peak_mebibytes })
    }
}

fn record_growth(run: &Run, [cpu, memory]: [Figure; 2], usual: Cost, tenfold: Cost) {
    run.record(cpu, tenfold.cpu.div_duration_f64(usual.cpu));
    run.record(memory, tenfold.peak_mebibytes / usual.peak_mebibytes);
}
