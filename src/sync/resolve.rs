//! Which group a binding manages, and whether it may.

use std::{sync::Arc, time::Duration};

use super::{Engine, assist, bound::Bound, lookups::Question};
use crate::{
    api::record::Record,
    aws::Topic,
    cluster::binding::Binding,
    model::{GroupInfo, GroupRef, Instant, ObjectKey, Problem, Reason},
    plan::{self, Permit, Rules},
};

/// How often a move that cannot be made yet is looked at again.
const MOVE_RETRY: Duration = Duration::from_secs(5);

/// Where a binding stands with its group.
#[derive(Debug, Default)]
pub struct Standing {
    /// The group that it manages, or would if it were the oldest there.
    pub claim: Option<Arc<GroupInfo>>,
    /// The group is to be emptied: the binding is being deleted, or now names another.
    pub leaving: bool,
    /// Why it must not touch the claimed group.
    pub frozen: Option<Problem>,
    /// The tenancy policy awaits the group's tags.
    pub undecided: bool,
    /// Why a lookup fails. If that is of a newly named group, the earlier one stays in sync.
    pub unresolved: Option<Problem>,
    pub awaiting: Option<Question>,
    /// When to work this out again, for a reason that sends no event.
    pub recheck_at: Option<Instant>,
}

impl Standing {
    pub fn is_forbidden(&self) -> bool {
        self.frozen.as_ref().is_some_and(|problem| problem.reason == Reason::Forbidden)
    }
}

impl Engine {
    /// The binding's record, unless it is that of an earlier binding of the same name.
    pub(super) fn own_record(&self, key: &ObjectKey, binding: &Binding) -> Option<&Record> {
        self.index.record(key).filter(|record| record.spec.binding_uid == binding.uid)
    }

    pub(super) fn resolve(&self, key: &ObjectKey, binding: &Binding, bound: &Bound, now: Instant) -> Standing {
        // A role that the namespace may not use is not even assumed for a lookup.
        if let Permit::Refused(problem) = plan::permit(&self.config.tenancy, &key.namespace, binding, None) {
            return Standing { frozen: Some(problem), leaving: binding.deleting, ..Standing::default() };
        }
        let mut standing = self.find_group(key, binding, bound, now);
        standing.leaving |= binding.deleting;
        standing.frozen = self.misfit(key, binding, &standing);
        if self.rules() == Rules::Lbc {
            standing.frozen = standing.frozen.or_else(|| assist::beyond_help(binding, standing.claim.as_deref()));
        }
        if let Some(group) = standing.claim.clone().filter(|_| self.config.tenancy.enabled) {
            self.apply_policy(key, binding, &group, &mut standing, now);
        }
        if let Some(question) = &standing.awaiting {
            standing.unresolved = standing.unresolved.take().or_else(|| self.lookups.problem(question).cloned());
        }
        standing
    }

    /// A binding stays with its group until the one that its spec now names is known to be usable.
    fn find_group(&self, key: &ObjectKey, binding: &Binding, bound: &Bound, now: Instant) -> Standing {
        let recorded = self.own_record(key, binding).and_then(|record| record.spec.target_group.as_ref());
        let sources = match self.leadership {
            Some(_) => [bound.standing.claim.as_ref(), recorded],
            None => [recorded, bound.standing.claim.as_ref()],
        };
        // LBC forgets a group as soon as the spec names another.
        let is_kept = |arn| self.rules() == Rules::Own || binding.group.as_ref().is_some_and(|it| it.matches(arn));
        let claim = sources
            .into_iter()
            .flatten()
            .find(|it| Some(&it.arn) != bound.dropped.as_ref() && is_kept(&it.arn))
            .cloned();
        let stay = Standing { claim, ..Standing::default() };
        let is_claimed = |reference: &&GroupRef| stay.claim.as_ref().is_some_and(|group| reference.matches(&group.arn));
        let Some(reference) = binding.group.as_ref().filter(|reference| !is_claimed(reference)) else {
            return stay;
        };
        // A deletion cleans the group that was managed, never one that was only named.
        if binding.deleting && (stay.claim.is_some() || bound.dropped.is_some()) {
            return stay;
        }
        let found = self.cache.get(&binding.access, reference);
        self.metrics.looked_up(found.is_some());
        match (found, &stay.claim) {
            (None, _) => Standing { awaiting: Some(Question::new(binding, Topic::Group, reference.clone())), ..stay },
            (Some(group), None) => Standing { claim: Some(group), ..stay },
            (Some(group), Some(_)) => {
                let mut there = Standing::default();
                self.apply_policy(key, binding, &group, &mut there, now);
                let refusal = plan::check_group(binding, &group).err().or(there.frozen);
                match refusal.or_else(|| self.occupant(binding, &group)) {
                    None if !there.undecided => Standing { leaving: true, ..stay },
                    unresolved => {
                        Standing { unresolved, awaiting: there.awaiting, recheck_at: Some(now + MOVE_RETRY), ..stay }
                    }
                }
            }
        }
    }

