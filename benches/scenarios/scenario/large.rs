//! Ten times the fleet: failover should take no longer, and a relist should not double the memory.

use std::collections::BTreeMap;

use testbed::PodSize;
use testbed::aws::Settings;

use super::failover::{Tally, worst_lag};
use crate::cost;
use crate::lag::Window;
use crate::report::Figure;
use crate::rig::{Edit, Rates, Rig, Stop};
use crate::run::Run;
use crate::wait::Patience;

const BINDINGS: usize = 15_000;
/// The kinds that make a relist expensive.
const HEAVY_KINDS: [&str; 2] = ["pod", "slice"];

/// The first start runs without quotas. The replicas that are measured then start with defaults.
pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let mut rig = Rig::build(run, run.scaled(BINDINGS), PodSize::Small).await?;
    rig.aws().configure(|settings| *settings = Settings::unlimited());
    rig.start_replicas(Rates::Raised).await?;
    rig.until_all_read(run).await?;
    rig.settle(run).await?;
    run.note(format!("peak memory in the first start, at raised rates: {:.1} MiB", rig.replicas.peak_mebibytes()?));
    rig.replicas.dismiss(Stop::Sigterm).await?;

    run.status("restarting with the default rates");
    rig.aws().configure(|settings| *settings = Settings::default());
    rig.start_replicas(Rates::Default).await?;
    rig.rest().await?;
    Ok(rig)
}

pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    run.record(Figure::LargeChangeCpu, cost::cpu_for_a_swap(rig).await?);
    let mut tally = Tally::default();
    run.record(Figure::LargeSigtermLag, worst_lag(run, rig, Stop::Sigterm, &mut tally).await?);
    run.record(Figure::LargeSigkillLag, worst_lag(run, rig, Stop::Sigkill, &mut tally).await?);
    run.note(format!("peak memory before the relist: {:.1} MiB", rig.replicas.peak_mebibytes()?));

    run.status("relisting after a 410");
    force_relist(rig).await?;
    let window = Window::open(rig.aws());
    let group = rig.pick_group();
    rig.stage([group]).await?;
    window.served(&rig.edit(group, Edit::ADD).await?).await?;
    rig.rest().await?;
    run.record(Figure::LargePeakMemory, rig.replicas.peak_mebibytes()?);
    Ok(())
}

/// Expires every watch, and waits until every replica has noticed for the heavy kinds.
async fn force_relist(rig: &Rig) -> anyhow::Result<()> {
    let mut earlier = Vec::new();
    for replica in rig.replicas.all() {
        earlier.push(heavy(&replica.relists_by_kind().await?));
    }
    rig.bed.cluster.compact_and_restart().await?;
    let patience = Patience::new("a relist of pods and slices");
    for (replica, earlier) in rig.replicas.all().iter().zip(earlier) {
        while heavy(&replica.relists_by_kind().await?).iter().zip(earlier).any(|(now, then)| *now == then) {
            rig.replicas.pause(&patience).await?;
        }
    }
    rig.replicas.until_idle().await
}

fn heavy(relists: &BTreeMap<String, usize>) -> [usize; HEAVY_KINDS.len()] {
    HEAVY_KINDS.map(|heavy| {
        relists.iter().filter(|(kind, _)| kind.to_lowercase().contains(heavy)).map(|(_, count)| count).sum()
    })
}
