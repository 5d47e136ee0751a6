//! One binding's state, and the targets that it wants.

use std::{cmp::Reverse, collections::VecDeque, time::Duration};

use super::{
    Engine,
    chores::{Attempt, Chore},
    gates::Waiting,
    group::Group,
    networking::Rules,
    proof::Proof,
    resolve::Standing,
};
use crate::{
    aws::Topic,
    cluster::{
        binding::{Binding, Spec},
        ledger::Ledger,
        requests::Notice,
    },
    config,
    model::{Arn, Family, Instant, Name, Now, ObjectKey, Problem, Reason, Target, TargetType, Timestamp, Uid, Version},
    plan::{self, Backend, Brake, Cause, Desired, Query, Scene, View},
    schedule::ReadRank,
};

/// How long the slice controller is given to follow a renamed Service port.
const RENAME_GRACE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Bound {
    pub uid: Uid,
    generation: i64,
    pub standing: Standing,
    /// A group that it has left, or that is gone, though its record may still name it.
    pub dropped: Option<Arn>,
    /// It is leaving, and its targets are to stay.
    pub keeping: bool,
    /// The read that a cleanup starts with has been asked for.
    pub cleaning: bool,
    service: Option<ObjectKey>,

    /// What the index gives. See [`Self::desired`].
    pub indexed: Desired,
    pub proof: Proof,
    pub brake: Brake,
    /// As LBC last left it.
    checkpointed: bool,
    /// When the desired set changed, until the group's diff has taken that in.
    pub changed_at: Option<Instant>,
    /// The inputs changed since the skip rule was last counted.
    pub unjudged: bool,
    /// Targets that may be moving between slices, and until when they are kept.
    held: Vec<(Target, Instant)>,
    /// Until when the targets of [`Desired::portless`] endpoints are kept.
    portless_until: Option<Instant>,
    pub waiting: Vec<Waiting>,
    /// Its targets in a shared group. `None` until this term has read the ConfigMap.
    pub ledger: Option<Box<Ledger>>,
    /// A write of the ledger that failed, here or in the last term, has landed by then if it ever will.
    pub ledger_recheck: Option<Instant>,
    pub rules: Option<Box<Rules>>,

    /// Someone else has written or deleted the record.
    pub record_is_news: bool,
    /// A write of the record failed and may yet land, so the stored copy proves nothing.
    pub record_in_doubt: bool,
    /// The record may have been deleted after the write that is under way, whatever its reply shows.
    pub record_overtaken: bool,
    /// The version of the record that this replica last wrote.
    pub record_version: Version,
    /// This term has heard from the API server that the binding exists. Only a leader lets one go.
    pub confirmed: bool,
    pub checkpoint_emptied: bool,
    /// A chore that writes wait for keeps failing.
    pub blocked: Option<(Chore, Problem)>,
    pub notices: VecDeque<Notice>,
    pub attempts: [Attempt; <Chore as strum::EnumCount>::COUNT],
}

impl Bound {
    pub fn desired(&self) -> &Desired {
        self.proof.overruling().unwrap_or(&self.indexed)
    }

    pub fn attempt(&self, chore: Chore) -> &Attempt {
        &self.attempts[chore as usize]
    }

    pub fn arn(&self) -> Option<&Arn> {
        self.standing.claim.as_ref().map(|group| &group.arn)
    }

    pub fn target_type(&self) -> Option<TargetType> {
        self.standing.claim.as_ref().map(|group| group.target_type)
    }

    /// Whether it has a say in its group's targets.
    pub fn is_able(&self) -> bool {
        self.standing.frozen.is_none()
            && !self.standing.undecided
            && !self.keeping
            && self.desired().backend != Backend::NoNodePort
    }

    /// Whether an unwanted target is to stay a little longer, as its absence may be passing.
    pub fn holds(&self, target: &Target, now: Instant) -> bool {
        let portless = target.address().is_some_and(|address| self.indexed.portless.contains(&address));
        self.held.iter().any(|(held, until)| held == target && *until > now)
            || (portless && self.portless_until.is_some_and(|until| until > now))
    }

    pub fn brake_problem(&self) -> Option<Problem> {
        Some(match self.desired().braking.as_ref()?.cause {
            Cause::TooFewReady => Problem::new(
                Reason::TooFewReady,
                "too few pods or nodes are ready, so the unready ones stay registered: check their probes and the control plane",
            ),
            Cause::BackendMissing => Problem::new(
                Reason::BackendMissing,
                "the Service or its port is missing, so live targets stay for brake.backendGrace: restore it",
            ),
        })
    }

    fn kept_pods(&self) -> impl Iterator<Item = &Name> {
        self.indexed.braking.iter().flat_map(|it| &it.kept).filter_map(|holder| Some(&holder.pod.as_ref()?.0))
    }

