//! Rolling updates that outrun the quota: changes that pile up should cost one call.

use std::time::Duration;

use tokio::time::interval;

use crate::lag::Window;
use crate::report::Figure;
use crate::rig::{Edit, PODS, Rig};
use crate::run::Run;

const GROUPS: usize = 30;
const STEP: Duration = Duration::from_secs(2);

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let groups = run.scaled(GROUPS);
    Rig::synced(run, groups, (0..PODS).flat_map(|_| 0..groups)).await
}

/// The mean is over every pod that comes and every pod that goes.
pub async fn measure(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    let window = Window::open(rig.aws());
    let mut changes = Vec::new();
    let mut steps = interval(STEP);
    for pod in 1..=PODS {
        steps.tick().await;
        run.status(format!("replacing pod {pod} of {PODS}"));
        changes.extend(rig.edit_all(0..rig.groups(), Edit::SWAP).await?);
    }
    run.status("working off the backlog");
    let lags = window.served(&changes).await?;
    run.record(Figure::RollingSpan, lags.span());
    run.record(Figure::RollingMeanLag, lags.mean());
    Ok(())
}
