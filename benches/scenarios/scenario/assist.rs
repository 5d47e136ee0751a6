//! Does `assist` keep out of a healthy LBC's way, and step in when it dies?

use std::ops::Range;
use std::time::Duration;

use kube::api::ListParams;
use testbed::aws::Settings;
use tokio::time::{interval, sleep};

use crate::lag::{self, Change, Window};
use crate::report::Figure;
use crate::rig::{Edit, REFILL, Rates, Replicas, Rig, Setup, Stop};
use crate::run::Run;
use crate::stream::Stream;
use crate::wait::Patience;

/// LBC treats a group differently once it has written to it, so each half of the comparison has its own.
const GROUPS_EACH: usize = 100;
/// Past the 15 s that a dead LBC's Lease lasts.
const KILLED_CHANGES: usize = 25;
const CHANGE_EVERY: Duration = Duration::from_secs(1);
/// A write that repeats another's counts if it comes this soon after the last change was served.
pub const AFTERMATH: Duration = Duration::from_secs(15);

pub struct Figures {
    writes: Figure,
    span: Figure,
    killed_lag: Figure,
    flaps: Figure,
}

pub const CURRENT: Figures = Figures {
    writes: Figure::AssistWrites,
    span: Figure::AssistSpan,
    killed_lag: Figure::AssistKilledLag,
    flaps: Figure::AssistFlaps,
};

pub const OLD: Figures = Figures {
    writes: Figure::OldAssistWrites,
    span: Figure::OldAssistSpan,
    killed_lag: Figure::OldAssistKilledLag,
    flaps: Figure::OldAssistFlaps,
};

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let groups = 2 * run.scaled(GROUPS_EACH);
    let mut rig = Rig::build_for_peer(run, groups).await?;
    rig.stage(0..groups).await?;
    rig.sync(run).await?;
    Ok(rig)
}

pub async fn measure(run: &Run, rig: &mut Rig, figures: Figures) -> anyhow::Result<()> {
    let half = rig.groups() / 2;
    let alone = Backlog::work_off(run, rig, "alone", 0..half).await?;
    let assistants = start_assistants(run, rig).await?;
    let window = Window::open(rig.aws());
    let assisted = Backlog::work_off(run, rig, "assisted", half..2 * half).await?;
    run.record(figures.writes, 100.0 * assisted.writes as f64 / alone.writes as f64);
    run.record(figures.span, 100.0 * assisted.span.div_duration_f64(alone.span));

    run.status("changing pods with LBC dead");
    let mut stream = Stream::start(rig, Edit::SWAP).await?;
    rig.replicas.dismiss(Stop::Sigkill).await?;
    let mut pace = interval(CHANGE_EVERY);
    for _ in 0..run.scaled(KILLED_CHANGES) {
        pace.tick().await;
        stream.change(rig).await?;
    }
    let lags = window.served(&stream.changes).await?;
    run.record(figures.killed_lag, lags.worst());
    run.note(format!("with LBC dead, the median lag was {:.2?}", lags.percentile(50)));
    run.note(format!("tgsync's reasons for its writes: {:?}", assistants.leader().await?.assists_by_reason().await?));

    sleep(REFILL).await;
    run.record_all(figures.flaps, lag::missteps(&window.calls(), &[assisted.changes, stream.changes].concat()));
    assistants.check_alive()
}

/// Two warm replicas in `assist`, with default settings. Earlier ones, free of quotas, have written the records.
pub async fn start_assistants(run: &Run, rig: &Rig) -> anyhow::Result<Replicas> {
    run.status("starting tgsync");
    let mut assistants = Replicas::new(run.contender.clone(), Setup::Assisting);
    rig.aws().configure(|settings| *settings = Settings::unlimited());
    assistants.fill(&rig.bed, Rates::Raised).await?;
    let patience = Patience::new("tgsync's records");
    while rig.records().list_metadata(&ListParams::default()).await?.items.len() < rig.groups() {
        assistants.pause(&patience).await?;
        assistants.until_idle().await?;
    }
    assistants.until_idle().await?;
    assistants.dismiss(Stop::Sigterm).await?;

    rig.aws().configure(|settings| *settings = Settings::default());
    assistants.fill(&rig.bed, Rates::Default).await?;
    assistants.until_idle().await?;
    rig.rest().await?;
    Ok(assistants)
}

struct Backlog {
    changes: Vec<Change>,
    writes: usize,
    span: Duration,
}

impl Backlog {
    async fn work_off(run: &Run, rig: &Rig, how: &str, groups: Range<usize>) -> anyhow::Result<Self> {
        run.status(format!("LBC works off a backlog, {how}"));
        let window = Window::open(rig.aws());
        let changes = rig.edit_all(groups, Edit::SWAP).await?;
        let span = window.served(&changes).await?.span();
        sleep(AFTERMATH).await;
        let calls = window.calls();
        run.note(format!("{how}: {span:.2?}; {}", lag::by_caller(&calls)));
        Ok(Self { changes, writes: lag::writes(&calls).count(), span })
    }
}
