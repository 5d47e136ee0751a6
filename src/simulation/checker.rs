//! Holds every write, and every group at rest, to the promises.
//!
//! It looks at the world, at AWS and at what was delivered to each process, and never into an engine.

use std::{collections::BTreeMap, fmt, ops::Range};

use strum::IntoEnumIterator;

use super::{
    Sim,
    clock::{Time, ms},
    cloud::list,
    process::Id,
    tally::{Count, Item},
    watches::Feed,
    world::{App, Backend, Kind, Life, PodState, World, pod_target},
};
use crate::{
    api::record::{ConditionKind, ConditionStatus},
    model::{ObjectKey, Operation, Target, Targets},
};

/// How long a process may act on a snapshot, with a margin for a slow clock.
const SNAPSHOT_LIFE: Time = ms(11_000);
/// How long a process may go on claiming the Lease once its engine is stuck, with the same margin.
const STALL_LIFE: Time = ms(5500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Promise {
    #[strum(to_string = "1, no removal while a watch is down")]
    CurrentCache,
    #[strum(to_string = "1, no removal of a target that was live throughout")]
    LiveTarget,
    #[strum(to_string = "2, every group converges")]
    Convergence,
    #[strum(to_string = "2 and 5, no target leaks")]
    NoLeak,
    #[strum(to_string = "3, no write past the deadline")]
    Deadline,
    #[strum(to_string = "3, no write while another replica holds the Lease")]
    OneLeader,
    #[strum(to_string = "4, a bad neighbour delays nobody")]
    Isolation,
    #[strum(to_string = "5, no dead address is registered")]
    DeadAddress,
    #[strum(to_string = "5 and 7, another owner's working target stays")]
    OtherOwner,
    #[strum(to_string = "6, no change costs no write")]
    Rest,
    #[strum(to_string = "8, the last working targets stay until they are replaced")]
    LastWorking,
    #[strum(to_string = "9, a drain finishes with every removal in time, and starves no registration")]
    Drain,
    #[strum(to_string = "10, nothing is reported as synced that is not")]
    TrueStatus,
    #[strum(to_string = "a stuck engine keeps no Lease")]
    Progress,
    #[strum(to_string = "a replica that can do the work leads soon, on a short Lease")]
    Takeover,
    #[strum(to_string = "an open gate stays open")]
    OpenGate,
    #[strum(to_string = "a rollout's replaced pods go within seconds")]
    Rollout,
    #[strum(to_string = "the brake")]
    Brake,
    #[strum(to_string = "assist does only what LBC is late with")]
    Assist,
    #[strum(to_string = "bounded state")]
    Memory,
}

#[derive(Debug, PartialEq)]
pub struct Violation {
    pub promise: Promise,
    time: Time,
    why: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "promise \"{}\" is broken at {:.4} s: {}", self.promise, self.time.as_secs_f64(), self.why)
    }
}

/// One target's past in one group.
#[derive(Debug, Default)]
struct Past {
    protected: bool,
    /// It has been protected or a member. Until then nobody has cause to remove it.
    known: bool,
    /// The end of the last stretch in which it was known and unprotected.
    removable_until: Option<Time>,
    exists: bool,
    existed_until: Option<Time>,
}

#[derive(Debug, Default)]
pub struct Checker {
    pub violations: Vec<Violation>,
    /// Nothing has changed for a while, so nothing may be written.
    pub at_rest: bool,
    pasts: BTreeMap<usize, BTreeMap<Target, Past>>,
    /// For each process, its latest unbroken stretch of stored claims.
    terms: BTreeMap<Id, Range<Time>>,
    /// Processes whose name a rival has written over. One whose Lease was deleted cannot know of that.
    deposed: Vec<Id>,
    holder: Option<Id>,
    snapshots: Vec<(Id, ObjectKey, Range<Time>)>,
}

impl Checker {
    /// The API server stored a claim that allows writes during `allowed`, or a release.
    pub fn lease_written(&mut self, id: Id, allowed: Option<Range<Time>>, is_new_lease: bool) {
        if let Some(holder) = self.holder
            && holder != id
        {
            self.deposed.push(holder);
        }
        self.deposed.retain(|deposed| *deposed != id);
        self.holder = Some(id);
        let earlier = self.terms.remove(&id);
        if let Some(allowed) = allowed {
            // A claim that makes the Lease anew can land after later ones. Any other is the latest.
            let end = earlier.as_ref().filter(|_| is_new_lease).map_or(allowed.end, |it| it.end.max(allowed.end));
            let joined = earlier.filter(|it| it.end >= allowed.start).map(|it| it.start..end);
            self.terms.insert(id, joined.unwrap_or(allowed));
        }
    }

