//! Checks the index against the API server before a write that a lagging watch could make wrong.
//!
//! The watches run apart from each other and from the last leader's. So what the index lacks
//! may only be late, and a write that rests on such a lack is confirmed by fresh reads first.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use super::{Engine, bound::Bound, duty::Duty, group::Group};
use crate::{
    api::record::SliceVersion,
    cluster::{
        binding::Binding,
        index::Index,
        node::Node,
        objects::{Service, Slice},
        pod::Pod,
        requests::{Ask, Snapshot},
    },
    model::{Instant, Name, Now, ObjectKey, Operation, Target, TargetType, Version},
    plan::{self, Backend, Desired, Diff, Scene, View},
};

/// How long fresh reads stand in for an index that has not caught up with them.
const OVERRULE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Proof {
    state: State,
    /// The index has changed since the last snapshot was asked for.
    spoiled: bool,
    /// Pods that the last snapshot showed to matter, and did not include.
    more_pods: Vec<Name>,
    /// A snapshot in this term found the index right about this binding, after so many watch outages.
    vouched: Option<u64>,
    asked: Option<Box<Asked>>,
    findings: Option<Box<Findings>>,
}

/// What was already so when the snapshot in flight was asked for. The snapshot is newer than all of it.
#[derive(Debug)]
struct Asked {
    /// The writes that have been pending ever since.
    writes: BTreeSet<(Operation, Target)>,
    record: Option<Version>,
}

/// What the last snapshot showed that stays true when the index moves on.
#[derive(Debug)]
struct Findings {
    /// The writes that it agreed with, and that have been pending ever since.
    writes: BTreeSet<(Operation, Target)>,
    until: Instant,
    /// Its slices, which are newer than those of the record at this version.
    slices: Vec<SliceVersion>,
    record: Option<Version>,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Unproven,
    Proven,
    Overruled(Box<Desired>, Instant),
}

impl Proof {
    pub fn is_given(&self) -> bool {
        !matches!(self.state, State::Unproven)
    }

    pub fn overruling(&self) -> Option<&Desired> {
        match &self.state {
            State::Overruled(desired, _) => Some(desired),
            _ => None,
        }
    }

    pub fn expires_at(&self) -> Option<Instant> {
        match self.state {
            State::Overruled(_, until) => Some(until),
            _ => None,
        }
    }

    pub fn expire(&mut self, now: Instant) {
        if self.expires_at().is_some_and(|at| at <= now) {
            self.spoil();
        }
    }

    pub fn spoil(&mut self) {
        self.state = State::Unproven;
        self.spoiled = true;
    }

    pub fn end_term(&mut self) {
        *self = Self::default();
    }

    pub fn forget_findings(&mut self) {
        (self.asked, self.findings) = (None, None);
    }

    pub fn asked(&mut self, writes: BTreeSet<(Operation, Target)>, record: Option<Version>) {
        self.spoiled = false;
        self.asked = Some(Box::new(Asked { writes, record }));
    }

    pub fn keep_pending(&mut self, diff: &Diff) {
        let is_pending = |(operation, target): &(Operation, Target)| diff.pending(*operation).contains_key(target);
        if let Some(asked) = &mut self.asked {
            asked.writes.retain(is_pending);
        }
        if let Some(findings) = &mut self.findings {
            findings.writes.retain(is_pending);
        }
    }

    fn confirms(&self, operation: Operation, target: Target, now: Instant) -> bool {
        self.findings.as_ref().is_some_and(|it| it.until > now && it.writes.contains(&(operation, target)))
    }
}

/// A snapshot, with the index filling in the pods and nodes that it leaves out.
struct Fresh<'a>(&'a Snapshot, &'a Index);

impl Fresh<'_> {
    fn fetched(&self, name: &Name) -> Option<&Option<Pod>> {
        self.0.pods.iter().find(|(fetched, _)| fetched == name).map(|(_, pod)| pod)
    }
}

impl View for Fresh<'_> {
    fn service(&self, _: &ObjectKey) -> Option<&Service> {
        self.0.service.as_ref()
    }

    fn slices(&self, _: &ObjectKey) -> Vec<&Slice> {
        self.0.slices.iter().collect()
    }

    fn pod(&self, namespace: &Name, name: &Name) -> Option<&Pod> {
        self.fetched(name).map_or_else(|| self.1.pod(namespace, name), Option::as_ref)
    }

    fn pod_at(&self, namespace: &Name, address: IpAddr) -> Option<(&Name, &Pod)> {
        self.1.pod_at(namespace, address)
    }

    fn node(&self, name: &Name) -> Option<&Node> {
        self.0.nodes.as_ref().map_or_else(|| self.1.node(name), |nodes| nodes.get(name))
    }

    fn nodes(&self) -> Vec<(&Name, &Node)> {
        self.0.nodes.as_ref().map_or_else(|| self.1.nodes(), |nodes| nodes.iter().collect())
    }
}

/// Pods that a slice lists and `desired` leaves out, if they are registered or may only be late.
fn pods_at_stake<'a>(desired: &'a Desired, group: Option<&'a Group>) -> impl Iterator<Item = &'a Name> {
    let members = group.and_then(|group| group.members.known());
    let registered =
        desired.excluded.iter().filter(move |(target, _)| members.is_some_and(|all| target.has_place_in(all)));
    registered.filter_map(|(_, pod)| pod.as_ref()).chain(&desired.unknown_pods)
}

