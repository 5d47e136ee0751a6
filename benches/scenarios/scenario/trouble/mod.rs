//! Many bindings are in trouble at once. How long do the others wait, and what do the retries cost?

pub mod aws;
pub mod kubernetes;
pub mod unsteady;

use std::ops::Range;
use std::time::Duration;

use tokio::time::sleep;

use crate::lag::Window;
use crate::report::Value;
use crate::rig::{Edit, Rig};
use crate::run::Run;

/// The healthy groups, which come first in every rig.
const BYSTANDERS: usize = 10;
const CHANGE_EVERY: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(90);

/// The bystanders, and `troubled` groups more. Each has a pod staged.
pub async fn prepare(run: &Run, troubled: usize) -> anyhow::Result<Rig> {
    let groups = BYSTANDERS + run.scaled(troubled);
    Rig::synced(run, groups, 0..groups).await
}

fn troubled(rig: &Rig) -> Range<usize> {
    BYSTANDERS..rig.groups()
}

/// One bystander after another swaps a pod.
async fn worst_lag_of_bystanders(run: &Run, rig: &Rig) -> anyhow::Result<Value> {
    run.status("changing healthy groups");
    let window = Window::open(rig.aws());
    let mut changes = Vec::new();
    for group in 0..run.scaled(BYSTANDERS) {
        changes.extend(rig.edit(group, Edit::SWAP).await?);
        sleep(CHANGE_EVERY).await;
    }
    Ok(window.worst_within(&changes, PATIENCE).await)
}
