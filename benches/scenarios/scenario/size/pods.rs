//! One Service with many pods, and an API server that is 100 ms away.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::discovery::v1::{EndpointConditions, EndpointSlice};
use kube::api::DeleteParams;
use testbed::aws::Action;
use testbed::{App, PodRef, PodSize};

use super::{Cost, record_growth};
use crate::cost::Meter;
use crate::lag::{Change, Window};
use crate::report::Figure;
use crate::rig::{Replica, Rig, Setup};
use crate::run::Run;

const USUAL: usize = 100;
/// The most that Kubernetes puts in one EndpointSlice by default.
const SLICE_SIZE: usize = 100;
const SWAPS: usize = 20;
const ROUND_TRIP: Duration = Duration::from_millis(100);
const AT_ONCE: usize = 8;
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let mut rig = Rig::build(run, 1, PodSize::Small).await?;
    rig.aws().configure(|settings| settings.targets_per_group = 20 * USUAL);
    rig.replicas.set_up(Setup::Proxied);
    Ok(rig)
}

pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let (usual, _) = cost(run, rig, run.scaled(USUAL)).await?;
    *rig = prepare(run).await?;
    let (tenfold, pods) = cost(run, rig, run.scaled(10 * USUAL)).await?;
    record_growth(run, [Figure::PodsCpuGrowth, Figure::PodsMemoryGrowth], usual, tenfold);
    most_fail(run, rig, &pods).await
}

/// The change is a swap of one pod. Returns the pods at the end.
async fn cost(run: &Run, rig: &mut Rig, count: usize) -> anyhow::Result<(Cost, Vec<PodRef>)> {
    run.status(format!("creating {count} pods"));
    let app = rig.app(0).clone();
    app.api::<EndpointSlice>().delete(app.name(), &DeleteParams::default()).await?;
    let mut pods = app.add_pods(count).await?;
    for slice in 0..count.div_ceil(SLICE_SIZE) {
        write_slice(&app, &pods, slice, 0).await?;
    }
    rig.aws().set_members(app.arn(), pods.iter().map(PodRef::target));
    rig.sync(run).await?;
    for proxy in rig.replicas.all().iter().filter_map(Replica::proxy) {
        proxy.delay(ROUND_TRIP);
    }

    let mut meter = Meter::start(rig).await?;
    for place in 0..run.scaled(SWAPS) {
        let window = Window::open(rig.aws());
        let old = std::mem::replace(&mut pods[place], app.add_pods(1).await?.remove(0));
        let owed = [owed(&app, Action::RegisterTargets, &pods[place]), owed(&app, Action::DeregisterTargets, &old)];
        write_slice(&app, &pods, 0, 0).await?;
        window.served(&owed).await?;
        meter.count_change().await;
    }
    Ok((Cost::of(run, rig, format!("{count} pods"), meter.mean()?)?, pods))
}

/// Nine in ten fail their probe. The time runs from the first write of a slice.
async fn most_fail(run: &Run, rig: &Rig, pods: &[PodRef]) -> anyhow::Result<()> {
    let (app, failing) = (rig.app(0), &pods[..pods.len() * 9 / 10]);
    rig.rest().await?;
    let probes: Vec<_> = failing.iter().map(|pod| app.set_ready(pod, false)).collect();
    stream::iter(probes).buffered(AT_ONCE).try_collect::<()>().await?;

    let window = Window::open(rig.aws());
    let changes: Vec<_> = failing.iter().map(|pod| owed(app, Action::DeregisterTargets, pod)).collect();
    for slice in 0..failing.len().div_ceil(SLICE_SIZE) {
        write_slice(app, pods, slice, failing.len()).await?;
    }
    run.record(Figure::MassFailureLag, window.worst_within(&changes, PATIENCE).await);
    Ok(())
}

fn owed(app: &App, action: Action, pod: &PodRef) -> Change {
    Change { action, group: app.arn().to_owned(), target: pod.target(), at: Instant::now() }
}

/// The first `failing` of all the pods are listed as not ready.
async fn write_slice(app: &App, pods: &[PodRef], number: usize, failing: usize) -> anyhow::Result<()> {
    let first = number * SLICE_SIZE;
    let not_ready = EndpointConditions { ready: Some(false), serving: Some(false), terminating: Some(false) };
    let edit = |slice: &mut EndpointSlice| {
        slice.metadata.name = Some(format!("{}-{number}", app.name()));
        for endpoint in slice.endpoints.iter_mut().take(failing.saturating_sub(first)) {
            endpoint.conditions = Some(not_ready.clone());
        }
    };
    app.publish_with(&pods[first..pods.len().min(first + SLICE_SIZE)], edit).await
}
