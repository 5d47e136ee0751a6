//! Sharing the account with a client that neither backs off nor retries.

use std::convert::Infallible;
use std::time::Duration;

use testbed::aws::{Aws, GroupSpec, Request, Target};
use tokio::time::interval;

use crate::lag::{self, Window};
use crate::report::Figure;
use crate::rig::{Edit, Rig};
use crate::run::Run;

const GROUPS: usize = 40;
const NEIGHBOUR: &str = "neighbour";
const NEIGHBOUR_WRITES_PER_SECOND: u32 = 3;

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let groups = run.scaled(GROUPS);
    Rig::synced(run, groups, 0..groups).await
}

pub async fn measure(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    run.status("competing for tokens");
    let aws = rig.aws();
    let write = Request::RegisterTargets {
        group: aws.create_group(GroupSpec::ip(NEIGHBOUR)),
        targets: vec![Target::new("10.255.255.1", 80).into()],
    };
    // Its own calls empty the write bucket, which leaves the others as they would be.
    while aws.call(NEIGHBOUR, write.clone()).await.is_ok() {}

    let window = Window::open(aws);
    let ours = async { window.served(&rig.edit_all(0..rig.groups(), Edit::ADD).await?).await };
    let lags = tokio::select! {
        lags = ours => lags?,
        never = keep_writing(aws, &write) => match never {},
    };

    let calls = window.calls();
    let (theirs, ours): (Vec<_>, Vec<_>) = calls.iter().partition(|call| call.caller == NEIGHBOUR);
    let attempts = theirs.len().max(1) as f64;
    run.record(Figure::NeighbourSpan, lags.span());
    run.record(Figure::NeighbourThrottled, lag::throttled(ours));
    run.record(Figure::NeighbourRefused, 100.0 * lag::throttled(theirs) as f64 / attempts);
    Ok(())
}

async fn keep_writing(aws: &Aws, write: &Request) -> Infallible {
    let mut pace = interval(Duration::from_secs(1) / NEIGHBOUR_WRITES_PER_SECOND);
    // The first tick is at once, when the bucket is known to be empty.
    pace.tick().await;
    loop {
        pace.tick().await;
        // The journal has the outcome.
        let _ = aws.call(NEIGHBOUR, write.clone()).await;
    }
}
