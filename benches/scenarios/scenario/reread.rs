//! LBC v2.5's leader is killed. Its successor rereads 1,500 groups, on all of the account's quota,
//! and a change waits for its group's turn. How long does it wait when tgsync assists?

use std::collections::HashSet;
use std::time::{Duration, Instant};

use testbed::aws::Settings;
use tokio::time::{interval, sleep};

use super::assist::{AFTERMATH, start_assistants};
use crate::lag::{self, Change, Lags, Window};
use crate::report::Figure;
use crate::rig::{Edit, Rates, Rig, Stop};
use crate::run::Run;
use crate::stream::Stream;
use crate::wait::Patience;

const BINDINGS: usize = 1500;
const CHANGE_EVERY: Duration = Duration::from_secs(1);

/// LBC's first start runs without quotas or latency.
pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let mut rig = Rig::build_for_peer(run, run.scaled(BINDINGS)).await?;
    rig.aws().configure(|settings| *settings = Settings { latency: Duration::ZERO, ..Settings::unlimited() });
    rig.sync(run).await?;
    rig.aws().configure(|settings| *settings = Settings::default());
    Ok(rig)
}

pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let mut assistants = start_assistants(run, rig).await?;
    let window = Window::open(rig.aws());
    let (changes, lags) = failover(run, rig, "assisted").await?;
    run.record(Figure::RereadLag, lags.worst());
    run.note(format!("tgsync's reasons for its writes: {:?}", assistants.leader().await?.assists_by_reason().await?));
    sleep(AFTERMATH).await;
    run.record_all(Figure::RereadFlaps, lag::missteps(&window.calls(), &changes));
    assistants.dismiss(Stop::Sigterm).await?;

    rig.start_replicas(Rates::Default).await?;
    rig.rest().await?;
    let (_, lags) = failover(run, rig, "alone").await?;
    run.record_for_peer(Figure::RereadLag, lags.worst());
    Ok(())
}

/// Adds pods from the kill until the successor has read every group.
async fn failover(run: &Run, rig: &mut Rig, how: &str) -> anyhow::Result<(Vec<Change>, Lags)> {
    let mut stream = Stream::start(rig, Edit::ADD).await?;
    let leader = rig.replicas.take_leader().await?;
    let successor = rig.replicas.only()?.name().to_owned();
    let window = Window::open(rig.aws());
    let killed = Instant::now();
    leader.signal(Stop::Sigkill)?;

    let patience = Patience::new("LBC's successor to read every group");
    let mut pace = interval(CHANGE_EVERY);
    let mut read = 0;
    while read < rig.groups() {
        pace.tick().await;
        stream.change(rig).await?;
        let mut calls = window.calls();
        calls.retain(|call| call.caller == successor);
        read = lag::groups_read(&calls).collect::<HashSet<_>>().len();
        run.status(format!("{how}: LBC has reread {read} of {} groups", rig.groups()));
        rig.replicas.check_alive()?;
        patience.check()?;
    }
    let reread = killed.elapsed();
    let lags = window.served(&stream.changes).await?;
    let spread = [50, 90, 99].map(|percent| lags.percentile(percent));
    run.note(format!("{how}: {} changes, whose lags' 50th, 90th and 99th percentiles are {spread:.2?}", lags.0.len()));
    run.note(format!("{how}: all reread {reread:.1?} after the kill; {}", lag::by_caller(&window.calls())));
    Ok((stream.changes, lags))
}
