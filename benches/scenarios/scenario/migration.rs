//! From LBC to `own` and back, while pods are swapped and bindings deleted.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams};
use testbed::Process;
use testbed::aws::{Action, Target};
use tokio::time::{interval, sleep};

use crate::lag::{self, Change, Window};
use crate::report::Figure;
use crate::rig::{Edit, Rates, Replicas, Rig, Setup, Stop, foreign_target};
use crate::run::Run;
use crate::wait::POLL;

/// The groups whose pods are swapped. Every other group is shared, here and among the doomed.
const CHURNING: usize = 12;
/// A plain and a shared binding are deleted at each of five moments.
const DOOMED: usize = 10;
const CHANGE_EVERY: Duration = Duration::from_secs(1);
/// How long each controller is left at work.
const TENURE: Duration = Duration::from_secs(15);
/// How long there is no controller, before the next is started.
const GAP: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(60);

fn is_shared(group: usize) -> bool {
    group % 2 == 1
}

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let mut rig = Rig::build_for_peer(run, CHURNING + DOOMED).await?;
    for group in (0..rig.groups()).filter(|group| is_shared(*group)) {
        rig.share(group).await?;
    }
    rig.sync(run).await?;
    Ok(rig)
}

pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let mut lbc = std::mem::replace(&mut rig.replicas, Replicas::new(run.contender.clone(), Setup::Plain));
    let window = Window::open(rig.aws());
    let mut swaps = Vec::new();
    let (stop, mut stopped) = tokio::sync::oneshot::channel();
    let churn = async {
        let mut pace = interval(CHANGE_EVERY);
        for group in (0..CHURNING).cycle() {
            rig.stage([group]).await?;
            pace.tick().await;
            swaps.extend(rig.edit(group, Edit::SWAP).await?);
            if stopped.try_recv().is_ok() {
                break;
            }
        }
        anyhow::Ok(())
    };
    let journey = async {
        let deletions = there_and_back(run, rig, &mut lbc).await;
        let _ = stop.send(());
        deletions
    };
    let ((), deletions) = tokio::try_join!(churn, journey)?;
    rig.replicas = lbc;

    run.status("waiting for LBC to finish");
    let started = Instant::now();
    while started.elapsed() < PATIENCE && !(wrong_groups(rig).is_empty() && stuck(rig).await?.is_empty()) {
        sleep(POLL).await;
    }
    rig.rest().await?;
    let calls = window.calls();
    run.record_all(Figure::MigrationMissteps, lag::missteps(&calls, &[swaps.as_slice(), &deletions].concat()));
    run.record_all(Figure::MigrationStuck, stuck(rig).await?);
    run.record_all(Figure::MigrationWrong, wrong_groups(rig));
    let worst = window.lags(&swaps).into_iter().flatten().max().unwrap_or_default();
    run.note(format!("{} swaps, with a worst lag of {worst:.1?}; {}", swaps.len() / 2, lag::by_caller(&calls)));
    Ok(())
}

/// Returns the removals that the deleted bindings call for.
async fn there_and_back(run: &Run, rig: &Rig, lbc: &mut Replicas) -> anyhow::Result<Vec<Change>> {
    let mut doomed = Doomed { rig, next: CHURNING, removals: Vec::new() };
    let mut tgsync = Replicas::new(run.contender.clone(), Setup::Plain);
    sleep(GAP).await;

    run.status("switching to tgsync");
    lbc.dismiss(Stop::Sigterm).await?;
    doomed.delete_pair().await?;
    sleep(GAP).await;
    tgsync.fill(&rig.bed, Rates::Default).await?;
    tgsync.leader().await?;
    doomed.delete_pair().await?;
    sleep(TENURE).await;
    // Otherwise LBC would cover for it later.
    for app in (CHURNING..doomed.next).map(|group| rig.app(group)) {
        ensure!(app.bindings().get_opt(app.name()).await?.is_none(), "tgsync did not let {} go", app.name());
    }

    run.status("switching back");
    // These are caught in the middle of their cleanup.
    doomed.delete_pair().await?;
    tgsync.dismiss(Stop::Sigterm).await?;
    doomed.delete_pair().await?;
    sleep(GAP).await;
    detach(rig).await?;
    lbc.fill(&rig.bed, Rates::Default).await?;
    lbc.leader().await?;
    doomed.delete_pair().await?;
    sleep(TENURE).await;
    Ok(doomed.removals)
}

async fn detach(rig: &Rig) -> anyhow::Result<()> {
    let mut command = Command::new(rig.bed.binary());
    command.args(["detach", "--to", "lbc"]).env_clear().envs(rig.aws().env("detach"));
    let process = Process::spawn("tgsync detach", command.env("KUBECONFIG", rig.bed.cluster.kubeconfig()))?;
    let status = process.exited().await?;
    ensure!(status.success(), "`tgsync detach` ended with {status}\n{}", process.log_tail());
    Ok(())
}

struct Doomed<'a> {
    rig: &'a Rig,
    next: usize,
    removals: Vec<Change>,
}

impl Doomed<'_> {
    async fn delete_pair(&mut self) -> anyhow::Result<()> {
        for app in [self.next, self.next + 1].map(|group| self.rig.app(group)) {
            let (action, at) = (Action::DeregisterTargets, Instant::now());
            let removal = |target| Change { action, group: app.arn().to_owned(), target, at };
            self.removals.extend(app.wanted().into_iter().map(removal));
            let deleted = app.bindings().delete(app.name(), &DeleteParams::default()).await;
            deleted.with_context(|| format!("deleting binding {}", app.name()))?;
        }
        self.next += 2;
        Ok(())
    }
}

fn wrong_groups(rig: &Rig) -> Vec<String> {
    let wrong = |group| {
        let app = rig.app(group);
        let mut wanted: BTreeSet<Target> = if group < CHURNING { app.wanted() } else { BTreeSet::new() };
        wanted.extend(is_shared(group).then(foreign_target));
        let members = rig.aws().members(app.arn());
        (members != wanted).then(|| format!("{} holds {members:?}, not {wanted:?}", app.name()))
    };
    (0..rig.groups()).filter_map(wrong).collect()
}

/// Objects whose deletion hangs, and those whose deletion would, because LBC does not serve their finalizer.
async fn stuck(rig: &Rig) -> anyhow::Result<Vec<String>> {
    let (app, all) = (rig.app(0), ListParams::default());
    let bindings = app.bindings().list(&all).await?.into_iter().map(|object| ("binding", object.metadata));
    let ledgers = app.api::<ConfigMap>().list(&all).await?.into_iter().map(|object| ("ConfigMap", object.metadata));
    let stuck = bindings.chain(ledgers).filter_map(|(kind, metadata)| {
        let finalizers = metadata.finalizers.unwrap_or_default();
        let unserved = finalizers.iter().any(|name| kind != "binding" || name != "elbv2.k8s.aws/resources");
        let name = metadata.name.unwrap_or_default();
        (unserved || metadata.deletion_timestamp.is_some()).then(|| format!("{kind} {name} has {finalizers:?}"))
    });
    Ok(stuck.collect())
}