    /// The next time at which it has to be looked at for time's sake alone.
    pub fn next_timer(&self, brake: &config::Brake, now: Instant) -> Option<Instant> {
        let retries = self.attempts.iter().filter_map(|attempt| attempt.backoff.waiting(now));
        let others = [self.portless_until, self.proof.expires_at(), self.standing.recheck_at, self.ledger_recheck]
            .into_iter()
            .flatten()
            .chain(self.brake.timers(brake));
        retries.chain(self.held.iter().map(|(_, until)| *until)).chain(others).filter(|at| *at > now).min()
    }

    pub fn end_term(&mut self) {
        self.record_version = Version::default();
        self.confirmed = false;
        self.dropped = None;
        (self.ledger, self.ledger_recheck) = (None, None);
        self.blocked = None;
        self.record_in_doubt = false;
        self.notices.clear();
        self.proof.end_term();
    }

    /// Where a read for this binding belongs, when it needs one.
    pub fn read_rank(&self, binding: &Binding, now: Now) -> ReadRank {
        match self.changed_at {
            Some(since) => ReadRank::Change(since),
            None if self.standing.leaving || !self.waiting.is_empty() => ReadRank::Change(now.mono),
            None => {
                let newest: Timestamp = self.indexed.changed_at.unwrap_or_default().max(binding.created_at);
                ReadRank::First(Reverse(newest))
            }
        }
    }
}

impl Engine {
    /// Works out a binding's group and targets afresh, from the index and the cache.
    pub(super) fn replan(&mut self, key: &ObjectKey, now: Now) {
        let is_served = |binding: &&Binding| !binding.is_released() && self.index.feeds.has_listed(&key.namespace);
        let binding = self.index.binding(key).filter(is_served).cloned();
        let mut old = self.unbind(key);
        if let Some(gone) = old.take_if(|old| binding.as_ref().is_none_or(|binding| binding.uid != old.uid)) {
            self.lookups.forget(gone.standing.awaiting.as_ref(), key);
            self.forget_rules(key, &gone);
        }
        let Some(binding) = binding else {
            self.chores.set(key, None);
            self.binding_timers.set(key, None);
            return self.review_gates(key, now);
        };
        let is_new = old.is_none();
        let mut bound =
            old.unwrap_or_else(|| Box::new(Bound { uid: binding.uid, record_is_news: true, ..Bound::default() }));

        let standing = self.resolve(key, &binding, &bound, now.mono);
        let before = std::mem::replace(&mut bound.standing, standing);
        let same_group = !is_new && bound.arn() == before.claim.as_ref().map(|group| &group.arn);
        bound.keeping = bound.standing.leaving && binding.keeps_targets;
        if bound.standing.claim.is_some() {
            bound.dropped = None;
        }
        bound.service = binding.spec.as_ref().ok().map(|spec| key.sibling(&spec.service));
        // LBC empties its checkpoint before it changes a group, and sets it after.
        if std::mem::replace(&mut bound.checkpointed, binding.checkpointed) != binding.checkpointed
            && let Some(change) =
                self.group_of(&bound).filter(|_| same_group).and_then(|it| it.diff.dates().min().or(it.vigil.unchecked))
        {
            self.peer.saw_work_on(change, now.mono);
        }
        self.update_desired(key, &binding, &mut bound, same_group, now);
        self.update_waiting(key, &mut bound, now.mono);

        if before.awaiting != bound.standing.awaiting {
            self.lookups.forget(before.awaiting.as_ref(), key);
        }
        if let Some(question) = bound.standing.awaiting.clone() {
            self.open_account(&question.access, now.mono);
            self.lookups.want(&question, key, bound.read_rank(&binding, now));
            let just_lost =
                before.claim.is_some() && bound.dropped.as_ref().is_some_and(|gone| question.group.matches(gone));
            if just_lost && question.topic == Topic::Group {
                self.lookups.missing(&question, &self.config.retry, now.mono);
                bound.standing.unresolved = self.lookups.problem(&question).cloned();
            }
        }
        self.bind(key, bound, now);
    }

    /// Takes a binding out of every lookup table. Its group is left to be refreshed.
    fn unbind(&mut self, key: &ObjectKey) -> Option<Box<Bound>> {
        let bound = self.bindings.remove(key)?;
        bound.service.iter().for_each(|service| self.by_service.remove(service, key));
        bound.indexed.nodes.iter().for_each(|node| self.by_node.remove(node, key));
        bound.kept_pods().for_each(|pod| self.by_kept_pod.remove(&key.sibling(pod), key));
        self.on_all_nodes.remove(key);
        if let Some((arn, group)) = bound.arn().and_then(|arn| Some((arn, self.groups.get_mut(arn)?))) {
            group.bindings.retain(|member| member != key);
            self.dirty_groups.insert(arn.clone());
        }
        Some(bound)
    }

