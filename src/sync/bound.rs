//! One binding: which group it manages, and which targets it wants there.

use std::{cmp::Reverse, collections::VecDeque, sync::Arc, time::Duration};

use super::{
    Engine,
    chores::{Attempt, Chore},
    group::Group,
    lookups,
    proof::Proof,
};
use crate::{
    cluster::{
        binding::{Binding, Spec},
        requests::Notice,
    },
    model::{
        Arn, Family, GroupInfo, GroupRef, Instant, Now, ObjectKey, Problem, Reason, Target, Timestamp, Uid, Version,
    },
    plan::{self, Backend, Desired, View},
    schedule::ReadRank,
};

/// How long the slice controller is given to follow a renamed Service port.
const RENAME_GRACE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Bound {
    pub uid: Uid,
    generation: i64,
    /// The group that this binding manages, or would if it were the oldest there.
    pub claim: Option<Arc<GroupInfo>>,
    /// A group that it has left, or that is gone, though its record may still name it.
    pub dropped: Option<Arn>,
    /// The group is to be emptied: the binding is being deleted, or now names another.
    pub leaving: bool,
    /// Why the claimed group must not be touched.
    pub frozen: Option<Problem>,
    /// Why the group that the spec names cannot be used. An earlier one stays in sync meanwhile.
    pub unresolved: Option<Problem>,
    awaiting: Option<GroupRef>,
    service: Option<ObjectKey>,

    /// What the index gives. See [`Self::desired`].
    pub indexed: Desired,
    pub proof: Proof,
    /// When the desired set changed, until the group's diff has taken that in.
    pub changed_at: Option<Instant>,
    /// The inputs changed since the skip rule was last counted.
    pub unjudged: bool,
    /// Targets that may be moving between slices, and until when they are kept.
    pub held: Vec<(Target, Instant)>,
    /// Until when the targets of [`Desired::portless`] endpoints are kept.
    pub portless_until: Option<Instant>,

    /// Someone else has written or deleted the record.
    pub record_is_news: bool,
    /// A write of the record failed and may yet land, so the stored copy proves nothing.
    pub record_in_doubt: bool,
    /// The version of the record that this replica last wrote.
    pub record_version: Version,
    pub checkpoint_emptied: bool,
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
        self.claim.as_ref().map(|group| &group.arn)
    }

    /// Whether an unwanted target is to stay a little longer, as its absence may be passing.
    pub fn holds(&self, target: &Target, now: Instant) -> bool {
        self.held.iter().any(|(held, until)| held == target && *until > now)
            || (self.portless_until.is_some_and(|until| until > now) && self.indexed.portless.contains(&target.address))
    }

    pub fn end_term(&mut self) {
        self.record_version = Version::default();
        self.dropped = None;
        self.record_in_doubt = false;
        self.notices.clear();
        self.proof.spoil();
    }

    /// Where a read for this binding belongs, when it needs one.
    pub fn read_rank(&self, binding: &Binding, now: Now) -> ReadRank {
        match self.changed_at {
            Some(since) => ReadRank::Change(since),
            None if self.leaving => ReadRank::Change(now.mono),
            None => {
                let newest: Timestamp = self.indexed.changed_at.unwrap_or_default().max(binding.created_at);
                ReadRank::First(Reverse(newest))
            }
        }
    }
}

/// Where a binding stands with its group.
#[derive(Default)]
struct Standing {
    claim: Option<Arc<GroupInfo>>,
    moving: bool,
    unresolved: Option<Problem>,
    awaiting: Option<GroupRef>,
}

impl Engine {
    /// Works out a binding's group and targets afresh, from the index and the cache.
    pub(super) fn replan(&mut self, key: &ObjectKey, now: Now) {
        let binding = self
            .index
            .binding(key)
            .filter(|it| !it.is_released() && self.index.feeds.has_listed(&key.namespace))
            .cloned();
        let mut old = self.unbind(key);
        let Some(binding) = binding else {
            self.lookups.forget(old.and_then(|old| old.awaiting).as_ref(), key);
            self.chores.set(key, None);
            self.binding_timers.set(key, None);
            return;
        };
        if let Some(replaced) = old.take_if(|old| old.uid != binding.uid) {
            self.lookups.forget(replaced.awaiting.as_ref(), key);
        }
        let is_new = old.is_none();
        let mut bound =
            old.unwrap_or_else(|| Box::new(Bound { uid: binding.uid, record_is_news: true, ..Bound::default() }));

        let standing = self.resolve(key, &binding, &bound);
        let same_group = !is_new && bound.arn() == standing.claim.as_ref().map(|group| &group.arn);
        let lost = bound.claim.is_some() && standing.claim.is_none();
        bound.claim = standing.claim;
        bound.leaving = binding.deleting || standing.moving;
        bound.unresolved = standing.unresolved;
        bound.frozen = self.frozen(key, &binding, &bound);
        if bound.claim.is_some() {
            bound.dropped = None;
        }
        bound.service = binding.spec.as_ref().ok().map(|spec| key.sibling(&spec.service));
        self.update_desired(key, &binding, &mut bound, same_group, now);

        if bound.awaiting != standing.awaiting {
            self.lookups.forget(bound.awaiting.as_ref(), key);
            bound.awaiting = standing.awaiting;
        }
        if let Some(reference) = &bound.awaiting {
            self.lookups.want(reference, key, bound.read_rank(&binding, now));
            if lost && bound.dropped.as_ref().is_some_and(|gone| reference.matches(gone)) {
                self.lookups.missing(reference, &self.config.retry, now.mono);
                bound.unresolved = Some(lookups::not_found(reference));
            }
        }
        self.bind(key, bound, now);
    }

