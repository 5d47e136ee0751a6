//! How soon does a readiness gate open, and does the polling for it slow the writes down?

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::wait::await_condition;
use testbed::PodRef;
use testbed::aws::{Action, Health, Settings};
use tokio::time::{sleep, timeout};

use super::burst::least_time;
use crate::lag::{self, Change, Window};
use crate::report::Figure;
use crate::rig::{Edit, REFILL, Rig};
use crate::run::Run;
use crate::wait::TIMEOUT;

const FEW: usize = 10;
const MANY: usize = 200;
const STUCK: usize = 150;
const HEALTH_CHECK: Duration = Duration::from_secs(2);
/// Long enough for a controller that opens gates too soon to do so.
const HELD: Duration = Duration::from_secs(5);
/// No divisor of a likely polling period, so that targets turn healthy at every point of it.
const STAGGER: Duration = Duration::from_millis(730);

/// A registered pod whose target stays `initial`.
struct Waiter {
    group: usize,
    pod: PodRef,
}

/// The first half of the groups swaps pods, and the second half waits.
pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let many = run.scaled(MANY);
    Rig::synced(run, 2 * many, 0..many).await
}

pub async fn measure(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    let half = rig.groups() / 2;
    opening(run, rig, 0..run.scaled(FEW)).await?;
    pace(run, rig, 0..half, half..rig.groups()).await
}

pub async fn prepare_stuck(run: &Run) -> anyhow::Result<Rig> {
    Rig::synced(run, run.scaled(FEW) + run.scaled(STUCK), []).await
}

/// Each round's time runs from before its pod is created, and so includes the wait for the health check.
pub async fn measure_stuck(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    run.status("registering pods that never turn healthy");
    add_waiters(rig, run.scaled(FEW)..rig.groups()).await?;
    let mut times = Vec::new();
    for group in 0..run.scaled(FEW) {
        let began = Instant::now();
        for waiter in add_waiters(rig, group..group + 1).await? {
            turn_healthy(rig, &waiter, HEALTH_CHECK).await?.context("a gate opened too soon")?;
        }
        times.push(began.elapsed());
    }
    run.record(Figure::BesideStuckGates, times.iter().max().copied().unwrap_or_default());
    run.note(format!("each round: {times:.2?}"));
    Ok(())
}

async fn opening(run: &Run, rig: &Rig, groups: Range<usize>) -> anyhow::Result<()> {
    run.status("opening gates");
    let waiters = add_waiters(rig, groups).await?;
    let turns = waiters.iter().zip(0..).map(|(waiter, place)| turn_healthy(rig, waiter, HELD + STAGGER * place));
    let lags = try_join_all(turns).await?;
    run.record(Figure::GatesOpenedEarly, lags.iter().filter(|lag| lag.is_none()).count());
    if let Some(worst) = lags.into_iter().flatten().max() {
        run.record(Figure::GateLag, worst);
    }
    for Waiter { group, .. } in waiters {
        let app = rig.app(group);
        app.publish(&app.pods()).await?;
    }
    Ok(())
}

async fn pace(run: &Run, rig: &Rig, swapping: Range<usize>, waiting: Range<usize>) -> anyhow::Result<()> {
    run.status("registering gated pods");
    add_waiters(rig, waiting).await?;
    // A controller that polls is never idle, so only the write bucket is waited for.
    sleep(REFILL).await;

    run.status("working off the backlog");
    let window = Window::open(rig.aws());
    let changes = rig.edit_all(swapping, Edit::SWAP).await?;
    let span = window.served(&changes).await?.span();
    let least = least_time(changes.len())?;
    run.record(Figure::GatedPace, 100.0 * least.div_duration_f64(span));

    let calls = window.calls();
    let (reads, throttled) = (lag::groups_read(&calls).count(), lag::throttled(&calls));
    run.note(format!("took {span:.2?}; the quota allows {least:.2?}; {reads} reads, {throttled} calls throttled"));
    Ok(())
}

/// Gives each group a gated pod, and waits until all are registered.
async fn add_waiters(rig: &Rig, groups: Range<usize>) -> anyhow::Result<Vec<Waiter>> {
    let mut waiters = Vec::new();
    for group in groups {
        waiters.extend(rig.app(group).add_gated_pods(1).await?.into_iter().map(|pod| Waiter { group, pod }));
    }

    // Otherwise the first targets would turn healthy by themselves before the last is registered.
    rig.aws().configure(|settings| settings.health_check_delay = Duration::MAX);
    let window = Window::open(rig.aws());
    let mut changes = Vec::new();
    for Waiter { group, pod } in &waiters {
        let (app, at) = (rig.app(*group), Instant::now());
        app.publish_waiting(&app.pods(), std::slice::from_ref(pod)).await?;
        changes.push(Change { action: Action::RegisterTargets, group: app.arn().to_owned(), target: pod.target(), at });
    }
    window.served(&changes).await?;
    for Change { group, target, .. } in &changes {
        ensure!(rig.aws().members(group).contains(target), "{target:?} was deregistered while its pod waited");
        rig.aws().set_health(group, target, Health::Initial);
    }
    rig.aws().configure(|settings| settings.health_check_delay = Settings::default().health_check_delay);
    Ok(waiters)
}

/// The time from the target's turning healthy until a watch shows the gate open. `None` if the gate came first.
async fn turn_healthy(rig: &Rig, waiter: &Waiter, after: Duration) -> anyhow::Result<Option<Duration>> {
    let (app, pod) = (rig.app(waiter.group), &waiter.pod);
    let healthy = async {
        sleep(after).await;
        let now = Instant::now();
        rig.aws().set_health(app.arn(), &pod.target(), Health::Healthy);
        anyhow::Ok(now)
    };
    let opened = async {
        let is_open =
            |pod: Option<&Pod>| pod.and_then(|pod| app.gate_of(pod)).is_some_and(|gate| gate.status == "True");
        let watch = timeout(TIMEOUT, await_condition(app.api(), &pod.name, is_open));
        watch.await.with_context(|| format!("the gate of {} never opened", pod.name))??;
        Ok(Instant::now())
    };
    let (healthy, opened) = tokio::try_join!(healthy, opened)?;
    Ok(opened.checked_duration_since(healthy))
}
