//! The API server or AWS goes away. How soon after its return is everything right again?

use std::time::{Duration, Instant};

use anyhow::ensure;
use testbed::PodSize;
use testbed::aws::{Effect, Fault};
use tokio::time::{sleep, sleep_until};

use crate::lag::{self, Change, Window};
use crate::report::Figure;
use crate::rig::{Edit, Replica, Replicas, Rig, Setup};
use crate::run::Run;

const GROUPS: usize = 20;
/// Retries are jittered, so the worst of several counts.
const ROUNDS: usize = 3;
/// Groups that swap a pod during the outage, where the API server lets them, and again at its end.
const CHANGED: usize = 4;

#[derive(Clone, Copy, strum::Display)]
enum Outage {
    ApiStopped,
    ApiHanging,
    AwsFailing,
    AwsHanging,
}

pub struct Victim {
    length: Duration,
    outages: [(Outage, Figure); 2],
    missteps: Figure,
}

pub const API_SERVER: Victim = Victim {
    length: Duration::from_secs(25),
    outages: [(Outage::ApiStopped, Figure::ApiStoppedRecovery), (Outage::ApiHanging, Figure::ApiHangingRecovery)],
    missteps: Figure::ApiOutageMissteps,
};

pub const AWS: Victim = Victim {
    length: Duration::from_secs(15),
    outages: [(Outage::AwsFailing, Figure::AwsFailingRecovery), (Outage::AwsHanging, Figure::AwsHangingRecovery)],
    missteps: Figure::AwsOutageMissteps,
};

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let mut rig = Rig::build(run, GROUPS, PodSize::Small).await?;
    rig.replicas = Replicas::new(run.contender.clone(), Setup::Proxied);
    rig.sync(run).await?;
    Ok(rig)
}

/// A replica that exits fails the scenario.
pub async fn measure(run: &Run, rig: &Rig, victim: Victim) -> anyhow::Result<()> {
    let window = Window::open(rig.aws());
    let mut changes = Vec::new();
    for (outage, figure) in victim.outages {
        let mut recoveries = Vec::new();
        for round in 1..=run.scaled(ROUNDS) {
            run.status(format!("{outage}, round {round}"));
            rig.stage((0..CHANGED).chain(0..CHANGED)).await?;
            let mut made = outage.endure(rig, victim.length).await?;
            let ended = Instant::now();
            rig.replicas.check_alive()?;
            made.extend(rig.edit_all(0..CHANGED, Edit::SWAP).await?);
            let lags = window.served(&made).await?;
            recoveries.extend(lags.0.iter().map(|(at, lag)| (*at + *lag).duration_since(ended)).max());
            changes.extend(made);
            rig.rest().await?;
        }
        run.record(figure, recoveries.iter().max().copied().unwrap_or_default());
        run.note(format!("{outage}, each round: {recoveries:.2?}"));
    }
    run.record_all(victim.missteps, lag::missteps(&window.calls(), &changes));
    ensure!((0..rig.groups()).all(|group| rig.app(group).is_in_sync()), "a group ended up wrong");
    Ok(())
}

impl Outage {
    /// Returns at the outage's end, with the changes that were made during it.
    async fn endure(self, rig: &Rig, length: Duration) -> anyhow::Result<Vec<Change>> {
        let end = (Instant::now() + length).into();
        let proxies = || rig.replicas.all().iter().filter_map(Replica::proxy);
        let changing = async {
            sleep(Duration::from_secs(1)).await;
            let changes = rig.edit_all(0..CHANGED, Edit::SWAP).await;
            sleep_until(end).await;
            changes
        };
        let effect = match self {
            Self::ApiStopped => {
                rig.bed.cluster.stop_api_server()?;
                sleep_until(end).await;
                rig.bed.cluster.start_api_server().await?;
                return Ok(Vec::new());
            }
            Self::ApiHanging => {
                proxies().for_each(|proxy| proxy.hold());
                let changes = changing.await;
                proxies().for_each(|proxy| proxy.restore());
                return changes;
            }
            Self::AwsFailing => Effect::Error { status: 503, code: "ServiceUnavailable".to_owned() },
            // Every call that timed out then lands at once, and takes its token.
            Self::AwsHanging => Effect::HoldRequest,
        };
        let fault = rig.aws().inject(Fault::new(effect));
        let changes = changing.await;
        fault.release();
        ensure!(fault.hits() > 0, "no call met the outage");
        changes
    }
}
