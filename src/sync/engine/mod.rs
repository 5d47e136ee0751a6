//! Holds the parts, and routes each input and each step to them. It decides nothing itself.

#[cfg(test)]
mod inspection;
mod neighbours;
mod replies;
mod settle;

use std::{sync::Arc, time::Duration};

use super::{
    binding::Bindings,
    catalog::Catalog,
    context::{Context, Policy, Role},
    dispatch::{Dispatch, Scheduler},
    evictions::{self, Eviction, Evictions, Hold},
    group::Groups,
    kube::{KubeTasks, TaskStart},
    lbc::Lbc,
    outbox::{AwsJob, KubeJob, KubeTask, Measurement, Outbox},
    pods::{Gates, Lack, Misses},
    report::Reporter,
    rules::RuleRequests,
    worklist::Worklist,
};
use crate::{
    aws,
    cluster::{
        self,
        index::Change,
        namespace::OptIn,
        requests::Answer,
        watch::{Epoch, Event},
    },
    config::Config,
    leader::{
        Fitness, Impairment, Leadership,
        installs::{Census, Holders},
        lbc::LbcLease,
    },
    model::{Cursor, Instant, Name, Now, ObjectKey, RewindCount},
    security_groups::RuleReply,
};

#[derive(Debug)]
pub enum Input {
    /// From the watch of one namespace, or of all.
    Cluster(Option<Name>, Change),
    /// From the watch of the namespaces, which tgsync can do without.
    Namespace(Event<OptIn>),
    Leadership(Option<Leadership>),
    /// The audit's place, as the Lease shows it.
    Cursor(Cursor),
    /// The count of rewinds, as the election knows it.
    Rewinds(RewindCount),
    /// The longest that a write to AWS may take, as the Lease shows it.
    WriteTimeout(Duration),
    /// Whether the Lease says that the install is paused.
    Paused(bool),
    Lbc(LbcLease),
    /// Whether LBC counts as running, which outlasts a lapse of its Lease.
    LbcRuns(bool),
    /// The other installs of tgsync.
    Census(Census),
    /// The replicas of this install that have led.
    OwnHolders(Holders),
    Aws(AwsJob, Result<aws::Reply, aws::Error>),
    Kube(KubeJob, Result<Answer, cluster::Error>),
    Rules(RuleReply),
    /// Start nothing new, and close the open intents.
    Stop,
}

pub struct Engine {
    cx: Context,
    catalog: Catalog,
    lbc: Lbc,
    bindings: Bindings,
    groups: Groups,
    rules: RuleRequests,
    kube: KubeTasks,
    gates: Gates,
    misses: Misses,
    scheduler: Scheduler,
    evictions: Evictions,
    work: Worklist,
    out: Outbox,
    /// When to look again at the bindings of other installs. `None` before the first look.
    next_review: Option<Instant>,
}

impl Engine {
    pub fn new(config: Arc<Config>, policy: Policy, now: Now) -> Self {
        Self {
            catalog: Catalog::new(&config.cache, now.mono),
            lbc: Lbc::new(&config.lbc),
            bindings: Bindings::default(),
            groups: Groups::default(),
            rules: RuleRequests::default(),
            kube: KubeTasks::new(now.mono),
            gates: Gates::new(now.mono),
            misses: Misses::default(),
            scheduler: Scheduler::new(&config, now.mono),
            evictions: Evictions::default(),
            work: Worklist::default(),
            out: Outbox::default(),
            next_review: None,
            cx: Context::new(config, policy, now),
        }
    }

    /// Takes note of an input. Nothing is sent before the next [`Self::step`].
    pub fn handle(&mut self, input: Input, now: Now) {
        self.set_time(now);
        let traces = self.traces_before(&input);
        self.route(input);
        if let Some(before) = traces {
            self.compare_traces(before);
        }
    }

