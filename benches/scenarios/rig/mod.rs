//! A testbed with applications in it and one contender's replicas, and the ways to disturb them.

mod lbc;
mod nodes;
mod replica;
mod replicas;

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures::future::try_join_all;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use serde_json::{Value, json};
use testbed::aws::{Action, Aws, Target};
use testbed::{App, Deployments, Fleet, FleetSpec, PodRef, PodSize, Testbed};
use tokio::time::sleep;

pub use lbc::{Lbc, Peers, Release};
pub use nodes::Nodes;
pub use replica::{Rates, Replica, Setup, Stop};
pub use replicas::Replicas;

use crate::lag::{self, Change};
use crate::run::Run;
use crate::wait::Patience;

/// The pods that every application starts with.
pub const PODS: usize = 10;
/// Longer than any bucket takes to fill.
pub const REFILL: Duration = Duration::from_secs(6);

#[derive(Clone)]
pub enum Contender {
    Tgsync(PathBuf),
    Lbc(Lbc),
}

impl Contender {
    pub const TGSYNC: &str = "tgsync";

    pub fn name(&self) -> String {
        match self {
            Self::Tgsync(_) => Self::TGSYNC.to_owned(),
            Self::Lbc(lbc) => lbc.name(),
        }
    }

    pub fn is_tgsync(&self) -> bool {
        matches!(self, Self::Tgsync(_))
    }
}

/// What another cluster has put into every shared group.
pub fn foreign_target() -> Target {
    Target::new("10.9.9.9", 80)
}

/// One write to a slice: it gains staged pods, and loses its oldest.
#[derive(Clone, Copy)]
pub struct Edit {
    pub add: usize,
    pub remove: usize,
}

impl Edit {
    pub const ADD: Self = Self { add: 1, remove: 0 };
    pub const SWAP: Self = Self { add: 1, remove: 1 };
}

/// Groups are numbered from 0. Each belongs to one application.
pub struct Rig {
    // Before the testbed, so that they stop first.
    pub replicas: Replicas,
    deployments: Option<Arc<Deployments>>,
    pub bed: Testbed,
    groups: Vec<Group>,
    /// Every group once, in an order that is the same for every contender.
    shuffled: Vec<usize>,
}

struct Group {
    app: App,
    arn: String,
    staged: Mutex<Vec<PodRef>>,
}

impl Group {
    fn of(app: App) -> Self {
        Self { arn: app.arn().to_owned(), app, staged: Mutex::default() }
    }
}

impl Rig {
    /// Applications whose target groups are already right, and no replica yet.
    pub async fn build(run: &Run, apps: usize, pod_size: PodSize) -> anyhow::Result<Self> {
        run.status("starting the control plane");
        let bed = match &run.contender {
            Contender::Tgsync(binary) => Testbed::start(binary).await?,
            Contender::Lbc(lbc) => lbc.testbed().await?,
        };
        Self::populate(run, bed, run.contender.clone(), apps, pod_size).await
    }

    /// Like [`Self::build`], but the rig's replicas are the peer's. The scenario brings in tgsync.
    pub async fn build_for_peer(run: &Run, apps: usize) -> anyhow::Result<Self> {
        run.status("starting the control plane");
        let (Contender::Tgsync(tgsync), Some(lbc)) = (&run.contender, &run.peer) else {
            bail!("this scenario needs both tgsync and LBC");
        };
        let bed = lbc.testbed_with(tgsync).await?;
        Self::populate(run, bed, Contender::Lbc(lbc.clone()), apps, PodSize::Small).await
    }

