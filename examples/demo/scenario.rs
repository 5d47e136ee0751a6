//! The script: a first start, a shutdown and a crash, while pods keep changing. Then a drain.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::pending;
use std::path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use testbed::tools::{self, Tool};
use testbed::{Daemon, Fleet, FleetSpec, Metrics, PodSize, Testbed, wait};
use tokio::time::sleep;

use crate::churn::{Churn, PODS_EACH};
use crate::report::{self, Takeover};
use crate::status::{Calls, Status};
use crate::view::{View, duration};
use crate::{Args, binary, drain};

/// How long the steady state is shown before each stop.
const LULL: Duration = Duration::from_secs(4);
/// A first start reads every group once, at several a second.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Stop {
    Shutdown,
    Crash,
}

struct Stage<'a> {
    view: &'a View,
    bed: &'a Testbed,
    churn: Churn,
    replicas: RefCell<Vec<Rc<Daemon>>>,
    started: Cell<u32>,
}

pub async fn play(args: &Args, view: &View) -> Result<()> {
    let tgsync = match &args.tgsync {
        Some(path) => path::absolute(path)?,
        None => {
            view.event("Building tgsync");
            binary::build().await?
        }
    };
    let kubectl = match args.keep {
        true => Some(tools::find(Tool::Kubectl).await?),
        false => None,
    };
    view.event("Starting etcd, kube-apiserver and a simulated AWS with the real rate limits");
    let bed = Testbed::start(&tgsync).await?;

    let bindings = args.bindings;
    view.event(&format!("Creating {bindings} bindings of {PODS_EACH} pods each"));
    let spec = FleetSpec { apps: bindings.into(), pods_each: PODS_EACH, pod_size: PodSize::Small, preregistered: true };
    let progress = |done| view.progress(format!("  {done} of {bindings}"));
    let apps = Fleet::create(&bed, spec, progress).await?;

    let stage = Stage {
        view,
        bed: &bed,
        churn: Churn::new(bed.aws.clone(), apps),
        replicas: RefCell::default(),
        started: Cell::new(0),
    };
    let first = stage.start_replica().await?;
    first.wait_leader().await?;

    let script = async {
        view.event("Pods now change twice a second. With no records yet, each group is read once");
        stage.start_replica().await?;
        wait_for_reads(&first, wait::TIMEOUT + FIRST_READ_TIMEOUT * bindings.into()).await?;
        view.event("Every group has a record, so no later leader needs to read them again");
        let takeovers = [stage.fail_over(Stop::Shutdown).await?, stage.fail_over(Stop::Crash).await?];
        view.print(&report::takeovers(&takeovers));
        Ok(())
    };
    stage.with_pods_changing(script).await?;
    view.clear();
    drain::play(&tgsync, view).await?;

    let Some(kubectl) = &kubectl else { return Ok(()) };
    view.event("The first cluster stays up until Ctrl-C. In another shell:");
    view.print(&report::environment(&bed, kubectl, &stage.replicas()));
    stage.with_pods_changing(pending()).await
}

/// With pods changing all the time, some binding is always pending, so this is as quiet as it gets.
async fn wait_for_reads(leader: &Daemon, timeout: Duration) -> Result<()> {
    wait::until_within(timeout, "no group is left to read", async || {
        let unread = |metrics: Metrics| {
            ["first_read", "recovery"].map(|class| metrics.sum("tgsync_queue_depth", &[("class", class)]))
        };
        leader.metrics().await.is_ok_and(|metrics| unread(metrics) == [0.0; 2])
    })
    .await
}

impl Stage<'_> {
    async fn with_pods_changing(&self, script: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            outcome = script => outcome,
            Err(error) = self.churn.run() => Err(error.context("changing pods")),
            never = self.churn.follow() => match never {},
            never = self.show() => match never {},
        }
    }

    fn replicas(&self) -> Vec<Rc<Daemon>> {
        self.replicas.borrow().clone()
    }

    async fn start_replica(&self) -> Result<Rc<Daemon>> {
        self.started.update(|count| count + 1);
        let name = format!("tgsync-{}", self.started.get());
        self.view.event(&format!("Starting {name}"));
        let daemon = Rc::new(self.bed.daemon(&name, json!({})).await?);
        self.replicas.borrow_mut().push(daemon.clone());
        daemon.wait_ready().await?;
        Ok(daemon)
    }

    /// Stops the leader, measures the takeover, and starts a new standby.
    async fn fail_over(&self, stop: Stop) -> Result<Takeover> {
        sleep(LULL).await;
        let [mut leader, mut standby] = self.replicas().try_into().ok().context("two replicas run")?;
        if standby.is_leader().await {
            (leader, standby) = (standby, leader);
        }

        let journal_start = self.bed.aws.journal_len();
        let stopped = Instant::now();
        let (signal, meaning) = match stop {
            Stop::Shutdown => leader.terminate().map(|()| ("SIGTERM", "it hands the Lease over")),
            Stop::Crash => leader.kill().map(|()| ("SIGKILL", "its Lease has to run out")),
        }?;
        self.view.event(&format!("{signal} to {}: {meaning}", leader.name()));
        let elected = async { standby.wait_leader().await.map(|()| stopped.elapsed()) };
        let (leading_after, applied) = tokio::try_join!(elected, self.churn.probe())?;
        let serving_after = applied.saturating_duration_since(stopped);
        self.view.event(&format!(
            "{} took over: a change made at the signal was in AWS after {}",
            standby.name(),
            duration(serving_after)
        ));

        leader.exited().await?;
        self.replicas.replace(vec![standby.clone()]);
        self.start_replica().await?;
        wait_for_reads(&standby, wait::TIMEOUT).await?;
        Ok(Takeover {
            signal,
            successor: standby.name().to_owned(),
            leading_after,
            serving_after,
            throttled: Calls::count(&self.bed.aws.journal_since(journal_start)).throttled,
        })
    }

    async fn show(&self) -> Infallible {
        loop {
            let status = Status::take(&self.replicas(), self.churn.lag(), &self.bed.aws.journal()).await;
            self.view.status(&status);
            sleep(self.view.refresh_interval()).await;
        }
    }
}