    /// The binding that a move into `group` would be at odds with, unless it is moving out itself.
    fn occupant(&self, binding: &Binding, group: &GroupInfo) -> Option<Problem> {
        let key = self.groups.get(&group.arn)?.active.first()?;
        let occupant = self.index.binding(key).filter(|it| !(it.shared && binding.shared))?;
        let message =
            format!("the binding {key} manages the newly named group, so the old one is kept: delete one of the two");
        occupant.group.as_ref()?.matches(&group.arn).then(|| Problem::new(Reason::TargetGroupInUse, message))
    }

    /// Whether the binding's record gives this reason for not being ready.
    pub(super) fn is_recorded_as(&self, key: &ObjectKey, reason: Reason) -> bool {
        let record = self.index.binding(key).and_then(|binding| self.own_record(key, binding));
        record.and_then(Record::ready).is_some_and(|ready| ready.has_reason(reason))
    }

    fn misfit(&self, key: &ObjectKey, binding: &Binding, standing: &Standing) -> Option<Problem> {
        let Some(group) = &standing.claim else {
            return binding.spec.as_ref().err().cloned();
        };
        // Its rival may go first, and then this one would empty a group that it never had.
        if binding.deleting && self.is_recorded_as(key, Reason::Conflict) {
            return Some(Problem::new(Reason::Conflict, "an older binding managed this target group"));
        }
        let problem = plan::check_group(binding, group).err()?;
        let managed = self.own_record(key, binding).is_some_and(|it| it.status.targets.is_some() || it.spec.shared);
        let named = binding.group.as_ref().is_some_and(|reference| reference.matches(&group.arn));
        // Targets that tgsync put there still go, and fields meant for the next group do not stop this one.
        let excused = managed && (standing.leaving || (!named && problem.reason == Reason::TargetGroupMismatch));
        (!excused).then_some(problem)
    }

    fn apply_policy(
        &self,
        key: &ObjectKey,
        binding: &Binding,
        group: &GroupInfo,
        standing: &mut Standing,
        now: Instant,
    ) {
        let tags = self.cache.tags(&binding.access, &group.arn);
        match plan::permit(&self.config.tenancy, &key.namespace, binding, tags.as_ref().map(|(tags, _)| &**tags)) {
            Permit::Granted => return,
            Permit::GrantedByTags => {}
            Permit::NeedsTags => standing.undecided = true,
            Permit::Refused(problem) => standing.frozen = Some(problem),
        }
        // The tagging API keeps most tags fresh. The rest are read again, and hold meanwhile.
        let fresh_until =
            tags.map(|(_, read_at)| read_at + *self.config.cache.refresh_interval * 2).filter(|at| *at > now);
        standing.recheck_at = standing.recheck_at.into_iter().chain(fresh_until).min();
        if fresh_until.is_none() && (standing.undecided || standing.awaiting.is_none()) {
            standing.awaiting = Some(Question::new(binding, Topic::Tags, GroupRef::Arn(group.arn.clone())));
        }
    }
}
