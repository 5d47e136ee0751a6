//! AWS refuses a whole batch for one bad address, or for want of room. How long do the good targets wait?

use std::iter::repeat_n;
use std::time::Duration;

use anyhow::{Context, ensure};
use testbed::aws::{Action, Call, Outcome};
use tokio::time::sleep;

use crate::lag::Window;
use crate::report::Figure;
use crate::rig::{Edit, PODS, Rig};
use crate::run::Run;
use crate::wait::POLL;

/// The bad address takes each place in the batch once.
const BATCH: usize = 5;
const SWAPPED: usize = 2;
const FULL_GROUPS: usize = 3;

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let full = (BATCH..BATCH + FULL_GROUPS).flat_map(|group| repeat_n(group, SWAPPED));
    Rig::synced(run, BATCH + FULL_GROUPS, full).await
}

pub async fn measure(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    let mut worst = Duration::ZERO;
    for place in 0..run.scaled(BATCH) {
        run.status(format!("refusing address {} of {BATCH}", place + 1));
        worst = worst.max(one_refused(rig, place).await?);
        rig.rest().await?;
    }
    run.record(Figure::RefusedLag, worst);

    run.status("swapping pods in full groups");
    rig.aws().configure(|settings| settings.targets_per_group = PODS);
    let mut worst = Duration::ZERO;
    for group in BATCH..BATCH + run.scaled(FULL_GROUPS) {
        let window = Window::open(rig.aws());
        let changes = rig.edit(group, Edit { add: SWAPPED, remove: SWAPPED }).await?;
        worst = worst.max(window.served(&changes).await?.worst());
        rig.rest().await?;
        ensure!(rig.app(group).is_in_sync(), "the full group {group} ended up wrong");
    }
    run.record(Figure::FullGroupLag, worst);
    Ok(())
}

/// Each place has a group of its own.
async fn one_refused(rig: &Rig, place: usize) -> anyhow::Result<Duration> {
    let staged = rig.stage(repeat_n(place, BATCH)).await?;
    let bad = staged.get(place).context("too few pods were staged")?.target();
    rig.aws().refuse_target(&bad.id);
    sleep(POLL).await;

    let window = Window::open(rig.aws());
    let mut changes = rig.edit(place, Edit { add: BATCH, remove: 0 }).await?;
    changes.retain(|change| change.target != bad);
    let lag = window.served(&changes).await?.worst();
    let refused = |call: &Call| call.action == Action::RegisterTargets && matches!(call.outcome, Outcome::Error(_));
    ensure!(window.calls().iter().any(refused), "AWS refused nothing");
    Ok(lag)
}
