//! Instance bindings, each of which registers every node. AWS has no quota here, since only the cost counts.

use testbed::PodSize;
use testbed::aws::Settings;

use super::{Cost, record_growth};
use crate::cost::Meter;
use crate::lag::Window;
use crate::report::Figure;
use crate::rig::{Nodes, Rates, Rig};
use crate::run::Run;

const BINDINGS: usize = 200;
const USUAL: usize = 100;
const ADDED: usize = 3;
const RELABELLED: usize = 20;

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let rig = Rig::build(run, 1, PodSize::Small).await?;
    rig.aws().configure(|settings| *settings = Settings { targets_per_group: 20 * USUAL, ..Settings::unlimited() });
    Ok(rig)
}

pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let (usual, _) = cost(run, rig, run.scaled(USUAL)).await?;
    *rig = prepare(run).await?;
    let (tenfold, nodes) = cost(run, rig, run.scaled(10 * USUAL)).await?;
    record_growth(run, [Figure::NodesCpuGrowth, Figure::NodesMemoryGrowth], usual, tenfold);

    rig.rest().await?;
    let mut meter = Meter::start(rig).await?;
    for revision in 0..run.scaled(RELABELLED) {
        nodes.relabel(0, revision).await?;
        meter.count_change().await;
    }
    run.record(Figure::RelabelCpu, meter.mean()?);
    Ok(())
}

/// The change is a new node, which every binding registers.
async fn cost(run: &Run, rig: &mut Rig, count: usize) -> anyhow::Result<(Cost, Nodes)> {
    run.status(format!("creating {count} nodes"));
    let nodes = Nodes::create(rig, count, run.scaled(BINDINGS)).await?;
    rig.start_replicas(Rates::Raised).await?;
    rig.settle(run).await?;

    let mut meter = Meter::start(rig).await?;
    for node in count..count + run.scaled(ADDED) {
        let (window, owed) = (Window::open(rig.aws()), nodes.registrations(node));
        nodes.add(node).await?;
        window.served(&owed).await?;
        meter.count_change().await;
    }
    Ok((Cost::of(run, rig, format!("{count} nodes"), meter.mean()?)?, nodes))
}