    async fn populate(
        run: &Run,
        bed: Testbed,
        contender: Contender,
        apps: usize,
        pod_size: PodSize,
    ) -> anyhow::Result<Self> {
        let spec = FleetSpec { apps, pods_each: PODS, pod_size, preregistered: true };
        let progress = |made| run.status(format!("creating binding {made} of {apps}"));
        let fleet = Fleet::create(&bed, spec, progress).await?;
        let mut shuffled: Vec<_> = (0..apps).collect();
        fastrand::Rng::with_seed(0).shuffle(&mut shuffled);
        Ok(Self {
            replicas: Replicas::new(contender, Setup::Plain),
            deployments: None,
            bed,
            groups: fleet.into_iter().map(Group::of).collect(),
            shuffled,
        })
    }

    /// Applications with `staged` pods to spare, and replicas that have nothing left to do.
    pub async fn synced(run: &Run, apps: usize, staged: impl IntoIterator<Item = usize>) -> anyhow::Result<Self> {
        let mut rig = Self::build(run, apps, PodSize::Small).await?;
        rig.stage(staged).await?;
        rig.sync(run).await?;
        Ok(rig)
    }

    /// Starts the first replicas, and waits until they have nothing left to do.
    pub async fn sync(&mut self, run: &Run) -> anyhow::Result<()> {
        self.start_replicas(Rates::Default).await?;
        self.until_all_read(run).await?;
        self.settle(run).await
    }

    /// Makes a group a shared one, before any replica runs. It then holds only another cluster's target.
    pub async fn share(&self, group: usize) -> anyhow::Result<()> {
        let app = self.app(group);
        let patch = Patch::Merge(json!({"spec": {"multiClusterTargetGroup": true}}));
        app.bindings().patch(app.name(), &PatchParams::default(), &patch).await?;
        self.aws().set_members(app.arn(), [foreign_target()]);
        Ok(())
    }

    /// Gives an application a new binding with this `spec`, on another target group, before any replica runs.
    pub async fn rebind(&mut self, group: usize, arn: String, mut spec: Value) -> anyhow::Result<()> {
        spec["targetGroupARN"] = json!(arn);
        let app = self.app(group);
        app.bindings().delete(app.name(), &Default::default()).await?;
        app.bind_with(spec).await?;
        self.groups[group].arn = arn;
        Ok(())
    }

    /// Takes applications that Kubernetes's controllers run in place of its own.
    pub fn adopt(&mut self, deployments: Deployments) {
        self.groups = deployments.apps().iter().cloned().map(Group::of).collect();
        self.deployments = Some(Arc::new(deployments));
    }

    pub fn deployments(&self) -> anyhow::Result<Arc<Deployments>> {
        self.deployments.clone().context("the rig has no Deployments")
    }

    pub fn aws(&self) -> &Aws {
        &self.bed.aws
    }

    pub fn groups(&self) -> usize {
        self.groups.len()
    }

    pub fn app(&self, group: usize) -> &App {
        &self.groups[group].app
    }

    pub fn arn(&self, group: usize) -> &str {
        &self.groups[group].arn
    }

    /// The fleet's TargetGroupSyncs.
    pub fn records(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("tgsync.dev", "v1", "TargetGroupSync");
        let resource = ApiResource::from_gvk_with_plural(&kind, "targetgroupsyncs");
        Api::namespaced_with(self.bed.cluster.client(), Fleet::NAMESPACE, &resource)
    }

    /// The group that was picked longest ago. Picks are scattered, so no order of work is favoured.
    pub fn pick_group(&mut self) -> usize {
        self.shuffled.rotate_left(1);
        self.shuffled[0]
    }

    /// Starts replicas until there are two, without waiting for them.
    pub async fn start_replicas(&mut self, rates: Rates) -> anyhow::Result<()> {
        self.replicas.fill(&self.bed, rates).await
    }

    /// Replaces the replicas, one at a time, with ones that are deployed in another way.
    pub async fn redeploy(&mut self, setup: Setup) -> anyhow::Result<()> {
        self.replicas.set_up(setup);
        for _ in 0..self.replicas.all().len() {
            let leader = self.replicas.take_leader().await?;
            leader.signal(Stop::Sigterm)?;
            leader.exited().await?;
            self.start_replicas(Rates::Default).await?;
            self.rest().await?;
        }
        Ok(())
    }

