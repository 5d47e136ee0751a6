//! The leader's engine stops while its election runs on. How long does a change made just then wait?

use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::time::sleep;

use crate::lag::{Change, Window};
use crate::report::{Figure, Value};
use crate::rig::{Edit, Rig};
use crate::run::Run;
use crate::wait::POLL;

const GROUPS: usize = 20;
const ROUNDS: usize = 3;
/// A leader that has kept its Lease this long will keep it for ever.
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    Rig::synced(run, GROUPS, []).await
}

/// The two replicas take turns, so each later round also needs the one that was stuck before.
pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let mut lags = Vec::new();
    for number in 1..=run.scaled(ROUNDS) {
        run.status(format!("round {number}"));
        let Some(lag) = round(rig).await? else {
            run.record(Figure::StuckLag, Value::Over(PATIENCE.as_secs_f64()));
            return Ok(());
        };
        lags.push(lag);
        rig.rest().await?;
    }
    run.record(Figure::StuckLag, lags.iter().max().copied().unwrap_or_default());
    run.note(format!("each round: {lags:.2?}"));
    Ok(())
}

/// The engine stays stopped until the lag is known, so only the standby can have made the write.
async fn round(rig: &mut Rig) -> anyhow::Result<Option<Duration>> {
    let group = rig.pick_group();
    rig.stage([group]).await?;
    let leader = rig.replicas.leader().await?;
    // An engine that is still at work may hold a lock, and stopping it then would stall the election too.
    sleep(POLL).await;

    let window = Window::open(rig.aws());
    let stopped = Instant::now();
    let _stuck = leader.stop_main_thread()?;
    let registration = rig.edit(group, Edit::ADD).await?.pop().context("the edit changed nothing")?;
    Ok(window.lags_within(&[Change { at: stopped, ..registration }], PATIENCE).await.pop().flatten())
}