impl Engine {
    /// The record shows a later cluster than the index, and no snapshot has settled which is right.
    pub(super) fn is_behind_record(&self, key: &ObjectKey, bound: &Bound) -> bool {
        let both = self.index.binding(key).zip(self.index.record(key));
        let version = self.index.stored_record(key).map(|stored| stored.version);
        let newer = bound.proof.findings.as_ref().filter(|findings| findings.record == version);
        !bound.proof.is_given()
            && both.is_some_and(|(binding, record)| plan::is_behind(binding, record, &bound.indexed))
            && !newer.is_some_and(|findings| bound.indexed.has_caught_up_with(&findings.slices))
    }

    /// Whether this write needs no snapshot, or has had one that agrees with it.
    pub(super) fn is_confirmed(&self, bound: &Bound, operation: Operation, target: Target, now: Instant) -> bool {
        let desired = &bound.indexed;
        let rests_on_a_lack = bound.standing.leaving
            || desired.backend != Backend::Found
            || (desired.slices.is_empty() && bound.target_type() == Some(TargetType::Ip))
            || !desired.unknown_pods.is_empty();
        let doubtful = rests_on_a_lack || bound.proof.vouched != Some(self.index.feeds.outages());
        // LBC keeps no record that could show the index to be behind it.
        let risky = self.duty == Duty::Assist || (operation == Operation::Deregister && doubtful);
        !risky || bound.proof.is_given() || bound.proof.confirms(operation, target, now)
    }

    pub(super) fn snapshot_request(&self, key: &ObjectKey, bound: &Bound) -> Option<Ask> {
        let service = self.index.binding(key)?.spec.as_ref().ok().map(|spec| spec.service.clone());
        let mut pods: Vec<Name> =
            pods_at_stake(&bound.indexed, self.group_of(bound)).chain(&bound.proof.more_pods).cloned().collect();
        pods.sort();
        pods.dedup();
        let nodes =
            bound.target_type() == Some(TargetType::Instance) && self.nodes_vouched != Some(self.index.feeds.outages());
        Some(Ask::Snapshot { service, pods, nodes })
    }

    /// Returns false if it settled nothing, and the next is unlikely to until a watch has caught up.
    pub(super) fn on_snapshot(&mut self, key: &ObjectKey, snapshot: &Snapshot, now: Now) -> bool {
        let Some((binding, bound)) = self.index.binding(key).zip(self.bindings.get(key)) else {
            return false;
        };
        let identity = |it: &Binding| (it.uid, it.generation, it.deleting, it.keeps_targets, it.podless);
        if snapshot.binding.as_ref().map(identity) != Some(identity(binding)) {
            return false;
        }
        let view = Fresh(snapshot, &self.index);
        let mut fresh = self.plan_in(&view, key, binding, bound, now.mono);
        // The brake has not met the unready pods that the index lacks.
        let group = bound
            .arn()
            .and_then(|arn| self.groups.get(arn))
            .filter(|_| !fresh.unready.is_empty() && self.brake_settings().is_some());
        let known = group.and_then(|group| Some((group.members.known()?, self.members_dated(key))));
        let scene = Scene { view: &view, namespace: &key.namespace, settings: &self.config.brake, now: now.mono };
        let adopted = (known.zip(self.bindings.get_mut(key)))
            .is_some_and(|((members, dated), bound)| bound.brake.adopt(members, &fresh, dated, &scene));
        let Some(bound) = self.bindings.get(key) else { return false };
        if adopted {
            fresh = self.plan_in(&view, key, binding, bound, now.mono);
        }
        let at_stake: Vec<Name> = pods_at_stake(&fresh, self.group_of(bound)).cloned().collect();
        let complete = at_stake.iter().all(|pod| view.fetched(pod).is_some());
        let agrees = (&fresh.targets, &fresh.slices) == (&bound.indexed.targets, &bound.indexed.slices);
        let unfetched = |pod: &Name| view.fetched(pod).is_none();
        // A pod that the snapshot left out may overturn its own target's absence, or any node's.
        let is_unsure = |target: &Target| match target.address() {
            Some(_) => fresh
                .excluded
                .iter()
                .any(|(it, pod)| it.place() == target.place() && pod.as_ref().is_some_and(unfetched)),
            None => !complete,
        };
        let is_agreed = |(_, target): &&(Operation, Target)| {
            fresh.targets.contains(target) == bound.desired().targets.contains(target) && !is_unsure(target)
        };
        let findings = bound.proof.asked.as_ref().map(|asked| Findings {
            writes: asked.writes.iter().filter(is_agreed).copied().collect(),
            until: now.mono + OVERRULE,
            slices: fresh.slices.clone(),
            record: asked.record,
        });
        let confirms_a_write = findings.as_ref().is_some_and(|findings| !findings.writes.is_empty());
        let outages = self.index.feeds.outages();
        if let Some(nodes) = &snapshot.nodes {
            let same = nodes.len() == self.index.nodes().len()
                && nodes.iter().all(|(name, node)| self.index.node(name) == Some(node));
            self.nodes_vouched = same.then_some(outages);
        }
        let Some(bound) = self.bindings.get_mut(key) else { return false };
        (bound.proof.asked, bound.proof.findings) = (None, findings.map(Box::new));
        bound.proof.more_pods = if complete { Vec::new() } else { at_stake };
        // If the index moved while the snapshot was under way, either could be the newer.
        if complete && (agrees || !bound.proof.spoiled) {
            bound.proof.state =
                if agrees { State::Proven } else { State::Overruled(Box::new(fresh), now.mono + OVERRULE) };
            bound.proof.vouched = agrees.then_some(outages);
        }
        agrees || confirms_a_write || !bound.proof.spoiled
    }
}