    fn route(&mut self, input: Input) {
        match input {
            Input::Cluster(namespace, change) => self.cluster_changed(namespace.as_ref(), change),
            Input::Namespace(event) => self.misses.namespace_changed(event, &self.bindings, &mut self.work),
            Input::Leadership(leadership) => {
                self.stand_by();
                if let Some(leadership) = leadership {
                    self.take_over(leadership);
                }
            }
            Input::Cursor(cursor) if !self.cx.role.is_active() => self.scheduler.cursor_moved(cursor, self.cx.now),
            Input::Cursor(_) => {}
            Input::Rewinds(count) => {
                if self.cx.rewinds.replace(count) != Some(count) {
                    self.groups.refresh_all(&mut self.work);
                }
            }
            Input::WriteTimeout(timeout) => self.cx.timeouts.lease_shows(timeout),
            Input::Paused(is_paused) => {
                if std::mem::replace(&mut self.cx.is_paused, is_paused) != is_paused {
                    self.groups.refresh_all(&mut self.work);
                }
            }
            Input::Lbc(lease) => self.lbc_lease_changed(lease),
            Input::LbcRuns(runs) => self.lbc_came_or_went(runs),
            Input::Census(census) => self.census_changed(census),
            Input::OwnHolders(holders) => self.cx.installs.own_holders_changed(holders),
            Input::Aws(job, result) => self.aws_answered(job, result),
            Input::Kube(job, result) => self.kube_answered(job, result),
            Input::Rules(reply) => self.rules.answered(reply, &mut self.work),
            Input::Stop => {
                self.cx.stopping = true;
                self.groups.close_intents(&mut self.work);
            }
        }
    }

    /// Acts on everything handled so far, and returns what the caller has to do.
    pub fn step(&mut self, now: Now) -> Outbox {
        self.set_time(now);
        self.review_installs();
        self.evictions.forget_old(self.cx.now);
        self.settle();
        if !self.cx.stopping {
            self.dispatch();
            // A write that time alone has blocked leaves its queue here.
            self.settle();
        }
        self.gates.start_due(&self.cx, &mut self.out);
        let (kube, mut parts) = self.kube_parts();
        kube.start_queued(&mut parts);
        self.rules.report_completeness(&self.cx, &mut self.out);
        if let Some(timer) = self.work.next_timer() {
            self.out.wake_at(timer);
        }
        std::mem::take(&mut self.out)
    }

    pub fn fitness(&self) -> Fitness {
        let fitness = self.cx.fitness();
        if self.catalog.reach().is_lost() { fitness.with(Impairment::NoAws) } else { fitness }
    }

    pub fn is_paused(&self) -> bool {
        self.cx.is_paused
    }

    /// Those with a pod that the webhooks have missed.
    pub fn bindings_with(&self, lack: Lack) -> Vec<&ObjectKey> {
        self.misses.bindings_with(lack).collect()
    }

    /// How many rewinds of the cluster it has heard of.
    pub fn epoch(&self) -> Epoch {
        self.cx.index.feeds.epoch()
    }

    /// After [`Input::Stop`]: no write is in flight, and no intent is left that could be closed.
    pub fn is_drained(&self) -> bool {
        if !self.cx.role.is_active() {
            return true;
        }
        let is_writing = self.scheduler.accounts().any(|account| account.quota.writes_in_flight() > 0);
        let is_closing = || self.bindings.iter().any(|tracked| tracked.attempts.is_running(KubeTask::Record));
        !is_writing && !self.kube.has_urgent_task() && !is_closing()
    }

    /// How long the next leader would have to wait for this one's writes.
    pub fn write_timeout(&self) -> Duration {
        self.cx.timeouts.longest(self.cx.now)
    }

    /// Where the audit stands.
    pub fn cursor(&self) -> Option<&Cursor> {
        self.scheduler.audit().cursor()
    }

    /// Admits an eviction, and keeps room for its removals, or says why it must wait.
    pub fn review_eviction(&mut self, eviction: &Eviction, now: Now) -> Result<(), Hold> {
        self.set_time(now);
        self.settle();
        let Self { cx, bindings, scheduler, evictions, .. } = self;
        evictions.review(eviction, evictions::Parts { cx, bindings, scheduler })
    }

