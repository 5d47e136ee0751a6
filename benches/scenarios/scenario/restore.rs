//! The fleet's etcd is restored from a snapshot, so that resource versions run backwards.

use std::collections::HashSet;
use std::time::Instant;

use testbed::Versions;

use crate::lag::{self, Window};
use crate::report::Figure;
use crate::rig::{Edit, Rig};
use crate::run::Run;
use crate::wait::Patience;

/// Groups that swap a pod after the snapshot.
const CHANGED: usize = 20;

/// The clock runs from when the API server reports ready again.
pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let groups: Vec<_> = (0..run.scaled(CHANGED)).map(|_| rig.pick_group()).collect();
    let published: Vec<_> = groups.iter().map(|group| rig.app(*group).pods()).collect();
    let backup = rig.bed.cluster.back_up().await?;
    rig.stage(groups.iter().copied()).await?;
    for group in &groups {
        let window = Window::open(rig.aws());
        window.served(&rig.edit(*group, Edit::SWAP).await?).await?;
    }
    rig.rest().await?;

    run.status("restoring etcd");
    let window = Window::open(rig.aws());
    rig.bed.cluster.restore(&backup, Versions::RunBackwards).await?;
    let restored = Instant::now();
    for (group, pods) in groups.iter().zip(published) {
        rig.app(*group).assume_published(pods);
    }
    let patience = Patience::new("the groups to follow the restore");
    while !groups.iter().all(|group| rig.app(*group).is_in_sync()) {
        rig.replicas.pause(&patience).await?;
    }
    run.record(Figure::RestoreLag, restored.elapsed());
    while lag::groups_read(&window.calls()).collect::<HashSet<_>>().len() < rig.groups() {
        rig.replicas.pause(&patience).await?;
    }
    run.record(Figure::RestoreReadAll, restored.elapsed());

    let changed: HashSet<_> = groups.iter().map(|group| rig.arn(*group)).collect();
    let calls = window.calls();
    let needless = lag::writes(&calls).filter(|call| call.group.as_deref().is_none_or(|arn| !changed.contains(arn)));
    run.record(Figure::RestoreNeedlessWrites, needless.count());
    rig.rest().await
}
