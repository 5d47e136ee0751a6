//! Many bindings, each with a Service of its own, share one target group.

use std::time::{Duration, Instant};

use serde_json::json;
use testbed::PodSize;
use tokio::time::sleep;

use super::{Cost, record_growth};
use crate::cost;
use crate::lag::Window;
use crate::report::Figure;
use crate::rig::{Edit, PODS, Rates, Rig};
use crate::run::Run;

const USUAL: usize = 30;
const BETWEEN: [usize; 3] = [40, 80, 160];
const CHANGE_EVERY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    build(run, USUAL).await
}

pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    rig.sync(run).await?;
    let usual = cost(run, rig).await?;
    let mut most = usual.cpu;
    for sharers in BETWEEN {
        *rig = build(run, sharers).await?;
        rig.sync(run).await?;
        most = most.max(cost(run, rig).await?.cpu);
    }
    *rig = build(run, 10 * USUAL).await?;
    first_start(run, rig).await?;
    let tenfold = cost(run, rig).await?;
    run.record(Figure::SharersCpu, most.max(tenfold.cpu));
    record_growth(run, [Figure::SharersCpuGrowth, Figure::SharersMemoryGrowth], usual, tenfold);
    Ok(())
}

/// The shared group starts out empty. The last application has a group of its own.
async fn build(run: &Run, sharers: usize) -> anyhow::Result<Rig> {
    let sharers = run.scaled(sharers);
    let mut rig = Rig::build(run, sharers + 1, PodSize::Small).await?;
    rig.aws().configure(|settings| settings.targets_per_group = 2 * sharers * PODS);
    let arn = rig.arn(0).to_owned();
    rig.aws().set_members(&arn, []);
    for group in 0..sharers {
        rig.rebind(group, arn.clone(), json!({"multiClusterTargetGroup": true})).await?;
    }
    Ok(rig)
}

/// The last application gains a pod every second, until the sharers have settled.
async fn first_start(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let bystander = rig.groups() - 1;
    let (window, began) = (Window::open(rig.aws()), Instant::now());
    rig.start_replicas(Rates::Default).await?;
    rig.until_read(run, 1).await?;
    let mut changes = Vec::new();
    loop {
        rig.stage([bystander]).await?;
        changes.extend(rig.edit(bystander, Edit::ADD).await?);
        sleep(CHANGE_EVERY).await;
        let is_full = rig.aws().members(rig.arn(0)).len() == bystander * PODS;
        if (is_full && rig.unobserved().await? == 0) || began.elapsed() > PATIENCE {
            break;
        }
    }
    run.record(Figure::SharersSettle, began.elapsed());
    run.record(Figure::BesideSharers, window.worst_within(&changes, PATIENCE).await);
    rig.settle(run).await
}

async fn cost(run: &Run, rig: &Rig) -> anyhow::Result<Cost> {
    Cost::of(run, rig, format!("{} bindings on one group", rig.groups() - 1), cost::cpu_for_a_swap(rig).await?)
}
