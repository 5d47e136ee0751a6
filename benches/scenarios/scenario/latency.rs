//! With tokens to spare, how long does one new pod take from its slice to AWS?

use std::time::Duration;

use tokio::time::sleep;

use crate::lag::Window;
use crate::report::Figure;
use crate::rig::{Edit, Rig};
use crate::run::Run;

const GROUPS: usize = 20;
const SAMPLES: usize = 100;
/// Well inside the write quota, and long enough for the last change's bookkeeping to end.
const PAUSE: Duration = Duration::from_millis(400);

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let samples = (0..run.scaled(SAMPLES)).map(|sample| sample % GROUPS);
    Rig::synced(run, GROUPS, samples).await
}

pub async fn measure(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    let window = Window::open(rig.aws());
    let mut changes = Vec::new();
    for sample in 0..run.scaled(SAMPLES) {
        run.status(format!("adding pod {}", sample + 1));
        changes.extend(rig.edit(sample % GROUPS, Edit::ADD).await?);
        sleep(PAUSE).await;
    }
    let lags = window.served(&changes).await?;
    run.record(Figure::LatencyP50, lags.percentile(50));
    run.record(Figure::LatencyP99, lags.percentile(99));
    // The peer rereads a group that it has written to, so its first change to each is quicker.
    let firsts = window.served(&changes[..GROUPS.min(changes.len())]).await?;
    run.note(format!("median for each group's first change: {:.0?}", firsts.percentile(50)));
    Ok(())
}
