//! The engine: one state machine that turns events and replies into calls.
//!
//! It does no I/O and is handed the time. A standby runs all of it but the dispatch, so its
//! plans and queues are ready at the moment that it takes over.

mod accounts;
mod answers;
mod assist;
mod bound;
mod braking;
mod chores;
mod dispatch;
mod duty;
mod gates;
mod group;
mod lookups;
mod networking;
mod next;
mod proof;
mod record;
mod refusals;
mod replies;
mod report;
mod resolve;
mod sharing;
#[cfg(test)]
mod tests;
mod views;
mod zones;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use accounts::{Account, AccountKey};
pub use assist::Excuse;
use bound::Bound;
pub use chores::KubeJob;
use chores::{Chore, Haste};
pub use dispatch::{AwsJob, Purpose};
use duty::Duty;
pub use group::Ender;
use group::Group;
use lookups::Lookups;
pub use report::Report;

use crate::{
    aws::{self, Cache, Warmer},
    cluster::{
        self,
        feeds::Feed,
        index::{Change, Index},
        requests::{Answer, Ask},
        watch,
    },
    config::Config,
    leader::{Fence, Fitness, Leadership, lbc::LbcLease},
    metrics::Metrics,
    model::{AccountId, Arn, Cursor, Instant, Name, Now, ObjectKey, Relation, Term},
    schedule::{Audit, Queue},
    security_groups,
};

#[derive(Debug)]
pub enum Input {
    /// From the watch of one namespace, or of all.
    Cluster(Option<Name>, Change),
    Leadership(Option<Leadership>),
    /// The audit's place, as the Lease shows it.
    Cursor(Cursor),
    Lbc(LbcLease),
    Aws(AwsJob, Result<aws::Reply, aws::Error>),
    Kube(KubeJob, Result<Answer, cluster::Error>),
    Network(security_groups::RuleReply),
    /// Start nothing new, and close the open intents.
    Stop,
}

/// I/O for the caller to perform. Each call must be answered with exactly one [`Input`].
#[derive(Debug)]
pub enum Command {
    Aws(AwsJob),
    Kube(KubeJob, Ask, Fence),
    Network(security_groups::Update),
}

pub struct Engine {
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    duty: Duty,
    peer: assist::Peer,
    index: Index,
    cache: Cache,
    warmer: Warmer,
    lookups: Lookups,
    leadership: Option<Leadership>,
    stopping: bool,

    bindings: BTreeMap<ObjectKey, Box<Bound>>,
    groups: BTreeMap<Arn, Box<Group>>,
    by_service: Relation<ObjectKey, ObjectKey>,
    by_node: Relation<Name, ObjectKey>,
    /// Pods that the brake keeps, which no slice may list.
    by_kept_pod: Relation<ObjectKey, ObjectKey>,
    /// The instance bindings.
    on_all_nodes: BTreeSet<ObjectKey>,
    /// A snapshot in this term found the index right about every node, after so many watch outages.
    nodes_vouched: Option<u64>,
    gates: gates::Gates,
    vpcs: zones::Vpcs,
    rules_revision: u64,
    rules_complete: bool,

    dirty_bindings: BTreeSet<ObjectKey>,
    dirty_groups: BTreeSet<Arn>,
    binding_timers: Queue<ObjectKey, Instant>,
    group_timers: Queue<Arn, Instant>,
    /// Groups whose removals wait for the index to be current again.
    paused: BTreeSet<Arn>,

    accounts: BTreeMap<AccountKey, Account>,
    /// Learned from the first group that tgsync's own identity describes.
    own_account: Option<AccountId>,
    audit: Audit,
    chores: Queue<ObjectKey, (Haste, Instant)>,
    chores_in_flight: usize,

    commands: Vec<Command>,
    wake: Option<Instant>,
}

