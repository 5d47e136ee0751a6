//! Targets vanish from AWS with no event in Kubernetes. How long until they are back?

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Context;
use testbed::aws::{Action, Aws};
use tokio::time::sleep;

use crate::lag::{self, Change, Window};
use crate::report::{Figure, Value};
use crate::rig::Rig;
use crate::run::Run;
use crate::wait::POLL;

/// Few enough that the write quota delays no repair.
const DRIFTING_GROUPS: usize = 20;

pub struct Size {
    figure: Figure,
    patience: Duration,
}

pub const SMALL: Size = Size { figure: Figure::DriftRepair, patience: Duration::from_secs(90) };
pub const FLEET: Size = Size { figure: Figure::FleetDriftRepair, patience: Duration::from_secs(15 * 60) };

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    Rig::synced(run, DRIFTING_GROUPS, []).await
}

pub async fn measure(run: &Run, rig: &Rig, size: Size) -> anyhow::Result<()> {
    let aws = rig.aws();
    let patience = Duration::from_secs(run.scaled(size.patience.as_secs() as usize) as u64);
    // The worst moment to drift is just after an audit. The peer makes none to wait for.
    if run.contender.is_tgsync() {
        run.status("waiting for an audit");
        until_next_read(aws, patience).await;
    }
    let journal = aws.journal();
    let read_last = lag::groups_read(&journal).next_back().map(str::to_owned);
    let spread = (0..rig.groups()).step_by(rig.groups().div_ceil(DRIFTING_GROUPS));
    let groups: BTreeSet<_> = spread.map(|group| rig.arn(group).to_owned()).chain(read_last).collect();

    let window = Window::open(aws);
    let mut changes = Vec::new();
    for group in groups {
        let mut members = aws.members(&group);
        let target = members.pop_first().context("a group is empty")?;
        aws.set_members(&group, members);
        changes.push(Change { action: Action::RegisterTargets, group, target, at: Instant::now() });
    }

    run.status(format!("waiting up to {patience:?} for {} repairs", changes.len()));
    let repairs: Vec<_> = window.lags_within(&changes, patience).await.into_iter().flatten().collect();
    run.note(format!("{} of {} groups repaired", repairs.len(), changes.len()));
    let worst = repairs.iter().max().filter(|_| repairs.len() == changes.len());
    run.record(size.figure, worst.map_or(Value::Over(patience.as_secs_f64()), |worst| Value::from(*worst)));
    Ok(())
}

async fn until_next_read(aws: &Aws, patience: Duration) {
    let (window, start) = (Window::open(aws), Instant::now());
    while lag::groups_read(&window.calls()).next().is_none() && start.elapsed() < patience {
        sleep(POLL).await;
    }
}
