//! What the leader spends on one change, according to `/proc`.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::lag::Window;
use crate::rig::{Edit, Replica, Rig};

const IDLE_SAMPLE: Duration = Duration::from_secs(5);
/// Long enough for a change's bookkeeping to end, and for the write quota to keep up.
const PAUSE: Duration = Duration::from_millis(700);
const SWAPS: usize = 20;

/// Counts the leader's CPU time over some changes, less what it would have spent at rest.
pub struct Meter<'a> {
    leader: &'a Replica,
    /// As a share of one core.
    at_rest: f64,
    began: Instant,
    used_before: Duration,
    changes: u32,
}

impl<'a> Meter<'a> {
    pub async fn start(rig: &'a Rig) -> anyhow::Result<Self> {
        let leader = rig.replicas.leader().await?;
        let first = leader.cpu_time_of_threads()?;
        sleep(IDLE_SAMPLE).await;
        let used_before = leader.cpu_time_of_threads()?;
        let at_rest = used_before.saturating_sub(first).div_duration_f64(IDLE_SAMPLE);
        Ok(Self { leader, at_rest, began: Instant::now(), used_before, changes: 0 })
    }

    /// Call it when a change has reached AWS.
    pub async fn count_change(&mut self) {
        self.changes += 1;
        sleep(PAUSE).await;
    }

    pub fn mean(self) -> anyhow::Result<Duration> {
        let used = self.leader.cpu_time_of_threads()?.saturating_sub(self.used_before);
        Ok(used.saturating_sub(self.began.elapsed().mul_f64(self.at_rest)) / self.changes.max(1))
    }
}

/// One group after another swaps a pod. The pod's creation counts too.
pub async fn cpu_for_a_swap(rig: &Rig) -> anyhow::Result<Duration> {
    let mut meter = Meter::start(rig).await?;
    for group in (0..rig.groups()).cycle().take(SWAPS) {
        let window = Window::open(rig.aws());
        rig.stage([group]).await?;
        window.served(&rig.edit(group, Edit::SWAP).await?).await?;
        meter.count_change().await;
    }
    meter.mean()
}