impl Engine {
    pub fn new(config: Arc<Config>, metrics: Arc<Metrics>, now: Instant) -> Self {
        let duty = Duty::of(config.mode);
        Self {
            leadership: duty.standing_leadership(now),
            duty,
            peer: assist::Peer::default(),
            index: Index::new(Feed::of(&config)),
            cache: Cache::new((*config.cache.max_groups).into()),
            warmer: Warmer::new(&config.cache, now),
            lookups: Lookups::default(),

            stopping: false,
            bindings: BTreeMap::new(),
            groups: BTreeMap::new(),
            by_service: Relation::default(),
            by_node: Relation::default(),
            by_kept_pod: Relation::default(),
            on_all_nodes: BTreeSet::new(),
            nodes_vouched: None,
            gates: gates::Gates::default(),
            vpcs: zones::Vpcs::default(),
            rules_revision: 0,
            rules_complete: false,
            dirty_bindings: BTreeSet::new(),
            dirty_groups: BTreeSet::new(),
            binding_timers: Queue::default(),
            group_timers: Queue::default(),
            paused: BTreeSet::new(),
            accounts: [(None, Account::new(&config.rate_limits, now))].into(),
            own_account: None,
            audit: Audit::new(*config.audit.interval, now),
            chores: Queue::default(),
            chores_in_flight: 0,

            commands: Vec::new(),
            wake: None,
            config,
            metrics,
        }
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        self.mind_the_fence(now);
        match input {
            Input::Cluster(namespace, change) => {
                if let Some(kind) = change.starts_list() {
                    self.metrics.listed(kind);
                }
                match &change {
                    Change::Record(watch::Event::Deleted(key, _)) => {
                        self.bindings.get_mut(key).into_iter().for_each(|bound| bound.record_overtaken = true);
                    }
                    Change::Record(watch::Event::Relisting) => {
                        self.bindings.values_mut().for_each(|bound| bound.record_overtaken = true);
                    }
                    _ => {}
                }
                self.index.apply(namespace.as_ref(), change);
            }
            Input::Leadership(leadership) => {
                self.stand_by();
                if let Some(leadership) = leadership {
                    self.take_over(leadership, now);
                }
            }
            Input::Cursor(cursor) if self.leadership.is_none() => self.audit.follow(cursor, now.mono),
            Input::Cursor(_) => {}
            Input::Lbc(lease) => self.on_lbc(lease, now.mono),
            Input::Aws(job, result) => self.on_aws(job, result, now),
            Input::Kube(job, result) => self.on_kube(job, result, now),
            Input::Network(outcome) => self.on_rules(outcome),
            Input::Stop => {
                self.stopping = true;
                let armed =
                    self.groups.iter_mut().filter_map(|(arn, group)| group.armed_until.take().map(|_| arn.clone()));
                self.dirty_groups.extend(armed);
            }
        }
    }

    /// Acts on everything handled so far. Returns what to do, and when to step again at the latest.
    pub fn step(&mut self, now: Now) -> (Vec<Command>, Option<Instant>) {
        self.mind_the_fence(now);
        self.settle(now);
        self.dispatch(now);
        self.settle(now);
        self.start_gate_updates(now);
        self.start_chores(now);
        self.report_completeness();
        let timers = [self.binding_timers.first().map(|(at, _)| at), self.group_timers.first().map(|(at, _)| at)];
        let wake = timers.into_iter().chain([self.wake.take()]).flatten().min();
        (std::mem::take(&mut self.commands), wake)
    }

    pub fn fitness(&self) -> Fitness {
        match &self.index.feeds {
            feeds if self.stopping || !feeds.is_synced() => Fitness::Unfit,
            feeds if feeds.is_warm() => Fitness::Warm,
            _ => Fitness::Stale,
        }
    }

    /// After [`Input::Stop`]: no write is in flight, and no intent is left that could be closed.
    pub fn is_drained(&self) -> bool {
        let urgent = self.chores.first().is_some_and(|((haste, _), _)| haste == Haste::Urgent);
        let closing = || self.bindings.values().any(|bound| bound.attempt(Chore::Record).is_running());
        let writing = self.accounts.values().any(|account| account.quota.writes_in_flight() > 0);
        self.leadership.is_none() || (!writing && !urgent && !closing())
    }

    pub fn cursor(&self) -> Option<&Cursor> {
        self.audit.cursor()
    }

    fn term(&self) -> Option<&Term> {
        self.leadership.as_ref().map(|leadership| &leadership.term)
    }

