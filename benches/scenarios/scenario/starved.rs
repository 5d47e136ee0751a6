//! Busy processes share the cores with the replicas and the API server, while pods keep coming.

use std::process::Command;
use std::time::Duration;

use testbed::Process;
use tokio::time::interval;

use crate::lag::Window;
use crate::report::Figure;
use crate::rig::{Edit, Rig};
use crate::run::Run;
use crate::stream::Stream;

const BUSY_PROCESSES: usize = 8;
const SECONDS: usize = 120;

pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let (window, terms_before) = (Window::open(rig.aws()), terms(rig).await?);
    let mut stream = Stream::start(rig, Edit::ADD).await?;
    let spin = |_| Process::spawn("busy", Command::new("/bin/sh").args(["-c", "while :; do :; done"]));
    let busy = (0..BUSY_PROCESSES).map(spin).collect::<anyhow::Result<Vec<_>>>()?;
    let mut pace = interval(Duration::from_millis(500));
    for _ in 0..run.scaled(SECONDS) * 2 {
        pace.tick().await;
        stream.change(rig).await?;
    }
    run.record(Figure::StarvedLag, window.served(&stream.changes).await?.worst());
    drop(busy);
    run.record(Figure::StarvedTakeovers, terms(rig).await? - terms_before);
    rig.rest().await
}

async fn terms(rig: &Rig) -> anyhow::Result<f64> {
    let mut terms = 0.0;
    for replica in rig.replicas.all() {
        terms += replica.daemon()?.metrics().await?.sum("tgsync_leader_terms_total", &[]);
    }
    Ok(terms)
}
