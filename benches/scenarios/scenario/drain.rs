//! Does any pod stop while its load balancer still sends to it?

use std::time::{Duration, Instant};

use testbed::{Deployments, PodSize, Webhooks};
use tokio::time::sleep;

use super::burst::least_time;
use crate::report::Figure;
use crate::rig::{Rates, Rig, Stop};
use crate::run::Run;

pub const APPS: usize = 150;
pub const MANY_APPS: usize = 1000;

#[derive(Clone, Copy)]
pub enum Disruption {
    /// A node with one pod of each application is drained.
    Drain,
    /// Every Deployment gets a new image at once.
    Rollout,
}

pub async fn prepare(run: &Run, apps: usize) -> anyhow::Result<Rig> {
    let mut rig = Rig::build(run, 0, PodSize::Small).await?;
    run.status("starting the Deployments");
    rig.adopt(Deployments::create(&rig.bed, run.scaled(apps)).await?);
    if run.contender.is_tgsync() {
        rig.replicas.serve(Webhooks::register(&rig.bed.cluster).await?);
    }
    rig.sync(run).await?;
    Ok(rig)
}

/// Records how many pods were cut off, and returns the time until every application is whole again.
/// With `signal`, the leader gets that halfway.
async fn disrupt(
    run: &Run,
    rig: &mut Rig,
    disruption: Disruption,
    signal: Option<Stop>,
    figure: Figure,
) -> anyhow::Result<Duration> {
    run.status("replacing pods");
    let deployments = rig.deployments()?;
    let pods = match disruption {
        Disruption::Drain => rig.groups(),
        Disruption::Rollout => 2 * rig.groups(),
    };
    let least = least_time(2 * pods)?;
    let started = Instant::now();
    let replace = async {
        match disruption {
            Disruption::Drain => deployments.evict_all().await?,
            Disruption::Rollout => deployments.give_each_a_new_image().await?,
        }
        deployments.until_exited(pods).await?;
        deployments.until_settled().await
    };
    let fail_over = async {
        let Some(signal) = signal else { return Ok(()) };
        sleep(least / 2).await;
        let leader = rig.replicas.take_leader().await?;
        leader.signal(signal)?;
        leader.exited().await?;
        rig.start_replicas(Rates::Default).await
    };
    tokio::try_join!(replace, fail_over)?;
    let took = started.elapsed();
    run.record(figure, deployments.cut_off());
    run.note(format!("{pods} pods took {took:.1?}; the quota allows {least:.1?}"));
    Ok(took)
}

pub async fn measure(run: &Run, rig: &mut Rig, disruption: Disruption) -> anyhow::Result<()> {
    let (cut_off, span) = match disruption {
        Disruption::Drain => (Figure::DrainCutOff, Figure::DrainSpan),
        Disruption::Rollout => (Figure::RolloutCutOff, Figure::RolloutSpan),
    };
    let took = disrupt(run, rig, disruption, None, cut_off).await?;
    run.record(span, took);
    for replica in rig.replicas.all().iter().filter(|_| run.contender.is_tgsync()) {
        run.note(format!("evictions of one replica: {:?}", replica.evictions_by_verdict().await?));
    }
    Ok(())
}

pub async fn measure_through(run: &Run, rig: &mut Rig, disruption: Disruption, signal: Stop) -> anyhow::Result<()> {
    let figure = match (disruption, signal) {
        (Disruption::Drain, Stop::Sigterm) => Figure::DrainStoppedCutOff,
        (Disruption::Drain, _) => Figure::DrainKilledCutOff,
        (Disruption::Rollout, Stop::Sigterm) => Figure::RolloutStoppedCutOff,
        (Disruption::Rollout, _) => Figure::RolloutKilledCutOff,
    };
    disrupt(run, rig, disruption, Some(signal), figure).await.map(drop)
}

pub async fn measure_large(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    disrupt(run, rig, Disruption::Drain, None, Figure::LargeDrainCutOff).await.map(drop)
}