    /// How long after it left a write may still land, or fail to show in a read.
    fn settle_time(&self) -> Duration {
        *self.config.aws.call_timeout + *self.config.aws.read_lag
    }

    /// Until then, a read may miss a write of an earlier term.
    fn inherited_until(&self) -> Option<Instant> {
        Some(self.leadership.as_ref()?.succeeds? + self.settle_time())
    }

    fn wake_at(&mut self, time: Instant) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    fn mind_the_fence(&mut self, now: Now) {
        if self.leadership.as_ref().is_some_and(|leadership| !leadership.fence.is_open(now.mono)) {
            self.stand_by();
        }
    }

    /// Whatever this term believed, the next leader will act on the records. So do we.
    fn stand_by(&mut self) {
        if self.leadership.take().is_none() {
            return;
        }
        self.nodes_vouched = None;
        self.gates.end_term();
        self.groups.values_mut().for_each(|group| group.end_term());
        self.bindings.values_mut().for_each(|bound| bound.end_term());
        self.dirty_bindings.extend(self.bindings.keys().cloned());
    }

    fn take_over(&mut self, leadership: Leadership, now: Now) {
        self.settle(now);
        self.leadership = Some(leadership);
        self.accounts.values_mut().for_each(|account| account.quota.take_over(now.mono));
        // The last leader's final writes may not show in a read yet.
        self.audit.pause_until(now.mono + *self.config.aws.read_lag);
        let settled_at = now.mono + self.settle_time();
        for (arn, group) in &mut self.groups {
            if let Some(verdict) = group.verdict {
                self.metrics.judged(verdict);
                group.last_pass = Some((verdict, now.wall));
            }
            if group.members.recheck_at().is_some() {
                group.members.doubt(settled_at);
            }
            if !group.members.is_certain() || group.shared {
                self.dirty_groups.insert(arn.clone());
            }
        }
        let unfinished = self.bindings.iter().filter(|(_, bound)| bound.standing.leaving || !bound.waiting.is_empty());
        self.dirty_bindings.extend(unfinished.map(|(key, _)| key.clone()));
    }

    /// Brings plans and queues in line with the index. Work is in proportion to what changed.
    fn settle(&mut self, now: Now) {
        let touched = self.index.take_touched();
        self.dirty_bindings.extend(touched.bindings);
        if !self.index.feeds.is_synced() {
            return;
        }
        self.dirty_bindings.extend(touched.services.iter().flat_map(|key| self.by_service.get(key)).cloned());
        self.dirty_bindings.extend(touched.nodes.iter().flat_map(|name| self.by_node.get(name)).cloned());
        self.dirty_bindings.extend(touched.pods.iter().flat_map(|key| self.by_kept_pod.get(key)).cloned());
        if !touched.nodes.is_empty() {
            self.dirty_bindings.extend(self.on_all_nodes.iter().cloned());
        }
        for key in touched.records {
            let ours = self.index.record(&key).is_some_and(|record| Some(&record.status.writer) == self.term());
            if let Some(bound) = self.bindings.get_mut(&key) {
                // A relist can bring back a state that we have since overwritten, open intent and all.
                bound.record_in_doubt |= self.leadership.is_some()
                    && self.index.stored_record(&key).is_some_and(|stored| stored.version < bound.record_version);
                if !ours {
                    bound.record_is_news = true;
                    bound.proof.spoil();
                }
                self.dirty_bindings.insert(key);
            }
        }
        while let Some(key) = self.binding_timers.pop_through(now.mono) {
            self.dirty_bindings.insert(key);
        }
        while let Some(arn) = self.group_timers.pop_through(now.mono) {
            self.dirty_groups.insert(arn);
        }
        self.lookups.wake(now.mono);
        if touched.feed_came_back {
            self.dirty_groups.append(&mut self.paused);
        }
        // Every binding has joined its group before any group picks its owner.
        loop {
            if let Some(key) = self.dirty_bindings.pop_first() {
                self.replan(&key, now);
            } else if let Some(arn) = self.dirty_groups.pop_first() {
                self.refresh(&arn, now);
            } else {
                return;
            }
        }
    }
}
