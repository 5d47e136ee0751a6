//! A standby takes over while a large Service changes faster than it can be read from the API server.
//!
//! A new leader confirms its first removals with fresh reads, and here each read is out of date on arrival.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::{EndpointConditions, EndpointSlice};
use kube::api::DeleteParams;
use testbed::aws::Action;
use testbed::{App, PodRef, PodSize};
use tokio::time::interval;

use crate::lag::{self, Change, Window};
use crate::report::{Figure, Value};
use crate::rig::{Replica, Replicas, Rig, Setup, Stop};
use crate::run::Run;

const PODS: usize = 1000;
/// The most that Kubernetes puts in one EndpointSlice by default.
const SLICE_SIZE: usize = 100;
const SWAPS: usize = 250;
const SWAP_EVERY: Duration = Duration::from_millis(100);
/// A replaced pod is listed as terminating for this many swaps, and is then gone.
const TERMINATING_SWAPS: usize = 10;
const ROUND_TRIP: Duration = Duration::from_millis(150);
/// How long the leader gets to catch up after the last swap.
const PATIENCE: Duration = Duration::from_secs(30);

/// The Service starts small. It gets its pods in [`measure`], which has to know them.
pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let mut rig = Rig::build(run, 1, PodSize::Small).await?;
    rig.aws().configure(|settings| settings.targets_per_group = 10 * PODS);
    rig.replicas = Replicas::new(run.contender.clone(), Setup::Proxied);
    Ok(rig)
}

pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    run.status("creating the pods");
    let (size, swaps) = (run.scaled(PODS), run.scaled(SWAPS));
    let mut rollout = Rollout::new(rig.app(0).clone(), size, swaps).await?;
    rig.aws().set_members(rig.arn(0), rollout.pods[..size].iter().map(PodRef::target));
    rig.sync(run).await?;
    for proxy in rig.replicas.all().iter().filter_map(Replica::proxy) {
        proxy.delay(ROUND_TRIP);
    }
    rig.rest().await?;

    run.status("swapping pods");
    let leader = rig.replicas.take_leader().await?;
    let window = Window::open(rig.aws());
    let mut changes = Vec::new();
    let mut pace = interval(SWAP_EVERY);
    let (began, length) = (Instant::now(), SWAP_EVERY * swaps as u32);
    leader.signal(Stop::Sigterm)?;
    pace.tick().await;
    // On a machine that cannot keep the pace the rollout still ends on time, and its rate shows that.
    while rollout.swapped < swaps && began.elapsed() < length {
        changes.extend(rollout.swap().await?);
        pace.tick().await;
    }
    run.record(Figure::BusySwapRate, rollout.swapped as f64 / began.elapsed().as_secs_f64());

    run.status("waiting for the last writes");
    let lags = window.lags_within(&changes, PATIENCE).await;
    run.record(Figure::BusyRemovalLag, longest(Action::DeregisterTargets, &changes, &lags));
    run.record(Figure::BusyRegistrationLag, longest(Action::RegisterTargets, &changes, &lags));
    let calls = window.calls();
    run.record_all(Figure::BusyMissteps, lag::missteps(&calls, &changes));
    run.note(lag::by_caller(&calls));
    leader.exited().await?;
    Ok(())
}

/// The worst lag of one kind of change or, if one never reached AWS, how long the oldest such has waited.
fn longest(action: Action, changes: &[Change], lags: &[Option<Duration>]) -> Value {
    let mut worst = Duration::ZERO;
    for (change, lag) in changes.iter().zip(lags).filter(|(change, _)| change.action == action) {
        match lag {
            Some(lag) => worst = worst.max(*lag),
            None => return Value::Over(change.at.elapsed().as_secs_f64()),
        }
    }
    worst.into()
}

/// Replaces a Service's pods, oldest first. Each pod keeps to one slice, so the old slices empty in turn.
struct Rollout {
    app: App,
    /// Oldest first: the gone, the terminating, the ready, and those that no slice lists yet.
    pods: Vec<PodRef>,
    /// How many are ready at any time.
    size: usize,
    swapped: usize,
}

impl Rollout {
    /// Publishes `size` pods in place of the application's own, and creates `spare` more for the swaps.
    async fn new(app: App, size: usize, spare: usize) -> anyhow::Result<Self> {
        app.api::<EndpointSlice>().delete(app.name(), &DeleteParams::default()).await?;
        app.delete_pods(&app.pods()).await?;
        let pods = app.add_pods(size + spare).await?;
        let rollout = Self { app, pods, size, swapped: 0 };
        for slice in 0..size.div_ceil(SLICE_SIZE) {
            rollout.write_slice(slice).await?;
        }
        Ok(rollout)
    }

    /// One pod turns ready, one starts to terminate, and one is gone. Returns what the controller now owes AWS.
    async fn swap(&mut self) -> anyhow::Result<[Change; 2]> {
        let replaced = self.swapped;
        let new = replaced + self.size;
        let gone = replaced.checked_sub(TERMINATING_SWAPS);
        self.swapped += 1;

        let at = Instant::now();
        let delete_pods = async {
            // With no kubelet to end it, a pod that is deleted gracefully stays until it is deleted by force.
            self.app.api::<Pod>().delete(&self.pods[replaced].name, &DeleteParams::default()).await?;
            if let Some(gone) = gone {
                self.app.delete_pods(&self.pods[gone..=gone]).await?;
            }
            anyhow::Ok(())
        };
        let slices: BTreeSet<_> = [replaced, new].into_iter().chain(gone).map(|pod| pod / SLICE_SIZE).collect();
        let write_slices = try_join_all(slices.into_iter().map(|slice| self.write_slice(slice)));
        tokio::try_join!(delete_pods, write_slices)?;

        let change = |action, pod: usize| Change {
            action,
            group: self.app.arn().to_owned(),
            target: self.pods[pod].target(),
            at,
        };
        Ok([change(Action::RegisterTargets, new), change(Action::DeregisterTargets, replaced)])
    }

    /// Brings one slice up to date, or deletes it if all its pods are gone.
    async fn write_slice(&self, number: usize) -> anyhow::Result<()> {
        let name = format!("{}-{number}", self.app.name());
        let first = (number * SLICE_SIZE).max(self.swapped.saturating_sub(TERMINATING_SWAPS));
        let end = ((number + 1) * SLICE_SIZE).min(self.swapped + self.size);
        if first == end {
            self.app.api::<EndpointSlice>().delete(&name, &DeleteParams::default()).await?;
            return Ok(());
        }
        let terminating = EndpointConditions { ready: Some(false), serving: Some(true), terminating: Some(true) };
        let edit = |slice: &mut EndpointSlice| {
            slice.metadata.name = Some(name);
            for endpoint in slice.endpoints.iter_mut().take(self.swapped.saturating_sub(first)) {
                endpoint.conditions = Some(terminating.clone());
            }
        };
        self.app.publish_with(&self.pods[first..end], edit).await
    }
}