    fn bind(&mut self, key: &ObjectKey, bound: Box<Bound>, now: Now) {
        bound.service.iter().for_each(|service| self.by_service.insert(service, key));
        bound.indexed.nodes.iter().for_each(|node| self.by_node.insert(node, key));
        bound.kept_pods().for_each(|pod| self.by_kept_pod.insert(&key.sibling(pod), key));
        if bound.target_type() == Some(TargetType::Instance) {
            self.on_all_nodes.insert(key.clone());
        }
        let arn = bound.arn().cloned();
        self.bindings.insert(key.clone(), bound);
        let Some(arn) = arn else {
            return self.review(key, now);
        };
        let group = self.groups.entry(arn.clone()).or_insert_with(|| {
            self.audit.rest(&arn, now.mono);
            Box::<Group>::default()
        });
        group.bindings.push(key.clone());
        self.dirty_groups.insert(arn);
    }

    /// Hands `then` what the binding asks for, of its group or else of a likely one.
    pub(super) fn with_query<T>(
        &self,
        key: &ObjectKey,
        binding: &Binding,
        bound: &Bound,
        then: impl FnOnce(&Query, &Spec) -> T,
    ) -> Option<T> {
        let (spec, group) = (binding.spec.as_ref().ok()?, bound.standing.claim.as_deref());
        let query = Query {
            service: &key.sibling(&spec.service),
            port: &spec.port,
            family: group.map(|group| group.ip_address_type).or(spec.family).or(Some(Family::Ipv4)),
            fail_open: self.config.sync.fail_open,
            podless: binding.podless,
            quic: group.is_some_and(|group| group.is_quic()),
            rules: self.rules(),
        };
        Some(then(&query, spec))
    }

    /// The brake's settings, where it applies.
    pub(super) fn brake_settings(&self) -> Option<&config::Brake> {
        Some(&self.config.brake).filter(|brake| brake.enabled && self.rules() == plan::Rules::Own)
    }

    /// The targets that the binding wants in `view`.
    pub(super) fn plan_in(
        &self,
        view: &impl View,
        key: &ObjectKey,
        binding: &Binding,
        bound: &Bound,
        now: Instant,
    ) -> Desired {
        let planned = self.with_query(key, binding, bound, |query, spec| match bound.target_type() {
            Some(TargetType::Instance) => plan::instances(view, query, spec.node_selector.as_ref(), &self.config.nodes),
            _ => plan::desired(view, query),
        });
        match (planned.unwrap_or_default(), self.brake_settings()) {
            (desired, _) if bound.standing.leaving => Desired { slices: desired.slices, ..Desired::default() },
            (desired, Some(settings)) => {
                bound.brake.apply(desired, &bound.indexed, &Scene { view, namespace: &key.namespace, settings, now })
            }
            (desired, None) => desired,
        }
    }

    fn update_desired(&self, key: &ObjectKey, binding: &Binding, bound: &mut Bound, same_group: bool, now: Now) {
        if !same_group {
            (bound.brake, bound.indexed) = Default::default();
        }
        let new = self.plan_in(&self.index, key, binding, bound, now.mono);
        if let Some(settings) = self.brake_settings() {
            bound.brake.remember(&new, &bound.indexed, settings, now.mono);
        }
        bound.held.retain(|(_, until)| *until > now.mono);
        bound.proof.expire(now.mono);
        if same_group && new == bound.indexed && bound.generation == binding.generation {
            return;
        }
        let (of_pods, old) = (bound.target_type() == Some(TargetType::Ip), std::mem::replace(&mut bound.indexed, new));
        let new = &bound.indexed;
        if !same_group || bound.generation != binding.generation {
            bound.proof.forget_findings();
        }
        bound.generation = binding.generation;
        bound.unjudged = true;
        bound.portless_until =
            (!new.portless.is_empty()).then(|| bound.portless_until.unwrap_or(now.mono + RENAME_GRACE));
        bound.proof.spoil();
        if !same_group {
            // A change from before this process watched is dated by its slices.
            let reconciled_at = self.index.record(key).map(|record| record.status.reconciled_at);
            let unseen = new.changed_at.filter(|time| reconciled_at.is_some_and(|at| *time > at));
            bound.changed_at = bound.changed_at.or(unseen.map(|time| now.instant_of(time)));
        } else if new.targets != old.targets {
            bound.changed_at.get_or_insert(now.mono);
            // Slices are written one by one, so an endpoint that moves is briefly in none.
            let lost_a_slice = old.slices.iter().any(|slice| new.slices.iter().all(|kept| kept.uid != slice.uid));
            if (new.slices.len() > 1 || lost_a_slice) && new.backend == Backend::Found && !bound.standing.leaving {
                let listed =
                    |target: &&Target| of_pods && new.excluded.iter().any(|(excluded, _)| excluded.id == target.id);
                let vanished = old.targets.difference(&new.targets).filter(|target| !listed(target));
                bound.held.extend(vanished.map(|target| (*target, now.mono + *self.config.sync.move_grace)));
            }
        }
    }
}
