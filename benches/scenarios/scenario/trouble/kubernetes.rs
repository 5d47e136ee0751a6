//! The API server hangs, refuses or sheds load.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;
use testbed::{App, DaemonOptions, DeadWebhook, Fleet, PodSize};
use tokio::time::sleep;

use super::{PATIENCE, troubled, worst_lag_of_bystanders};
use crate::report::{Figure, Value};
use crate::rig::{Edit, PODS, Rates, Rig};
use crate::run::Run;

pub const BINDINGS: usize = 100;
const PAGES: usize = 50;
const WATCHED_SECONDS: usize = 30;

/// For the scenarios that start tgsync themselves.
pub async fn prepare_unsynced(run: &Run) -> anyhow::Result<Rig> {
    Rig::build(run, run.scaled(BINDINGS), PodSize::Small).await
}

pub async fn hanging_records(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    let names: Vec<_> = troubled(rig).map(|group| rig.app(group).name()).collect();
    let theirs = format!("request.resource.resource == 'targetgroupsyncs' && request.name in {names:?}");
    let _webhook = install(rig, &theirs).await?;
    rig.edit_all(troubled(rig), Edit::SWAP).await?;
    run.record(Figure::BesideHangingRecords, worst_lag_of_bystanders(run, rig).await?);
    ensure!(!rig.app(troubled(rig).start).is_in_sync(), "no record's write was held up");
    Ok(())
}

pub async fn hanging_events(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let _webhook = install(rig, "request.resource.resource == 'events'").await?;
    rig.start_replicas(Rates::Default).await?;
    sleep(watched(run)).await;
    run.record(Figure::UnobservedBesideHangingEvents, rig.unobserved().await?);
    ensure!(writes(rig, "events").await? > 0, "no Event was written");
    Ok(())
}

pub async fn quota(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    rig.bed.cluster.limit_records(Fleet::NAMESPACE, 0).await?;
    let count = run.scaled(BINDINGS);
    for number in 0..count {
        let app = App::unbound(&rig.bed, Fleet::NAMESPACE, &format!("late-{number}")).await?;
        app.scale(1).await?;
        app.bind().await?;
    }
    run.status("waiting out the first attempts");
    sleep(watched(run)).await;

    let before = writes(rig, "targetgroupsyncs").await?;
    sleep(watched(run)).await;
    let refused = writes(rig, "targetgroupsyncs").await? - before;
    run.record(Figure::QuotaRetries, refused as f64 / watched(run).as_secs_f64());
    let bindings = rig.bindings().await?;
    let reported = bindings.iter().filter(|it| it.data["status"].to_string().contains("exceeded quota: objects"));
    run.record(Figure::QuotaUnreported, count.abs_diff(reported.count()));
    Ok(())
}

/// Every tenth page of pods gets 429, with a `Retry-After` of one second.
pub async fn shed_pages(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    let config = json!({"kubernetes": {"pageSize": (rig.groups() * PODS).div_ceil(PAGES)}});
    let options = DaemonOptions { watch_filter: true, ..DaemonOptions::default() };
    let mut daemon = rig.bed.daemon_with("tgsync", config, options).await?;
    daemon.wait_ready().await?;
    daemon.watch_filter().shed_pages_of_pods();
    let began = Instant::now();
    daemon.restart().await?;
    let ready = daemon.wait_ready_within(PATIENCE).await;
    run.record(Figure::ShedPagesReady, ready.map_or(Value::Over(PATIENCE.as_secs_f64()), |()| began.elapsed().into()));
    run.record(Figure::ShedPagesRequests, daemon.watch_filter().pages_of_pods());
    Ok(())
}

fn watched(run: &Run) -> Duration {
    Duration::from_secs(run.scaled(WATCHED_SECONDS) as u64)
}

async fn install(rig: &Rig, condition: &str) -> anyhow::Result<DeadWebhook> {
    let webhook = DeadWebhook::failing_closed(&rig.bed.cluster, condition).await?;
    // The API server learns of it by a watch.
    sleep(Duration::from_secs(1)).await;
    Ok(webhook)
}

/// By the leader, those that failed included.
async fn writes(rig: &Rig, resource: &str) -> anyhow::Result<usize> {
    let written = rig.bed.cluster.writes_by(rig.replicas.leader().await?.daemon()?.user())?;
    Ok(written.iter().filter(|write| write.resource == resource).count())
}