    pub fn lease_deleted(&mut self) {
        self.holder = None;
    }

    pub fn last_deadline(&self) -> Time {
        self.terms.values().map(|term| term.end).max().unwrap_or_default()
    }

    pub fn leader(&self, now: Time) -> Option<Id> {
        self.holder.filter(|holder| self.terms.get(holder).is_some_and(|term| term.contains(&now)))
    }

    /// A process that lags may register in the new group what it would have in the old.
    pub fn binding_moved(&mut self, old: usize, new: usize) {
        let existed =
            self.pasts.get(&old).into_iter().flatten().filter_map(|(it, past)| Some((*it, past.existed_until?)));
        for (target, until) in existed.collect::<Vec<_>>() {
            let past = self.pasts.entry(new).or_default().entry(target).or_default();
            past.existed_until = past.existed_until.max(Some(until));
        }
    }

    pub fn has_seen(&self, group: usize, target: &Target) -> bool {
        self.past(group, target).is_some()
    }

    pub fn protected_since(&self, group: usize, target: &Target) -> Option<Time> {
        self.past(group, target).filter(|past| past.protected).map(|past| past.removable_until.unwrap_or_default())
    }

    fn past(&self, group: usize, target: &Target) -> Option<&Past> {
        self.pasts.get(&group)?.get(target)
    }

    pub fn snapshot_taken(&mut self, id: Id, binding: &ObjectKey, during: Range<Time>) {
        self.snapshots.retain(|(.., taken)| taken.end + SNAPSHOT_LIFE > during.end);
        self.snapshots.push((id, binding.clone(), during));
    }
}

impl Sim {
    pub(super) fn broken(&mut self, promise: Promise, why: String) {
        let violation = Violation { promise, time: self.now, why };
        note!(self, "!!! {violation}");
        self.checker.violations.push(violation);
    }

    /// Takes note of a change to anything that a group depends on.
    pub(super) fn observe(&mut self, group: usize) {
        let mut expected = self.world.expected(group, self.setup.brake);
        if self.setup.assists {
            expected.existing.extend(self.world.listed_by_name(group));
        }
        // An invalid binding cannot take over an address that another has left in a shared group.
        let is_shared = self.world.groups[group].kind == Kind::Shared;
        for (number, app) in self.world.apps.iter().enumerate().filter(|(_, app)| is_shared && app.group == group) {
            if app.live_binding().is_some_and(|binding| binding.is_invalid) {
                let is_listed =
                    |target: &Target| self.api.ledgers.get(&app.key).is_some_and(|it| it.targets.contains(target));
                for target in self.world.living(number).iter().filter(|target| !is_listed(target)) {
                    expected.protected.remove(target);
                }
            }
        }
        let pasts = self.checker.pasts.entry(group).or_default();
        for target in &expected.existing {
            pasts.entry(*target).or_default();
        }
        for (target, past) in pasts {
            if past.known && !past.protected {
                past.removable_until = Some(self.now);
            }
            if past.exists {
                past.existed_until = Some(self.now);
            }
            past.protected = expected.protected.contains(target);
            past.exists = expected.existing.contains(target);
            past.known |= past.protected;
        }
        self.check_health(group);
    }

    pub(super) fn observe_members(&mut self, group: usize) {
        let members = self.cloud.members(&self.world.groups[group].arn);
        self.review_strays(group, &members);
        let pasts = self.checker.pasts.entry(group).or_default();
        for target in members {
            pasts.entry(target).or_default().known = true;
        }
        self.check_health(group);
    }

    /// Those of the group's pods that are ready, and are older than a registration of their address.
    pub(super) fn mark_as_served(&mut self, group: usize, targets: &[Target], decided: Time) {
        let World { apps, pods, .. } = &mut self.world;
        for pod in pods.values_mut().filter(|pod| apps[pod.app].group == group) {
            pod.has_served |=
                pod.containers_ready && pod.created < decided && targets.contains(&pod_target(pod.address));
        }
    }

