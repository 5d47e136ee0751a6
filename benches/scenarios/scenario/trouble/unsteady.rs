//! Pods or nodes change over and over, faster than the quota can follow.

use std::time::Duration;

use anyhow::bail;
use testbed::PodSize;
use tokio::time::{interval, sleep};

use super::{BYSTANDERS, PATIENCE, troubled, worst_lag_of_bystanders};
use crate::lag::{self, Window};
use crate::report::Figure;
use crate::rig::{Edit, Nodes, Rig};
use crate::run::Run;

const CHURNING_GROUPS: usize = 40;
/// Each replacement needs two writes, so this asks for two and a half times the quota.
const REPLACE_EVERY: Duration = Duration::from_millis(200);
const MOST_REPLACEMENTS: usize = 1000;
/// By then the bucket is empty, and every churning group waits.
const HEAD_START: Duration = Duration::from_secs(15);

const INSTANCE_BINDINGS: usize = 60;
const NODES: usize = 5;
const FLIP_EVERY: Duration = Duration::from_secs(8);
const FAILURES: usize = 4;

pub async fn prepare_churn(run: &Run) -> anyhow::Result<Rig> {
    let mut rig = Rig::build(run, BYSTANDERS + run.scaled(CHURNING_GROUPS), PodSize::Small).await?;
    for app in troubled(&rig).map(|group| rig.app(group)) {
        app.publish(&app.pods()[..1]).await?;
        app.preregister();
    }
    rig.stage(0..BYSTANDERS).await?;
    rig.sync(run).await?;
    Ok(rig)
}

pub async fn churn(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    let bystanders = async {
        sleep(HEAD_START).await;
        worst_lag_of_bystanders(run, rig).await
    };
    tokio::select! {
        lag = bystanders => run.record(Figure::BesideChurn, lag?),
        ended = replace_only_pods(rig) => {
            ended?;
            bail!("the churn ended before the healthy groups' changes");
        }
    }
    Ok(())
}

async fn replace_only_pods(rig: &Rig) -> anyhow::Result<()> {
    let mut pace = interval(REPLACE_EVERY);
    for group in troubled(rig).cycle().take(MOST_REPLACEMENTS) {
        pace.tick().await;
        let old = rig.app(group).pods();
        rig.stage([group]).await?;
        rig.edit(group, Edit::SWAP).await?;
        rig.app(group).delete_pods(&old).await?;
    }
    Ok(())
}

pub async fn prepare_flapping(run: &Run) -> anyhow::Result<Rig> {
    let rig = Rig::build(run, BYSTANDERS, PodSize::Small).await?;
    rig.stage(0..BYSTANDERS).await?;
    Ok(rig)
}

/// The bystanders change once the node has first gone out and come back.
pub async fn flapping(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let nodes = Nodes::create(rig, NODES, run.scaled(INSTANCE_BINDINGS)).await?;
    rig.sync(run).await?;
    let (rig, window) = (&*rig, Window::open(rig.aws()));
    let flips = async {
        for _ in 1..FAILURES {
            for ready in [false, true] {
                nodes.set_ready(0, ready).await?;
                sleep(FLIP_EVERY).await;
            }
        }
        nodes.set_ready(0, false).await?;
        sleep(FLIP_EVERY).await;
        let owed = nodes.registrations(0);
        nodes.set_ready(0, true).await?;
        anyhow::Ok(owed)
    };
    let bystanders = async {
        sleep(2 * FLIP_EVERY).await;
        worst_lag_of_bystanders(run, rig).await
    };
    let (owed, lag) = tokio::try_join!(flips, bystanders)?;
    run.record(Figure::BesideFlapping, lag);

    run.status("waiting for the node's return");
    run.record(Figure::FlappingReturn, window.worst_within(&owed, 2 * PATIENCE).await);
    let calls = window.calls();
    let its = lag::writes(&calls).filter(|call| call.targets.contains(&Nodes::target(0)));
    run.record(Figure::FlappingWrites, its.count());
    Ok(())
}