    /// Takes a binding out of every lookup table. Its group is left to be refreshed.
    fn unbind(&mut self, key: &ObjectKey) -> Option<Box<Bound>> {
        let bound = self.bindings.remove(key)?;
        bound.service.iter().for_each(|service| self.by_service.remove(service, key));
        bound.indexed.nodes.iter().for_each(|node| self.by_node.remove(node, key));
        if let Some((arn, group)) = bound.arn().and_then(|arn| Some((arn, self.groups.get_mut(arn)?))) {
            group.bindings.retain(|member| member != key);
            self.dirty_groups.insert(arn.clone());
        }
        Some(bound)
    }

    fn bind(&mut self, key: &ObjectKey, bound: Box<Bound>, now: Now) {
        bound.service.iter().for_each(|service| self.by_service.insert(service, key));
        bound.indexed.nodes.iter().for_each(|node| self.by_node.insert(node, key));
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

    /// A binding stays with its group until the one that its spec now names is known to be usable.
    fn resolve(&self, key: &ObjectKey, binding: &Binding, bound: &Bound) -> Standing {
        let record = self.index.record(key).filter(|record| record.spec.binding_uid == binding.uid);
        let recorded = record.and_then(|record| record.spec.target_group.as_ref());
        let sources = match self.leadership {
            Some(_) => [bound.claim.as_ref(), recorded],
            None => [recorded, bound.claim.as_ref()],
        };
        let claim = sources.into_iter().flatten().find(|group| Some(&group.arn) != bound.dropped.as_ref()).cloned();
        let stay = Standing { claim, ..Standing::default() };
        let is_claimed = |reference: &&GroupRef| stay.claim.as_ref().is_some_and(|group| reference.matches(&group.arn));
        let Some(reference) = binding.group.as_ref().filter(|reference| !is_claimed(reference)) else {
            return stay;
        };
        // A deletion cleans the group that was managed, never one that was only named.
        if binding.deleting && (stay.claim.is_some() || bound.dropped.is_some()) {
            return stay;
        }
        let found = self.cache.get(reference);
        self.metrics.looked_up(found.is_some());
        match (found, &stay.claim) {
            (None, _) => {
                let unresolved = self.lookups.problem(reference).cloned();
                Standing { unresolved, awaiting: Some(reference.clone()), ..stay }
            }
            (Some(group), None) => Standing { claim: Some(group), ..stay },
            (Some(group), Some(_)) => match plan::check_group(&binding.spec, &group) {
                Ok(()) => Standing { moving: true, ..stay },
                Err(problem) => Standing { unresolved: Some(problem), ..stay },
            },
        }
    }

    fn frozen(&self, key: &ObjectKey, binding: &Binding, bound: &Bound) -> Option<Problem> {
        let Some(group) = &bound.claim else {
            return binding.spec.as_ref().err().cloned();
        };
        let problem = plan::check_group(&binding.spec, group).err()?;
        let record = self.index.record(key).filter(|record| record.spec.binding_uid == binding.uid);
        let managed = record.is_some_and(|record| record.status.targets.is_some());
        let named = binding.group.as_ref().is_some_and(|reference| reference.matches(&group.arn));
        // Targets that tgsync put there still go, and fields meant for the next group do not stop this one.
        let excused = match problem.reason {
            Reason::TargetGroupMismatch => managed && (bound.leaving || !named),
            Reason::InvalidSpec => managed && bound.leaving,
            _ => false,
        };
        (!excused).then_some(problem)
    }

    /// The targets that `spec` gives in `view`, for the binding's group or else for a likely one.
    pub(super) fn plan_in(&self, view: &impl View, key: &ObjectKey, spec: &Spec, bound: &Bound) -> Desired {
        let family = bound.claim.as_ref().map(|group| group.ip_address_type).or(spec.family).unwrap_or(Family::Ipv4);
        let mut desired =
            plan::desired(view, &key.sibling(&spec.service), &spec.port, family, self.config.sync.fail_open);
        if bound.leaving {
            desired = Desired { slices: desired.slices, ..Desired::default() };
        }
        desired
    }

    fn update_desired(&self, key: &ObjectKey, binding: &Binding, bound: &mut Bound, same_group: bool, now: Now) {
        let new = binding.spec.as_ref().map(|spec| self.plan_in(&self.index, key, spec, bound)).unwrap_or_default();
        bound.held.retain(|(_, until)| *until > now.mono);
        bound.proof.expire(now.mono);
        if same_group && new == bound.indexed && bound.generation == binding.generation {
            return;
        }
        let old = std::mem::replace(&mut bound.indexed, new);
        let new = &bound.indexed;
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
            if (new.slices.len() > 1 || lost_a_slice) && new.backend == Backend::Found && !bound.leaving {
                let listed = |target: &&Target| new.excluded.iter().any(|excluded| excluded.target == **target);
                let vanished = old.targets.difference(&new.targets).filter(|target| !listed(target));
                bound.held.extend(vanished.map(|target| (*target, now.mono + *self.config.sync.move_grace)));
            }
        }
    }
}