    /// Creates a pod for each mention of a group. As in a real cluster, a controller has then
    /// seen the pod before a slice lists it.
    pub async fn stage(&self, groups: impl IntoIterator<Item = usize>) -> anyhow::Result<Vec<PodRef>> {
        let mut all = Vec::new();
        for Group { app, staged, .. } in groups.into_iter().map(|group| &self.groups[group]).collect::<Vec<_>>() {
            let pods = app.add_pods(1).await?;
            staged.lock().expect("no holder panics").extend(pods.clone());
            all.extend(pods);
        }
        Ok(all)
    }

    /// Rewrites a group's slice, and returns what the controller now owes AWS.
    pub async fn edit(&self, group: usize, edit: Edit) -> anyhow::Result<Vec<Change>> {
        let Group { app, arn, staged } = &self.groups[group];
        let added = {
            let mut staged = staged.lock().expect("no holder panics");
            ensure!(staged.len() >= edit.add, "too few pods are staged for {}", app.name());
            staged.drain(..edit.add).collect::<Vec<_>>()
        };
        let before = app.pods();
        let (removed, kept) = before.split_at(edit.remove);

        let at = Instant::now();
        app.publish(&[kept, &added].concat()).await?;
        let change = |action, pod: &PodRef| Change { action, group: arn.clone(), target: pod.target(), at };
        let registrations = added.iter().map(|pod| change(Action::RegisterTargets, pod));
        let removals = removed.iter().map(|pod| change(Action::DeregisterTargets, pod));
        Ok(registrations.chain(removals).collect())
    }

    /// Makes the same edit to many groups at once.
    pub async fn edit_all(&self, groups: Range<usize>, edit: Edit) -> anyhow::Result<Vec<Change>> {
        Ok(try_join_all(groups.map(|group| self.edit(group, edit))).await?.concat())
    }

    /// Waits until the members of `count` different groups have been read.
    pub async fn until_read(&self, run: &Run, count: usize) -> anyhow::Result<()> {
        let patience = Patience::new("the first reads");
        loop {
            let read = lag::groups_read(&self.aws().journal()).collect::<HashSet<_>>().len();
            if read >= count {
                return Ok(());
            }
            run.status(format!("{read} of {} groups read", self.groups()));
            self.replicas.pause(&patience).await?;
        }
    }

    pub async fn until_all_read(&self, run: &Run) -> anyhow::Result<()> {
        let distinct: HashSet<_> = self.groups.iter().map(|group| &group.arn).collect();
        self.until_read(run, distinct.len()).await
    }

    /// Waits until every binding has its status, and then as [`Self::rest`] does.
    pub async fn settle(&self, run: &Run) -> anyhow::Result<()> {
        run.status("settling");
        let patience = Patience::new("every binding's status");
        loop {
            self.replicas.until_idle().await?;
            if self.unobserved().await? == 0 {
                return self.rest().await;
            }
            self.replicas.pause(&patience).await?;
        }
    }

    pub async fn bindings(&self) -> anyhow::Result<Vec<DynamicObject>> {
        let bindings = self.groups.first().context("the fleet is empty")?.app.bindings();
        Ok(bindings.list(&ListParams::default()).await?.items)
    }

    /// How many bindings lack the `observedGeneration` of their present spec.
    pub async fn unobserved(&self) -> anyhow::Result<usize> {
        let lags = |it: &&DynamicObject| it.data["status"]["observedGeneration"].as_i64() != it.metadata.generation;
        Ok(self.bindings().await?.iter().filter(lags).count())
    }

    /// Waits until the replicas are ready and idle, and AWS's buckets and their own have refilled.
    pub async fn rest(&self) -> anyhow::Result<()> {
        let (idle, ()) = tokio::join!(self.replicas.until_idle(), sleep(REFILL));
        idle
    }
}