    /// Answers questions about the state at `now`, when the work behind any timer that is due counts as pending.
    pub fn reporter(&mut self, now: Now) -> Reporter<'_> {
        self.set_time(now);
        self.settle();
        let Self { cx, catalog, lbc, bindings, groups, rules, kube, misses, scheduler, .. } = self;
        Reporter { cx, catalog, lbc, bindings, groups, rules, kube, misses, scheduler }
    }

    /// A term ends at its deadline, whether or not the elector has said so yet.
    fn set_time(&mut self, now: Now) {
        self.cx.now = now.mono;
        self.cx.wall = now.wall;
        if self.cx.role.fence().is_some_and(|fence| !fence.is_open(now.mono)) {
            self.stand_by();
        }
    }

    /// The calls in flight are dropped. The elector begins the next term, which is as safe as a failover.
    fn end_term(&mut self) {
        if let Some(fence) = self.cx.role.fence() {
            fence.shut();
        }
        self.stand_by();
    }

    fn stand_by(&mut self) {
        if self.cx.role.leadership().is_none() {
            return;
        }
        self.cx.role = Role::Standby;
        self.cx.timeouts.term_ended();
        self.gates.term_ended();
        self.groups.term_ended();
        self.bindings.term_ended(&mut self.work);
    }

    fn take_over(&mut self, leadership: Leadership) {
        // What came before is taken in as a standby would, from the records.
        self.settle();
        self.cx.role = Role::Leader(leadership);
        self.cx.timeouts.term_began(self.cx.now);
        self.scheduler.term_began(&self.cx);
        self.groups.term_began(&self.cx, &mut self.work, &mut self.out);
        self.bindings.term_began(&mut self.work);
    }

    fn cluster_changed(&mut self, namespace: Option<&Name>, change: Change) {
        if let Some(kind) = change.starts_list() {
            self.out.measure(Measurement::ListBegan(kind));
        }
        match &change {
            Change::Record(Event::Deleted(key, _)) => self.bindings.record_deleted(key),
            Change::Record(Event::Relisting) => self.bindings.records_relisting(),
            _ => {}
        }
        let (epoch, was_rewinding) = (self.epoch(), self.cx.index.feeds.is_rewinding());
        self.cx.index.apply(namespace, change);
        if self.epoch() != epoch {
            self.end_term();
            self.groups.rewound(self.cx.now, &mut self.work);
        }
        // The lists may have brought records that another replica has written since.
        if was_rewinding && !self.cx.index.feeds.is_rewinding() {
            self.groups.refresh_all(&mut self.work);
        }
    }

    /// It may now be tgsync's turn to open some gates.
    fn lbc_lease_changed(&mut self, lease: LbcLease) {
        self.lbc.lease_changed(lease, self.cx.now);
        let gated = self.bindings.iter().filter(|tracked| !tracked.gated_pods.is_empty());
        for arn in gated.filter_map(|tracked| tracked.arn()) {
            self.work.refresh(arn);
        }
    }

    fn dispatch(&mut self) {
        let Self { cx, catalog, lbc, bindings, groups, kube, scheduler, work, out, .. } = self;
        let hanging_requests = kube.hanging_urgent_requests(cx.now);
        let prerequisites: Vec<(ObjectKey, KubeTask)> =
            scheduler.dispatch(&mut Dispatch { cx, catalog, lbc, bindings, groups, work, out, hanging_requests });
        let (kube, mut parts) = self.kube_parts();
        for (key, task) in prerequisites {
            kube.start_prerequisite(&key, task, &mut parts);
        }
    }

    fn kube_parts(&mut self) -> (&mut KubeTasks, TaskStart<'_>) {
        let Self { cx, bindings, groups, rules, kube, out, .. } = self;
        (kube, TaskStart { cx, bindings, groups, rules, out })
    }
}
