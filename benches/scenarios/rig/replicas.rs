//! A contender's leader and standby, through any number of replacements.

use std::time::Duration;

use anyhow::{bail, ensure};
use futures::future::join_all;
use testbed::{Testbed, Webhooks};
use tokio::time::sleep;

use super::{Contender, Rates, Replica, Setup, Stop};
use crate::wait::{POLL, Patience};

const WANTED: usize = 2;
const IDLE_SAMPLE: Duration = Duration::from_secs(1);
/// A replica that uses less of a sample than this is not listing or reconciling.
const IDLE_CPU: Duration = Duration::from_millis(50);

pub struct Replicas {
    contender: Contender,
    setup: Setup,
    webhooks: Option<Webhooks>,
    running: Vec<Replica>,
    started: usize,
    /// The peak memory of those that are gone, in bytes.
    past_peak: u64,
}

impl Replicas {
    pub fn new(contender: Contender, setup: Setup) -> Self {
        Self { contender, setup, webhooks: None, running: Vec::new(), started: 0, past_peak: 0 }
    }

    pub async fn fill(&mut self, bed: &Testbed, rates: Rates) -> anyhow::Result<()> {
        while self.running.len() < WANTED {
            self.started += 1;
            let name = format!("{}-{}", self.contender.name(), self.started);
            let webhooks = self.webhooks.as_ref();
            self.running.push(Replica::start(&self.contender, bed, &name, rates, self.setup, webhooks).await?);
        }
        Ok(())
    }

    pub fn all(&self) -> &[Replica] {
        &self.running
    }

    /// The standby, once the leader has been taken.
    pub fn only(&self) -> anyhow::Result<&Replica> {
        match self.running.as_slice() {
            [replica] => Ok(replica),
            others => bail!("expected one replica, not {}", others.len()),
        }
    }

    /// Hands over the leader, still running, for the caller to stop.
    pub async fn take_leader(&mut self) -> anyhow::Result<Replica> {
        let index = self.until_led().await?;
        let leader = self.running.remove(index);
        self.past_peak = self.past_peak.max(leader.peak_rss_bytes()?);
        Ok(leader)
    }

    pub async fn leader(&self) -> anyhow::Result<&Replica> {
        Ok(&self.running[self.until_led().await?])
    }

    /// Stops every replica, and forgets their peak memory.
    pub async fn dismiss(&mut self, signal: Stop) -> anyhow::Result<()> {
        for replica in &self.running {
            replica.signal(signal)?;
        }
        for replica in std::mem::take(&mut self.running) {
            replica.exited().await?;
        }
        self.past_peak = 0;
        Ok(())
    }

    /// Waits until one leads, all are ready, and none is busy.
    pub async fn until_idle(&self) -> anyhow::Result<()> {
        self.until_led().await?;
        let patience = Patience::new("the replicas to be ready and idle");
        loop {
            let ready = join_all(self.running.iter().map(Replica::is_ready)).await;
            if !ready.contains(&false) && self.busiest(IDLE_SAMPLE).await? < IDLE_CPU {
                return Ok(());
            }
            self.pause(&patience).await?;
        }
    }

    /// Waits until the Lease is at its shortest. Returns whether it was longer.
    pub async fn until_lease_is_short(&self) -> anyhow::Result<bool> {
        let patience = Patience::new("a short Lease");
        let mut was_longer = false;
        while self.leader().await?.lease_duration().await.is_some_and(|it| it > self.setup.shortest_lease()) {
            was_longer = true;
            self.pause(&patience).await?;
        }
        Ok(was_longer)
    }

    /// Later replicas are deployed in this way.
    pub fn set_up(&mut self, setup: Setup) {
        self.setup = setup;
    }

    /// Later replicas serve these.
    pub fn serve(&mut self, webhooks: Webhooks) {
        self.webhooks = Some(webhooks);
    }

    /// The most CPU time that any replica uses in the coming `period`.
    pub async fn busiest(&self, period: Duration) -> anyhow::Result<Duration> {
        let before = self.cpu_times()?;
        sleep(period).await;
        let used = self.cpu_times()?.into_iter().zip(before).map(|(after, before)| after - before);
        Ok(used.max().unwrap_or_default())
    }

    /// The most that any replica, running or gone, has had resident.
    pub fn peak_mebibytes(&self) -> anyhow::Result<f64> {
        let mut peak = self.past_peak;
        for replica in &self.running {
            peak = peak.max(replica.peak_rss_bytes()?);
        }
        Ok(peak as f64 / f64::from(1 << 20))
    }

    /// One pause in a wait, which ends early if a replica has died.
    pub async fn pause(&self, patience: &Patience) -> anyhow::Result<()> {
        self.check_alive()?;
        patience.check()?;
        sleep(POLL).await;
        Ok(())
    }

    pub fn check_alive(&self) -> anyhow::Result<()> {
        for replica in &self.running {
            ensure!(replica.is_running(), "a replica exited\n{}", replica.log_tail());
        }
        Ok(())
    }

    async fn until_led(&self) -> anyhow::Result<usize> {
        let patience = Patience::new("a leader");
        loop {
            let leading = join_all(self.running.iter().map(Replica::is_leader)).await;
            if let Some(index) = leading.iter().position(|leads| *leads) {
                return Ok(index);
            }
            self.pause(&patience).await?;
        }
    }

    fn cpu_times(&self) -> anyhow::Result<Vec<Duration>> {
        self.check_alive()?;
        self.running.iter().map(|replica| replica.cpu_time()).collect()
    }
}
