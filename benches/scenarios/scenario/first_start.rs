//! A controller meets 1,500 bindings whose groups are already right, and must read them all.
//! Does a binding that changes meanwhile have to wait for that?

use std::time::{Duration, Instant};

use testbed::PodSize;
use tokio::time::interval;

use crate::lag::{self, Window};
use crate::report::Figure;
use crate::rig::{Edit, Rates, Rig};
use crate::run::Run;

const BINDINGS: usize = 1500;
const CHANGES: usize = 20;
const CHANGE_EVERY: Duration = Duration::from_secs(1);

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    Rig::build(run, run.scaled(BINDINGS), PodSize::Realistic).await
}

pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let groups: Vec<_> = (0..run.scaled(CHANGES)).map(|_| rig.pick_group()).collect();
    rig.stage(groups.iter().copied()).await?;

    run.status("starting");
    let window = Window::open(rig.aws());
    let started = Instant::now();
    rig.start_replicas(Rates::Default).await?;
    // Until then the controller is still listing, and a change is just part of what it finds.
    rig.until_read(run, 1).await?;
    let listed = started.elapsed();

    run.status("changing bindings during the first reads");
    let mut changes = Vec::new();
    let mut pace = interval(CHANGE_EVERY);
    for group in groups {
        pace.tick().await;
        changes.extend(rig.edit(group, Edit::ADD).await?);
    }
    rig.until_all_read(run).await?;
    let read_all = started.elapsed();
    run.record(Figure::FirstStartLag, window.served(&changes).await?.worst());
    run.record(Figure::FirstStartReadAll, read_all);
    rig.settle(run).await?;

    let calls = window.calls();
    let unchanged = lag::for_unchanged_groups(&calls, &changes);
    run.record(Figure::FirstStartNeedlessWrites, unchanged.iter().filter(|call| call.action.is_write()).count());
    run.record(Figure::FirstStartThrottled, lag::throttled(&calls));
    run.note(format!("the first read came {listed:.1?} after the processes started"));
    Ok(())
}