    /// The oldest state of the cluster that the process has an excuse to act on.
    ///
    /// A removal must rest on bindings, Services and slices that are no older than the term.
    fn horizon(&mut self, id: Id, group: usize, operation: Operation) -> Time {
        let term = if operation == Operation::Deregister { self.checker.terms.get(&id) } else { None };
        let term_start = term.map_or(Time::ZERO, |term| term.start);
        let mut horizon = self.now;
        for feed in [Feed::Bindings, Feed::Services, Feed::Slices] {
            horizon = horizon.min(self.seen_until(id, feed).max(term_start));
        }
        for feed in [Feed::Pods, Feed::Nodes] {
            horizon = horizon.min(self.seen_until(id, feed));
        }
        let is_of_group = |key| self.world.app_named(key).is_some_and(|app| self.world.apps[app].has_named(group));
        let snapshots = (self.checker.snapshots.iter())
            .filter(|(taker, key, taken)| *taker == id && taken.end + SNAPSHOT_LIFE > self.now && is_of_group(key));
        snapshots.map(|(.., taken)| taken.start).fold(horizon, Time::min)
    }

    /// What is wrong with a write that the process has just decided on.
    pub(super) fn judge(
        &mut self,
        id: Id,
        group: usize,
        operation: Operation,
        targets: &[Target],
    ) -> Vec<(Promise, String)> {
        let horizon = self.horizon(id, group, operation);
        let mut objections = Vec::new();
        let mut object = |promise, why: String| objections.push((promise, format!("{id} {why}, in group {group}")));
        if operation == Operation::Deregister {
            self.tally.add(Item::Count(Count::RemovedTargets), targets.len() as u64);
            for feed in Feed::iter().filter(|feed| *feed != Feed::Leases && !self.watch(id, *feed).is_live) {
                object(Promise::CurrentCache, format!("removes {} while its watch of {feed:?} is down", list(targets)));
            }
        }
        let unknown = Past::default();
        let since = horizon.as_secs_f64();
        for target in targets {
            let past = self.checker.past(group, target).unwrap_or(&unknown);
            match operation {
                Operation::Register if !past.exists && past.existed_until.is_none_or(|until| until < horizon) => {
                    object(Promise::DeadAddress, format!("registers {target}, which nothing has had since {since} s"));
                }
                Operation::Deregister if self.world.groups[group].foreign.contains(target) => {
                    object(Promise::OtherOwner, format!("removes {target}"));
                }
                Operation::Deregister if self.is_last_working(group, target, horizon) => {
                    object(Promise::LastWorking, format!("removes {target} before a replacement works"));
                }
                Operation::Deregister if past.protected && past.removable_until.is_none_or(|until| until < horizon) => {
                    object(Promise::LiveTarget, format!("removes {target}, with no cause since {since} s"));
                }
                _ => {}
            }
        }
        objections
    }

    /// A write to AWS, or to anything in Kubernetes but the Lease, is leaving the process.
    pub(super) fn check_write(&mut self, id: Id, what: impl Fn() -> String) {
        if self.checker.terms.get(&id).is_none_or(|term| self.now >= term.end) {
            self.broken(Promise::Deadline, format!("{id} sends {}", what()));
        }
        if self.checker.deposed.contains(&id) {
            self.broken(Promise::OneLeader, format!("{id} sends {}", what()));
        }
        if self.checker.at_rest {
            self.broken(Promise::Rest, format!("{id} sends {}", what()));
        }
    }

    /// The process is about to claim or renew the Lease.
    pub(super) fn check_claim(&mut self, id: Id) {
        if self.process(id).stall.as_ref().is_some_and(|stall| self.now > stall.since + STALL_LIFE) {
            self.broken(Promise::Progress, format!("{id} claims the Lease"));
        }
    }

    /// What the group lacks, and what it has too many of.
    pub(super) fn faults_of(&self, group: usize) -> (Targets, Targets) {
        let mut expected = self.world.expected(group, self.setup.brake);
        if (0..self.world.apps.len()).any(|app| self.world.apps[app].group == group && self.is_at_first_contact(app)) {
            expected.required.clear();
        }
        let members = self.cloud.members(&self.world.groups[group].arn);
        let foreign = &self.world.groups[group].foreign;
        let wanted = expected.required.union(foreign).filter(|target| !self.weather.refused.contains(&target.id));
        let missing = wanted.filter(|target| !members.contains(target)).copied().collect();
        let unwanted = members.difference(&expected.tolerated);
        let extra = unwanted.filter(|target| !foreign.contains(target) && !self.may_stay(group, target)).copied();
        // What lands beyond the limits in a group that is not ours alone, no audit can tell from another's target.
        let is_bound = |app: &App| app.group == group && app.binding.is_some();
        let audited = self.world.groups[group].kind != Kind::Shared && self.world.apps.iter().any(is_bound);
        let extra = if audited || !self.setup.beyond_limits { extra.collect() } else { Targets::new() };
        // `assist` holds no finalizer, so it has no say before a binding is adopted or once it is deleted.
        let is_adopted = |app: &App| app.group == group && app.is_adopted();
        if self.setup.assists && !self.world.apps.iter().any(is_adopted) {
            Default::default()
        } else {
            (missing, extra)
        }
    }

