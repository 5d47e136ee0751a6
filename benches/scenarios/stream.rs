//! The same edit to one group after another.

use std::time::Duration;

use tokio::time::sleep;

use crate::lag::Change;
use crate::rig::{Edit, Rig};

/// Long enough for a controller to have seen a pod.
const STAGING: Duration = Duration::from_millis(500);

/// Each edit adds one pod, which is created a step before its slice lists it.
pub struct Stream {
    edit: Edit,
    next: usize,
    pub changes: Vec<Change>,
}

impl Stream {
    pub async fn start(rig: &mut Rig, edit: Edit) -> anyhow::Result<Self> {
        let next = Self::stage(rig).await?;
        sleep(STAGING).await;
        Ok(Self { edit, next, changes: Vec::new() })
    }

    pub async fn change(&mut self, rig: &mut Rig) -> anyhow::Result<()> {
        self.changes.extend(rig.edit(self.next, self.edit).await?);
        self.next = Self::stage(rig).await?;
        Ok(())
    }

    async fn stage(rig: &mut Rig) -> anyhow::Result<usize> {
        let group = rig.pick_group();
        rig.stage([group]).await?;
        Ok(group)
    }
}
