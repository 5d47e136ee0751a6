//! The soak's replicas. The eldest is never killed, so that a leak would show in it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::ensure;
use futures::future::join_all;
use serde_json::json;
use testbed::{Daemon, DaemonOptions};
use tokio::time::sleep;

use crate::rig::{Rig, Stop};
use crate::wait::{POLL, Patience};

const REPLICAS: usize = 3;

pub struct Crew<'a> {
    rig: &'a Rig,
    roll: Mutex<Roll>,
}

#[derive(Default)]
struct Roll {
    /// The elder first.
    running: Vec<Arc<Daemon>>,
    /// Kept for their logs and their names.
    gone: Vec<Arc<Daemon>>,
    kills: usize,
}

impl<'a> Crew<'a> {
    pub async fn start(rig: &'a Rig) -> anyhow::Result<Self> {
        let crew = Self { rig, roll: Mutex::default() };
        for _ in 0..REPLICAS {
            crew.recruit().await?;
        }
        Ok(crew)
    }

    pub fn running(&self) -> Vec<Arc<Daemon>> {
        self.roll().running.clone()
    }

    pub fn everyone(&self) -> Vec<Arc<Daemon>> {
        let roll = self.roll();
        [roll.running.as_slice(), &roll.gone].concat()
    }

    pub fn elder(&self) -> Arc<Daemon> {
        self.roll().running[0].clone()
    }

    pub fn is_elder(&self, replica: &Arc<Daemon>) -> bool {
        Arc::ptr_eq(replica, &self.elder())
    }

    /// The replicas that led at the moment when they were signalled.
    pub fn kills(&self) -> usize {
        self.roll().kills
    }

    pub async fn until_led(&self) -> anyhow::Result<Arc<Daemon>> {
        let patience = Patience::new("a leader");
        loop {
            self.check_alive()?;
            let mut running = self.running();
            let leading = join_all(running.iter().map(|replica| replica.is_leader())).await;
            if let Some(index) = leading.iter().position(|leads| *leads) {
                return Ok(running.swap_remove(index));
            }
            patience.check()?;
            sleep(POLL).await;
        }
    }

    /// Stops a replica, and starts another once it has gone.
    pub async fn replace(&self, replica: &Arc<Daemon>, signal: Stop) -> anyhow::Result<()> {
        let led = replica.is_leader().await;
        match signal {
            Stop::Sigterm => replica.terminate()?,
            Stop::Sigkill => replica.kill()?,
            Stop::Sigstop => anyhow::bail!("a frozen replica never goes"),
        }
        {
            let mut roll = self.roll();
            roll.running.retain(|other| !Arc::ptr_eq(other, replica));
            roll.gone.push(replica.clone());
            roll.kills += usize::from(led);
        }
        let status = replica.exited().await?;
        ensure!(signal == Stop::Sigkill || status.success(), "SIGTERM ended in {status}\n{}", replica.log_tail());
        self.recruit().await
    }

    pub fn check_alive(&self) -> anyhow::Result<()> {
        for replica in &self.roll().running {
            ensure!(replica.is_running(), "a replica exited\n{}", replica.log_tail());
        }
        Ok(())
    }

    async fn recruit(&self) -> anyhow::Result<()> {
        let name = format!("tgsync-{}", self.everyone().len());
        // The audit would repair a leak before the next calm could find it.
        let config = json!({"audit": {"enabled": false}});
        let options = DaemonOptions { proxy: true, ..DaemonOptions::default() };
        let replica = self.rig.bed.daemon_with(&name, config, options).await?;
        self.roll().running.push(Arc::new(replica));
        Ok(())
    }

    fn roll(&self) -> MutexGuard<'_, Roll> {
        self.roll.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
