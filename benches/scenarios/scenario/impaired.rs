//! The leader lives, but it or the API server is slow or half broken. How long does a change wait?

use std::time::{Duration, Instant};

use testbed::aws::{Effect, Fault};
use testbed::{DeadWebhook, PodSize};
use tokio::time::{interval, sleep};

use crate::lag::Window;
use crate::report::Figure;
use crate::rig::{Edit, Rig, Setup};
use crate::run::Run;
use crate::stream::Stream;
use crate::wait::Patience;

const GROUPS: usize = 20;
const ROUNDS: usize = 3;
const SLOW_WRITES_SECONDS: usize = 90;
const SLOW_LINK: Duration = Duration::from_millis(1600);

pub async fn prepare(run: &Run, setup: Setup) -> anyhow::Result<Rig> {
    let mut rig = Rig::build(run, GROUPS, PodSize::Small).await?;
    rig.replicas.set_up(setup);
    rig.sync(run).await?;
    Ok(rig)
}

/// Every write takes 2 to 5 s, while a group swaps a pod every other second.
pub async fn slow_writes(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let window = Window::open(rig.aws());
    let mut stream = Stream::start(rig, Edit::SWAP).await?;
    let webhook = DeadWebhook::install(&rig.bed.cluster, 2000..5000).await?;
    let mut pace = interval(Duration::from_secs(2));
    for _ in 0..run.scaled(SLOW_WRITES_SECONDS) / 2 {
        pace.tick().await;
        stream.change(rig).await?;
    }
    run.record(Figure::SlowWritesLag, window.served(&stream.changes).await?.worst());
    run.note(format!("the Lease lasted {:?} s", rig.replicas.leader().await?.lease_duration().await));

    webhook.remove().await?;
    let ended = Instant::now();
    run.status("waiting for a short Lease");
    rig.replicas.until_lease_is_short().await?;
    run.record(Figure::SlowWritesRecovery, ended.elapsed());
    Ok(())
}

/// The time runs until the standby leads and has made a change.
pub async fn slow_link(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let mut times = Vec::new();
    for _ in 0..run.scaled(ROUNDS) {
        let group = staged_group(rig).await?;
        let slow = rig.replicas.leader().await?;
        let (proxy, began) = (slow.daemon()?.proxy(), Instant::now());
        proxy.delay(SLOW_LINK);
        swap_a_pod(rig, group).await?;
        let patience = Patience::new("the standby to lead");
        while rig.replicas.leader().await?.name() == slow.name() {
            rig.replicas.pause(&patience).await?;
        }
        times.push(began.elapsed());
        proxy.delay(Duration::ZERO);
    }
    record_worst(run, Figure::SlowLinkTakeover, &times);
    Ok(())
}

pub async fn expired_credentials(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let mut lags = Vec::new();
    for _ in 0..run.scaled(ROUNDS) {
        let group = staged_group(rig).await?;
        let expired = Effect::Error { status: 400, code: "ExpiredToken".to_owned() };
        let fault = rig.aws().inject(Fault::new(expired).caller(rig.replicas.leader().await?.name()));
        lags.push(swap_a_pod(rig, group).await?);
        fault.release();
    }
    record_worst(run, Figure::CredentialsLag, &lags);
    Ok(())
}

/// All kinds are withheld. Each round begins at another moment in the life of the watches.
pub async fn withheld_events(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let mut lags = Vec::new();
    for round in 0..run.scaled(ROUNDS) {
        let group = staged_group(rig).await?;
        sleep(Duration::from_secs(6 * round as u64)).await;
        let filter = rig.replicas.leader().await?.daemon()?.watch_filter();
        filter.withhold("/");
        lags.push(swap_a_pod(rig, group).await?);
        filter.restore();
    }
    record_worst(run, Figure::WithheldLag, &lags);
    Ok(())
}

/// Returns once the replicas have got over the last round.
async fn staged_group(rig: &mut Rig) -> anyhow::Result<usize> {
    let group = rig.pick_group();
    rig.stage([group]).await?;
    rig.rest().await?;
    rig.replicas.until_lease_is_short().await?;
    Ok(group)
}

async fn swap_a_pod(rig: &Rig, group: usize) -> anyhow::Result<Duration> {
    let window = Window::open(rig.aws());
    Ok(window.served(&rig.edit(group, Edit::SWAP).await?).await?.worst())
}

fn record_worst(run: &Run, figure: Figure, rounds: &[Duration]) {
    run.record(figure, rounds.iter().max().copied().unwrap_or_default());
    run.note(format!("each round: {rounds:.2?}"));
}