    /// The faults have stopped, but a group may still be too small for all that it wants.
    pub(super) fn check_room_is_used(&mut self) {
        let quota = self.cloud.model.settings().targets_per_group;
        for group in 0..self.world.groups.len() {
            let (missing, extra) = self.faults_of(group);
            if !extra.is_empty() {
                self.broken(Promise::NoLeak, format!("group {group} keeps {}", list(&extra)));
            }
            if !missing.is_empty() && self.cloud.members(&self.world.groups[group].arn).len() < quota {
                self.broken(Promise::Convergence, format!("group {group} has room, and lacks {}", list(&missing)));
            }
        }
    }

    /// The faults have stopped long enough ago for everything to be right.
    pub(super) fn check_settled(&mut self) {
        let mut found = Vec::new();
        if self.checker.leader(self.now).is_none() {
            found.push((Promise::Convergence, "nobody leads".into()));
        }
        for group in (0..self.world.groups.len()).filter(|group| self.world.groups[*group].flaw.is_none()) {
            let (missing, extra) = self.faults_of(group);
            if !missing.is_empty() {
                found.push((Promise::Convergence, format!("group {group} lacks {}", list(&missing))));
            }
            if !extra.is_empty() {
                found.push((Promise::NoLeak, format!("group {group} keeps {}", list(&extra))));
            }
        }
        for app in 0..self.world.apps.len() {
            if let Some(what) = self.unfinished(app) {
                found.push((Promise::Convergence, format!("app {app}: {what}")));
            }
        }
        for (promise, why) in found {
            self.broken(promise, why);
        }
    }

    /// What is left to do in Kubernetes for an app.
    fn unfinished(&self, number: usize) -> Option<&'static str> {
        let app = &self.world.apps[number];
        let group = &self.world.groups[app.group];
        if group.flaw.is_some() {
            return None;
        }
        let own = !self.setup.assists;
        if !own && !app.is_adopted() {
            return None;
        }
        let record = self.api.records.get(&app.key).and_then(|stored| stored.record.as_deref());
        let Some(binding) = &app.binding else {
            return self.api.ledgers.get(&app.key).filter(|it| it.held).map(|_| "its ledger outlives its binding");
        };
        let record = match record {
            Some(record) if binding.deleted.is_none() => record,
            _ => return Some("its binding has no record, or has not been let go"),
        };
        let members = self.cloud.members(&group.arn);
        let waits = |pod: &PodState| {
            let is_well = pod.life == Life::Running && pod.containers_ready && self.world.node_is_ready(pod.node);
            is_well && self.world.is_selected(pod) && !pod.gate_open
        };
        let misstated = record.status.targets.as_ref().is_none_or(|targets| {
            let is_own = |member: &&Target| targets.contains(member) || !group.strays.contains(member);
            !targets.iter().eq(members.difference(&group.foreign).filter(is_own))
        });
        let is_waiting = record.status.conditions.iter().any(|condition| condition.is(ConditionKind::Waiting));
        if self.is_at_first_contact(number) || (is_waiting && !self.is_served(number)) {
            return record.status.intent.is_some().then_some("its intent is open");
        }
        let served = app.backend == Backend::Whole && !self.world.expected(app.group, false).required.is_empty();
        let is_ready = record.ready().is_some_and(|ready| ready.status == ConditionStatus::True);
        let faults = [
            (binding.finalizers.is_empty(), "its binding has no finalizer"),
            (
                own && binding.observed_generation != Some(binding.generation),
                "its binding's generation is not observed",
            ),
            (record.status.intent.is_some(), "its intent is open"),
            (served && !is_ready, "its record is not Ready"),
            (
                own && is_ready && !binding.conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True"),
                "its binding is not Ready",
            ),
            (own && group.kind != Kind::Shared && misstated, "its record does not show the members"),
            (
                app.backend == Backend::Whole && self.world.pods_of(number).any(|(_, pod)| waits(pod)),
                "a gate is closed",
            ),
        ];
        faults.into_iter().find_map(|(found, what)| found.then_some(what))
    }
}
