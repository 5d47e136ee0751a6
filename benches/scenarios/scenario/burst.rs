//! Is a long backlog worked off as fast as the quota allows, and can an emergency pass it?

use std::iter::repeat_n;
use std::time::Duration;

use anyhow::Context;
use testbed::aws::{Action, Settings};
use tokio::time::sleep;

use crate::lag::{self, Window};
use crate::report::Figure;
use crate::rig::{Edit, PODS, Rig};
use crate::run::Run;

const GROUPS: usize = 200;
/// By now the bucket's burst is spent and the backlog is at its longest.
const EMERGENCY_AFTER: Duration = Duration::from_secs(3);

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let groups = run.scaled(GROUPS);
    Rig::synced(run, groups + 1, (0..groups).chain(repeat_n(groups, PODS))).await
}

pub async fn measure(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    run.status("working off the backlog");
    let stricken = rig.groups() - 1;
    let window = Window::open(rig.aws());
    let mut changes = rig.edit_all(0..stricken, Edit::SWAP).await?;
    sleep(EMERGENCY_AFTER).await;
    let mut emergency = rig.edit(stricken, Edit { add: PODS, remove: PODS }).await?;
    changes.extend(emergency.clone());
    let span = window.served(&changes).await?.span();

    let least = least_time(2 * rig.groups())?;
    run.record(Figure::BurstPace, 100.0 * least.div_duration_f64(span));
    run.record(Figure::BurstThrottled, lag::throttled(&window.calls()));
    emergency.retain(|change| change.action == Action::RegisterTargets);
    run.record(Figure::BurstRescue, window.served(&emergency).await?.percentile(0));
    run.note(format!("took {span:.2?}; the quota allows {least:.2?}"));
    Ok(())
}

/// When the last of `writes` could take effect, starting from a full bucket.
pub fn least_time(writes: usize) -> anyhow::Result<Duration> {
    let Settings { registration, latency, .. } = Settings::default();
    let quota = registration.context("the default settings have no write quota")?;
    let waiting = writes.saturating_sub(quota.capacity as usize);
    Ok(Duration::from_secs_f64(waiting as f64 / quota.per_second) + latency / 2)
}
